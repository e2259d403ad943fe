"""The one test that tells an object from a part of its host.

A source that lies on a brighter one must pass the test that detected it once more: its peak over
the threshold, and above its saddle. Now the noise includes the host's own roughness:

    σ² = 1 + photons + (ε · smooth light)² + (ε₀ · saddle)² + confusion² + diffraction²

in units of the sky's noise through the filter. It is an object if any of its branches passes.
"""

from __future__ import annotations

import numpy as np
from scipy.spatial import KDTree

from skytree.science.detect.trees import MIN_CONTRAST
from skytree.science.objects.forest import NONE, Forest
from skytree.science.psf.profile import Psf

# ε: the PSF's error on a star; a galaxy's lumps; and those lumps that could pass for a star.
STAR_ROUGHNESS, GALAXY_ROUGHNESS, POINT_ROUGHNESS = 0.03, 0.25, 0.12
POINT_AREA, CLEAR_POINT = 1.4, 15.0  # a branch's area over a star's, and its contrast in sigmas
CROWDED_POINT_AREA = 3.0  # among stars, a larger one is only a blend of them
KNOT_AREA = 1.6  # most of a cluster's clear peaks are smaller, and most of a spiral's are larger
# On a host's light, the threshold is CONFUSION times the tenth highest peak within 400 beams.
LIT, BEAMS, NTH_PEAK, CONFUSION = 1.5, 400, 10, 6.0
MOST_PEAKS = 40
# A bright core's spikes and rings: this share of its peak over the square of the distance, in
# beams' widths, beyond ten of them.
DIFFRACTION, DIFFRACTION_CORE = 0.05, 10.0
OPPOSITE_SHARE = 0.7


def find_wholes(forest: Forest, psf: Psf, inverse_gain: float) -> np.ndarray:
    """For each source, the object that it is a part of; for an object, itself."""
    every, branches = np.arange(len(forest)), forest.branches
    scales, sources = np.nonzero((forest.own != NONE) & (forest.holders != NONE).any(axis=0))
    own, probe = forest.own[scales, sources], branches.own_probe[forest.own[scales, sources]]
    gain, joined = forest.gains[scales, own], branches.joins[own] != NONE
    smooth = np.maximum(probe["median"] * gain, 0)
    saddle = joined * np.maximum(branches.saddle[own] + probe["under"] * gain - smooth, 0)

    hosts = _hosts(forest)
    neighbour, host = _nearest_holders(forest)[sources], hosts[sources]
    area = area_ratios(forest, psf)
    is_clear = (branches.peak - branches.saddle)[forest.finest] > CLEAR_POINT
    among_stars = (area[sources] < CROWDED_POINT_AREA) & psf.mostly_stars
    among_stars &= ~_is_knotty(hosts, area, is_clear)[host]
    roughness = np.select(
        [(area[host] < POINT_AREA) | among_stars, ((area < POINT_AREA) & is_clear)[sources]],
        [STAR_ROUGHNESS, POINT_ROUGHNESS],
        GALAXY_ROUGHNESS,
    )
    thresholds = np.array([tree.scale.threshold for tree in forest.trees])[scales]
    on_light = (smooth > LIT) & ~among_stars
    confusion = CONFUSION / thresholds * nth_peak(forest, own, on_light, psf, NTH_PEAK)
    lumps = np.hypot(roughness * smooth, confusion)
    diffraction, star = _diffraction(forest, own, psf)
    photons = (smooth + saddle) / np.maximum(gain, 1) * inverse_gain
    noise = np.sqrt(1 + photons + lumps**2 + (STAR_ROUGHNESS * saddle) ** 2 + diffraction**2)

    high = forest.height[scales, sources] / thresholds
    distinct = np.where(joined, (branches.peak - branches.saddle)[own] / MIN_CONTRAST, np.inf)
    margin = np.minimum(high, distinct) / noise
    # A part belongs to whichever source the largest of those terms came from.
    owner = np.where(
        diffraction > np.maximum(lumps, 1), star, np.where(distinct < high, neighbour, host)
    )
    whole, by_margin = every.copy(), np.argsort(-margin, stable=True)
    best = by_margin[np.unique(sources[by_margin], return_index=True)[1]]
    failed = best[margin[best] < 1]
    whole[sources[failed]] = owner[failed]
    while (whole[whole] != whole).any():  # an owner is brighter than its part, so this ends
        whole = whole[whole]
    return whole


