"""Smooth maps kept as coarse grids, and the binning and median filtering that make them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import ndimage

from skytree.core.pixels import Window
from skytree.science.fit.jit import inline, kernel
from skytree.science.fit.lanes import LANES, between, load, pair_sums, store, where


@dataclass(frozen=True)
class Mesh:
    """Values at the centres of square cells, `cell` pixels wide, interpolated linearly."""

    values: np.ndarray
    cell: int

    def at(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        places = (np.array([y, x], float) + 0.5) / self.cell - 0.5
        return ndimage.map_coordinates(self.values, places, order=1, mode="nearest")

    def over(self, window: Window) -> np.ndarray:
        """The map at each pixel of a window, as float32."""
        plane = np.empty(window.shape, np.float32)
        _upsample(np.asarray(self.values, np.float32), self.cell, window.x0, window.y0, plane)
        return plane


@inline
def _between(pixel: int, cell: int, cells: int) -> tuple[int, int, np.float32]:
    place = min(max((pixel + 0.5) / cell - 0.5, 0.0), cells - 1.0)
    return int(place), min(int(place) + 1, cells - 1), np.float32(place - int(place))


@kernel
def _upsample(values: np.ndarray, cell: int, x0: int, y0: int, plane: np.ndarray) -> None:
    height, width = plane.shape
    first = _between(y0, cell, len(values))[0]
    last = _between(y0 + height - 1, cell, len(values))[1]
    rows = np.empty((last + 1 - first, width), np.float32)
    columns, parts = np.empty((width, 2), np.uint32), np.empty(width, np.float32)
    for x in range(width):
        columns[x, 0], columns[x, 1], parts[x] = _between(x0 + x, cell, values.shape[1])
    for row in range(len(rows)):
        coarse = values[first + row]
        for x in range(width):
            left = coarse[columns[x, 0]]
            rows[row, x] = left + parts[x] * (coarse[columns[x, 1]] - left)
    for y in range(height):
        above, below, part = _between(y0 + y, cell, len(values))
        upper, lower = rows[above - first], rows[below - first]
        for x in range(width):
            plane[y, x] = upper[x] + part * (lower[x] - upper[x])


@inline
def _column_sums(value: np.ndarray, weight: np.ndarray, y: int, x: int) -> tuple[Any, Any]:
    """Of two rows: the weighted values, and the weights."""
    width = value.shape[1] - x
    upper, lower = between(0, width), between(0, width * (y + 1 < len(value)))
    above, below = load(weight, (y, x), upper), load(weight, (y + 1, x), lower)
    weighted = load(value, (y, x), upper) * above + load(value, (y + 1, x), lower) * below
    return weighted, above + below


@inline
def halve_row(value: np.ndarray, weight: np.ndarray, y: int, halved: np.ndarray) -> None:
    """Fill row `y` of both planes of what `halve` returns."""
    for x in range(0, halved.shape[2], LANES):
        left = _column_sums(value, weight, 2 * y, 2 * x)
        right = _column_sums(value, weight, 2 * y, 2 * x + LANES)
        both, inside = pair_sums(left[1], right[1]), between(0, halved.shape[2] - x)
        store(halved, (0, y, x), pair_sums(left[0], right[0]) / max(both, 1e-30), inside)
        store(halved, (1, y, x), both, inside)


@kernel(_nrt=False)
def _halve(value: np.ndarray, weight: np.ndarray, halved: np.ndarray) -> None:
    for y in range(halved.shape[1]):
        halve_row(value, weight, y, halved)


def room_to_halve(plane: np.ndarray) -> np.ndarray:
    return np.empty((2, *((side + 1) // 2 for side in plane.shape)), np.float32)


def halve(value: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weighted mean and the summed weight of each 2×2 block; the mean of nothing is zero."""
    _halve(value, weight, halved := room_to_halve(value))
    return halved[0], halved[1]


@inline
def _mirrored(index: int, length: int) -> int:
    return min(abs(index), length - 1) if index < length else max(2 * length - 2 - index, 0)


@inline
def _median_of_five(
    value: np.ndarray, weight: np.ndarray, rows: Any, columns: Any, inside: Any
) -> Any:
    """Of the vectors at these five places. An empty cell counts as the one in the middle."""
    here = load(value, (rows[2], columns[2]), inside)

    def seen(k: int) -> Any:
        at = rows[k], columns[k]
        return where(load(weight, at, inside) > 0, load(value, at, inside), here)

    a, b, c, d = seen(0), seen(1), seen(3), seen(4)
    low, high = max(min(a, b), min(c, d)), min(max(a, b), max(c, d))
    return max(min(low, high), min(max(low, high), here))


@kernel
def running_median(value: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """The median of five cells one way and then the other: a 5×5 median at a fiftieth the cost.

    The edges are mirrored.
    """
    height, width = value.shape
    across, median = np.empty(value.shape, np.float32), np.empty(value.shape, np.float32)
    values, weights = np.empty((1, width + 4), np.float32), np.empty((1, width + 4), np.float32)
    for y in range(height):
        for x in range(width):
            values[0, x + 2], weights[0, x + 2] = value[y, x], weight[y, x]
        for x in (-2, -1, width, width + 1):
            inner = _mirrored(x, width)
            values[0, x + 2], weights[0, x + 2] = value[y, inner], weight[y, inner]
        for x in range(0, width, LANES):
            columns, inside = (x, x + 1, x + 2, x + 3, x + 4), between(0, width - x)
            middle = _median_of_five(values, weights, (0, 0, 0, 0, 0), columns, inside)
            store(across, (y, x), middle, inside)
    for y in range(height):
        above = _mirrored(y - 2, height), _mirrored(y - 1, height)
        rows = (*above, y, _mirrored(y + 1, height), _mirrored(y + 2, height))
        for x in range(0, width, LANES):
            inside = between(0, width - x)
            middle = _median_of_five(across, weight, rows, (x, x, x, x, x), inside)
            store(median, (y, x), middle, inside)
    return median


def fill_gaps(values: np.ndarray, known: np.ndarray) -> np.ndarray:
    """`values` where they are known, and the nearest known one elsewhere."""
    if known.all() or not known.any():
        return values
    nearest = ndimage.distance_transform_edt(~known, return_distances=False, return_indices=True)
    return values[tuple(nearest)]
