"""Matched-filter images at several scales, each above its own local background."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

import maxtree_gpu
from maxtree_gpu.backend import Array, Backend
from maxtree_gpu.kernels import Kernels, vectors
from skytree.core.exposure import Exposure
from skytree.core.pixels import Window
from skytree.science.image.mesh import Mesh, halve, running_mean, running_median
from skytree.science.psf.profile import FWHM_PER_SIGMA

KERNELS = Kernels(__file__)
MAX_FILTER_FWHM = 48.0  # pixels; anything wider is told from the sky by its core
MIN_SAMPLING = 2.4  # binned pixels across a filter's FWHM
MAX_CELL = 64  # of any grid here; windows start on multiples of it, so that their grids agree
SMOOTHED_CELL = 32  # a level on cells this small is noisy enough to move a faint source's peak
STRUCTURE_SIGMAS = 3.0
MEDIAN_NOISE = 1.4 / 5  # of `running_median`, relative to that of one cell


@dataclass(frozen=True)
class Scale:
    """A Gaussian filter, the noise that it passes relative to white, and its detection limit."""

    fwhm: float
    noise: float = 1.0
    threshold: float = 5.0

    @property
    def binning(self) -> int:
        return min(2 ** max(math.floor(math.log2(self.fwhm / MIN_SAMPLING)), 0), MAX_CELL // 4)

    @property
    def cell(self) -> int:
        """Of the finer of the two grids of its local background."""
        return min(max(2 ** round(math.log2(self.fwhm)), 4), MAX_CELL // 2)

    @property
    def area(self) -> float:
        """The number of pixels whose plain sum is as noisy as the filter."""
        return 4 * math.pi * (self.fwhm / FWHM_PER_SIGMA) ** 2

    @property
    def taps(self) -> np.ndarray:
        sigma = self.fwhm / FWHM_PER_SIGMA / self.binning
        half = math.ceil(2.8 * sigma)
        taps = np.exp(-0.5 * (np.arange(-half, half + 1) / sigma) ** 2)
        return (taps / np.linalg.norm(taps) / math.sqrt(self.noise)).astype(np.float32)


def scales_for(psf_fwhm: float, multiples: tuple[float, ...]) -> tuple[Scale, ...]:
    widths = [width * psf_fwhm for width in multiples]
    return tuple(Scale(width) for width in widths if width <= max(MAX_FILTER_FWHM, widths[1]))


@dataclass(frozen=True)
class LocalBackground:
    """What lies under sources of one scale: a broad level, and any clear structure on top of it.

    On blank sky the structure is zero and adds no noise. On nebulosity or a cluster's glow it
    follows the light down to five filter widths. `total` is their sum, and `median` is the same
    with all its noise.
    """

    level: Mesh
    structure: Mesh
    total: Mesh
    median: Mesh


class Pyramid:
    """An image and its weights, binned by powers of two."""

    def __init__(self, value: Array, weight: Array, backend: Backend) -> None:
        self.backend = backend
        self._levels = {1: (value, weight)}
        self._medians: dict[int, tuple[Array, Mesh]] = {}
        self._backgrounds: dict[Scale, LocalBackground] = {}

    @classmethod
    def of(cls, exposure: Exposure) -> Pyramid:
        """The masked pixels that were filled in count as data, so that they split no source."""
        backend, image = exposure.backend, exposure.image
        weight = backend.xp.empty(image.shape, np.float32)
        backend.run(KERNELS.weigh_filled, vectors(image), image, exposure.weight, weight)
        return cls(image, weight, backend)

    def only(self, wanted: Array | bool) -> Pyramid:
        value, weight = self._levels[1]
        return self if wanted is True else Pyramid(value, weight * wanted, self.backend)

    def binned(self, factor: int) -> tuple[Array, Array]:
        """Mean values and summed weights."""
        if factor not in self._levels:
            self._levels[factor] = halve(*self.binned(factor // 2), self.backend)
        return self._levels[factor]

    def background(self, scale: Scale) -> LocalBackground:
        if scale not in self._backgrounds:
            self._backgrounds[scale] = self._measure_background(scale)
        return self._backgrounds[scale]

    def whitened(self, scale: Scale, under: Mesh) -> Array:
        """The pixels above a background, over their noise, binned by the scale's own factor."""
        backend, (value, weight) = self.backend, self.binned(scale.binning)
        rows = Mesh(under.values, under.cell // scale.binning).rows(
            Window.whole(value.shape), backend
        )
        white = backend.xp.empty(value.shape, np.float32)
        backend.run(KERNELS.whiten, vectors(white), value, weight, *rows, white)
        return white

    def significance(self, scale: Scale, under: Mesh | None = None) -> Array:
        """That through the scale's filter, in sigmas; by default above its whole background."""
        white = self.whitened(scale, under or self.background(scale).total)
        return maxtree_gpu.convolve(white, scale.taps, device=self.backend)

    def medians(self, cell: int) -> tuple[Array, Mesh]:
        """The running median of cells of this size, and the broad level under that."""
        if cell not in self._medians:
            backend, (value, weight) = self.backend, self.binned(cell)
            median = running_median(value, weight, backend)
            broad, wider = (median, weight), cell
            while wider < min(4 * cell, MAX_CELL):
                broad, wider = halve(*broad, backend), 2 * wider
            level = running_median(*broad, backend)
            level = running_mean(level, backend) if wider <= SMOOTHED_CELL else level
            self._medians[cell] = median, Mesh(level, wider)
        return self._medians[cell]

    def _measure_background(self, scale: Scale) -> LocalBackground:
        backend, weight = self.backend, self.binned(scale.cell)[1]
        median, level = self.medians(scale.cell)
        in_cells = Mesh(level.values, level.cell // scale.cell)
        spread = in_cells.over(Window.whole(median.shape), backend)
        planes = [backend.xp.empty(median.shape, np.float32) for _ in range(2)]
        noise = STRUCTURE_SIGMAS * MEDIAN_NOISE * scale.noise
        backend.run(KERNELS.keep_structure, vectors(median), median, weight, spread, noise, *planes)
        return LocalBackground(level, *(Mesh(p, scale.cell) for p in (*planes, median)))
