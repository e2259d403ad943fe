"""Sérsic profiles blurred by the PSF, as short sums of Gaussians.

A Sérsic profile is a sum of concentric Gaussians (Hogg and Lang 2013, PASP 125, 719), and so is
the PSF, so their convolution is the sum of all the pairs. Gaussian quadrature in the log of the
variance (Golub and Welsch 1969) cuts those 70 to 6, or to 12 for a large galaxy. Its nodes move
smoothly with the size and the index, so a kernel can interpolate a table of them.
"""

from __future__ import annotations

from functools import cache, lru_cache

import numpy as np
from scipy.optimize import nnls
from scipy.special import gammainc, gammaincinv

# The table's axes and columns, which model.h mirrors. A size is a half-light radius over the sigma
# of the PSF's core.
LOG_SIZES = -3.1 + 0.35 * np.arange(26)
LOG_INDICES = np.linspace(np.log(0.5), np.log(6.0), 12)
FEW, MANY, FIRST_LARGE = 6, 12, 13
# In half-light radii squared. One of them is the Gaussian that index 0.5 is.
VARIANCES = 1.6 ** (2.0 * np.arange(-8, 6)) / (2 * np.log(2))
SMOOTHING = 0.01  # spreads light over neighbouring Gaussians, so that it varies gently with index
TILT = -0.5  # the power of the variance by which the quadrature favours the core


def enclosed_share(index: float, radius: np.ndarray) -> np.ndarray:
    """The share of a Sérsic profile's light within `radius` half-light radii."""
    return gammainc(2 * index, gammaincinv(2 * index, 0.5) * radius ** (1 / index))


@cache
def sersic_shares() -> np.ndarray:
    """(indices, variances): the share of the light in each Gaussian."""
    radius = np.geomspace(0.02, 30, 80)
    gaussians = 1 - np.exp(-(radius[:, None] ** 2) / (2 * VARIANCES))
    design = np.vstack([gaussians, SMOOTHING * np.eye(len(VARIANCES))])
    curves = (enclosed_share(index, radius) for index in np.exp(LOG_INDICES))
    shares = np.array([nnls(design, np.pad(curve, (0, len(VARIANCES))))[0] for curve in curves])
    return shares / shares.sum(axis=1, keepdims=True)


def blur_table(psf_shares: np.ndarray, psf_variances: np.ndarray, lobes: np.ndarray) -> np.ndarray:
    """(2 + sizes × indices, FEW + MANY, 3): each `Blur` of model.h.

    The first row is a point's, and the last has the PSF's lobes.
    """
    total = psf_shares.sum()  # under one, if some light is in the PSF's far wings
    table = _unit_table(tuple((psf_shares / total).round(7)), tuple(psf_variances))
    last = np.pad(lobes, [(0, FEW + MANY - len(lobes)), (0, 0)])
    return np.concatenate([table * np.array([total, 1, 1], np.float32), [last]], dtype=np.float32)


@lru_cache(maxsize=8)
def _unit_table(*mixture: tuple[float, ...]) -> np.ndarray:
    psf_shares, psf_variances = map(np.array, mixture)
    galaxy, psf = (v.ravel() for v in np.meshgrid(VARIANCES, psf_variances, indexing="ij"))
    shares = np.kron(sersic_shares(), psf_shares) + 1e-9
    squares = np.exp(2 * LOG_SIZES)[:, None, None]
    table = np.zeros((len(LOG_SIZES), len(LOG_INDICES), FEW + MANY, 3))
    small, large = slice(FIRST_LARGE + 1), slice(FIRST_LARGE, None)
    table[small, :, :FEW] = _merge(shares, squares[small], galaxy, psf, FEW)
    table[large, :, FEW:] = _merge(shares, squares[large], galaxy, psf, MANY)
    point = np.zeros((1, FEW + MANY, 3))
    point[0, : len(psf_shares), 0], point[0, : len(psf_shares), 2] = psf_shares, psf_variances
    return np.concatenate([point, table.reshape(-1, FEW + MANY, 3)]).astype(np.float32)


def _merge(
    shares: np.ndarray, squares: np.ndarray, galaxy: np.ndarray, psf: np.ndarray, count: int
) -> np.ndarray:
    """The share of each of `count` Gaussians, and its multiples of the two covariances."""
    variances = squares * galaxy + psf
    nodes, members = _quadrature(np.log(variances), shares * variances**TILT, count)
    merged = np.exp(nodes)
    light = members[..., 0] ** 2 * merged**-TILT
    of_psf = (members[..., 1:] ** 2 * (psf / variances)[..., None, :]).sum(axis=-1)
    parts = merged * (1 - of_psf) / squares, merged * of_psf
    return np.stack([light / light.sum(axis=-1, keepdims=True), *parts], axis=-1)


def _quadrature(
    points: np.ndarray, weights: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """By Lanczos's method: the nodes; and the root of each one's weight, then its unit vector."""
    basis = np.zeros((*weights.shape[:-1], count, weights.shape[-1]))
    vector = np.sqrt(weights)
    for k in range(count):
        for _ in range(2):  # once is not enough where the points nearly coincide
            vector -= (basis.mT @ (basis @ vector[..., None]))[..., 0]
        basis[..., k, :] = vector / np.linalg.norm(vector, axis=-1, keepdims=True)
        vector = basis[..., k, :] * points
    nodes, vectors = np.linalg.eigh(basis * points[..., None, :] @ basis.mT)
    return nodes, np.concatenate([vectors.mT[..., :1], vectors.mT @ basis], axis=-1)
