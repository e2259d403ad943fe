"""Round apertures: plain circles, and Gaussian ones that see the same sky through any PSF."""

from __future__ import annotations

import numpy as np

from maxtree_gpu.kernels import Kernels, fill_records
from skytree.science.measure.stamps import Stamps
from skytree.science.psf.profile import Psf

KERNELS = Kernels(__file__)
TERMS = np.array([0.3, 0.55, 1.0, 2.0, 4.0])  # the weights' Gaussians, in the aperture's variance
RATIOS = np.linspace(0, 1, 41)  # of the PSF's variance to the aperture's, for which they are solved
RIDGE = 1e-5


def sum_circles(stamps: Stamps, radius: float) -> np.ndarray:
    """The `light` and its `variance` in a circle, each pixel counted by its exact overlap."""
    backend, count = stamps.exposure.backend, len(stamps)
    return fill_records(
        backend,
        KERNELS.sum_circles,
        count,
        count,
        *stamps.arguments(KERNELS),
        *stamps.subtracted,
        radius,
    )


def sum_matched(stamps: Stamps, sigma: np.ndarray) -> np.ndarray:
    """The `light` and its `variance` through exp(−r² / 2σ²), as if there were no PSF.

    These are the Gaussian-aperture-and-PSF fluxes of Kuijken (2008): the pixels are weighted by
    the function that the PSF blurs into that aperture.
    """
    backend, count = stamps.exposure.backend, len(stamps)
    xx, _, yy = stamps.psf.covariance_at(*stamps.in_tile)
    solved, ratio = _unblurred(stamps.psf), (xx + yy) / 2 / sigma**2
    heights = np.column_stack([np.interp(ratio, RATIOS, column) for column in solved.T])
    terms = backend.asarray(np.hstack([heights, sigma[:, None] ** 2 * TERMS]).astype(np.float32))
    return fill_records(
        backend, KERNELS.sum_weighted, count, count, *stamps.arguments(KERNELS), terms
    )


def _unblurred(psf: Psf) -> np.ndarray:
    """(ratios, terms): the heights whose sum, once blurred, is nearest the unit Gaussian."""
    radius = np.linspace(0, 5, 51)
    variances = TERMS[:, None] + RATIOS[:, None, None] * psf.variances
    gaussians = np.exp(-0.5 * radius[:, None, None, None] ** 2 / variances) / variances
    design = np.moveaxis(gaussians @ psf.shares * TERMS, 0, 1)
    normal = design.mT @ design + RIDGE * np.eye(len(TERMS))
    return np.linalg.solve(normal, design.mT @ np.exp(-0.5 * radius[:, None] ** 2))[..., 0]
