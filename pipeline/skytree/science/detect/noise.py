"""The noise at each filter scale, and the threshold that lets through a given rate of it.

Sources only add light, so the noise is read from the dark side of the significance image: it is
the width of the Gaussian that fits the histogram's lower flank and its top.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter, uniform_filter

from maxtree_gpu.backend import Array, Backend
from maxtree_gpu.kernels import Kernels, fill_records, vectors
from skytree.science.detect.significance import Pyramid, Scale
from skytree.science.psf.profile import FWHM_PER_SIGMA

KERNELS = Kernels(__file__)
PATCH = 14  # a patch's side, in filter widths
ROUGH = 1.5  # how much noisier than the calmest a patch may be
SPLIT = 5  # times each way that a patch is cut, to leave out its sources
SOURCE, WINGS = 4.0, 3.0  # a peak of this many sigmas is a source; so many times it, a bright one
LEAST_BLANK = 0.2  # the faintest such share of a tile is blank sky, however crowded it is
MIN_SAMPLES, MOST_GROWTH = 100, 1.12
BINS, RANGE = 120, 4.0  # of the histogram, which reaches this many first guesses each way
FLANK = -0.7, 1.1  # the centre and width of the part that is fitted, in sigmas
LEAST_NOISE = 0.1  # relative to the rough estimate, for images that have next to none
GROWTH_SPREAD = 0.05  # how much the noise is expected to change from one scale to the next
SURE_SAMPLES = 1000  # fewer do not show that a residual is quieter than its image was
# Sigmas added at each scale. The second has fewer noise peaks for each source that it finds;
# beyond it, the sky's own unevenness and groups of unseen sources take over.
MARGINS = (0.0, -0.2, 0.25, 0.5, 0.75)
DISTINCT_SHARE = 0.7  # of the scales' noise peaks; the rest are the same peaks, seen again
MOST_LOWERING = 1.0  # sigmas that a threshold may follow the blank sky's level down


class Noise(NamedTuple):
    """The Gaussian that blank sky follows, and how many independent samples say so."""

    width: float
    centre: float
    samples: float


def filtered_noise(pyramids: Sequence[Pyramid], scale: Scale, quiet: Array | None = None) -> Noise:
    """Of the blank sky through a filter, relative to white noise.

    quiet: the only pixels to use, if there is one pyramid.
    """
    backend, side = pyramids[0].backend, math.ceil(PATCH / SPLIT * scale.fwhm / scale.binning)
    planes = [(p.significance(scale), p.binned(scale.binning)[1]) for p in pyramids]
    if quiet is not None:
        planes = [(planes[0][0], planes[0][1] * quiet[:: scale.binning, :: scale.binning])]
    patches = [_sum_patches(*pair, side, backend) for pair in planes]
    variances = [_dark_variances(table, side) for table in patches]
    limit = even_limit(variances)
    even = np.concatenate([variance[variance <= limit] for variance in variances])
    if not len(even):
        return Noise(1.0, 0.0, 0.0)
    guess = max(math.sqrt(np.median(even)), 1e-6)
    # A source disturbs its own patch, and a bright one those around it too.
    lights = [
        np.where(
            variance <= limit, np.maximum(p["peak"], maximum_filter(p["peak"], 3) / WINGS), np.inf
        )
        for p, variance in zip(patches, variances, strict=True)
    ]
    known = np.concatenate([light[np.isfinite(light)] for light in lights])
    brightest = max(SOURCE * guess, np.quantile(known, LEAST_BLANK))
    counts = backend.xp.zeros(BINS, np.int32)
    for (image, weight), light in zip(planes, lights, strict=True):
        given = image, weight, side, backend.asarray(light <= brightest), BINS / (2 * RANGE * guess)
        backend.run(KERNELS.count_levels, vectors(image[::2]), *given, counts)
    counts = backend.to_host(counts)
    samples = 4 * int(counts.sum()) * scale.binning**2 / scale.area
    centre, width = _fit_flank(counts) if samples > MIN_SAMPLES else (0.0, 1.0)
    return Noise(guess * width, guess * centre, samples)


def even_limit(variances: Sequence[np.ndarray]) -> float:
    """The most variance that a patch with nothing but noise has. On an even field, all pass.

    Nebulosity, spiral arms and the heart of a cluster would otherwise pass for noise, and set the
    threshold for the whole tile.
    """
    known = np.concatenate([variance[np.isfinite(variance)] for variance in variances])
    return ROUGH**2 * float(np.quantile(known, 0.15)) if len(known) >= 4 else np.finfo(float).max


def measure_scales(
    pyramids: Sequence[Pyramid],
    scales: Sequence[Scale],
    false_per_megapixel: float,
    quiet: Array | None = None,
    most: float = math.inf,
) -> tuple[Scale, ...]:
    """The scales with their noise and their thresholds.

    Through a wide filter no sky is blank. Such confusion raises the threshold, but not the errors
    of fluxes, from which neighbours are masked. most: the first scale's greatest noise.
    """
    measured: list[Scale] = []
    for scale, height in zip(scales, thresholds(scales, false_per_megapixel), strict=True):
        width, centre, samples = filtered_noise(pyramids, scale, quiet)
        if measured:
            width = float(grown_noise(measured[-1].noise, width, samples))
        elif quiet is not None:
            width += max(1 - width, 0) * SURE_SAMPLES / (SURE_SAMPLES + samples)
        noise = min(max(width, LEAST_NOISE), MOST_GROWTH * measured[-1].noise if measured else most)
        threshold = max(height * width + min(centre, 0), (height - MOST_LOWERING) * noise) / noise
        measured.append(replace(scale, noise=noise, threshold=float(threshold)))
    return tuple(measured)


def white_scales(scales: Sequence[Scale], false_per_megapixel: float) -> tuple[Scale, ...]:
    """The scales with their thresholds, where the noise is known and independent in each pixel."""
    heights = thresholds(scales, false_per_megapixel).tolist()
    return tuple(replace(s, threshold=height) for s, height in zip(scales, heights, strict=True))


def for_photons(scale: Scale, sky_photons: float) -> Scale:
    """With its threshold raised until Poisson's tail beyond it is as small as a Gaussian's was.

    If K(s) is the cumulant generating function of the filtered sky, a height K′(s) is as rare as
    √(2 (s K′ − K)) sigmas of a Gaussian: the saddlepoint approximation (Daniels 1954).
    """
    if math.isinf(sky_photons):
        return scale
    photons, taps = sky_photons * scale.binning**2, scale.taps.astype(float)
    one = np.outer(taps, taps).ravel() / (taps @ taps) / math.sqrt(photons)  # sigmas for a photon
    slopes = np.geomspace(1e-3, 30, 200) / one.max()
    growth = np.expm1(exponents := np.outer(slopes, one))
    heights = photons * growth @ one
    sigmas = np.sqrt(2 * (slopes * heights - photons * (growth - exponents).sum(axis=1)))
    return replace(scale, threshold=float(np.interp(scale.threshold, sigmas, heights)))


def grown_noise(finer: Any, measured: Any, samples: float) -> Any:
    """A wide filter has few samples, so its noise leans on that of the next finer one."""
    trust = samples / (samples + 1 / (4 * GROWTH_SPREAD**2))
    return finer + trust * np.maximum(measured - finer, 0)


def peaks_per_pixel(scale: Scale, height: Any) -> Any:
    """Peaks above a height in filtered white noise (Bond and Efstathiou 1987)."""
    sigma = scale.fwhm / FWHM_PER_SIGMA
    return height * np.exp(-(height**2) / 2) / (2 * sigma**2 * (2 * math.pi) ** 1.5)


def false_rate(scales: Sequence[Scale], height: Any) -> Any:
    """Distinct noise peaks per megapixel through all the scales, given the first's threshold."""
    peaks = (
        peaks_per_pixel(s, height + margin) for s, margin in zip(scales, MARGINS, strict=False)
    )
    return 1e6 * DISTINCT_SHARE * sum(peaks)


