"""Smooth maps kept as coarse grids, and the binning and filtering that make them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from maxtree_gpu.backend import Array, Backend
from maxtree_gpu.kernels import Kernels, vectors
from skytree.core.pixels import Window
from skytree.science.image.transfer import HOST

KERNELS = Kernels(__file__)


@dataclass(frozen=True)
class Mesh:
    """Values at the centres of square cells, interpolated linearly. `cell` is a power of two."""

    values: Array
    cell: int

    def at(self, x: np.ndarray, y: np.ndarray, backend: Backend = HOST) -> np.ndarray:
        """The map at these points, on the host."""
        points = backend.asarray(np.array([x, y], np.float32).reshape(2, -1))
        values = backend.xp.empty((1, points.shape[1]), np.float32)
        mesh = self.values.astype(np.float32, copy=False)
        backend.run(KERNELS.sample_mesh, vectors(values), mesh, self.cell, points, values)
        return backend.to_host(values).reshape(np.shape(x)).astype(float)

    def rows(self, window: Window, backend: Backend) -> tuple[Array, tuple[int, int]]:
        """What a kernel needs to `interpolate` the map over a window: see mesh.h."""
        last = len(self.values) - 1
        first = min(max(window.y0 // self.cell - 1, 0), last)
        needed = self.values[first : window.y1 // self.cell + 2].astype(np.float32, copy=False)
        rows = backend.xp.empty((len(needed), window.shape[1]), np.float32)
        mesh = backend.asarray(needed)
        backend.run(KERNELS.stretch_rows, vectors(rows), mesh, self.cell, window.x0, rows)
        return rows, (self.cell, window.y0 - first * self.cell)

    def over(self, window: Window, backend: Backend = HOST) -> Array:
        """The map at each pixel of a window, as float32."""
        plane = backend.xp.empty(window.shape, np.float32)
        backend.run(KERNELS.stretch_columns, vectors(plane), *self.rows(window, backend), plane)
        return plane


def halve(value: Array, weight: Array, backend: Backend) -> tuple[Array, Array]:
    """The weighted mean and the summed weight of each 2×2 block; the mean of nothing is zero."""
    shape = tuple((side + 1) // 2 for side in value.shape)
    halved = backend.xp.empty(shape, np.float32), backend.xp.empty(shape, np.float32)
    backend.run(KERNELS.halve, vectors(halved[0]), value, weight, *halved)
    return halved


def running_median(value: Array, weight: Array, backend: Backend) -> Array:
    """Of 5×5 cells, mirrored at the edges. A cell with no weight counts as the middle one."""
    median = backend.xp.empty(value.shape, np.float32)
    backend.run(KERNELS.running_median, vectors(median), value, weight, median)
    return median


def running_mean(value: Array, backend: Backend) -> Array:
    """Of 3×3 cells, mirrored at the edges."""
    mean = backend.xp.empty(value.shape, np.float32)
    backend.run(KERNELS.running_mean, vectors(mean), value, mean)
    return mean


def fill_gaps(values: np.ndarray, known: np.ndarray) -> np.ndarray:
    """`values` where they are known, and the nearest known one elsewhere."""
    if known.all() or not known.any():
        return values

    def nearest(values: np.ndarray, known: np.ndarray) -> np.ndarray:
        index = ndimage.distance_transform_edt(~known, return_distances=False, return_indices=True)
        return values[tuple(index)]

    # Both ways round, so that a tie between two cells favours neither axis.
    return (nearest(values, known) + nearest(values.T, known.T).T) / 2
