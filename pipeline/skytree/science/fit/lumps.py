"""Galaxies that no smooth model describes, such as a well-resolved spiral.

Fits on such a host never settle, and what they leave is all peaks. So there the tree has the last
word: its objects stay as they are, its measurements are used, and no later pass adds any.
"""

from __future__ import annotations

import numpy as np

from skytree.science.fit.models import is_starlike, places_of
from skytree.science.fit.overlaps import points_within, strongest
from skytree.science.fit.roughness import Roughness
from skytree.science.fit.scene import Scene

ON_LUMPS, GALAXY = 1, 2  # the values of a fit's `lumps`
LEAST_WIDTHS, LUMPY = 12.0, 0.2  # such a galaxy's least core, in PSF widths, and roughness
REACH, LIT = 5.0, 1.0  # its lumps lie within so many core radii, under so many sigmas of models
# An arm is wide, by its core in PSF widths or by its branch's scale, and is all lumps.
ARM_WIDTHS, ARM_SCALE, ARM_ROUGHNESS = 8.0, 3, 0.35


def find_lumps(
    scene: Scene, roughness: Roughness, holders: np.ndarray, scales: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Mark the lumpy galaxies and what lies on them. Returns the arms, and their galaxies.

    holders: for each source, the index of the brightest one that it lies on, or -1.
    scales: of each one's coarsest branch.
    """
    widths, own = scene.fits["core"] / scene.psf.fwhm, np.zeros(len(scene))
    (wide,) = np.nonzero((widths > ARM_WIDTHS) | (scales >= ARM_SCALE))
    own[wide] = roughness.own(scene, wide)
    is_lumpy = (
        (widths > LEAST_WIDTHS) & (own > LUMPY) & (holders < 0) & (not scene.psf.mostly_stars)
    )
    scene.fits["lumps"][is_lumpy] = GALAXY
    under = lumpy_hosts(scene, places_of(scene.models))
    scene.fits["lumps"][(under >= 0) & ~is_lumpy] = ON_LUMPS
    is_suspect = (widths > ARM_WIDTHS) | (scene.fits["lumps"] > 0)
    # A star in front of a galaxy may be the summit of its arms, but a star has none.
    hosts = np.where((holders >= 0) & is_starlike(scene.models)[holders], under, holders)
    (arms,) = np.nonzero(is_suspect & (own > ARM_ROUGHNESS) & (hosts >= 0))
    return arms, hosts[arms]


def lumpy_hosts(scene: Scene, places: np.ndarray) -> np.ndarray:
    """For each place, the index of the brightest lumpy galaxy that it lies on, or -1."""
    (lumpy,) = np.nonzero(scene.fits["lumps"] == GALAXY)
    models, hosts = scene.models[lumpy], np.full(len(places), -1)
    galaxy, place, _ = points_within(places_of(models), REACH * scene.fits["core"][lumpy], places)
    chosen = strongest(place, models["flux"][galaxy])
    hosts[place[chosen]] = lumpy[galaxy[chosen]]
    return np.where(scene.canvas.at(*places.T) > LIT, hosts, -1)
