"""The branches of a max-tree. branches.cpp says how they are found."""

from __future__ import annotations

import numpy as np

from maxtree_gpu.backend import BRANCH_COLUMNS, BranchTable, Query
from maxtree_gpu.cpu.common import VECTOR, untyped
from maxtree_gpu.kernels import Kernels

KERNELS = Kernels(__file__)

RUN = 64  # mirrors branches.cpp


def branches(
    keys: np.ndarray, parent: np.ndarray, query: Query, levels: np.ndarray, fractions: np.ndarray
) -> BranchTable:
    pixels, parents, nodes, peaks, trail = _walk(keys, parent, query.ground_key)
    listed = np.empty(len(peaks) + 1, np.int32)
    KERNELS.label_peaks(query, levels, parents, nodes, peaks, listed)

    table = np.empty((len(BRANCH_COLUMNS) + len(fractions), listed[-1]), np.float64)
    walked = parents, nodes, peaks, trail, listed
    KERNELS.write_rows(query, levels, fractions, pixels, *walked, table)
    falling = np.argsort(-table[len(BRANCH_COLUMNS) :], axis=None)
    KERNELS.measure_cuts(query, levels, *walked, falling, table)

    def labels() -> np.ndarray:
        image = np.empty(keys.shape, np.int32)
        KERNELS.paint_labels(pixels, nodes, peaks, image.reshape(-1))
        return image

    return BranchTable(table, labels)


def _walk(keys: np.ndarray, parent: np.ndarray, ground_key: int) -> tuple[np.ndarray, ...]:
    """The pixel, the parent and the record of each node; the record of each peak; and the trail."""
    runs = np.empty(_shape("Run", -(-keys.size // RUN) + 1), np.int32)
    KERNELS.mark_nodes(*untyped(keys), ground_key, runs)
    count = runs[-1].view(KERNELS.records["Run"])["before"].item()
    KERNELS.list_pixels(runs, pixels := np.empty(count + VECTOR, np.int32))

    parents, nodes = np.empty(count, np.int32), np.empty(_shape("Node", count), np.int32)
    leaves = np.empty(1, np.int32)
    KERNELS.link_nodes(*untyped(keys), parent.reshape(-1), runs, pixels, parents, nodes, leaves)
    peaks, trail = np.empty(_shape("Peak", leaves.item()), np.int32), np.empty(count, np.int32)
    KERNELS.walk_from_leaves(parents, nodes, peaks, trail)
    return pixels, parents, nodes, peaks, trail


def _shape(record: str, count: int) -> tuple[int, int]:
    return count, KERNELS.records[record].itemsize // 4
