"""A large galaxy's knots and arms, told from the sources that lie on it by chance."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from skytree.science.fit.family.hosts import Hosts
from skytree.science.fit.model import E1, E2, EXTENDED, FLUX, LOG_RADIUS, X, Y
from skytree.science.fit.scene import Scene

LARGE_GALAXY = 2.0  # half-light radius in PSF widths
ZONES = (0.0, 1.6, 2.6, 3.6)  # in half-light radii
MAX_KNOT_SHARE = 0.1  # of the galaxy's flux
LUMPY_SIGMAS = 2.0
RIVALLED = 0.4  # the light under a knot, over the knot's own peak
RIVALLED_PATCH = 1.0  # the same for a large patch, which may well be a dwarf galaxy
CLEAR_STAR = 25.0  # the signal-to-noise ratio at which a point is surely one
ALIKE, CROWDED = 2.0, 2.5  # a range of flux, and an excess of such sources over the field's


@dataclass(frozen=True)
class Field:
    """The fluxes of the sources in an area clear of large galaxies, sorted."""

    fluxes: np.ndarray
    area: float

    def density(self, low: Any, high: Any) -> Any:
        count = np.searchsorted(self.fluxes, high) - np.searchsorted(self.fluxes, low)
        return (count + 1) / self.area


def is_large(scene: Scene) -> np.ndarray:
    radius = scene.models[:, EXTENDED] * np.exp(scene.models[:, LOG_RADIUS])
    return radius > LARGE_GALAXY * scene.psf.fwhm


def half_light_radii(galaxy: np.ndarray, points: np.ndarray) -> np.ndarray:
    """How far each point is from a large galaxy, in units of its half-light ellipse."""
    dx, dy = (points - galaxy[[X, Y]]).T
    mean = np.sqrt(1 + galaxy[E1] ** 2 + galaxy[E2] ** 2)
    squared = (mean - galaxy[E1]) * dx**2 - 2 * galaxy[E2] * dx * dy + (mean + galaxy[E1]) * dy**2
    return np.sqrt(squared) / np.exp(galaxy[LOG_RADIUS])


def survey_field(scenes: list[Scene], unit: float) -> Field:
    """The field around these scenes' large galaxies, its fluxes divided by `unit`."""
    fluxes, area, step = [], 1.0, 8
    for scene in scenes:
        weight = scene.canvas.weight
        rows, columns = np.nonzero(weight[::step, ::step])
        points = np.vstack([scene.points, step * np.column_stack([columns, rows])])
        clear = np.ones(len(points), bool)
        for galaxy in scene.models[is_large(scene)]:
            clear &= half_light_radii(galaxy, points) > ZONES[-2]
        fluxes.append(scene.models[clear[: len(scene)], FLUX] / unit)
        area += max(step**2 * clear[len(scene) :].sum(), weight.size / 10)
    return Field(np.sort(np.concatenate(fluxes)), area)


def are_knots(
    scene: Scene, index: int, near: np.ndarray, hosts: Hosts, starlike: np.ndarray, field: Field
) -> np.ndarray:
    """Which of the sources near a galaxy are parts of it.

    It has parts if more sources lie on it than the field can explain. They are then those that its
    light rivals, and those whose like are rare in the field. A bright star in front is neither.
    """
    galaxy, flux = scene.models[index], scene.models[near, FLUX]
    distance = half_light_radii(galaxy, scene.points[near])
    small = flux < MAX_KNOT_SHARE * galaxy[FLUX]
    unit_area = np.pi * np.exp(2 * galaxy[LOG_RADIUS])
    by_chance = field.density(0, np.inf) * unit_area * ZONES[1] ** 2
    if np.sum(small & (distance < ZONES[1])) <= by_chance + LUMPY_SIGMAS * np.sqrt(by_chance) + 1:
        return np.zeros(len(near), bool)

    rivalry = hosts.light[near] / hosts.peak[near]
    knot = np.where(is_large(scene)[near], rivalry > RIVALLED_PATCH, small & (rivalry > RIVALLED))
    for inner, outer in pairwise(ZONES):
        zone = small & (distance >= inner) & (distance < outer)
        low, high, ranked = flux[zone] / ALIKE, flux[zone] * ALIKE, np.sort(flux[zone])
        alike = np.searchsorted(ranked, high) - np.searchsorted(ranked, low) - 1
        by_chance = field.density(low, high) * unit_area * (outer**2 - inner**2)
        knot[zone] |= alike > CROWDED * by_chance + 1
    in_front = starlike[near] & (rivalry < RIVALLED / 4) & (scene.states["snr"][near] > CLEAR_STAR)
    return knot & ~in_front & (distance < ZONES[-1])
