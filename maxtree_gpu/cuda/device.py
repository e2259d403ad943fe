"""The CUDA back end: `maxtree_gpu.backend.Backend` on a runtime."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

import numpy as np

from maxtree_gpu.backend import Array, BranchTable, Compact, Hierarchy, Query, Reduction
from maxtree_gpu.cuda import branches, build, nodes, stream
from maxtree_gpu.cuda.plan import Plan
from maxtree_gpu.cuda.runtime import Runtime
from maxtree_gpu.kernels import Kernel


@dataclass(frozen=True)
class CudaBackend:
    runtime: Runtime
    plan: Plan = field(default_factory=Plan)

    @property
    def name(self) -> str:
        return "cuda"

    @property
    def xp(self) -> ModuleType:
        return self.runtime.xp

    def asarray(self, array: Array) -> Array:
        return self.runtime.to_device(array)

    def to_host(self, array: Array) -> np.ndarray:
        return self.runtime.to_host(array)

    def run(self, kernel: Kernel, items: int, *args: Any) -> None:
        self.runtime.run(kernel, items, *args)

    def build(self, keys: Array, connectivity: int, threads: int | None = None) -> Array:
        return build.build(self.runtime, self.plan, keys, connectivity)

    def merge_name(self, key_dtype: np.dtype) -> str:
        merge = self.plan.merge_for(key_dtype)
        return f"pruned {merge}" if merge == "connect" and self.plan.pruned else merge

    def compact(self, parent: Array, keys: Array) -> Compact:
        return nodes.compact(self.runtime, parent, keys)

    def take(self, values: Array, index: Array) -> Array:
        return values.take(index)

    def reduce_at(self, target: Array, index: Array, values: Array, reduction: Reduction) -> None:
        nodes.reduce_at(self.runtime, target, index, values, reduction)

    def hierarchy(self, parent: Array) -> Hierarchy:
        return nodes.Jumps(self.runtime, parent)

    def branches(
        self, keys: Array, parent: Array, query: Query, levels: Array, fractions: np.ndarray
    ) -> BranchTable:
        return branches.branches(self.runtime, keys, parent, query, levels, fractions)

    def stream(
        self, function: Callable[[Array], Array], images: Iterable[np.ndarray]
    ) -> Iterator[np.ndarray]:
        """Yield `function(image)` for each host image, with the copies hidden behind the kernels.

        `function` takes a device array and returns one. `images` is read one image ahead, from
        another thread. The results are in pinned host memory, which is scarce: copy those that
        you keep for long.
        """
        return stream.overlapped(self.runtime, function, images)
