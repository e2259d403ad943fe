"""Sources of known flux, added to real pixels and looked for again."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from skytree.core.pixels import Pixels, Window
from skytree.science import extract
from skytree.science.calibration import Calibration
from skytree.science.fit.forced import shaped_models
from skytree.science.fit.measure.measure import Columns
from skytree.science.fit.model import FLUX, X, Y, draw_all
from skytree.science.fit.optics import optics_of
from skytree.science.objects.classes import classify

SPACING = 12.0  # between added sources, in their own widths, so that they do not crowd each other
JITTER = 0.3  # of the spacing, either way
MANY_ELECTRONS = 1e12  # beyond this NumPy draws no Poisson numbers, and none are needed


def trials(
    pixels: Pixels,
    window: Window,
    core: Window,
    calibration: Calibration,
    fluxes: np.ndarray,
    *,
    radius: float,
    rng: np.random.Generator,
    device: Any,
) -> Iterator[Columns]:
    """Add sources of these fluxes to the core's usable pixels, a sparse batch at a time.

    radius: that of round exponential discs at half their light, in pixels; 0 for stars.

    Yields for each batch `flux_total` and `p_star`, NaN where a source was not found again. It is
    found if a primary row lies within its width, and no brighter source lay there before.
    """

    def primaries(image: Pixels) -> Columns:
        rows = classify(
            extract(image, window, core, calibration, device=device).columns, calibration
        )
        return {name: values[rows["is_primary"]] for name, values in rows.items()}

    before, width = primaries(pixels), float(np.hypot(calibration.psf.fwhm, radius))
    while len(fluxes):
        x, y = _places(pixels, window, core, SPACING * width, rng)[: len(fluxes)].T
        batch, fluxes = fluxes[: len(x)], fluxes[len(x) :]
        after = primaries(_with_sources(pixels, window, calibration, x, y, batch, radius, rng))
        outshone = _nearest(before, x, y, width)["flux_total"] > batch
        found = _nearest(after, x, y, width)
        yield {name: np.where(outshone, np.nan, values) for name, values in found.items()}


def _places(
    pixels: Pixels, window: Window, core: Window, spacing: float, rng: np.random.Generator
) -> np.ndarray:
    """Rows of x and y on a shaken grid, each usable pixel as likely as any other; never none."""
    usable = np.isfinite(pixels.data)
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
    pixels: Pixels,
    window: Window,
    calibration: Calibration,
    x: np.ndarray,
    y: np.ndarray,
    fluxes: np.ndarray,
    radius: float,
    rng: np.random.Generator,
) -> Pixels:
    """The pixels with the sources' light, and its photon noise where the gain is known."""
    unit, gain = calibration.detector.unit, calibration.detector.gain
    shapes = np.tile([radius, 0.0, 0.0, 1.0], (len(x), 1)) if radius else None
    models = shaped_models(calibration.psf, x, y, shapes)
    models[:, [X, Y]] -= window.x0, window.y0
    models[:, FLUX] = fluxes / unit
    drawn = np.zeros(window.shape, np.float32)
    draw_all(models, optics_of(calibration.psf), 1.0, drawn)
    light = unit * drawn.astype(float)
    if gain:
        few = (light > 0) & (light * gain < MANY_ELECTRONS)
        light[few] = rng.poisson(light[few] * gain) / gain
    return replace(pixels, data=(pixels.data + light).astype(pixels.data.dtype))


def _nearest(rows: Columns, x: np.ndarray, y: np.ndarray, reach: float) -> Columns:
    tree = KDTree(np.column_stack([rows["x"], rows["y"]]))
    _, index = tree.query(np.column_stack([x, y]), distance_upper_bound=reach)
    return {name: np.append(rows[name], np.nan)[index] for name in ("flux_total", "p_star")}
