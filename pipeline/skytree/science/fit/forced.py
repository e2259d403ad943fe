"""Photometry at given positions, with given shapes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from maxtree_gpu.backend import Backend
from skytree.catalog.flags import Flag
from skytree.core.exposure import SATURATED
from skytree.core.pixels import Pixels, Window
from skytree.science.fit import sweeps
from skytree.science.fit.calibration import FitCalibration
from skytree.science.fit.frame import Frame, prepare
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
from skytree.science.fit.optics import optics_of, point_models
from skytree.science.fit.profiles import MAX_LOG_INDEX, MIN_LOG_INDEX
from skytree.science.fit.saturation import MAX_HOLE
from skytree.science.fit.search import residual_pyramid
from skytree.science.fit.solver import new_problem
from skytree.science.psf.profile import Psf
from skytree.science.targets import Targets

SHAPE_COLUMNS = ("sersic_radius", "sersic_e1", "sersic_e2", "sersic_index")
PEDESTALS = 2  # times that the pedestal is taken from what the models leave
MAX_SWEEPS = 12  # two stars half a PSF width apart halve their fluxes' errors at each


def shapes_of(sources: Columns) -> np.ndarray:
    """Sérsic profiles, free of the PSF. Likely stars are points."""
    shapes = np.column_stack([sources[name] for name in SHAPE_COLUMNS])
    shapes[sources["p_star"] > 0.5] = np.nan
    return shapes


def photometer(
    pixels: Pixels,
    window: Window,
    calibration: FitCalibration,
    targets: Targets,
    apertures: Sequence[float],
    backend: Backend,
) -> Columns:
    """Fit only the targets' fluxes, all together. `flux_total` is the flux of each one's shape."""
    x, y, shapes, parents = targets.x, targets.y, targets.shapes, targets.parents
    frame = prepare(pixels, window, calibration)
    models = shaped_models(calibration.psf, x, y, shapes)
    models[:, [X, Y]] -= window.x0, window.y0
    states = np.zeros(len(models), sweeps.STATE)
    states["hole"] = _saturated_radii(frame, models)
    _settle(frame, models, states, calibration.psf)
    for _ in range(PEDESTALS):
        sweeps.set_sky(
            states, models, residual_pyramid(frame.canvas).background(calibration.scales[0])
        )
        _settle(frame, models, states, calibration.psf)
    columns, _ = measure(frame, models, states, calibration, apertures)
    flux, variance = columns["flux_fixed"].copy(), columns["fluxerr_fixed"] ** 2

    if (part := parents >= 0).any():
        for values in (flux, variance):
            values += np.bincount(parents[part], np.nan_to_num(values[part]), len(values))
        draw_all(models[part], optics_of(calibration.psf), 1.0, frame.canvas.residual)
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
    models = point_models(psf, x, y)
    if shapes is not None:
        galaxies = np.isfinite(shapes).all(axis=1)
        radius, e1, e2, index = shapes[galaxies].T
        models[galaxies, EXTENDED], models[galaxies, LOG_RADIUS] = 1, np.log(radius)
        models[galaxies, LOG_INDEX] = np.clip(np.log(index), MIN_LOG_INDEX, MAX_LOG_INDEX)
        models[galaxies, E1], models[galaxies, E2] = e1, e2
    return models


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
        sweeps.sweep_fluxes(frame.canvas, models, states, order, optics_of(psf), problem)
        if sweep:
            order = order[models[order, FLUX] != before]
