"""Saturated stars: one source for each, even if a pipeline has patched its core over."""

from __future__ import annotations

import math

import numpy as np

from skytree.core.exposure import SATURATED, nearest
from skytree.core.pixels import Window
from skytree.science.fit.models import places_of
from skytree.science.fit.overlaps import points_within, strongest
from skytree.science.fit.roughness import Roughness
from skytree.science.fit.scene import Scene
from skytree.science.fit.seeds import SATURATED_REACH
from skytree.science.image.cores import TURNS, saturated_discs

LEAST_PEAK = 500.0  # sigmas
WIDTHS = 0.8, 4.0  # the bounds of such a star's core radius as a galaxy, in PSF widths
LEAST_ROUGHNESS = 0.2  # so bright and compact a galaxy is far smoother
MOST_STRETCH = 0.6  # of its model. A close pair of stars has more
RING, FLAT = 0.7, 0.65  # so many PSF widths out, its light is this share of that at its centre
HOLE, BLEED = 1.3, 6.0  # in core radii: how far all is masked, and what is as high as the core
RIM = 1.5  # pixels. A piece of a star may be fitted this far outside its saturated ones


def mark_saturated(scene: Scene) -> None:
    """Have the sources that their fits have drawn onto a saturated core fitted as its star."""
    places, fits = places_of(scene.models), scene.fits
    (stars,) = np.nonzero(scene.exposure.mask_at(*places.T) & SATURATED)
    centres, radius = saturated_discs(scene.exposure, places[stars])
    is_core = radius > fits["core"][stars] / 2  # and not a bleed trail that crosses a galaxy
    stars, models = stars[is_core], scene.models[stars[is_core]]
    fits["peak_x"][stars], fits["peak_y"][stars] = models["x"], models["y"] = centres[is_core].T
    scene.change(stars, models)
    reach = np.maximum(fits["least_radius"][stars], SATURATED_REACH * radius[is_core])
    _fit_on_wings(scene, stars, reach)


def mask_patched_cores(scene: Scene, roughness: Roughness) -> tuple[np.ndarray, np.ndarray]:
    """Mark their cores as saturated, and have them fitted as stars, on their wings.

    They are very bright, wider than a star, and flat or hollow on top. Returns the other sources
    in their cores, and for each the star.
    """
    exposure, places, core = scene.exposure, places_of(scene.models), scene.fits["core"]
    models, fwhm = scene.models, scene.psf.fwhm
    peaks = nearest(exposure.image, places[:, 0], places[:, 1], scene.backend)
    is_suspect = (peaks > LEAST_PEAK) & (models["extended"] > 0)
    is_suspect &= (core > WIDTHS[0] * fwhm) & (core < WIDTHS[1] * fwhm)
    (suspects,) = np.nonzero(is_suspect & (np.hypot(models["e1"], models["e2"]) < MOST_STRETCH))
    suspects = suspects[_are_flat_topped(scene, places[suspects])]
    stars = suspects[roughness.own(scene, suspects) > LEAST_ROUGHNESS]

    near, guests, distance = points_within(places[stars], BLEED * core[stars], places)
    is_inside = (distance < HOLE * core[stars[near]]) | (peaks[guests] > FLAT * peaks[stars[near]])
    hosts, guests, flux = stars[near[is_inside]], guests[is_inside], models["flux"]
    chosen = strongest(guests, flux[hosts])
    chosen = chosen[flux[hosts[chosen]] > flux[guests[chosen]]]
    stars = np.setdiff1d(stars, guests[chosen])
    for star in stars:
        _mask_core(scene, places[star, 0], places[star, 1], core[star], float(peaks[star]))
    _fit_on_wings(scene, stars, 2 * HOLE * core[stars])
    return guests[chosen], hosts[chosen]


def find_bled(scene: Scene) -> tuple[np.ndarray, np.ndarray]:
    """The sources that saturated pixels join to a brighter one; and those brighter ones."""
    places, flux, pairs = places_of(scene.models), scene.models["flux"], scene.overlaps
    is_on = scene.exposure.mask_at(*places.T) & SATURATED > 0
    guest, host, distance = pairs = pairs.only(is_on[pairs.neighbour])
    shares = np.arange(0, 1, 0.2)[:, None] + np.zeros(len(guest))
    shares[0] = RIM / np.maximum(distance, RIM)
    between = places[guest] + shares[..., None] * (places[host] - places[guest])
    masks = scene.exposure.mask_at(*between.reshape(-1, 2).T).reshape(between.shape[:2])
    pairs = pairs.only((masks & SATURATED > 0).all(axis=0) & (flux[host] > flux[guest]))
    return pairs.only(strongest(pairs.source, flux[pairs.neighbour]))[:2]


def _fit_on_wings(scene: Scene, stars: np.ndarray, radius: np.ndarray) -> None:
    models = scene.models[stars]
    models["extended"] = False
    scene.fits["point_only"][stars], scene.fits["least_radius"][stars] = True, radius
    scene.restart(stars, models)


def _are_flat_topped(scene: Scene, places: np.ndarray) -> np.ndarray:
    """A galaxy, however compact and rough, rises to its centre."""
    ring = RING * scene.psf.fwhm * TURNS
    around = ((places @ [1, 1j])[:, None] + np.append(0, ring)).ravel()
    levels = nearest(scene.exposure.image, around.real, around.imag, scene.backend).reshape(-1, 13)
    return np.median(levels[:, 1:], axis=1) > FLAT * levels[:, 0]


def _mask_core(scene: Scene, x: float, y: float, core: float, peak: float) -> None:
    exposure, row, column = scene.exposure, round(y), round(x)
    box = (
        Window(row, row + 1, column, column + 1)
        .grown(math.ceil(BLEED * core), exposure.window.shape)
        .slices
    )
    rows, columns = np.ogrid[box]
    inside = scene.backend.asarray(np.hypot(columns - x, rows - y) < HOLE * core)
    inside = inside | (exposure.image[box] > FLAT * peak)
    exposure.weight[box] = exposure.weight[box] * ~inside
    exposure.mask[box] = exposure.mask[box] | np.uint8(SATURATED) * inside
