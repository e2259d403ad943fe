"""One chunk's whole story, from pixels to columns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import maxtree_gpu
from skytree.catalog.flags import Flag
from skytree.core.pixels import Pixels, Window
from skytree.science.calibration import Calibration
from skytree.science.detect.significance import FILTER_WIDTHS, Pyramid, View
from skytree.science.fit.deblend import CROWDED_LOOKS, find_sources
from skytree.science.fit.family.family import Family, find_family
from skytree.science.fit.measure.measure import Columns, measure
from skytree.science.fit.scene import Scene
from skytree.science.image.frame import Frame, prepare

DIFFUSE_SCALE = 2
BRIGHT_STAR = 8  # the bit of the mask image, beside those of `Frame.defects`


@dataclass(frozen=True)
class Extraction:
    """The sources whose peaks lie in a core, and the core's pixels labelled by their `key`."""

    columns: Columns
    _labels: np.ndarray
    _keys: np.ndarray  # of each label
    _frame: Frame
    _core: Window
    _calibration: Calibration
    _saturated_keys: np.ndarray
    _device: Any

    @property
    def segmentation(self) -> np.ndarray:
        return self._keys.take(self._labels)

    def segment_runs(self) -> tuple[np.ndarray, np.ndarray]:
        """The segmentation in reading order, as keys and how many pixels each covers."""
        labels = self._labels.ravel()
        starts = np.concatenate([[0], np.flatnonzero(labels[1:] != labels[:-1]) + 1])
        return self._keys[labels[starts]], np.diff(starts, append=len(labels)).astype(np.int32)

    def check_image(self, name: str) -> np.ndarray:
        """The core's sky, noise, significance, residual, depth or mask."""
        canvas, calibration = self._frame.canvas, self._calibration
        inner, unit = self._core.within(self._frame.window).slices, calibration.detector.unit
        if name == "mask":
            stars = np.isin(self.segmentation, self._saturated_keys)
            return self._frame.defects[inner] | np.uint8(BRIGHT_STAR) * stars
        if name == "sky":
            background = calibration.detector.background
            return background.level + background.noise * background.sky_over(self._core)
        weight = np.where(canvas.weight[inner] > 0, canvas.weight[inner], np.nan)
        if name == "noise":
            return unit / np.sqrt(weight)
        if name == "depth":
            return calibration.summary["depth"] / np.sqrt(weight)
        if name == "residual":
            return unit * np.where(weight > 0, canvas.residual[inner], np.nan)
        scale = calibration.scales[0]
        view = View(
            Pyramid(canvas._replace(residual=canvas.image), bridged=True), scale, self._device
        )
        binned = maxtree_gpu.to_host(view.significance)
        return binned.repeat(scale.binning, 0).repeat(scale.binning, 1)[inner]


def extract(
    pixels: Pixels,
    window: Window,
    core: Window,
    calibration: Calibration,
    *,
    apertures: Sequence[float] = (),
    device: Any = "auto",
) -> Extraction:
    """Find and measure the sources of `core`, given the pixels of the window around it."""
    frame = prepare(pixels, window, calibration.detector)
    scene = find_sources(
        frame, calibration.psf, calibration.scales, calibration.pair_margin, device
    )
    scene.drop_strays()
    family = find_family(scene, calibration.field, device)
    columns, labels = _measure_family(scene, family, calibration, apertures)
    columns |= _describe_branches(scene, family, calibration)
    columns["flags"] |= family.flags | _detection_flags(scene)

    key, primary = columns["key"], columns["is_primary"]
    segments = labels[core.within(window).slices], np.append(0, key[primary])
    owned = core.holds(scene.peaks["column"] + window.x0, scene.peaks["row"] + window.y0)
    columns = {name: values[owned] for name, values in columns.items()}
    saturated = key[family.saturated]
    return Extraction(columns, *segments, frame, core, calibration, saturated, device)


def _measure_family(
    scene: Scene, family: Family, calibration: Calibration, apertures: Sequence[float]
) -> tuple[Columns, np.ndarray]:
    """Measure the parts, then the primary sources with their parts' light given back."""
    part, models, states = family.parent >= 0, scene.models, scene.states
    centres = scene.centres + np.array([scene.frame.window.x0, scene.frame.window.y0])
    of_parts, _ = measure(scene.frame, models[part], states[part], calibration, apertures)
    scene.give_back(family.parent)
    of_wholes, labels = measure(scene.frame, models[~part], states[~part], calibration, apertures)
    order = np.argsort(np.argsort(part, stable=True))
    columns = {name: np.concatenate([of_wholes[name], of_parts[name]])[order] for name in of_wholes}
    # A galaxy stays at its nucleus, wherever its arms pull the fit of the whole.
    return columns | {"x": centres[:, 0], "y": centres[:, 1]}, labels


def _describe_branches(scene: Scene, family: Family, calibration: Calibration) -> Columns:
    """Each source's identity, and what the tree said of it."""
    peaks, window = scene.peaks, scene.frame.window
    x, y = peaks["column"] + window.x0, peaks["row"] + window.y0
    pixel = y * calibration.shape[1] + x
    key = 1 + (pixel * len(CROWDED_LOOKS) + scene.look) * len(FILTER_WIDTHS) + peaks["scale"]
    star_area = np.pi / 4 * (calibration.psf.fwhm_at(x, y) ** 2 + peaks["filter_fwhm"] ** 2)
    return {
        "key": key,
        "parent_key": np.where(family.parent < 0, 0, key[family.parent]),
        "is_primary": family.parent < 0,
        "point_only": scene.states["point_only"] > 0,
        "saturated_core": family.saturated,
        **{name: peaks[name] for name in ("peak", "contrast", "filter_fwhm", "branch_area")},
        "branch_ellipticity": np.hypot(peaks["e1"], peaks["e2"]),
        # Later trees are of a residual, in which the neighbours' models have a say.
        "area_ratio": np.where(scene.look == 0, peaks["half_area"] / star_area, np.nan),
    }


def _detection_flags(scene: Scene) -> np.ndarray:
    diffuse = scene.peaks["scale"] >= DIFFUSE_SCALE
    uncovered = (scene.look > 0) & (scene.peaks["scale"] == 0)
    return (int(Flag.DIFFUSE) * diffuse + int(Flag.UNCOVERED) * uncovered).astype(np.int32)
