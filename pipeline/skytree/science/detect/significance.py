"""Matched-filter images of a canvas's residual at several scales, above its local pedestal."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import ndimage

import maxtree_gpu
from skytree.core.pixels import Window
from skytree.science.fit.jit import kernel
from skytree.science.fit.model import FWHM_PER_SIGMA
from skytree.science.fit.samples import Canvas, weight_under_light
from skytree.science.image.mesh import Mesh, halve, halve_row, room_to_halve, running_median

# In PSF widths. The first suits stars, whose wings make them broader than a Gaussian, and the
# smallest galaxies; a source midway between two scales loses 5% of its significance.
FILTER_WIDTHS = (1.2, 2.2, 4.4, 8.8, 17.6)
MAX_FILTER_FWHM = 48.0  # pixels; anything wider is told from the sky by its core
MIN_SAMPLING = 2.4  # binned pixels across a filter's FWHM
MAX_CELL = 64  # of any grid here; windows start on multiples of it, so that their grids agree
SMOOTHED_CELL = 32  # a level on cells this small is noisy enough to move a faint source's peak
RELIEF_SIGMAS = 3.0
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
        """Of the finer of its two pedestal grids."""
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


def scales_for(psf_fwhm: float) -> tuple[Scale, ...]:
    widths = [width * psf_fwhm for width in FILTER_WIDTHS]
    return tuple(Scale(width) for width in widths if width <= max(MAX_FILTER_FWHM, widths[1]))


@kernel(fastmath=True)
def _trust(canvas: Canvas, bridged: bool, trusted: np.ndarray, halved: np.ndarray) -> None:
    """Fill in the weights of a search, and bin each two rows while they are in the cache."""
    inverse_gain, leftover = np.float32(canvas.inverse_gain), np.float32(canvas.leftover)
    for y in range(trusted.shape[0]):
        image, residual, weights = canvas.image[y], canvas.residual[y], canvas.weight[y]
        for x in range(trusted.shape[1]):
            weight = np.float32(1) if bridged & (weights[x] == 0) & (image[x] > 0) else weights[x]
            light = max(image[x] - residual[x], np.float32(0))
            trusted[y, x] = weight_under_light(weight, light, inverse_gain, leftover)
        if y % 2 or y == len(trusted) - 1:
            halve_row(canvas.residual, trusted, y // 2, halved)


@kernel(fastmath=True)
def _whiten(value: np.ndarray, weight: np.ndarray, pedestal: np.ndarray) -> None:
    for y in range(value.shape[0]):
        for x in range(value.shape[1]):
            pedestal[y, x] = (value[y, x] - pedestal[y, x]) * np.sqrt(weight[y, x])


@kernel(fastmath=True)
def _keep_clear(fine: np.ndarray, weight: np.ndarray, noise: float, level: np.ndarray) -> None:
    """Replace the level by the relief on it, where that stands clear of the noise at weight 1."""
    variance, tiny = np.float32(noise**2), np.float32(1e-9)
    for y in range(fine.shape[0]):
        for x in range(fine.shape[1]):
            relief = fine[y, x] - level[y, x]
            doubt = variance / ((weight[y, x] + tiny) * (relief * relief + tiny))
            # Far from zero it is taken whole, or what is left of it would be found as sources.
            level[y, x] = relief * max(np.float32(1) - doubt, np.float32(0))


@dataclass(frozen=True)
class Pedestal:
    """What lies under sources of one scale: a broad level, and any clear relief on top of it.

    On blank sky the relief is zero and costs nothing. On nebulosity or a cluster's glow it follows
    the light down to five filter widths.
    """

    level: Mesh
    relief: Mesh


class Pyramid:
    """The residual as it stands, binned by powers of two.

    With `bridged`, the guessed values inside bright sources count as data.
    """

    def __init__(self, canvas: Canvas, *, bridged: bool = False) -> None:
        trusted, halved = np.empty_like(canvas.weight), room_to_halve(canvas.weight)
        _trust(canvas, bridged, trusted, halved)
        self._levels = {1: (canvas.residual, trusted), 2: (halved[0], halved[1])}

    def binned(self, factor: int) -> tuple[np.ndarray, np.ndarray]:
        """Mean values and summed weights."""
        if factor not in self._levels:
            self._levels[factor] = halve(*self.binned(factor // 2))
        return self._levels[factor]

    def pedestal(self, scale: Scale) -> Pedestal:
        value, weight = self.binned(scale.cell)
        fine = running_median(value, weight)
        broad, cell = (fine, weight), scale.cell
        while cell < min(4 * scale.cell, MAX_CELL):
            broad, cell = halve(*broad), 2 * cell
        level = running_median(*broad)
        if cell <= SMOOTHED_CELL:
            level = ndimage.correlate(level, np.full((3, 3), 1 / 9), mode="mirror")
        relief = Mesh(level, cell // scale.cell).over(Window.whole(fine.shape))
        _keep_clear(fine, weight, RELIEF_SIGMAS * MEDIAN_NOISE * scale.noise, relief)
        return Pedestal(Mesh(level, cell), Mesh(relief, scale.cell))


@dataclass(frozen=True)
class View:
    """The residual through one filter. Without `relief`, bright sources keep their shape."""

    pyramid: Pyramid
    scale: Scale
    device: Any
    relief: bool = True

    @cached_property
    def pedestal(self) -> Pedestal:
        return self.pyramid.pedestal(self.scale)

    @cached_property
    def significance(self) -> Any:
        """In sigmas, on the device, binned by the scale's own factor."""
        value, weight = self.pyramid.binned(self.scale.binning)
        level, relief = self.pedestal.level, self.pedestal.relief
        under = Mesh(level.values, level.cell // relief.cell).over(
            Window.whole(relief.values.shape)
        )
        if self.relief:
            under += relief.values
        plane = Mesh(under, relief.cell // self.scale.binning).over(Window.whole(value.shape))
        _whiten(value, weight, plane)
        return maxtree_gpu.convolve(plane, self.scale.taps, device=self.device)
