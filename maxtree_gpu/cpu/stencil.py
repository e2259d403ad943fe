"""Which of a pixel's neighbours it must be joined to, for any dimension and connectivity.

Pixels join the tree from the highest down, each to its higher neighbours. Two higher neighbours
that touch, or that both touch a third, are in one component already, so one edge serves for both.
Dropping the other changes no component at any level. It leaves a pixel one or two edges, whether
it has 4 neighbours or 26, and a few masks decide it for a vector of pixels at once.

A block of keys is flat and has a margin of zeros, so a neighbour is a constant offset away.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

ITSELF = 31  # the slot that no neighbour takes: its offset is 0

Step = tuple[int, ...]


class Stencil(NamedTuple):
    """The pixels around a pixel, as in stencil.h. Each has a slot, which is its bit in a mask."""

    offsets: np.ndarray  # int32 (32,): from a pixel to each slot
    slots: int  # how many are in use
    wanted: int  # mask of the slots that may be edges; the others only bridge two of them
    rules: np.ndarray  # int32 rows (drop this edge, if all of these are higher, and any of these)


def stencil(strides: Sequence[int], diagonals: bool, crossing: bool) -> Stencil:
    """With `crossing`, the only edges are those that take a step along the first axis."""
    steps, wanted, rules = _steps_and_rules(len(strides), diagonals)
    offsets = np.zeros(ITSELF + 1, np.int32)
    offsets[: len(steps)] = np.array(steps) @ strides
    if crossing:
        wanted &= sum(1 << slot for slot, step in enumerate(steps) if step[0])
    return Stencil(offsets, len(steps), wanted, rules[rules[:, 0] & wanted != 0])


@functools.cache
def _steps_and_rules(ndim: int, diagonals: bool) -> tuple[list[Step], int, np.ndarray]:
    def touch(a: Step, b: Step) -> bool:
        gaps = [abs(i - j) for i, j in zip(a, b, strict=True)]
        return (max(gaps) if diagonals else sum(gaps)) == 1

    # An edge yields only to an earlier slot, so one of each group survives. Steps along the first
    # axis come last, so that across a border between tiles as few as possible do.
    centre = (0,) * ndim
    reach = ndim if diagonals else 2
    steps = [s for s in itertools.product((-1, 0, 1), repeat=ndim) if 0 < np.abs(s).sum() <= reach]
    steps.sort(key=lambda step: (abs(step[0]), np.abs(step).sum()))
    bit = {step: 1 << slot for slot, step in enumerate(steps)}
    edges = [step for step in steps if touch(step, centre)]

    rules = []
    for count, edge in enumerate(edges):
        earlier = edges[:count]
        if direct := sum(bit[other] for other in earlier if touch(other, edge)):
            rules.append((bit[edge], 0, direct))
        for bridge in steps:
            bridged = sum(bit[other] for other in earlier if touch(other, bridge))
            if bridged and bridge not in edges and touch(bridge, edge):
                rules.append((bit[edge], bit[bridge], bridged))
    return steps, sum(bit[edge] for edge in edges), np.array(rules, np.int32)
