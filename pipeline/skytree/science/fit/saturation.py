"""Stars whose saturated cores a pipeline has patched over, so that no pixel's value shows it."""

from __future__ import annotations

import math

import numpy as np

from skytree.core.exposure import SATURATED, nearest
from skytree.core.pixels import Window
from skytree.science.fit.models import places_of
from skytree.science.fit.overlaps import points_within, strongest
from skytree.science.fit.roughness import Roughness
from skytree.science.fit.scene import Scene

LEAST_PEAK = 500.0  # sigmas
WIDTHS = 0.8, 4.0  # the bounds of such a star's core radius as a galaxy, in PSF widths
LEAST_ROUGHNESS = 0.2  # so bright and compact a galaxy is far smoother
HOLE = 1.3  # in core radii


def mask_patched_cores(scene: Scene, roughness: Roughness) -> tuple[np.ndarray, np.ndarray]:
    """Mark their cores as saturated, and have them fitted as stars, on their wings.

    They are very bright, wider than a star, and unlike any galaxy. Returns the other sources in
    their cores, and for each the star.
    """
    exposure, places, core = scene.exposure, places_of(scene.models), scene.fits["core"]
    is_bright = nearest(exposure.image, places[:, 0], places[:, 1], scene.backend) > LEAST_PEAK
    is_wide = (core > WIDTHS[0] * scene.psf.fwhm) & (core < WIDTHS[1] * scene.psf.fwhm)
    (suspects,) = np.nonzero(
        is_bright & is_wide & (scene.models["extended"] > 0) & scene.psf.trusted
    )
    stars = suspects[roughness.own(scene, suspects) > LEAST_ROUGHNESS]

    pairs = points_within(places[stars], HOLE * core[stars], places)
    hosts, guests, flux = stars[pairs.source], pairs.neighbour, scene.models["flux"]
    chosen = strongest(guests, flux[hosts])
    chosen = chosen[flux[hosts[chosen]] > flux[guests[chosen]]]
    stars = np.setdiff1d(stars, guests[chosen])
    for star in stars:
        _mask_disc(scene, places[star, 0], places[star, 1], HOLE * core[star])
    models = scene.models[stars]
    models["extended"] = False
    scene.fits["point_only"][stars], scene.fits["least_radius"][stars] = (
        True,
        2 * HOLE * core[stars],
    )
    scene.restart(stars, models)
    return guests[chosen], hosts[chosen]


def _mask_disc(scene: Scene, x: float, y: float, radius: float) -> None:
    exposure, row, column = scene.exposure, round(y), round(x)
    box = (
        Window(row, row + 1, column, column + 1)
        .grown(math.ceil(radius), exposure.window.shape)
        .slices
    )
    rows, columns = np.ogrid[box]
    inside = scene.backend.asarray(np.hypot(columns - x, rows - y) < radius)
    exposure.weight[box] = exposure.weight[box] * ~inside
    exposure.mask[box] = exposure.mask[box] | np.uint8(SATURATED) * inside
