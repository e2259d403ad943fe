"""Which of a pixel's neighbours it must be joined to, for any dimension and connectivity.

Pixels join the tree from the highest down, each to its higher neighbours. Two higher neighbours
that touch, or that both touch a third, are in one component already, so one edge serves for both.
Dropping the other changes no component at any level. It leaves a pixel one or two edges, whether
it has 4 neighbours or 26, and a few vectorised passes decide it for all pixels at once.

A block of keys is flat and has a margin of zeros, so a neighbour is a constant offset away.
"""

from __future__ import annotations

import functools
import itertools
import math
from typing import NamedTuple

import numpy as np

from maxtree_gpu.jit import inline, kernel

ITSELF = 31  # the slot that no neighbour takes: its offset is 0
RUN = 2048  # pixels per pass: their keys and masks stay in the L1 cache

Step = tuple[int, ...]


class Stencil(NamedTuple):
    """The pixels around a pixel. Each has a slot, which is its bit in a mask."""

    offsets: np.ndarray  # int64 (32,): from a pixel to each slot
    slots: int  # how many are in use
    neighbours: int  # mask of the slots that are edges; the others only bridge two of them
    crossing: int  # mask of the neighbours that lie a step along the first axis
    rules: np.ndarray  # uint32 rows (drop, if all of these are higher, and any of these)


@functools.lru_cache(maxsize=64)
def stencil(padded_shape: tuple[int, ...], diagonals: bool) -> Stencil:
    steps, neighbours, rules = _steps_and_rules(len(padded_shape), diagonals)
    strides = [math.prod(padded_shape[axis + 1 :]) for axis in range(len(padded_shape))]
    offsets = np.zeros(ITSELF + 1, np.int64)
    offsets[: len(steps)] = np.array(steps) @ strides
    crossing = sum(1 << slot for slot, step in enumerate(steps) if step[0])
    return Stencil(offsets, len(steps), neighbours, neighbours & crossing, rules)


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
    return steps, sum(bit[edge] for edge in edges), np.array(rules, np.uint32)


def find_edges(keys: np.ndarray, stencil: Stencil, wanted: int, edges: np.ndarray) -> None:
    """Set `edges[p]` to the mask of the `wanted` slots that pixel p must be joined to.

    Of two equal keys the earlier is the higher. Masks mean nothing where the key is 0.
    """
    higher = np.empty(RUN, np.uint32)
    _find_edges(keys, stencil.offsets[: stencil.slots], stencil.rules, wanted, higher, edges)


@kernel
def _find_edges(
    keys: np.ndarray,
    offsets: np.ndarray,
    rules: np.ndarray,
    wanted: int,
    higher: np.ndarray,
    edges: np.ndarray,
) -> None:
    margin = 0
    for offset in offsets:
        margin = max(margin, offset)
    for start in range(margin, len(keys) - margin, RUN):
        stop = min(start + RUN, len(keys) - margin)
        own, kept = keys[start:stop], edges[start:stop]
        for i in range(len(own)):
            higher[i] = 0
        for slot in range(0, len(offsets), 2):  # every step has its opposite, so they come in twos
            first, second = keys[start + offsets[slot] :], keys[start + offsets[slot + 1] :]
            _mark_higher(own, first, second, offsets[slot:], np.uint32(1 << slot), higher)
        for i in range(len(kept)):
            kept[i] = higher[i] & wanted
        for rule in range(len(rules)):
            if rules[rule, 0] & wanted:
                _drop_edges(higher, rules[rule, 0], rules[rule, 1], rules[rule, 2], kept)


@inline
def _mark_higher(
    own: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    offsets: np.ndarray,
    bit: np.uint32,
    higher: np.ndarray,
) -> None:
    """Set the bits of two slots, in one pass. An earlier pixel wins a tie."""
    ties, none = (np.uint32(offsets[0] < 0), np.uint32(offsets[1] < 0)), np.uint32(0)
    for i in range(len(own)):
        marks = bit if first[i] > np.uint32(own[i] - ties[0]) else none
        marks |= np.uint32(bit << 1) if second[i] > np.uint32(own[i] - ties[1]) else none
        higher[i] |= marks


@inline
def _drop_edges(
    higher: np.ndarray, drop: np.uint32, all_of: np.uint32, any_of: np.uint32, kept: np.ndarray
) -> None:
    for i in range(len(kept)):
        joined = (np.uint32(higher[i] & all_of) == all_of) & (np.uint32(higher[i] & any_of) != 0)
        kept[i] &= ~(drop if joined else np.uint32(0))
