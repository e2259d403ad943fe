"""Which sources' light overlaps, and the order in which to fit them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

MOST_WAVES = 16  # the last may hold sources that overlap, which then take a sweep more


class Overlaps(NamedTuple):
    """Pairs of sources, each listed both ways round."""

    source: np.ndarray
    neighbour: np.ndarray
    distance: np.ndarray

    def only(self, chosen: np.ndarray) -> Overlaps:
        return Overlaps(*(column[chosen] for column in self))

    def among(self, sources: np.ndarray) -> Overlaps:
        return self.only(sources[self.source] & sources[self.neighbour])


def points_within(centres: np.ndarray, radii: np.ndarray, points: np.ndarray) -> Overlaps:
    """Each centre as a `source`, with each point within its radius as a `neighbour`."""
    tree, found = _tree(points), [np.zeros(0, [("i", int), ("j", int), ("v", float)])]
    octaves = (np.log2(radii / radii.min(initial=np.inf)) * 2 / 3).astype(int)
    for octave in np.unique(octaves):
        (alike,) = np.nonzero(octaves == octave)
        pairs = _tree(centres[alike]).sparse_distance_matrix(
            tree, radii[alike].max(), output_type="ndarray"
        )
        pairs["i"] = alike[pairs["i"]]
        found.append(pairs[pairs["v"] < radii[pairs["i"]]])
    return Overlaps(*(np.concatenate([pairs[name] for pairs in found]) for name in "ijv"))


def find_overlaps(places: np.ndarray, radius: np.ndarray, core: np.ndarray) -> Overlaps:
    """The pairs of which one's core lies within the radius of the other's fit."""
    return widened(
        Overlaps(np.zeros(0, int), np.zeros(0, int), np.zeros(0)), radius > 0, places, radius, core
    )


def widened(
    pairs: Overlaps, has_grown: np.ndarray, places: np.ndarray, radius: np.ndarray, core: np.ndarray
) -> Overlaps:
    """The overlaps, once some of the sources have grown."""

    def is_larger(i: np.ndarray, j: np.ndarray) -> np.ndarray:
        return (radius[i] > radius[j]) | ((radius[i] == radius[j]) & (i < j))

    (grown,) = np.nonzero(has_grown)
    i, j, distance = points_within(places[grown], (radius + core)[grown], places)
    i = grown[i]
    found = Overlaps(i, j, distance).only(is_larger(i, j) & (distance < radius[i] + core[j]))
    kept = pairs.only(is_larger(pairs.source, pairs.neighbour) & ~has_grown[pairs.source])
    i, j, distance = (np.append(*columns) for columns in zip(kept, found, strict=True))
    return Overlaps(np.append(i, j), np.append(j, i), np.tile(distance, 2))


def likeness(pairs: Overlaps, core: np.ndarray) -> np.ndarray:
    """About the square of the correlation of each pair's profiles."""
    one, other = core[pairs.source] ** 2, core[pairs.neighbour] ** 2
    return (
        4 * one * other / (one + other) ** 2 * (1 + pairs.distance**2 / (one + other) / 2.5) ** -3
    )


def colour(pairs: Overlaps, flux: np.ndarray) -> np.ndarray:
    """Each source's wave: the first after those of all its brighter neighbours."""
    fainter, brighter, _ = pairs.only(flux[pairs.source] < flux[pairs.neighbour])
    waves = np.zeros(len(flux), int)
    for wave in range(1, MOST_WAVES):
        waves[fainter] = wave
        waiting = waves[brighter] == wave
        fainter, brighter = fainter[waiting], brighter[waiting]
    return waves


def strongest(groups: np.ndarray, strength: np.ndarray) -> np.ndarray:
    """The index of the strongest item of each group."""
    order = np.argsort(-strength, stable=True)
    return order[np.unique(groups[order], return_index=True)[1]]


def _tree(points: np.ndarray) -> KDTree:
    return KDTree(points, balanced_tree=False, compact_nodes=False)
