"""How an array of any dimension is cut into tiles, and where the borders between them lie."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

import numpy as np

from maxtree_gpu.cpu.stencil import stencil

MAX_POSITIONS = 2**16  # in a tile with its margin, so that a position fits 16 bits

Window = tuple[slice, ...]


class Tiling:
    """Equal tiles that share one padded layout. Those at the far ends leave part of it empty."""

    def __init__(self, shape: tuple[int, ...], diagonals: bool, positions: int) -> None:
        self.shape = shape
        self.diagonals = diagonals
        self._strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        sides = _tile_shape(shape, positions)
        self._spans = [
            [slice(start, min(start + side, length)) for start in range(0, length, side)]
            for length, side in zip(shape, sides, strict=True)
        ]
        self._padded_shape = tuple(side + 2 for side in sides)
        self.positions = math.prod(self._padded_shape)
        self.stencil = stencil(self._padded_shape, diagonals)

        # For each position: how far its pixel is from the tile's first, and if it is on a border.
        self.pixel_offsets = self._pixels([range(-1, side + 1) for side in sides])
        on_border = np.zeros(self._padded_shape, np.bool_)
        self.border_pixels = 0  # an upper bound, over all tiles
        for axis, spans in enumerate(self._spans):
            if len(spans) > 1:
                np.moveaxis(on_border, axis, 0)[[1, -2]] = True
                self.border_pixels += 2 * len(spans) * math.prod(shape) // shape[axis]
        self.on_border = on_border.reshape(-1)

    def tiles(self) -> Iterator[Window]:
        return itertools.product(*self._spans)

    def borders(self) -> Iterator[tuple[int, Window]]:
        """Each border's axis, and the window of the two layers of pixels that face across it.

        The array is cut along its first axis, each piece along the second, and so on. So an edge
        is in one window only, and all the edges within a layer belong to later axes or to tiles.
        """
        for axis, spans in enumerate(self._spans):
            cuts = [slice(span.start - 1, span.start + 1) for span in spans[1:]]
            whole = [[slice(0, length)] for length in self.shape[axis + 1 :]]
            for window in itertools.product(*self._spans[:axis], cuts, *whole):
                yield axis, window

    def interior(self, tile: np.ndarray, window: Window) -> np.ndarray:
        """The part of a flat, padded tile that holds the pixels of `window`."""
        inside = tuple(slice(1, 1 + span.stop - span.start) for span in window)
        return tile.reshape(self._padded_shape)[inside]

    def first_pixel(self, window: Window) -> int:
        return sum(span.start * stride for span, stride in zip(window, self._strides, strict=True))

    def row_starts(self, window: Window) -> np.ndarray:
        rows = [range(span.start, span.stop) for span in window[:-1]]
        return self._pixels([*rows, range(window[-1].start, window[-1].start + 1)])

    def _pixels(self, box: list[range]) -> np.ndarray:
        pixels = np.zeros(1, np.int64)
        for span, stride in zip(box, self._strides, strict=True):
            pixels = np.add.outer(pixels, np.arange(span.start, span.stop) * stride)
        return pixels.astype(np.int32).reshape(-1)


def _tile_shape(shape: tuple[int, ...], positions: int) -> list[int]:
    """As near a cube as the array allows: a short axis leaves its share to the longer ones."""
    sides = list(shape)
    for done, axis in enumerate(np.argsort(shape)):
        longest = max(int(positions ** (1 / (len(shape) - done))) - 2, 1)
        sides[axis] = math.ceil(shape[axis] / math.ceil(shape[axis] / longest))
        positions //= sides[axis] + 2
    return sides
