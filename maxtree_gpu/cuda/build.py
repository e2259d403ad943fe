"""Build a max-tree on the device: a tree per tile, a merge across borders, a flatten."""

from __future__ import annotations

import numpy as np

from maxtree_gpu.backend import Array
from maxtree_gpu.cuda.plan import Grid, Plan
from maxtree_gpu.cuda.runtime import NONE, Runtime
from maxtree_gpu.cuda.skeleton import merge_by_skeleton

# Ordinary images flatten in one launch, and a plateau across a million tiles in about four.
MAX_HOPS = 32


def build(runtime: Runtime, plan: Plan, keys: Array, connectivity: int) -> Array:
    grid = plan.grid(keys.shape, connectivity, keys.dtype)
    parent, last_zero = build_tiles(runtime, grid, keys)
    if plan.merge_for(keys.dtype) == "skeleton":
        merge_by_skeleton(runtime, grid, keys, parent)
    else:
        runtime.for_each(f"connect_borders<{keys.dtype}>", grid.surface_pixels, keys, parent, grid)
    return flatten(runtime, parent, last_zero).reshape(keys.shape)


def build_tiles(runtime: Runtime, grid: Grid, keys: Array) -> tuple[Array, Array]:
    """Each pixel's parent record within its tile, and the last pixel of key 0, if any."""
    parent = runtime.empty(keys.size, np.uint64)
    last_zero = runtime.full(1, NONE, np.int32)
    record_bytes = 8 if keys.itemsize == 4 else 4
    shared_bytes = grid.tile_pixels * (record_bytes + keys.itemsize) + 4
    launch = (f"build_tiles<{keys.dtype}>", grid.tiles, grid.tile_threads, shared_bytes)
    runtime.launch(*launch, keys, parent, last_zero, grid)
    return parent, last_zero


def flatten(runtime: Runtime, parent: Array, last_zero: Array) -> Array:
    canonical = runtime.empty(parent.size, np.int32)
    while True:
        unfinished = runtime.full(1, 0, np.int32)
        runtime.for_each("flatten", parent.size, parent, last_zero, MAX_HOPS, canonical, unfinished)
        if not runtime.last(unfinished):
            return canonical
