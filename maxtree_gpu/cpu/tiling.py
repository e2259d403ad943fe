"""How an image or a cube is cut into tiles, and where the borders between them lie."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from maxtree_gpu.cpu.stencil import Stencil, stencil

MAX_POSITIONS = 2**16  # in a tile with its margin, so that a position fits 16 bits


class Layout(NamedTuple):
    """Mirrors the record in stencil.h."""

    pixel_z: int
    pixel_y: int
    pixel_x: int
    position_z: int
    position_y: int
    first_position: int
    positions: int


class Boxes(NamedTuple):
    """Parts of the image that share one padded layout. The smaller leave some of it empty."""

    boxes: np.ndarray  # int32 rows: the first pixel, the depth, the height and the width
    layout: Layout
    stencil: Stencil


class Tiling:
    """Tiles of one size, but for those at the far ends."""

    def __init__(self, shape: tuple[int, ...], diagonals: bool, positions: int) -> None:
        sides, strides = _tile_shape(shape, positions), _strides(shape)
        spans = [
            [range(start, min(start + side, length)) for start in range(0, length, side)]
            for length, side in zip(shape, sides, strict=True)
        ]
        self.tiles = _boxes(spans, strides, diagonals, crossing=False)

        # For each position: how far its pixel is from the tile's first.
        places = np.ix_(*(np.arange(-1, side + 1) for side in sides))
        offsets = sum(place * stride for place, stride in zip(places, strides, strict=True))
        self.pixel_offsets = np.ravel(offsets).astype(np.int32)
        on_border = np.zeros(np.shape(offsets), np.bool_)

        # For each axis, the pairs of layers that face across its borders, with that axis first. The
        # array is cut along its first axis, each piece along the second, and so on. So an edge is
        # in one box only, and all the edges within a layer belong to later axes or to tiles.
        self.borders: list[Boxes] = []
        self.border_pixels = 0  # an upper bound, over all tiles
        for axis in (axis for axis in range(len(shape)) if len(spans[axis]) > 1):
            np.moveaxis(on_border, axis, 0)[[1, -2]] = True
            self.border_pixels += 2 * len(spans[axis]) * math.prod(shape) // shape[axis]
            cuts = [range(span.start - 1, span.start + 1) for span in spans[axis][1:]]
            pieces = [cuts, *spans[:axis], *([range(length)] for length in shape[axis + 1 :])]
            steps = [strides[axis], *strides[:axis], *strides[axis + 1 :]]
            self.borders.append(_boxes(pieces, steps, diagonals, crossing=True))
        self.border_positions = np.flatnonzero(on_border).astype(np.uint16)


tiling_of = functools.lru_cache(maxsize=16)(Tiling)


def _boxes(
    spans: list[list[range]], strides: Sequence[int], diagonals: bool, crossing: bool
) -> Boxes:
    """A box for each choice of one span along every axis."""
    boxes = [
        (
            sum(span.start * stride for span, stride in zip(box, strides, strict=True)),
            *(1, *map(len, box))[-3:],
        )
        for box in itertools.product(*spans)
    ]
    padded = [len(along[0]) + 2 for along in spans]
    steps = _strides(padded)
    layout = Layout._make((*(0, *strides)[-3:], *(0, *steps)[-3:-1], sum(steps), math.prod(padded)))
    return Boxes(np.array(boxes, np.int32), layout, stencil(steps, diagonals, crossing))


def _strides(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def _tile_shape(shape: tuple[int, ...], positions: int) -> list[int]:
    """As near a cube as the array allows: a short axis leaves its share to the longer ones."""
    sides = list(shape)
    for done, axis in enumerate(np.argsort(shape)):
        longest = max(int(positions ** (1 / (len(shape) - done))) - 2, 1)
        sides[axis] = math.ceil(shape[axis] / math.ceil(shape[axis] / longest))
        positions //= sides[axis] + 2
    return sides
