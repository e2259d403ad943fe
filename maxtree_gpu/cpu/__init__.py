"""The CPU back end: serial C++ kernels that release the GIL, run from a pool of threads."""

from __future__ import annotations

from types import ModuleType
from typing import Any

import numpy as np

from maxtree_gpu.backend import Array, Backend, BranchTable, Compact, Query, Reduction, to_host
from maxtree_gpu.cpu import branches, build, hierarchy
from maxtree_gpu.kernels import Kernel

__all__ = ["backend"]


class CpuBackend:
    """See `maxtree_gpu.backend.Backend` for what each method does."""

    name = "cpu"

    @property
    def xp(self) -> ModuleType:
        return np

    def asarray(self, array: Array) -> np.ndarray:
        return np.require(to_host(array), requirements=["C", "ALIGNED"])

    def to_host(self, array: np.ndarray) -> np.ndarray:
        return array

    def run(self, kernel: Kernel, items: int, *args: Any) -> None:
        kernel(*args)

    def build(self, keys: np.ndarray, connectivity: int, threads: int | None) -> np.ndarray:
        return build.build(keys, diagonals=connectivity in (8, 26), threads=threads)

    def merge_name(self, key_dtype: np.dtype) -> str:
        return "sorted sweep"

    def compact(self, parent: np.ndarray, keys: np.ndarray) -> Compact:
        return hierarchy.compact(parent, keys)

    def take(self, values: np.ndarray, index: np.ndarray) -> np.ndarray:
        return hierarchy.take(values, index)

    def reduce_at(
        self, target: np.ndarray, index: np.ndarray, values: np.ndarray, reduction: Reduction
    ) -> None:
        hierarchy.reduce_at(target, index, values, reduction)

    def hierarchy(self, parent: np.ndarray) -> hierarchy.CpuHierarchy:
        return hierarchy.CpuHierarchy(parent)

    def branches(
        self, keys: Array, parent: Array, query: Query, levels: Array, fractions: np.ndarray
    ) -> BranchTable:
        return branches.branches(keys, parent, query, levels, fractions)


def backend() -> Backend:
    return CpuBackend()
