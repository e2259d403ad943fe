"""The middle of a source: its centroid, its PSF-weighted flux, and how its peak falls with blur."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from maxtree_gpu.kernels import Kernels, fill_records
from skytree.science.measure.stamps import Stamps
from skytree.science.psf.profile import FWHM_PER_SIGMA, PROFILE_REACH

KERNELS = Kernels(__file__)
BLUR = 1.0  # the variance that the wider filter adds: a half-light radius of half the PSF's width
RADIUS = 4.5  # of the sums, in sigmas of the PSF's core


@dataclass(frozen=True)
class Peaks:
    """`spread` is s in the best match of (1 − s) PSF + s (wider filter) to the source.

    It follows from the ratio of the peak's levels through the two filters.
    defects, centre: the mask's bits within a PSF width, and on the central pixel.
    """

    flux: np.ndarray
    error: np.ndarray
    spread: np.ndarray
    spread_error: np.ndarray
    blendedness: np.ndarray
    defects: np.ndarray
    centre: np.ndarray


def widths(spread: np.ndarray) -> np.ndarray:
    """Over the PSF's: a Gaussian of v times its variance has a spread of 6 (v − 1) / (v + 2)."""
    spread = np.clip(spread, -2, 5.5)
    return np.sqrt((6 + 2 * spread) / (6 - spread))


def find_centroids(stamps: Stamps, fwhm: np.ndarray) -> np.ndarray:
    """A `Centroid` of peaks.cpp for each source, through a Gaussian window of this width."""
    backend, count = stamps.exposure.backend, len(stamps)
    sigmas = backend.asarray((fwhm / FWHM_PER_SIGMA).astype(np.float32))
    return fill_records(
        backend, KERNELS.find_centroids, count, count, *stamps.arguments(KERNELS), sigmas
    )


def filter_peaks(stamps: Stamps, sky_variance: np.ndarray) -> Peaks:
    """A star whose centre is saturated is measured on its wings, out to half its stamp."""
    exposure, psf, count = stamps.exposure, stamps.psf, len(stamps)
    xx, xy, yy = psf.covariance_at(*stamps.in_tile)
    wings = np.clip(stamps.reach / 2 / psf.fwhm * FWHM_PER_SIGMA, RADIUS, PROFILE_REACH)
    cores = stamps.table(KERNELS, "Core", xx=xx, xy=xy, yy=yy, radius=RADIUS, wings=wings)
    mixture = exposure.backend.asarray(np.array([psf.shares, psf.variances], np.float32))
    given = *stamps.arguments(KERNELS), exposure.mask, cores, mixture, BLUR
    table = fill_records(exposure.backend, KERNELS.filter_peaks, count, count, *given)

    ip, ig, pp, pg, gg, ppp, ppg, pgg, p, g = (
        table[name].astype(float)
        for name in ["ip", "ig", "pp", "pg", "gg", "ppp", "ppg", "pgg", "p", "g"]
    )
    pp = np.where(pp > 0, pp, np.nan)
    flux, overlap = ip / pp, pg / pp
    photons, novel = np.maximum(flux, 0) * exposure.inverse_gain, gg - overlap * pg
    # `novel` is the norm of the part of the wider filter that the PSF does not explain.
    variance = novel + photons * (pgg - 2 * overlap * ppg + overlap**2 * ppp)
    variance += sky_variance * (g - overlap * p) ** 2
    others = table["foreign"] + np.maximum(stamps.sky, 0) * table["area"]
    return Peaks(
        flux=flux,
        error=np.sqrt(pp + photons * ppp + sky_variance * p**2) / pp,
        spread=(ig - overlap * ip) / novel / flux,
        spread_error=np.sqrt(variance) / abs(novel * flux),
        blendedness=np.where(flux > 0, np.clip(others / table["all"], 0, 1), np.nan),
        defects=table["defects"],
        centre=table["centre"],
    )
