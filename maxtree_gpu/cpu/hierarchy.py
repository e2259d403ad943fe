"""The compact form of a tree, and the passes over it that attributes and filters are made of."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from maxtree_gpu.backend import REDUCTIONS, Compact, Reduction
from maxtree_gpu.cpu.common import untyped
from maxtree_gpu.kernels import Kernels

KERNELS = Kernels(__file__)


def compact(parent: np.ndarray, keys: np.ndarray) -> Compact:
    node_of_pixel = np.empty(parent.shape, np.int32)
    pointers, nodes = parent.reshape(-1), node_of_pixel.reshape(-1)
    KERNELS.number_representatives(pointers, *untyped(keys), nodes)
    count = nodes[-1] + 1  # the last pixel is always a representative
    representative, node_parent = np.empty(count, np.int32), np.empty(count, np.int32)
    KERNELS.follow_pointers(pointers, nodes, representative, node_parent)
    return Compact(representative, node_parent, node_of_pixel)


def take(values: np.ndarray, index: np.ndarray) -> np.ndarray:
    """NumPy's own would first widen the whole index, and would not look ahead."""
    taken = np.empty(index.shape, values.dtype)
    KERNELS.take(*untyped(values), index.reshape(-1), untyped(taken)[0])
    return taken


def reduce_at(
    target: np.ndarray, index: np.ndarray, values: np.ndarray, reduction: Reduction
) -> None:
    KERNELS.reduce_at(target, index, values, REDUCTIONS.index(reduction))


class CpuHierarchy:
    """See `maxtree_gpu.backend.Hierarchy` for what each method does."""

    def __init__(self, parent: np.ndarray) -> None:
        self._parent = parent

    @cached_property
    def _upward(self) -> np.ndarray:
        """The nodes, each before its parent."""
        order = np.empty_like(self._parent)
        KERNELS.order_upward(self._parent, self.children(), order)
        return order

    def accumulate(self, values: np.ndarray, reduction: Reduction) -> np.ndarray:
        totals = values.copy()
        KERNELS.accumulate(self._parent, self._upward, REDUCTIONS.index(reduction), totals)
        return totals

    def children(self) -> np.ndarray:
        counts = np.zeros_like(self._parent)
        KERNELS.count_children(self._parent, counts)
        return counts

    def nearest(self, selected: np.ndarray) -> np.ndarray:
        nearest = np.empty_like(self._parent)
        KERNELS.find_nearest(self._parent, selected, np.empty_like(nearest), nearest)
        return nearest
