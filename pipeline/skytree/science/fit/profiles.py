"""Sérsic profiles as sums of concentric Gaussians, which a PSF of Gaussians blurs in closed form.

The idea is that of Hogg and Lang (2013, PASP 125, 719). Here every index shares one ladder of
widths, so that a fit can slide from one index to the next.
"""

from __future__ import annotations

from functools import cache

import numpy as np
from scipy.optimize import nnls
from scipy.special import gammainc, gammaincinv

MIN_LOG_INDEX, MAX_LOG_INDEX = float(np.log(0.5)), float(np.log(6.0))
INDICES = np.exp(np.linspace(MIN_LOG_INDEX, MAX_LOG_INDEX, 9))
# In half-light radii squared. One rung is the Gaussian that index 0.5 is.
VARIANCES = 1.6 ** (2.0 * np.arange(-8, 6)) / (2 * np.log(2))
SMOOTHING = 0.01  # spreads weight over neighbouring rungs, so that it varies gently with the index


def enclosed_share(index: float, radius: np.ndarray) -> np.ndarray:
    """The share of a Sérsic profile's light within `radius` half-light radii."""
    return gammainc(2 * index, gammaincinv(2 * index, 0.5) * radius ** (1 / index))


@cache
def sersic_weights() -> np.ndarray:
    """The share of the light in each of `VARIANCES`: a row for each of `INDICES`."""
    radius = np.geomspace(0.02, 30, 80)
    gaussians = 1 - np.exp(-(radius[:, None] ** 2) / (2 * VARIANCES))
    design = np.vstack([gaussians, SMOOTHING * np.eye(len(VARIANCES))])
    zeros = np.zeros(len(VARIANCES))
    weights = np.array(
        [nnls(design, np.append(enclosed_share(index, radius), zeros))[0] for index in INDICES]
    )
    return weights / weights.sum(axis=1, keepdims=True)
