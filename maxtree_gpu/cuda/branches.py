"""The branches of a max-tree, for which the host waits three times. branches.cu has the words."""

from __future__ import annotations

from functools import cache, partial

import numpy as np

from maxtree_gpu.backend import BRANCH_COLUMNS, Array, BranchTable, Query
from maxtree_gpu.cuda import sources
from maxtree_gpu.cuda.runtime import Runtime
from maxtree_gpu.kernels.signature import records_in

HOPS = 4  # of each round: fewer would cost more launches, and more would cost more atomics


def branches(
    runtime: Runtime, keys: Array, parent: Array, query: Query, levels: Array, fractions: np.ndarray
) -> BranchTable:
    blank = partial(runtime.full, keys.shape, 0, np.int32)
    columns, ground_key = len(BRANCH_COLUMNS) + len(fractions), np.int64(query.ground_key)
    is_node = runtime.empty(keys.size, np.int32)
    runtime.for_each(f"flag_nodes<{keys.dtype}>", keys.size, keys, ground_key, is_node)
    counted = runtime.scan(is_node)
    nodes = runtime.last(counted)
    if not nodes:
        return BranchTable(np.empty((columns, 0)), blank)

    # Enough for a tree as deep as it has nodes, which spares a wait after each to ask.
    rounds = next(k for k in range(32) if HOPS**k >= nodes)
    pixels, is_listed, lowest = (runtime.empty(nodes, np.int32) for _ in range(3))
    node_keys, summits = runtime.empty(nodes, np.uint32), runtime.empty(nodes, np.uint64)
    jumps, areas = runtime.empty((rounds + 1, nodes), np.int32), runtime.empty((2, nodes), np.int32)
    image = (keys, parent, ground_key, counted)
    listed = (pixels, node_keys, jumps, summits, areas, is_listed)
    runtime.for_each(f"list_nodes<{keys.dtype}>", keys.size, *image, nodes, *listed)
    for done in range(rounds):
        runtime.for_each("gather_regions", nodes, done, jumps, summits, areas)

    question = (_words(query), levels)
    runtime.for_each(
        "select_branches", nodes, *question, node_keys, jumps, summits, is_listed, lowest
    )
    labels = runtime.scan(is_listed)
    table = runtime.empty((columns, runtime.last(labels)), np.float64)
    if not table.size:
        return BranchTable(np.empty(table.shape), blank)
    forest = (pixels, node_keys, jumps, rounds, summits, areas[rounds % 2])
    rows = (is_listed, labels, lowest, table, *table.shape)
    runtime.for_each("write_rows", nodes, *question, runtime.to_device(fractions), *forest, *rows)

    def paint() -> Array:
        image = blank()
        runtime.for_each(
            "paint_labels", nodes, pixels, jumps, rounds, summits, is_listed, labels, image
        )
        return image

    return BranchTable(runtime.to_host(table), paint)


def _words(query: Query) -> tuple[int, ...]:
    """Its bytes as ints, which is how a kernel is given a struct."""
    return tuple(np.array([query], _query_record()).view(np.int32).tolist())


@cache
def _query_record() -> np.dtype:
    return records_in(sources.text("branches.cu"))["Query"]
