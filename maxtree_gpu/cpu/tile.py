"""The max-trees of the tiles, each on its own."""

from __future__ import annotations

import contextlib
import queue
from collections.abc import Iterator

import numpy as np

from maxtree_gpu.cpu.common import untyped
from maxtree_gpu.cpu.merge import Boundary
from maxtree_gpu.cpu.tiling import Tiling
from maxtree_gpu.kernels import Kernels

KERNELS = Kernels(__file__)

_idle_scratch: queue.SimpleQueue[np.ndarray] = queue.SimpleQueue()


def find_ground(keys: np.ndarray) -> int:
    """The last pixel of key 0, which is then the root's representative, or -1."""
    KERNELS.find_ground(*untyped(keys), ground := np.empty(1, np.int32))
    return int(ground[0])


def build_tiles(
    keys: np.ndarray,
    ground: int,
    tiling: Tiling,
    boxes: np.ndarray,
    boundary: Boundary,
    parent: np.ndarray,
) -> None:
    """Write the own trees of some of the tiles to `parent`, and file their boundary nodes."""
    tiles = (
        boxes,
        tiling.tiles.layout,
        *tiling.tiles.stencil,
        tiling.pixel_offsets,
        tiling.border_positions,
    )
    with _borrowed_scratch() as scratch:
        KERNELS.build_tiles(*untyped(keys), ground, *tiles, *boundary.arrays, scratch, parent)


@contextlib.contextmanager
def _borrowed_scratch() -> Iterator[np.ndarray]:
    """The working memory of one tile. It is kept, as fresh pages cost more than filling them."""
    try:
        scratch = _idle_scratch.get_nowait()
    except queue.Empty:
        KERNELS.count_scratch_bytes(size := np.empty(1, np.int64))
        scratch = np.empty(size[0], np.uint8)
    yield scratch
    _idle_scratch.put(scratch)
