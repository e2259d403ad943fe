"""The max-tree in three stages: a tree per tile, a merge across the borders, a flatten."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from maxtree_gpu.cpu.merge import Boundary, Map
from maxtree_gpu.cpu.tile import build_tiles, find_ground
from maxtree_gpu.cpu.tiling import MAX_POSITIONS, tiling_of

# A pixel on a border starts at most one arc, which ends in one link, and keeps at most four edges
# across it: those to the corners of the 3 x 3 that it faces.
MAX_LINKS_PER_BORDER_PIXEL = 5
JOBS_PER_THREAD = 8  # so that threads finish together, though their tiles differ
THREADS_VARIABLE = "NUMBA_NUM_THREADS"


def build(
    keys: np.ndarray, *, diagonals: bool, threads: int | None, tile_positions: int = MAX_POSITIONS
) -> np.ndarray:
    tiling = tiling_of(keys.shape, diagonals, tile_positions)
    tiles = tiling.tiles.boxes
    threads = min(threads or default_threads(), len(tiles))
    jobs = np.array_split(tiles, min(JOBS_PER_THREAD * threads, len(tiles)) if threads > 1 else 1)
    ground = find_ground(keys)
    parent = np.empty(keys.size, np.int32)
    boundary = Boundary(keys.size + MAX_LINKS_PER_BORDER_PIXEL * tiling.border_pixels)

    with _pool(threads) as each:
        each(lambda boxes: build_tiles(keys, ground, tiling, boxes, boundary, parent), jobs)
        if len(tiles) > 1:
            boundary.check_room()
            each(lambda borders: boundary.link(keys, parent, borders), tiling.borders)
            boundary.check_room()
            boundary.resolve(8 * keys.itemsize, ground, each, threads)
            each(lambda boxes: boundary.flatten(boxes, tiling.tiles.layout, parent), jobs)
    if ground >= 0:
        parent[ground] = -1
    return parent.reshape(keys.shape)


def default_threads() -> int:
    """As many as the variable says, or else one for each core that this process may use."""
    if limit := os.environ.get(THREADS_VARIABLE, "").strip():
        if not limit.isdecimal() or int(limit) < 1:
            raise ValueError(f"{THREADS_VARIABLE} must be a whole number from 1 up, not {limit!r}")
        return int(limit)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextlib.contextmanager
def _pool(threads: int) -> Iterator[Map]:
    """An eager `map`. Its threads last for one tree, so none is left behind by a fork."""
    if threads == 1:
        yield lambda function, jobs: list(map(function, jobs))
    else:
        with ThreadPoolExecutor(threads) as executor:
            yield lambda function, jobs: list(executor.map(function, jobs))
