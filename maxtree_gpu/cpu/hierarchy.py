"""The compact form of a tree, and the passes over it that attributes and filters are made of.

Numba makes every signed index pay for a test of its sign, hence the casts to `np.uintp`.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np

from maxtree_gpu.backend import Compact, Reduction
from maxtree_gpu.cpu.instructions import prefetch
from maxtree_gpu.jit import inline, kernel

SUM, MIN, MAX = range(3)
CODES = {"sum": SUM, "min": MIN, "max": MAX}
LOOKAHEAD = 64  # items: a parent may lie anywhere


def compact(parent: np.ndarray, keys: np.ndarray) -> Compact:
    node_of_pixel = np.empty(parent.shape, np.int32)
    pointers, nodes, keys = parent.reshape(-1), node_of_pixel.reshape(-1), keys.reshape(-1)
    count = _number_representatives(pointers, keys, nodes)
    representative, node_parent = np.empty(count, np.int32), np.empty(count, np.int32)
    _follow_pointers(pointers, nodes, representative, node_parent)
    return Compact(representative, node_parent, node_of_pixel)


@kernel
def _number_representatives(parent: np.ndarray, keys: np.ndarray, nodes: np.ndarray) -> int:
    count = 0
    for p in range(len(parent)):
        prefetch(keys, parent[np.uintp(min(p + LOOKAHEAD, len(parent) - 1))])
        # A pixel's representative comes after it, so one that points back is a representative.
        is_representative = (parent[p] < p) | (keys[np.uintp(max(parent[p], p))] != keys[p])
        nodes[p] = (count + 1) * is_representative - 1
        count += is_representative
    return count


@kernel
def _follow_pointers(
    parent: np.ndarray, nodes: np.ndarray, representative: np.ndarray, node_parent: np.ndarray
) -> None:
    count = 0
    for p in range(len(parent)):
        prefetch(nodes, parent[np.uintp(min(p + LOOKAHEAD, len(parent) - 1))])
        target = nodes[np.uintp(parent[p])] if parent[p] >= 0 else -1
        # Written for every pixel, to spare a branch. The last pixel is always a representative.
        representative[np.uintp(count)], node_parent[np.uintp(count)] = p, target
        is_representative = nodes[p] >= 0
        nodes[p] = count if is_representative else target
        count += is_representative


def take(values: np.ndarray, index: np.ndarray) -> np.ndarray:
    """NumPy's own would first widen the whole index, and would not look ahead."""
    taken = np.empty(index.shape, values.dtype)
    _take(values, index.reshape(-1), taken.reshape(-1))
    return taken


@kernel
def _take(values: np.ndarray, index: np.ndarray, taken: np.ndarray) -> None:
    for i in range(len(index)):
        prefetch(values, index[np.uintp(min(i + LOOKAHEAD, len(index) - 1))])
        taken[i] = values[index[i]]


def reduce_at(
    target: np.ndarray, index: np.ndarray, values: np.ndarray, reduction: Reduction
) -> None:
    _reduce_at(target, index, values, CODES[reduction])


@kernel
def _reduce_at(target: np.ndarray, index: np.ndarray, values: np.ndarray, code: int) -> None:
    for i in range(len(index)):
        at = np.uintp(index[i])
        target[at] = _reduce(target[at], values[i], code)


@inline
def _reduce(a: int, b: int, code: int) -> int:
    return a + b if code == SUM else min(a, b) if code == MIN else max(a, b)