def thresholds(scales: Sequence[Scale], per_megapixel: float) -> np.ndarray:
    """For each scale, the height that lets this many noise peaks through all of them together."""
    heights, margins = np.linspace(2.5, 30, 2751), np.array(MARGINS[: len(scales)])
    rate = false_rate(scales, heights)
    return np.interp(-math.log(per_megapixel), -np.log(rate), heights) + margins


def _sum_patches(image: Array, weight: Array, side: int, backend: Backend) -> np.ndarray:
    rows, columns = (-(-length // side) for length in image.shape)
    return fill_records(
        backend, KERNELS.sum_patches, rows * columns, (rows, columns), image, weight, side
    )


def _dark_variances(patches: np.ndarray, side: int) -> np.ndarray:
    """The mean square of the negative pixels around each patch; infinite if there are too few."""
    count, squares = (
        uniform_filter(patches[name].astype(float), SPLIT) for name in ("count", "squares")
    )
    return np.where(count > side**2 / 10, squares / np.maximum(count, 1e-9), np.inf)


def _fit_flank(counts: np.ndarray) -> tuple[float, float]:
    """A parabola through the log counts, under a smooth window that follows it."""
    levels, centre, width = (np.arange(BINS) + 0.5) * 2 * RANGE / BINS - RANGE, 0.0, 1.0
    for _ in range(3):
        window = np.exp(-0.5 * (((levels - centre) / width - FLANK[0]) / FLANK[1]) ** 4)
        weights = np.sqrt(window * np.exp(-0.5 * ((levels - centre) / width) ** 2))
        curvature, slope, _ = np.polyfit(levels, np.log(counts + 0.5), 2, w=weights)
        if not curvature < 0:
            return 0.0, 1.0
        centre, width = (
            np.clip(-slope / curvature / 2, -1, 1),
            np.clip((-2 * curvature) ** -0.5, 0.5, 1.5),
        )
    return float(centre), float(width)
