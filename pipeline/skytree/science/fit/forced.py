"""Photometry at given positions, with given shapes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from maxtree_gpu.backend import Backend
from skytree.core.exposure import SATURATED
from skytree.core.pixels import Pixels, Window
from skytree.science.calibration import Calibration
from skytree.science.extraction import Columns
from skytree.science.fit.fluxes import describe, solve_fluxes
from skytree.science.fit.measure import measure_models
from skytree.science.fit.models import new_models, without_flux
from skytree.science.fit.scene import Scene, new_fits
from skytree.science.image.exposure import expose
from skytree.science.targets import Targets

ROUNDS = 4  # each solves for all the fluxes, whose light then sets the next one's weights and sky
SATURATED_REACH = 8.0  # in PSF widths
HOST_RADII = 2.0  # of a galaxy's core


def photometer(
    pixels: Pixels,
    window: Window,
    calibration: Calibration,
    targets: Targets,
    apertures: Sequence[float],
    backend: Backend,
) -> Columns:
    """Fit only the targets' fluxes, all together. `flux_total` is the flux of each one's shape.

    A galaxy's fluxes include its parts'.
    """
    exposure, psf = expose(pixels, window, calibration.detector, backend), calibration.psf
    x, y, every = targets.x - window.x0, targets.y - window.y0, np.arange(len(targets))
    models = new_models(psf, window, x, y, targets.shapes)
    scene, is_saturated = Scene(exposure, psf), exposure.mask_at(x, y) & SATURATED > 0
    scene.add(
        models, new_fits(models, least_radius=is_saturated * SATURATED_REACH * psf.fwhm), every
    )
    # A star's parts are its own rings and spikes, so they get no light, as when they were found.
    is_part = targets.parents >= 0
    is_spike = is_part & (models["extended"][targets.parents] == 0)
    for round_ in range(ROUNDS):
        if round_ % 2:
            scene.rest_on(scene.residual().background(calibration.scales[0]))
        if round_:
            _refit_hosts(scene, every >= len(targets) - targets.probes)
        solve_fluxes(scene, ~is_spike)

    (parts,), fitted = np.nonzero(is_part & ~is_spike), describe(scene, every)
    scene.change(parts, without_flux(scene.models[parts]))  # so that apertures hold their light
    with np.errstate(invalid="ignore", divide="ignore"):
        columns = measure_models(scene, fitted, calibration, apertures)
    flux, variance = (
        values + np.bincount(targets.parents[parts], np.nan_to_num(values[parts]), len(scene))
        for values in (columns["flux_fixed"], columns["fluxerr_fixed"] ** 2)
    )
    return columns | {"flux_total": flux, "fluxerr_total": np.sqrt(variance)}


def _refit_hosts(scene: Scene, is_probe: np.ndarray) -> None:
    """A galaxy's shape was bent to take in any source that lies on it and was not found."""
    if is_probe.any():
        probe, host, distance = scene.overlaps
        is_under = is_probe[probe] & (distance < HOST_RADII * scene.fits["core"][host])
        is_host = np.isin(np.arange(len(scene)), host[is_under]) & (scene.models["extended"] > 0)
        scene.refit(is_host)