class CpuHierarchy:
    """See `maxtree_gpu.backend.Hierarchy` for what each method does."""

    def __init__(self, parent: np.ndarray) -> None:
        self._parent = parent

    @cached_property
    def _upward(self) -> np.ndarray:
        """The nodes, each before its parent."""
        order = np.empty(len(self._parent), np.uint32)
        _order_upward(self._parent, self.children(), order)
        return order

    @cached_property
    def _jumps(self) -> np.ndarray:
        jumps = np.empty_like(self._parent)
        _link_jumps(self._parent, self._upward, np.empty_like(jumps), jumps)
        return jumps

    def accumulate(self, values: np.ndarray, reduction: Reduction) -> np.ndarray:
        totals = values.copy()
        _accumulate(self._parent, self._upward, CODES[reduction], totals)
        return totals

    def children(self) -> np.ndarray:
        counts = np.zeros_like(self._parent)
        _count_children(self._parent, counts)
        return counts

    def nearest(self, selected: np.ndarray) -> np.ndarray:
        nearest = np.empty_like(self._parent)
        _find_nearest(self._parent, selected, np.empty_like(nearest), nearest)
        return nearest

    def climb(self, starts: np.ndarray, keys: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
        nodes = starts.copy()
        _climb(self._parent, self._jumps, keys, thresholds, nodes)
        return nodes


@kernel
def _count_children(parent: np.ndarray, counts: np.ndarray) -> None:
    for node in range(len(parent)):
        prefetch(counts, parent[np.uintp(min(node + LOOKAHEAD, len(parent) - 1))])
        if parent[node] >= 0:
            counts[np.uintp(parent[node])] += 1


@kernel
def _order_upward(parent: np.ndarray, waiting: np.ndarray, order: np.ndarray) -> None:
    """Take each node once its last child is taken; `waiting` counts the children that are not."""
    count = 0
    for first in range(len(parent)):
        node = first
        while 0 <= node <= first and waiting[node] == 0:
            order[np.uintp(count)] = node
            count += 1
            node = parent[node]
            waiting[node] -= 1  # the root, which comes last, spoils a count that is spent


@kernel
def _accumulate(parent: np.ndarray, upward: np.ndarray, code: int, totals: np.ndarray) -> None:
    for i in range(len(upward) - 1):
        node = upward[i]
        above = np.uintp(parent[node])
        totals[above] = _reduce(totals[above], totals[node], code)


@kernel
def _find_nearest(
    parent: np.ndarray, selected: np.ndarray, waiting: np.ndarray, nearest: np.ndarray
) -> None:
    """Point each selected node at itself, and have the others jump until they reach one.

    A walk up each path would do less work, but its steps would wait for memory one by one.
    """
    count = 0
    for node in range(len(parent)):
        nearest[node] = node if selected[node] else parent[node]
        waiting[np.uintp(count)] = node
        count += (not selected[node]) & (parent[node] >= 0)
    while count:
        left = 0
        for i in range(count):
            prefetch(nearest, nearest[np.uintp(waiting[np.uintp(min(i + LOOKAHEAD, count - 1))])])
            jumper = np.uintp(waiting[i])
            above = nearest[jumper]
            nearest[jumper] = further = nearest[np.uintp(above)]
            waiting[np.uintp(left)] = jumper
            left += (further != above) & (further >= 0)
        count = left


@kernel
def _link_jumps(
    parent: np.ndarray, upward: np.ndarray, lengths: np.ndarray, jumps: np.ndarray
) -> None:
    """Skew-binary jump pointers: one per node, and any ancestor is O(log depth) steps away."""
    root = upward[-1]
    jumps[root], lengths[root] = root, 0
    for i in range(len(upward) - 2, -1, -1):
        node = upward[i]
        above = np.uintp(parent[node])
        landing = np.uintp(jumps[above])
        if lengths[above] == lengths[landing]:
            jumps[node], lengths[node] = jumps[landing], 2 * lengths[above] + 1
        else:
            jumps[node], lengths[node] = above, 1


@kernel
def _climb(
    parent: np.ndarray,
    jumps: np.ndarray,
    keys: np.ndarray,
    thresholds: np.ndarray,
    nodes: np.ndarray,
) -> None:
    for i in range(len(nodes)):
        node = nodes[i]
        while parent[node] >= 0 and keys[parent[node]] >= thresholds[i]:
            node = jumps[node] if keys[jumps[node]] >= thresholds[i] else parent[node]
        nodes[i] = node
