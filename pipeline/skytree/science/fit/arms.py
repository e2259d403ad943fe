"""Pieces of a galaxy that took a model of their own, such as the ends of its arms.

A galaxy's outskirts stray from its model by more than its core does, which is where its roughness
is measured. So once all are fitted, the guests of a galaxy that still misfits are tried again.
"""

from __future__ import annotations

import numpy as np

from skytree.science.fit.fluxes import describe
from skytree.science.fit.models import elliptical_radii, is_starlike, places_of
from skytree.science.fit.overlaps import Overlaps, strongest
from skytree.science.fit.roughness import CHI2_SIGMAS, Roughness
from skytree.science.fit.scene import Scene

OUTER_ROUGHNESS = 0.15  # the share of a galaxy's light under a guest that counts as noise
LEAST_SIGMAS = 4.0  # of a guest, against that noise and the sky's
CLEAR_SNR, CLEAR_POINT = 15.0, 0.5  # a point of this S/N is seldom a piece, so gets half that share
# Times that share, for a galaxy that showed only once a host this rough was subtracted.
NO_SUMMIT, LUMPY = 2.5, 0.05
DWARF_WIDTHS, GIANT_WIDTHS = 3.0, 8.0  # cores of a diffuse neighbour, and of one that has such
LEAST_LEVEL = 0.05  # of a guest's own, under which a galaxy is no host


def find_arms(
    scene: Scene, roughness: Roughness, is_later: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Those pieces, and the index of each one's galaxy.

    is_later: whether a source was found after the tree's objects.
    """
    guest, host, _ = _with_hosts(scene)
    widths = scene.fits["core"] / scene.psf.fwhm
    may_be = (widths[guest] < DWARF_WIDTHS) | (widths[host] < GIANT_WIDTHS)
    guest, host = guest[may_be], host[may_be]
    hosts, places = np.unique(host, return_inverse=True)
    fitted = describe(scene, hosts)
    excess = ((fitted["chi2"] / roughness.noise - 1) / fitted["chi2_error"])[places]
    guest, host, places, excess = (values[excess > 0] for values in (guest, host, places, excess))
    blendedness, snr = describe(scene, guest)["blendedness"], scene.fits["snr"][guest]

    share = OUTER_ROUGHNESS * np.minimum(excess / CHI2_SIGMAS, 1)
    is_bump = is_later[guest] & (scene.models["extended"][guest] > 0)
    share[is_bump] *= np.interp(roughness.of(fitted)[places[is_bump]], [0, LUMPY], [1, NO_SUMMIT])
    share[(snr > CLEAR_SNR) & (scene.models["extended"][guest] == 0)] *= CLEAR_POINT
    error = share * snr * blendedness / np.maximum(1 - blendedness, 1e-3)
    is_piece = (error > 1 / 2) & (snr < LEAST_SIGMAS * np.hypot(1, error))
    return guest[is_piece], host[is_piece]


def _with_hosts(scene: Scene) -> Overlaps:
    """Each source that lies on a brighter galaxy, with the one that is brightest there."""
    models, pairs = scene.models, scene.overlaps
    flux, level = models["flux"], models["flux"] / scene.fits["core"] ** 2
    is_free = (scene.fits["lumps"] == 0) & (scene.fits["least_radius"] == 0)
    pairs = pairs.only(is_free[pairs.source] & (flux[pairs.neighbour] > flux[pairs.source]))
    radius = elliptical_radii(models[pairs.neighbour], places_of(models)[pairs.source])
    under = level[pairs.neighbour] / (1 + radius**2) ** 2
    chosen = strongest(pairs.source, under)
    pairs = pairs.only(chosen[under[chosen] > LEAST_LEVEL * level[pairs.source[chosen]]])
    return pairs.only(~is_starlike(models)[pairs.neighbour])
