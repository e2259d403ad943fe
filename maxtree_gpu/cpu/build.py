"""The max-tree in three stages: a tree per tile, a merge across the borders, a flatten."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np

from maxtree_gpu.cpu.merge import Boundary, file_links, flatten
from maxtree_gpu.cpu.sort import Map
from maxtree_gpu.cpu.stencil import find_edges, stencil
from maxtree_gpu.cpu.tile import build_tile
from maxtree_gpu.cpu.tiling import MAX_POSITIONS, Tiling, Window

# A pixel on a border starts at most one arc, which ends in one link, and keeps at most four edges
# across it: those to the corners of the 3 x 3 that it faces.
MAX_LINKS_PER_BORDER_PIXEL = 5
SEARCH_RUN = 2**18  # pixels searched at a time, from the end, for the last of key 0


def build(
    keys: np.ndarray, *, diagonals: bool, threads: int | None, tile_positions: int = MAX_POSITIONS
) -> np.ndarray:
    tiling = Tiling(keys.shape, diagonals, tile_positions)
    tiles = list(tiling.tiles())
    threads = min(threads or numba.config.NUMBA_NUM_THREADS, len(tiles))  # type: ignore[attr-defined]
    ground_pixel = _last_zero(keys.reshape(-1))
    parent = np.empty(keys.shape, np.int32)
    boundary = Boundary(keys.size + MAX_LINKS_PER_BORDER_PIXEL * tiling.border_pixels)

    with _pool(threads) as each:
        each(lambda tile: build_tile(keys, tiling, tile, ground_pixel, boundary, parent), tiles)
        if len(tiles) > 1:
            for axis, window in tiling.borders():  # too brief for threads to gain on the GIL
                _link_border(keys, parent, axis, window, diagonals, boundary)
            boundary.resolve(8 * keys.itemsize, ground_pixel, each, threads)
            each(lambda tile: _flatten_tile(parent, tiling, tile, boundary), tiles)
    if ground_pixel >= 0:
        parent.flat[ground_pixel] = -1
    return parent


@contextlib.contextmanager
def _pool(threads: int) -> Iterator[Map]:
    """An eager `map`. Its threads last for one tree, so none is left behind by a fork."""
    if threads == 1:
        yield lambda function, jobs: list(map(function, jobs))
    else:
        with ThreadPoolExecutor(threads) as executor:
            yield lambda function, jobs: list(executor.map(function, jobs))


def _last_zero(keys: np.ndarray) -> int:
    for start in reversed(range(0, len(keys), SEARCH_RUN)):
        run = keys[start : start + SEARCH_RUN]
        if run.min() == 0:
            return start + len(run) - 1 - int(run[::-1].argmin())
    return -1


def _link_border(
    keys: np.ndarray,
    parent: np.ndarray,
    axis: int,
    window: Window,
    diagonals: bool,
    boundary: Boundary,
) -> None:
    """File a link for each edge across one border that no higher path makes needless."""
    layers = _padded(keys[window].swapaxes(0, axis), np.uint32)
    pointers = _padded(parent[window].swapaxes(0, axis), np.int32).reshape(-1)
    around = stencil(layers.shape, diagonals)
    layers = layers.reshape(-1)
    edges = np.empty_like(layers)
    find_edges(layers, around, around.crossing, edges)
    edges *= layers != 0
    first_entry, _ = boundary.reserve(int(np.bitwise_count(edges).sum()))
    file_links(
        layers, edges, pointers, around.offsets, first_entry, boundary.entries, boundary.items
    )


def _padded(block: np.ndarray, dtype: type) -> np.ndarray:
    padded: np.ndarray = np.zeros([side + 2 for side in block.shape], dtype)
    padded[(slice(1, -1),) * block.ndim] = block
    return padded


def _flatten_tile(parent: np.ndarray, tiling: Tiling, tile: Window, boundary: Boundary) -> None:
    width = tile[-1].stop - tile[-1].start
    flatten(parent.reshape(-1), tiling.row_starts(tile), width, boundary.entries)
