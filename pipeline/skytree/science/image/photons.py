"""The sky and noise of a tile that counts so few photons that some pixels hold none."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
from scipy import ndimage

from maxtree_gpu.backend import Backend
from maxtree_gpu.kernels import Kernels, fill_records
from skytree.core.given import Given
from skytree.core.pixels import PixelSource
from skytree.science.image.background import SAME_NOISE, Background, measure_background
from skytree.science.image.cells import CELL, strips
from skytree.science.image.mesh import Mesh
from skytree.science.image.transfer import or_empty, to_device

KERNELS = Kernels(__file__)
SPARSE = 0.7  # photons a pixel; over it, a cell's own level and noise are right
LEAST_PHOTONS = 16  # that a level is measured on
AGREES = 1.3  # a factor, between what is seen and what Poisson's law says
GAUSSIAN = 100.0  # photons a pixel, over which the law moves no threshold by much


def counted_background(
    source: PixelSource, cells: np.ndarray, given: Given, backend: Backend
) -> tuple[Background, float] | None:
    """The background, and the value of one photon; None unless the pixels follow Poisson's law."""
    full = cells["good"] > cells["good"].max() / 4
    floor = float(cells["lowest"][full].min()) if full.any() else math.nan
    if not np.sum(cells["lowest"][full] == floor) > full.sum() / 2:
        return None
    counts = _count(source, floor, backend)
    if not (seen := full & (counts["some"] > 0)).any():
        return None
    photon = float(np.median(counts["photon"][seen]))
    # A pixel is empty with probability exp(-rate).
    rates = -np.log1p(-counts["some"] / (counts["pixels"] + 0.5))
    rate, cells = float(np.median(rates[seen])), cells.copy()
    if rate > SPARSE:
        rate = (float(np.median(cells["level"][seen])) - floor) / photon
        noise = np.median(cells["noise"][seen] / np.sqrt(cells["weight"][seen]))
        agrees = rate / AGREES**2 < (noise / photon) ** 2 < rate * AGREES
    else:
        several = np.quantile(counts["several"][seen] / counts["some"][seen], 0.25)
        agrees = several < AGREES * (1 - rate / math.expm1(rate)) + 0.05
        if rate * CELL**2 >= LEAST_PHOTONS:  # then an empty cell was not exposed
            full = seen
        rates = _pooled(np.minimum(rates, 3 * rate), full)
        rate = float(np.median(rates[full]))
        cells["level"] = floor + rates * np.where(seen, counts["photon"], photon).clip(
            max=3 * photon
        )
    if not (agrees and rate > 0):
        return None
    for _ in range(2):  # the sky under the sources sets the noise, which tells them from the sky
        cells["noise"] = full * photon * np.sqrt(rate * np.median(cells["weight"][seen]))
        if (measured := measure_background(cells, source.shape, given)) is None:
            return None
        background = measured
        levels = background.level + background.noise * background.sky.values
        rates = np.maximum((levels - floor) / photon, rate / 4)
        rate = float(np.median(rates))
    noise = np.sqrt(rates) * photon / background.noise
    is_even = given.noise is not None or abs(noise - 1).max() < SAME_NOISE
    noise_map = None if is_even else Mesh(noise, background.sky.cell)
    return replace(background, noise_map=noise_map, steps=None, ceiling=None), photon


def sky_photons(cells: np.ndarray, background: Background) -> float:
    """In each pixel, if the tile still has its sky and they are few; else infinite."""
    photons = (background.level / background.noise) ** 2
    is_unsubtracted = cells["lowest"][cells["good"] > 0].min() >= 0
    return photons if is_unsubtracted and 1 < photons < GAUSSIAN else math.inf


def _count(source: PixelSource, floor: float, backend: Backend) -> np.ndarray:
    parts = []
    for strip in strips(source.shape):
        pixels = to_device(source.read(strip), backend)
        rows, columns = (-(-side // CELL) for side in strip.shape)
        given = pixels.data, or_empty(pixels.weight, np.float32, backend), floor
        parts.append(
            fill_records(backend, KERNELS.count_photons, rows * columns, (rows, columns), *given)
        )
    return np.concatenate(parts)


def _pooled(rates: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Each cell's mean with enough of those around it."""
    side = int(math.sqrt(LEAST_PHOTONS / (CELL**2 * rates[known].mean()))) | 1
    total, share = (ndimage.uniform_filter(v * 1.0, side) for v in (rates * known, known))
    return total / np.maximum(share, 1e-9)
