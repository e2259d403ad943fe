"""How a tree is to be built, and what that means for one image."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

MAX_TILE_PIXELS = 2048  # at 12 bytes each, within the 48 kB of shared memory that any card gives
MAX_BLOCK_THREADS = 1024
COLUMN_HEIGHTS = {1: 1, 2: 2, 4: 4}  # by a key's bytes: the quickest on an H200


class Grid(NamedTuple):
    """Mirrors the struct in grid.cuh. An image is a volume one pixel deep."""

    depth: int
    height: int
    width: int
    tile_depth: int
    tile_height: int
    tile_width: int
    column_height: int
    diagonals: bool
    pruned: bool
    by_cas: bool

    @property
    def tiles(self) -> int:
        return (
            math.ceil(self.depth / self.tile_depth)
            * math.ceil(self.height / self.tile_height)
            * math.ceil(self.width / self.tile_width)
        )

    @property
    def tile_pixels(self) -> int:
        return self.tile_depth * self.tile_height * self.tile_width

    @property
    def tile_threads(self) -> int:
        return min(self.tile_pixels // self.column_height, MAX_BLOCK_THREADS)

    @property
    def surface_pixels(self) -> int:
        """The pixels of all tiles that may touch another tile."""
        inner = (self.tile_height - 2) * (self.tile_width - 2)
        inner *= self.tile_depth - 2 if self.tile_depth > 1 else 1
        return self.tiles * (self.tile_pixels - inner)


@dataclass(frozen=True, kw_only=True)
class Plan:
    """The choices that change the work and never the tree. The defaults are the product's."""

    merge: Literal["auto", "skeleton", "connect"] = "auto"
    pruned: bool = True
    atomic: Literal["max", "cas"] = "max"
    column_height: int | None = None  # of a thread's own pixels; 1 leaves out the column pass
    tile: tuple[int, int] = (32, 32)
    brick: tuple[int, int, int] = (8, 16, 16)

    def __post_init__(self) -> None:
        if self.merge not in ("auto", "skeleton", "connect"):
            raise ValueError(f"merge must be 'auto', 'skeleton' or 'connect', not {self.merge!r}")
        if self.atomic not in ("max", "cas"):
            raise ValueError(f"atomic must be 'max' or 'cas', not {self.atomic!r}")
        for shape in (self.tile, self.brick):
            if any(side < 2 or side.bit_count() != 1 for side in shape):
                raise ValueError(f"a tile's sides must be powers of two from 2 up, not {shape}")
            if math.prod(shape) > MAX_TILE_PIXELS:
                raise ValueError(f"a tile holds at most {MAX_TILE_PIXELS} pixels, not {shape}")
            height = self.column_height
            if height is not None and (height < 1 or shape[-2] % height):
                raise ValueError(f"column_height must divide the height of the tile {shape}")

    def merge_for(self, key_dtype: np.dtype) -> str:
        """CONNECT walks paths as long as there are levels, so it is left to 8-bit keys."""
        if self.merge != "auto":
            return self.merge
        return "connect" if np.dtype(key_dtype).itemsize == 1 else "skeleton"

    def grid(self, shape: tuple[int, ...], connectivity: int, key_dtype: np.dtype) -> Grid:
        depth, height, width = (1, *shape)[-3:]
        tile = self.brick if depth > 1 else (1, *self.tile)
        diagonals, by_cas = connectivity in (8, 26), self.atomic == "cas"
        column = self.column_height or min(COLUMN_HEIGHTS[np.dtype(key_dtype).itemsize], tile[1])
        return Grid(depth, height, width, *tile, column, diagonals, self.pruned, by_cas)
