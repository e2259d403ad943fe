"""Smooth maps kept as coarse grids, and the binning and median filtering that make them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from maxtree_gpu.jit import inline, kernel

from ..pixels import Window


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


@kernel
def halve(value: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weighted mean and the summed weight of each 2×2 block; the mean of nothing is zero."""
    height, width = value.shape
    mean = np.empty(((height + 1) // 2, (width + 1) // 2), np.float32)
    total = np.empty(mean.shape, np.float32)
    sums, weights = np.zeros(width + 1, np.float32), np.zeros(width + 1, np.float32)
    for y in range(len(mean)):
        upper, lower = 2 * y, min(2 * y + 1, height - 1)
        counted = np.float32(lower - upper)
        for x in range(width):
            weights[x] = weight[upper, x] + counted * weight[lower, x]
        for x in range(width):
            sums[x] = (
                value[upper, x] * weight[upper, x] + value[lower, x] * weight[lower, x] * counted
            )
        for x in range(mean.shape[1]):
            both = weights[2 * x] + weights[2 * x + 1]
            total[y, x] = both
            mean[y, x] = (sums[2 * x] + sums[2 * x + 1]) / max(both, np.float32(1e-30))
    return mean, total


@inline
def _median_of_five(a: float, b: float, c: float, d: float, e: float) -> float:
    low, high = max(min(a, b), min(c, d)), min(max(a, b), max(c, d))
    return max(min(low, high), min(max(low, high), e))


@kernel
def _median_down_columns(value: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """An empty cell counts as the centre cell, and the edge is mirrored."""
    last = len(value) - 1
    median = np.empty(value.shape, np.float32)
    for y in range(len(value)):
        a, b = min(abs(y - 2), last), min(abs(y - 1), last)
        c, d = max(last - abs(last - y - 1), 0), max(last - abs(last - y - 2), 0)
        for x in range(value.shape[1]):
            here = value[y, x]
            median[y, x] = _median_of_five(
                value[a, x] if weight[a, x] > 0 else here,
                value[b, x] if weight[b, x] > 0 else here,
                value[c, x] if weight[c, x] > 0 else here,
                value[d, x] if weight[d, x] > 0 else here,
                here,
            )
    return median


def running_median(value: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """The median of five cells one way and then the other: a 5×5 median at a fiftieth the cost."""
    across = _median_down_columns(value.T.copy(), weight.T.copy())
    return _median_down_columns(across.T.copy(), weight)


def fill_gaps(values: np.ndarray, known: np.ndarray) -> np.ndarray:
    """`values` where they are known, and the nearest known one elsewhere."""
    if known.all() or not known.any():
        return values
    nearest = ndimage.distance_transform_edt(~known, return_distances=False, return_indices=True)
    return values[tuple(nearest)]
