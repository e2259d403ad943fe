"""Look-up tables of the light that a PSF has beyond its Gaussians, as in DAOPHOT (Stetson 1987)."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from scipy.ndimage import gaussian_filter1d, map_coordinates

from maxtree_gpu.kernels import LANES

TAPER = 0.25  # the outer share of its reach over which a table falls to zero


def sample_offsets(reach: int, oversampling: int) -> np.ndarray:
    """Of a table's samples from its centre, in pixels."""
    return np.arange(-reach * oversampling, reach * oversampling + 1) / oversampling


def sample_radii(reach: int, oversampling: int) -> np.ndarray:
    offsets = sample_offsets(reach, oversampling)
    return np.hypot(offsets, offsets[:, None])


def taper(radius: np.ndarray, reach: float) -> np.ndarray:
    """One in the middle of a table, and smoothly down to zero at its reach."""
    return np.sin(np.pi / 2 * np.clip((1 - radius / reach) / TAPER, 0, 1)) ** 2


def node_places(rows: int, columns: int, shape: tuple[int, int]) -> tuple[Any, Any]:
    """The x and y of a grid of nodes that spans a tile. A lone node lies in the middle."""
    x, y = (
        np.linspace(0, side, count) if count > 1 else np.array([side / 2])
        for count, side in ((columns, shape[1]), (rows, shape[0]))
    )
    return np.broadcast_to(x, (rows, columns)), np.broadcast_to(y[:, None], (rows, columns))


@dataclass(frozen=True)
class Lookup:
    """A share of a star's flux in a pixel, by that pixel's offset from the star.

    values: (rows, columns, side, side), a centred square of samples for each of `node_places`.
    It is bilinear between samples, and between nodes. The default holds nothing.
    edge: it ends in a step at this offset along either axis, as a given picture does.
    """

    values: np.ndarray = field(default_factory=lambda: np.zeros((1, 1, 1, 1), np.float32))
    oversampling: int = 1
    edge: float = math.inf

    @property
    def reach(self) -> int:
        """In pixels."""
        return self.values.shape[-1] // 2 // self.oversampling

    def at(self, u: float, v: float, dx: np.ndarray, dy: np.ndarray) -> np.ndarray:
        """For a star at shares u and v of the way across the tile."""
        samples = (np.array(np.broadcast_arrays(dy, dx)) + self.reach) * self.oversampling
        rows, columns = (
            np.maximum(1 - abs(np.clip(share, 0, 1) * (count - 1) - np.arange(count)), 0)
            for share, count in zip((v, u), self.values.shape, strict=False)
        )
        values = np.tensordot(np.outer(rows, columns), self.values)
        return map_coordinates(values, samples, order=1) * self._holds(dx, dy)

    def _holds(self, dx: np.ndarray, dy: np.ndarray) -> np.ndarray:
        return np.maximum(abs(dx), abs(dy)) <= self.edge

    def within(self, u: np.ndarray, v: np.ndarray, radius: Any) -> np.ndarray:
        """Its sum over a circle."""
        rows, columns, _ = self._growth.shape
        places = v * (rows - 1), u * (columns - 1), np.nan_to_num(radius) * self.oversampling + 0.5
        known = np.nan_to_num(np.broadcast_arrays(*places))
        return map_coordinates(self._growth, known, order=1, mode="nearest")

    @cached_property
    def ceilings(self) -> np.ndarray:
        """The most that it holds, of either sign, at or beyond each whole radius."""
        highest = np.zeros(self.reach + 1, np.float32)
        rings = np.minimum(sample_radii(self.reach, self.oversampling).astype(int), self.reach)
        np.maximum.at(highest, rings.ravel(), abs(self.values).max(axis=(0, 1)).ravel())
        return np.maximum.accumulate(highest[::-1])[::-1].copy()

    @cached_property
    def by_phase(self) -> np.ndarray:
        """As lookup.h reads it: samples a pixel apart lie side by side, with a margin of zeros."""
        step, margin = self.oversampling, LANES * self.oversampling
        padded = np.pad(self.values, [(0, 0), (0, 0), (step, step), (margin, margin + step - 1)])
        phases = padded.reshape(math.prod(padded.shape[:3]), -1, step).swapaxes(1, 2)
        return np.ascontiguousarray(phases.reshape(len(phases), -1), np.float32)

    @cached_property
    def _growth(self) -> np.ndarray:
        """Item k is the sum within k - 1/2 samples of the centre."""
        rings = np.rint(sample_radii(self.reach, self.oversampling) * self.oversampling) + 1
        offsets = sample_offsets(self.reach, self.oversampling)
        nodes = (self.values * self._holds(offsets, offsets[:, None])).reshape(-1, rings.size)
        sums = np.array([np.bincount(rings.astype(int).ravel(), node) for node in nodes])
        sums = gaussian_filter1d(sums, self.oversampling / math.sqrt(12))  # pixels are cut in part
        return sums.cumsum(axis=1).reshape(*self.values.shape[:2], -1) / self.oversampling**2
