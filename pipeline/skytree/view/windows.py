"""The part of a tile to look at."""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from skytree.core.errors import SkytreeError
from skytree.core.pixels import Window

Range = tuple[int, int] | None


def window_on(source: Mapping[str, Any], size: int) -> Window:
    """A square whose middle pixel, number `size // 2` each way, holds this source."""
    if not isinstance(size, numbers.Integral):
        raise SkytreeError(f"size: must be a whole number of pixels, not {size!r}")
    if size < 1:
        raise SkytreeError(f"size: must be at least 1 pixel, not {size}")
    try:
        y, x = (int(np.floor(source[axis] + 0.5)) - size // 2 for axis in "yx")
    except (LookupError, TypeError, ValueError, np.ma.MaskError):
        raise SkytreeError(
            "source: must be one row that has an `x` and a `y`, such as `run.catalog[0]`"
        ) from None
    return Window(y, y + size, x, x + size)


def window_of(shape: tuple[int, int], x: Range, y: Range, widest: int) -> Window:
    """From a user's ranges of pixels. One that is None is the middle `widest` of the image."""
    row, column = (side // 2 for side in shape)
    middle = Window(row, row, column, column).grown(widest // 2, shape)
    ranges = {"y": (middle.y0, middle.y1) if y is None else y}
    ranges["x"] = (middle.x0, middle.x1) if x is None else x
    ends: list[int] = []
    for name, given in ranges.items():
        try:
            low, high = map(int, given)
        except (TypeError, ValueError, OverflowError):
            raise SkytreeError(f"{name}: must be a range of pixels, such as (0, 512)") from None
        if low >= high:
            raise SkytreeError(f"{name}: the range must rise, and {low} to {high} does not")
        ends += low, high
    return Window(*ends)


def slid_inside(window: Window, shape: tuple[int, int]) -> Window:
    """The window moved as little as puts it on an image of this shape, and cut if it is larger."""
    height, width = window.shape
    y, x = max(min(window.y0, shape[0] - height), 0), max(min(window.x0, shape[1] - width), 0)
    return Window(y, y + height, x, x + width).grown(0, shape)
