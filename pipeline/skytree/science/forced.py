"""Photometry at given positions, with given shapes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..pixels import Pixels, Window
from . import fit
from .calibration import Calibration
from .frame import prepare
from .measure import Columns, measure
from .model import E1, E2, EXTENDED, FLUX, LOG_INDEX, LOG_RADIUS, X, Y, core_radii
from .profiles import MAX_LOG_INDEX, MIN_LOG_INDEX
from .significance import Pyramid
from .solver import new_problem

SWEEPS = (3, 5)  # over the fluxes, before and after the pedestal is taken from what they leave


def photometer(
    pixels: Pixels,
    window: Window,
    calibration: Calibration,
    x: np.ndarray,
    y: np.ndarray,
    *,
    shapes: np.ndarray | None = None,
    apertures: Sequence[float] = (),
) -> Columns:
    """Fit only the fluxes of sources at these pixels of the tile, all together; they keep a sign.

    `shapes` has a row of Sérsic radius, index, e1 and e2 for each, in this tile's pixels and free
    of its PSF; NaN is a point. `flux_total` is the flux of that shape.
    """
    frame, psf, problem = (
        prepare(pixels, window, calibration.detector),
        calibration.psf,
        new_problem(),
    )
    models = psf.point_models(x, y)
    models[:, [X, Y]] -= window.x0, window.y0
    if shapes is not None:
        galaxies = np.isfinite(shapes).all(axis=1)
        radius, index, e1, e2 = shapes[galaxies].T
        models[galaxies, EXTENDED], models[galaxies, LOG_RADIUS] = 1, np.log(radius)
        models[galaxies, LOG_INDEX] = np.clip(np.log(index), MIN_LOG_INDEX, MAX_LOG_INDEX)
        models[galaxies, E1], models[galaxies, E2] = e1, e2
    states = np.zeros(len(models), fit.STATE)
    order = np.argsort(core_radii(models), stable=True)
    for sweeps in SWEEPS:
        for _ in range(sweeps):
            fit.sweep_fluxes(frame.canvas, models, states, order, psf.optics, problem)
            order = np.argsort(-models[:, FLUX], stable=True)
        fit.set_sky(states, models, Pyramid(frame.canvas).pedestal(calibration.scales[0]))
    columns, _ = measure(frame, models, states, calibration, apertures)
    return columns | {
        "flux_total": columns["flux_fixed"],
        "fluxerr_total": columns["fluxerr_fixed"],
    }
