"""Sources of known flux, added to real pixels and looked for again."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import KDTree

from maxtree_gpu.backend import Device
from skytree.core.pixels import Pixels, Window
from skytree.science import classify, extract, render
from skytree.science.calibration import Calibration
from skytree.science.extraction import Columns

SPACING = 12.0  # between added sources, in their own widths, so that they do not crowd each other
JITTER = 0.3  # of the spacing, either way
MANY_ELECTRONS = 1e12  # beyond this NumPy draws no Poisson numbers, and none are needed


@dataclass(frozen=True)
class Ground:
    """A core of a tile, with the pixels of the window around it.

    own: the tile's sources before any were added, not yet classed. Classes are learnt from these
        alone, so that the added sources do not change the populations that judge them.
    """

    pixels: Pixels
    window: Window
    core: Window
    calibration: Calibration
    own: Columns
    device: Device

    def primaries(self, pixels: Pixels) -> Columns:
        found = extract(pixels, self.window, self.core, self.calibration, device=self.device)
        return only_primary(classify(found.columns, self.calibration, like=self.own))


def only_primary(rows: Columns) -> Columns:
    return {name: values[rows["is_primary"]] for name, values in rows.items()}


def trials(
    ground: Ground, before: Columns, fluxes: np.ndarray, radius: float, rng: np.random.Generator
) -> Iterator[Columns]:
    """Add sources of these fluxes to the core's usable pixels, a sparse batch at a time.

    before: the tile's own primary rows.
    radius: that of round exponential discs at half their light, in pixels; 0 for stars.

    Yields for each batch `x`, `y`, and `flux_total` and `p_star`, which are NaN where a source was
    not found again. It is found if a primary row lies within its width, and is not that of a
    brighter source that was there before.
    """
    width = float(np.hypot(ground.calibration.psf.fwhm, radius))
    while len(fluxes):
        x, y = _places(ground, SPACING * width, rng)[: len(fluxes)].T
        batch, fluxes = fluxes[: len(x)], fluxes[len(x) :]
        after = ground.primaries(_with_sources(ground, x, y, batch, radius, rng))
        row = _rows_of(x, y, batch, before, after, width)
        yield {"x": x, "y": y} | {
            n: np.append(after[n], np.nan)[row] for n in ("flux_total", "p_star")
        }


def _places(ground: Ground, spacing: float, rng: np.random.Generator) -> np.ndarray:
    """Rows of x and y on a shaken grid, each usable pixel as likely as any other; never none."""
    usable, window, core = np.isfinite(ground.pixels.data), ground.window, ground.core
    while True:
        xs, ys = (
            np.arange(start - spacing * rng.uniform(1, 2), stop + spacing, spacing)
            for start, stop in ((core.x0, core.x1), (core.y0, core.y1))
        )
        places = np.stack(np.meshgrid(xs, ys), axis=-1).reshape(-1, 2)
        places += spacing * rng.uniform(-JITTER, JITTER, places.shape)
        places = places[core.holds(*places.T)]
        columns, rows = np.floor(places + 0.5 - (window.x0, window.y0)).astype(int).T
        if len(places := places[usable[rows, columns]]):
            return rng.permutation(places)


def _with_sources(
    ground: Ground,
    x: np.ndarray,
    y: np.ndarray,
    fluxes: np.ndarray,
    radius: float,
    rng: np.random.Generator,
) -> Pixels:
    """The pixels with the sources' light, and its photon noise where the gain is known."""
    pixels, gain = ground.pixels, ground.calibration.detector.gain
    disc = {"sersic_radius": radius, "sersic_e1": 0.0, "sersic_e2": 0.0, "sersic_index": 1.0}
    rows = {name: np.full(len(x), value) for name, value in disc.items() if radius}
    rows |= {"x": x, "y": y, "flux_total": fluxes}
    light = render(rows, ground.calibration.psf, ground.window).astype(float)
    if gain:
        few = (light > 0) & (light * gain < MANY_ELECTRONS)
        light[few] = rng.poisson(light[few] * gain) / gain
    return replace(pixels, data=(pixels.data + light).astype(pixels.data.dtype))


def _rows_of(
    x: np.ndarray, y: np.ndarray, fluxes: np.ndarray, before: Columns, after: Columns, width: float
) -> np.ndarray:
    """Each added source's row in `after`, or one past the last. A row serves one source."""
    tree, held = KDTree(np.c_[after["x"], after["y"]]), np.full(len(after["x"]) + 1, -np.inf)
    _, claimed = tree.query(np.c_[before["x"], before["y"]], distance_upper_bound=width)
    np.fmax.at(held, claimed, np.fmax(before["flux_total"], before["flux_psf"]))
    _, near = tree.query(np.c_[x, y], k=2, distance_upper_bound=width)
    near = np.where(held[near] > fluxes[:, None], tree.n, near)
    return np.where(near[:, 0] < tree.n, near[:, 0], near[:, 1])
