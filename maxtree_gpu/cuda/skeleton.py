"""The border merge for deep images. skeleton.cu defines its words."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from maxtree_gpu.backend import Array
from maxtree_gpu.cuda.plan import Grid
from maxtree_gpu.cuda.runtime import NONE, Runtime

TRACE_BYTES_PER_PIXEL = 8  # the shared memory of trace_skeleton


class Skeleton(NamedTuple):
    records: Array  # uint64, by rank
    rank_of_pixel: Array  # int32, set for skeleton nodes only
    ranked: Array  # int32: how many skeleton nodes are at or above each boundary node


def merge_by_skeleton(runtime: Runtime, grid: Grid, keys: Array, parent: Array) -> None:
    """Join the tiles' trees in `parent`, in place."""
    boundary, above = trace_boundary(runtime, grid, keys, parent)
    if not boundary.size:
        return
    skeleton = rank_skeleton(runtime, boundary, above)
    high, low = list_edges(runtime, grid, keys, parent, skeleton)
    jumps = join_skeleton(runtime, high, low, skeleton.records.size)
    relink_boundary(runtime, boundary, above, skeleton, jumps, parent)


def trace_boundary(runtime: Runtime, grid: Grid, keys: Array, parent: Array) -> tuple[Array, Array]:
    """The boundary nodes from the highest down, and by pixel the skeleton node above each."""
    is_boundary = runtime.full(keys.size, False, np.bool_)
    above = runtime.empty(keys.size, np.int32)
    runtime.for_each(
        f"mark_border_ends<{keys.dtype}>", grid.surface_pixels, keys, is_boundary, grid
    )
    shared_bytes = grid.tile_pixels * TRACE_BYTES_PER_PIXEL
    launch = ("trace_skeleton", grid.tiles, grid.tile_threads, shared_bytes)
    runtime.launch(*launch, parent, is_boundary, above, grid)

    pixels = runtime.indices_of(is_boundary)
    boundary = runtime.empty(pixels.size, np.uint64)
    runtime.for_each(f"list_boundary<{keys.dtype}>", pixels.size, pixels, keys, boundary)
    runtime.sort(boundary)
    return boundary, above


def rank_skeleton(runtime: Runtime, boundary: Array, above: Array) -> Skeleton:
    is_skeleton = runtime.empty(boundary.size, np.int32)
    runtime.for_each("flag_skeleton", boundary.size, boundary, above, is_skeleton)
    ranked = runtime.scan(is_skeleton)
    records = runtime.empty(runtime.last(ranked), np.uint64)
    rank_of_pixel = runtime.empty(above.size, np.int32)
    runtime.for_each("rank_skeleton", boundary.size, boundary, ranked, records, rank_of_pixel)
    return Skeleton(records, rank_of_pixel, ranked)


def list_edges(
    runtime: Runtime, grid: Grid, keys: Array, parent: Array, skeleton: Skeleton
) -> tuple[Array, Array]:
    """The ranks at the high and at the low end of each of the skeleton's edges."""
    records, ranks = skeleton.records, skeleton.records.size
    crossings, degree = runtime.empty(ranks, np.uint32), runtime.empty(ranks, np.int32)
    runtime.for_each(
        f"count_edges<{keys.dtype}>", ranks, records, keys, parent, crossings, degree, grid
    )
    listed = runtime.scan(degree)
    high, low = runtime.empty((2, runtime.last(listed)), np.int32)
    found = (records, parent, crossings, listed, skeleton.rank_of_pixel)
    runtime.for_each("list_edges", ranks, *found, high, low, grid)
    return high, low


def join_skeleton(runtime: Runtime, high: Array, low: Array, ranks: int) -> Array:
    """The max-tree of the skeleton's graph, as a table whose row k holds 2^k-th ancestors."""
    bits = (ranks - 1).bit_length()
    table = runtime.full((bits + 1, ranks), NONE, np.int32)
    sets, jumps = table[1:], table[:-1]  # the jumps overwrite sets that are done with
    for bit in reversed(range(bits)):
        runtime.for_each("bisect", high.size, high, low, sets, ranks, bit)
    runtime.for_each("join_skeleton", high.size, high, low, sets, jumps[0])
    for bit in range(1, bits):
        runtime.for_each("double_jump", ranks, jumps[bit - 1], jumps[bit])
    return jumps


def relink_boundary(
    runtime: Runtime, boundary: Array, above: Array, skeleton: Skeleton, jumps: Array, parent: Array
) -> None:
    bits, ranks = jumps.shape
    places = runtime.empty(boundary.size, np.uint64)
    starts = (boundary, skeleton.ranked, above, skeleton.rank_of_pixel)
    runtime.for_each("slide_to_arcs", boundary.size, *starts, jumps, ranks, bits, places)
    runtime.sort(places)
    runtime.for_each("link_arcs", places.size, places, boundary, jumps[0], skeleton.records, parent)
