"""Rectangles of a tile and the pixels in them: what `io` reads and `science` consumes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np


@dataclass(frozen=True)
class Window:
    """Rows `y0` to `y1` and columns `x0` to `x1` of a tile, the upper ends left out."""

    y0: int
    y1: int
    x0: int
    x1: int

    @classmethod
    def whole(cls, shape: tuple[int, ...]) -> Window:
        return cls(0, shape[0], 0, shape[1])

    @property
    def shape(self) -> tuple[int, int]:
        return self.y1 - self.y0, self.x1 - self.x0

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.y0, self.y1), slice(self.x0, self.x1)

    def within(self, outer: Window) -> Window:
        """This window in the pixels of `outer`."""
        return Window(
            self.y0 - outer.y0, self.y1 - outer.y0, self.x0 - outer.x0, self.x1 - outer.x0
        )

    def grown(self, margin: int, shape: tuple[int, ...]) -> Window:
        """This window with a margin, cut to an image of this shape."""
        return Window(
            max(self.y0 - margin, 0),
            min(self.y1 + margin, shape[0]),
            max(self.x0 - margin, 0),
            min(self.x1 + margin, shape[1]),
        )

    def cut_to(self, other: Window) -> Window:
        y0, x0 = max(self.y0, other.y0), max(self.x0, other.x0)
        return Window(y0, max(min(self.y1, other.y1), y0), x0, max(min(self.x1, other.x1), x0))

    def meets(self, other: Window) -> bool:
        return all(self.cut_to(other).shape)

    def joined(self, other: Window) -> Window:
        """The smallest window that holds both."""
        y0, x0 = min(self.y0, other.y0), min(self.x0, other.x0)
        return Window(y0, max(self.y1, other.y1), x0, max(self.x1, other.x1))

    def holds(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Which points fall on one of this window's pixels."""
        return (
            (x >= self.x0 - 0.5) & (x < self.x1 - 0.5) & (y >= self.y0 - 0.5) & (y < self.y1 - 0.5)
        )

    def split(self, height: int, width: int) -> Iterator[Window]:
        """Pieces of at most this size, in reading order."""
        for y in range(self.y0, self.y1, height):
            for x in range(self.x0, self.x1, width):
                yield Window(y, min(y + height, self.y1), x, min(x + width, self.x1))


@dataclass(frozen=True)
class Pixels:
    """One window of a tile. The arrays are C-contiguous, native-endian and of one shape.

    data: float32 or float64, in the tile's units; NaN wherever a pixel is blank or bad.
    weight: float32, proportional to the inverse variance, with one scale for the whole tile;
        zero where there is no data. None when the tile has no weights. It may include the
        sources' own photons.
    saturated: True where the tile's mask says so; such pixels keep their value in `data`.
    """

    data: np.ndarray
    weight: np.ndarray | None = None
    saturated: np.ndarray | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return self.data.shape

    def read(self, window: Window) -> Pixels:
        """A window of these pixels, which makes them a `PixelSource` themselves."""
        weight, saturated = (
            None if plane is None else _cut(plane, window)
            for plane in (self.weight, self.saturated)
        )
        return Pixels(_cut(self.data, window), weight, saturated)


def _cut(plane: np.ndarray, window: Window) -> np.ndarray:
    """By the array's own methods, so that one on a card stays there."""
    part = plane[window.slices]
    return part if part.flags.c_contiguous else part.copy()


class PixelSource(Protocol):
    """A tile that can be read window by window."""

    @property
    def shape(self) -> tuple[int, int]: ...

    def read(self, window: Window) -> Pixels: ...
