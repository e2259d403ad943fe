"""One chunk's whole story, from pixels to columns."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

import maxtree_gpu
from maxtree_gpu.backend import Backend
from skytree.catalog.flags import Flag
from skytree.core.exposure import Exposure
from skytree.core.pixels import Pixels, Window
from skytree.science.detect.significance import FILTER_WIDTHS
from skytree.science.extraction import Extraction, Runs
from skytree.science.fit.calibration import FitCalibration
from skytree.science.fit.deblend import CROWDED_LOOKS, find_sources
from skytree.science.fit.family.family import Family, find_family
from skytree.science.fit.frame import prepare
from skytree.science.fit.measure.measure import Columns, measure
from skytree.science.fit.model import EXTENDED, LOG_RADIUS
from skytree.science.fit.scene import Scene
from skytree.science.fit.search import residual_pyramid, significance
from skytree.science.image.transfer import HOST
from skytree.science.objects.segments import runs_of

DIFFUSE_SCALE = 2
MARGINAL = 6.0  # sigmas


def extract(
    pixels: Pixels,
    window: Window,
    core: Window,
    calibration: FitCalibration,
    apertures: Sequence[float],
    device: Backend,
) -> Extraction:
    """Find and measure the sources of `core`, given the pixels of the window around it."""
    frame = prepare(pixels, window, calibration)
    scene = find_sources(
        frame, calibration.psf, calibration.scales, calibration.pair_margin, device
    )
    scene.drop_strays()
    family = find_family(scene, calibration.field, device)
    columns, labels = _measure_family(scene, family, calibration, apertures)
    columns |= _describe_branches(scene, family, calibration)
    columns["flags"] |= family.flags | _detection_flags(scene)

    key, canvas = columns["key"], frame.canvas
    keys = np.append(0, key[columns["is_primary"]])
    owned = core.holds(scene.peaks["column"] + window.x0, scene.peaks["row"] + window.y0)

    def runs() -> Runs:
        values, lengths = runs_of(labels[core.within(window).slices], HOST)
        return Runs(core, lengths, keys[values], keys[values], np.zeros(len(values), np.uint8))

    def filtered() -> np.ndarray:
        pyramid = residual_pyramid(canvas._replace(residual=canvas.image), filled=True)
        return maxtree_gpu.to_host(significance(pyramid, calibration.scales[0], device))

    return Extraction(
        {name: values[owned] for name, values in columns.items()},
        core,
        Exposure(window, HOST, canvas.image, canvas.weight, frame.defects, 0.0),
        calibration,
        runs,
        key[family.saturated],
        {"significance": filtered, "residual": lambda: canvas.residual},
    )


def _measure_family(
    scene: Scene, family: Family, calibration: FitCalibration, apertures: Sequence[float]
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


def _describe_branches(scene: Scene, family: Family, calibration: FitCalibration) -> Columns:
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
    wide = scene.models[:, EXTENDED] * np.exp(scene.models[:, LOG_RADIUS]) > 3 * scene.psf.fwhm
    # A peak of the noise may lift a diffuse source just over a finer scale's threshold.
    lifted = wide & (scene.peaks["peak"] < MARGINAL)
    diffuse = (scene.peaks["scale"] >= DIFFUSE_SCALE) | lifted
    uncovered = (scene.look > 0) & (scene.peaks["scale"] == 0)
    return (int(Flag.DIFFUSE) * diffuse + int(Flag.UNCOVERED) * uncovered).astype(np.int32)
