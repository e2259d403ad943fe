"""The compact form of a tree, and queries on it that take log2(depth) launches."""

from __future__ import annotations

import numpy as np

from maxtree_gpu.backend import REDUCTIONS, Array, Compact, Reduction
from maxtree_gpu.cuda.runtime import NONE, Runtime

ITEMS_PER_THREAD = 16  # so many times fewer atomics land on the root of a floored tree


def compact(runtime: Runtime, parent: Array, keys: Array) -> Compact:
    flags = runtime.empty(parent.size, np.int32)
    runtime.for_each(f"flag_representatives<{keys.dtype}>", parent.size, parent, keys, flags)
    counted = runtime.scan(flags)
    nodes = runtime.last(counted)
    result = Compact(
        representative=runtime.empty(nodes, np.int32),
        parent=runtime.empty(nodes, np.int32),
        node_of_pixel=runtime.empty(parent.shape, np.int32),
    )
    runtime.for_each("number_nodes", parent.size, parent, counted, *result)
    return result


def reduce_at(
    runtime: Runtime, target: Array, index: Array, values: Array, reduction: Reduction
) -> None:
    threads = -(-index.size // ITEMS_PER_THREAD)
    code = REDUCTIONS.index(reduction)
    runtime.for_each("reduce_at", threads, index.size, index, values, code, target)


class Jumps:
    """A `Hierarchy` by pointer doubling: it keeps each node's 2^k-th ancestor for every k."""

    def __init__(self, runtime: Runtime, parent: Array) -> None:
        self._runtime, self._parent = runtime, parent
        self._jumps: list[Array] = []
        jump = parent
        while int(jump.max()) != NONE:
            self._jumps.append(jump)
            jump = runtime.empty(parent.size, np.int32)
            runtime.for_each("double_jump", parent.size, self._jumps[-1], jump)

    def accumulate(self, values: Array, reduction: Reduction) -> Array:
        # After round k, a node holds its descendants fewer than 2^(k+1) steps away.
        total = values.copy()
        for jump in self._jumps:
            reduce_at(self._runtime, total, jump, total.copy(), reduction)
        return total

    def children(self) -> Array:
        counts = self._runtime.xp.bincount(self._parent + 1, minlength=self._parent.size + 1)
        return counts[1:].astype(np.int32)

    def nearest(self, selected: Array) -> Array:
        nearest = self._runtime.xp.arange(selected.size, dtype=np.int32)
        nearest[~selected] = NONE
        for jump in self._jumps:
            self._runtime.for_each("inherit_nearest", jump.size, jump, nearest)
        return nearest
