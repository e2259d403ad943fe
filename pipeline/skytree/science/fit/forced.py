"""Photometry at given positions, with given shapes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from skytree.catalog.flags import Flag
from skytree.core.pixels import Pixels, Window
from skytree.science.calibration import Calibration
from skytree.science.detect.significance import Pyramid
from skytree.science.fit import sweeps
from skytree.science.fit.measure.measure import Columns, measure
from skytree.science.fit.model import (
    E1,
    E2,
    EXTENDED,
    FLUX,
    LOG_INDEX,
    LOG_RADIUS,
    X,
    Y,
    core_radii,
    draw_all,
)
from skytree.science.fit.profiles import MAX_LOG_INDEX, MIN_LOG_INDEX
from skytree.science.fit.solver import new_problem
from skytree.science.image.frame import MAX_HOLE, SATURATED, Frame, prepare
from skytree.science.psf.profile import Psf

SHAPE_COLUMNS = ("sersic_radius", "sersic_index", "sersic_e1", "sersic_e2")
PEDESTALS = 2  # times that the pedestal is taken from what the models leave
MAX_SWEEPS = 12  # two stars half a PSF width apart halve their fluxes' errors at each


def photometer(
    pixels: Pixels,
    window: Window,
    calibration: Calibration,
    x: np.ndarray,
    y: np.ndarray,
    *,
    shapes: np.ndarray | None = None,
    parents: np.ndarray | None = None,
    apertures: Sequence[float] = (),
) -> Columns:
    """Fit only the fluxes of sources at these pixels of the tile, all together; they keep a sign.

    shapes: a row of `SHAPE_COLUMNS` for each, in this tile's pixels and free of its PSF; NaN is a
        point. `flux_total` is the flux of that shape.
    parents: for each, the index of the source that it is a part of, or -1. A parent's fluxes
        include its parts'.
    """
    frame = prepare(pixels, window, calibration.detector)
    models = shaped_models(calibration.psf, x, y, shapes)
    models[:, [X, Y]] -= window.x0, window.y0
    states = np.zeros(len(models), sweeps.STATE)
    states["hole"] = _saturated_radii(frame, models)
    _settle(frame, models, states, calibration.psf)
    for _ in range(PEDESTALS):
        sweeps.set_sky(states, models, Pyramid(frame.canvas).pedestal(calibration.scales[0]))
        _settle(frame, models, states, calibration.psf)
    columns, _ = measure(frame, models, states, calibration, apertures)
    flux, variance = columns["flux_fixed"].copy(), columns["fluxerr_fixed"] ** 2

    if parents is not None and (part := parents >= 0).any():
        for values in (flux, variance):
            values += np.bincount(parents[part], np.nan_to_num(values[part]), len(values))
        draw_all(models[part], calibration.psf.optics, 1.0, frame.canvas.residual)
        heads = np.unique(parents[part])
        skies = states["sky"][heads]  # a new fit would take some of the parts' light for sky
        of_heads, _ = measure(frame, models[heads], states[heads], calibration, apertures, skies)
        for name, values in of_heads.items():
            columns[name][heads] = values
    dark = columns["flux_fixed"] <= 0  # with no light of its own, it has no share of any
    columns["blendedness"][dark] = np.nan
    columns["flags"][dark] &= ~int(Flag.BLENDED)
    return columns | {"flux_total": flux, "fluxerr_total": np.sqrt(variance)}


def shaped_models(psf: Psf, x: np.ndarray, y: np.ndarray, shapes: np.ndarray | None) -> np.ndarray:
    """Models without flux at these pixels of the tile."""
    models = psf.point_models(x, y)
    if shapes is not None:
        galaxies = np.isfinite(shapes).all(axis=1)
        radius, index, e1, e2 = shapes[galaxies].T
        models[galaxies, EXTENDED], models[galaxies, LOG_RADIUS] = 1, np.log(radius)
        models[galaxies, LOG_INDEX] = np.clip(np.log(index), MIN_LOG_INDEX, MAX_LOG_INDEX)
        models[galaxies, E1], models[galaxies, E2] = e1, e2
    return models


def carry_shapes(shapes: np.ndarray, jacobians: np.ndarray) -> np.ndarray:
    """Shapes on other pixels, given each one's 2 x 2 derivative of the new pixels by the old."""
    radius, index, e1, e2 = shapes.T
    mean = np.sqrt(1 + e1**2 + e2**2)
    ellipses = np.moveaxis(radius**2 * np.array([[mean + e1, e2], [e2, mean - e1]]), -1, 0)
    (xx, xy), (_, yy) = np.moveaxis(jacobians @ ellipses @ jacobians.mT, 0, -1)
    size = np.sqrt(xx * yy - xy**2)
    return np.column_stack([np.sqrt(size), index, (xx - yy) / 2 / size, xy / size])


def _saturated_radii(frame: Frame, models: np.ndarray) -> np.ndarray:
    """How far each centre is from the nearest unsaturated pixel, beyond which its fit must look."""
    centres = np.clip(models[:, [Y, X]].round().astype(int), 0, np.subtract(frame.window.shape, 1))
    radii = np.zeros(len(models))
    for i in np.flatnonzero(frame.defects[tuple(centres.T)] & SATURATED):
        y, x = centres[i]
        near = Window(y, y + 1, x, x + 1).grown(MAX_HOLE // 2, frame.window.shape)
        depth = ndimage.distance_transform_edt(frame.defects[near.slices] & SATURATED)
        radii[i] = depth[y - near.y0, x - near.x0]
    return radii


def _settle(frame: Frame, models: np.ndarray, states: np.ndarray, psf: Psf) -> None:
    """Fit each flux in turn: all twice, then those that still move, as the members of blends do."""
    problem, order = new_problem(), np.lexsort((core_radii(models), -models[:, FLUX]))
    for sweep in range(MAX_SWEEPS):
        before = models[order, FLUX]
        sweeps.sweep_fluxes(frame.canvas, models, states, order, psf.optics, problem)
        if sweep:
            order = order[models[order, FLUX] != before]
