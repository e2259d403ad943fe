"""The sky in patches: the cubes of a grid in space, through which the unit sphere passes.

They have no poles, and the distance from a point to one is plain to compute.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from skytree.core.sphere import gaps_between

SIDE_IN_RADII = 3  # of a typical tile, which then lies in about four patches
MOST_RADIUS_IN_SIDES = 8
MARGIN = 1 / 32  # of a side
BITS = 21  # for each axis, in a patch's number


@dataclass(frozen=True)
class Patches:
    side: float

    @classmethod
    def suiting(cls, caps: np.ndarray) -> Patches:
        radii = caps[:, 3]
        least = max(radii.max() / MOST_RADIUS_IN_SIDES, 2.0 ** (4 - BITS))
        return cls(max(SIDE_IN_RADII * float(np.median(radii)), least))

    def of(self, directions: np.ndarray) -> np.ndarray:
        """The number of each one's patch."""
        return _number(np.floor(directions / self.side).astype(np.int64))

    def near(self, patch: int, directions: np.ndarray, reach: np.ndarray) -> np.ndarray:
        """Which lie in a patch, or within its margin and their own reach of it."""
        cell = (patch >> BITS * np.arange(3) & (1 << BITS) - 1) - (1 << BITS - 1)
        gaps = abs(directions - (cell + 0.5) * self.side).max(axis=1) - self.side / 2
        return gaps <= MARGIN * self.side + reach

    def holding(self, caps: np.ndarray) -> dict[int, list[int]]:
        """For each patch, the caps that may reach it or its margin, in order."""
        held = defaultdict(list)
        for index, cap in enumerate(caps):
            reach = cap[3] + MARGIN * self.side
            low, high = (np.floor((cap[:3] + s * reach) / self.side).astype(int) for s in (-1, 1))
            cells = np.array([*itertools.product(*map(range, low, high + 1))])
            for patch in _number(cells[self._meet_the_sky(cells)]).tolist():
                held[patch].append(index)
        return held

    def _meet_the_sky(self, cells: np.ndarray) -> np.ndarray:
        centres = abs(cells + 0.5) * self.side
        nearest, farthest = (np.linalg.norm(centres + s * self.side / 2, axis=1) for s in (-1, 1))
        return (nearest <= 1) & (farthest >= 1)


def overlapping(caps: np.ndarray) -> np.ndarray:
    """Which caps touch another."""
    touches = np.zeros(len(caps), bool)
    for members in map(np.array, Patches.suiting(caps).holding(caps).values()):
        for index in members:
            if not touches[index]:
                others = members[gaps_between(caps[members], caps[index]) <= 0]
                touches[others] |= len(others) > 1
    return touches


def _number(cells: np.ndarray) -> np.ndarray:
    return (cells + (1 << BITS - 1) << BITS * np.arange(3)).sum(axis=-1)
