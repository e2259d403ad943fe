"""Knots that the fits cannot tell from stars, but that are too many to be the field's.

Around a large galaxy, sources of about one S/N are a mixture: the field's, spread evenly, and its
own, which follow its light. A source is a knot where the second kind is the denser.
"""

from __future__ import annotations

import numpy as np

from skytree.science.extraction import Columns
from skytree.science.fit.models import elliptical_radii, seen_ellipses
from skytree.science.fit.scene import Scene

LEAST_WIDTHS = 6.0  # of such a galaxy's core, in PSF widths
MOST_SHARE = 0.01  # of its flux, in one knot
MOST_COVERED = 0.5  # of the window; a larger galaxy leaves no field to compare with
ALIKE = 3.0  # the ratio within which S/Ns are counted together
# In half-light radii: how far its sources are counted, and how far one may be a knot.
COUNTED, REACH = 1.5, 2.5
FALL = 1.678  # e-folds of an exponential disc, in each half-light radius
EXCESS_SIGMAS = 3.0  # the field itself is clustered, so only an excess beyond this counts


def find_knots(
    scene: Scene, branches: Columns, wholes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The knots, and the index of each one's galaxy.

    branches, wholes: as in `Refinement`. A galaxy's known parts count towards its excess.
    """
    window, flux, core = scene.exposure.window, scene.models["flux"], scene.fits["core"]
    places = np.column_stack([branches["peak_x"] - window.x0, branches["peak_y"] - window.y0])
    snr, odds = branches["snr"], np.zeros(len(scene))
    hosts, field = np.arange(len(scene)), np.sort(snr[scene.rows])
    # Among stars, or where they cannot be told, such an excess may be a cluster.
    among_galaxies = scene.psf.trusted and not scene.psf.mostly_stars
    for disc in np.flatnonzero((core > LEAST_WIDTHS * scene.psf.fwhm) & among_galaxies):
        xx, xy, yy = seen_ellipses(model := scene.models[[disc]])[:, 0]
        radius, area = elliptical_radii(model, places), np.pi * np.sqrt(xx * yy - xy**2)
        if REACH**2 * area > MOST_COVERED * scene.canvas.pixels.size:
            continue
        (guests,) = np.nonzero((radius[scene.rows] < REACH) & (flux < MOST_SHARE * flux[disc]))
        rows = scene.rows[guests]
        expected = _count_alike(field, snr[rows]) * area / scene.canvas.pixels.size
        known = np.union1d(rows, np.flatnonzero(wholes == scene.rows[disc]))
        counts = _count_alike(np.sort(snr[known[radius[known] < COUNTED]]), snr[rows])
        here = _odds(counts, expected, radius[rows])
        here[_are_lone_points(snr[rows], scene.models["extended"][guests] == 0)] = 0
        hosts[guests[here > odds[guests]]] = disc
        odds[guests] = np.maximum(odds[guests], here)
    (knots,) = np.nonzero(odds > 1)
    return knots, hosts[knots]


def _odds(counts: np.ndarray, field: np.ndarray, radius: np.ndarray) -> np.ndarray:
    """field: how many it puts in the half-light ellipse."""
    expected = COUNTED**2 * field
    excess = counts - expected - EXCESS_SIGMAS * np.sqrt(expected + 1)
    enclosed = 1 - (1 + FALL * COUNTED) * np.exp(-FALL * COUNTED)
    return excess / enclosed * FALL**2 / 2 * np.exp(-FALL * radius) / field


def _are_lone_points(snr: np.ndarray, is_point: np.ndarray) -> np.ndarray:
    """Where most knots are resolved, a point is a star in front of them."""
    points, others = (_count_alike(np.sort(snr[kind]), snr) for kind in (is_point, ~is_point))
    return is_point & (points < others)


def _count_alike(rising: np.ndarray, snr: np.ndarray) -> np.ndarray:
    return np.searchsorted(rising, snr * ALIKE, "right") - np.searchsorted(rising, snr / ALIKE)
