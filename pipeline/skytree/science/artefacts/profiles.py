"""A tile summed up along its columns and rows, where long, thin things stand out from sources."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from maxtree_gpu.backend import Backend
from maxtree_gpu.kernels import Kernels
from skytree.core.pixels import Pixels, PixelSource, Window
from skytree.science.image.cells import Mend, strips
from skytree.science.image.transfer import or_empty, to_device

KERNELS = Kernels(__file__)
BIN, RUN = 8, 64  # pixels; mirrors profiles.cpp
WILDEST = 1e9  # sigmas; no detector has such a range
SIGMA_PER_MAD = 1.4826
MOST_SAMPLES = 4000  # of a scatter


class Profiles(NamedTuple):
    """In units of the noise, above the tile's typical level; NaN where pixels are blank.

    columns: (height / RUN, width), the median level of each column's runs of pixels.
    rows: (width / RUN, height), the same for rows.
    binned: the means of squares of BIN pixels.
    """

    columns: np.ndarray
    rows: np.ndarray
    binned: np.ndarray


@dataclass(frozen=True)
class Reader:
    """A tile's usable pixels, in units of its noise and above its typical level.

    lowest, highest: in those units; beyond them a pixel is unexposed, or may be saturated.
    has_fill: whether the tile may have patches of one value in place of data.
    mend: takes out what is already known to be wrong.
    """

    source: PixelSource
    backend: Backend
    level: float
    noise: float
    highest: float
    has_fill: bool
    mend: Mend | None = None
    lowest: float = -WILDEST

    def profiles(self) -> Profiles:
        parts, backend = [], self.backend
        levels = self.level, 1 / self.noise, self.lowest, self.highest
        for strip in strips(self.source.shape):
            pixels, (height, width) = self._read(strip), strip.shape
            down, across, *binned = (-(-n // step) for step in (RUN, BIN) for n in strip.shape)
            shapes = (down, width), (across, height), tuple(binned)
            planes = [backend.xp.empty(shape, np.float32) for shape in shapes]
            given = pixels.data, or_empty(pixels.weight, np.float32, backend), levels
            backend.run(
                KERNELS.measure_profiles, down * across, *given, int(self.has_fill), *planes
            )
            parts.append([backend.to_host(plane) for plane in planes])
        columns, rows, bins = zip(*parts, strict=True)
        return Profiles(np.vstack(columns), np.hstack(rows), np.vstack(bins))

    def at(self, y: np.ndarray, x: np.ndarray) -> np.ndarray:
        """Some pixels that lie close together; NaN outside the tile."""
        values, inside = np.full(y.shape, np.nan), Window.whole(self.source.shape).holds(x, y)
        if inside.any():
            y, x, backend = y[inside], x[inside], self.backend
            box = Window(int(y.min()), int(y.max()) + 1, int(x.min()), int(x.max()) + 1)
            pixels = self._read(box)
            places = backend.asarray((y - box.y0) * box.shape[1] + x - box.x0)
            data, weight = (
                1 if plane is None else backend.to_host(plane.reshape(-1).take(places))
                for plane in (pixels.data, pixels.weight)
            )
            values[inside] = np.where(weight > 0, data, np.nan)
        values = (values - self.level) / self.noise
        return np.where((values > self.lowest) & (values < self.highest), values, np.nan)

    def _read(self, window: Window) -> Pixels:
        pixels = to_device(self.source.read(window), self.backend)
        return self.mend(pixels, window, self.backend) if self.mend else pixels


def scatter(values: np.ndarray) -> float:
    """The robust standard deviation about zero of those that are known; NaN if none is."""
    known = values[np.isfinite(values)]
    sample = abs(known[:: len(known) // MOST_SAMPLES | 1])
    return SIGMA_PER_MAD * float(np.median(sample)) if len(known) else np.nan


def local_scatter(changes: np.ndarray) -> np.ndarray:
    """That of a profile's changes around each one. It grows with crowding and with noise."""
    padded = np.pad(abs(changes), ((0, 0), (0, -changes.shape[1] % RUN)), "reflect")
    sizes = np.nan_to_num(median(padded.reshape(len(padded), -1, RUN), 2))
    return SIGMA_PER_MAD * ndimage.maximum_filter1d(sizes, 3).repeat(RUN, 1)[:, : changes.shape[1]]


def median(values: np.ndarray, axis: int = 0) -> np.ndarray:
    """Of those that are known, or NaN. It is `nanmedian`, without its warnings or its cost."""
    ordered, count = np.sort(values, axis), np.sum(~np.isnan(values), axis, keepdims=True)
    low, high = (np.take_along_axis(ordered, k // 2, axis) for k in ((count - 1).clip(0), count))
    return ((low + high) / 2).squeeze(axis)


def median_of_nine(level: np.ndarray) -> np.ndarray:
    """Of 3×3 bins, from each column's sorted three: ten times as fast as SciPy's filter."""

    def ordered(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> list[np.ndarray]:
        low, high = np.minimum(a, b), np.maximum(a, b)
        return [np.minimum(low, c), np.maximum(low, np.minimum(high, c)), np.maximum(high, c)]

    padded = np.pad(level, 1, "edge")
    ranks = ordered(padded[:-2], padded[1:-1], padded[2:])
    across = [ordered(rank[:, :-2], rank[:, 1:-1], rank[:, 2:]) for rank in ranks]
    return ordered(across[0][2], across[1][1], across[2][0])[1]