def area_ratios(forest: Forest, psf: Psf) -> np.ndarray:
    """The area of each source's finest branch over a star's, at half its peak or at its saddle."""
    branches, finest = forest.branches, forest.finest
    half_area, halvings = (
        branches.half_area[finest],
        np.log2(branches.peak / branches.saddle)[finest],
    )
    area = np.where(
        np.isnan(half_area), branches.area[finest] / np.maximum(halvings, 1e-3), half_area
    )
    return np.where(branches.scale[finest] == 0, area / _beams(forest, psf)[0], np.inf)


def _beams(forest: Forest, psf: Psf) -> np.ndarray:
    """The area of a star at half its peak, through each filter."""
    return np.array([np.pi / 4 * (tree.scale.fwhm**2 + psf.fwhm**2) for tree in forest.trees])


def _nearest_holders(forest: Forest) -> np.ndarray:
    return forest.holders[(forest.holders != NONE).argmax(axis=0), np.arange(len(forest))]


def _hosts(forest: Forest) -> np.ndarray:
    """Whose smooth light each source lies on: its holder at the scale whose median loses half."""
    median = forest.branches.probes["median"][:, forest.finest]
    scales, first = np.arange(len(median))[:, None], forest.branches.scale[forest.finest]
    level = forest.branches.own_probe["median"][forest.finest]
    kept = np.logical_and.accumulate((median > level / 2) | (scales <= first), axis=0)
    seen = (forest.holders != NONE) & np.vstack([kept[:1], kept[:-1]])
    coarsest = forest.holders[(scales * seen).max(axis=0), np.arange(len(forest))]
    return np.where(seen.any(axis=0), coarsest, _nearest_holders(forest))


def _is_knotty(hosts: np.ndarray, area: np.ndarray, is_clear: np.ndarray) -> np.ndarray:
    """Whether the clear peaks on each source are mostly wider than stars, unlike a cluster's."""
    held = is_clear & (hosts != NONE)
    excess = np.log(np.clip(area[held], 1, CROWDED_POINT_AREA) / KNOT_AREA)
    return np.bincount(hosts[held], excess, len(hosts)) > 1


def nth_peak(forest: Forest, own: np.ndarray, wanted: np.ndarray, psf: Psf, nth: int) -> np.ndarray:
    """The contrast of the nth highest peak around each of these branches, or zero.

    Sources of the field are seldom that dense, but the knots of a spiral or a nebula are.
    """
    branches, limits = forest.branches, np.zeros(len(own))
    places = branches.places
    contrast = branches.peak - branches.saddle * (branches.joins != NONE)
    for k, beam in enumerate(_beams(forest, psf)):
        (asked,) = np.nonzero(wanted & (branches.scale[own] == k))
        (peers,) = np.nonzero((branches.scale == k) & (forest.source != NONE))
        if len(asked):
            _, near = KDTree(places[peers], balanced_tree=False, compact_nodes=False).query(
                places[own[asked]],
                k=MOST_PEAKS + 1,
                distance_upper_bound=np.sqrt(BEAMS * beam / np.pi),
            )
            limits[asked] = np.sort(np.append(contrast[peers], 0)[near[:, 1:]])[:, -nth]
    return limits


def _diffraction(forest: Forest, own: np.ndarray, psf: Psf) -> tuple[np.ndarray, np.ndarray]:
    """The most that a holder's spikes and rings may add at each of these branches; and whose.

    They are symmetric about its core, so where the opposite side is blank they add little.
    """
    branches, holders = forest.branches, forest.holders[:, forest.source[own]]
    scales, centres, each = branches.scale[own], forest.central[holders], np.arange(len(own))
    dx, dy = (place[centres] - place[own] for place in (branches.x, branches.y))
    spread = (dx**2 + dy**2) * np.pi / 4 / _beams(forest, psf)[scales] + DIFFRACTION_CORE**2
    levels = (holders != NONE) * DIFFRACTION * forest.height[scales, holders] / spread
    worst = levels.argmax(axis=0), each
    level = levels[worst]
    for k, tree in enumerate(forest.trees):
        (asked,) = np.nonzero((scales == k) & (level > 1))
        if len(asked):
            x, y = (
                p[own[asked]] + 2 * d[worst][asked] for p, d in ((branches.x, dx), (branches.y, dy))
            )
            opposite = np.maximum(tree.probe(x, y)["significance"], 0)
            level[asked] = np.minimum(level[asked], 1 + OPPOSITE_SHARE * opposite)
    return level, holders[worst]
