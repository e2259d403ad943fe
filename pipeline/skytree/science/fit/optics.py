"""The PSF as the fitter's kernels take it."""

from __future__ import annotations

import numpy as np

from skytree.science.fit.model import LOG_INDEX, MODEL_SIZE, PSF_XX, PSF_XY, PSF_YY, Optics, X, Y
from skytree.science.fit.profiles import VARIANCES, sersic_weights
from skytree.science.fit.solver import TYPICAL_LOG_INDEX
from skytree.science.psf.profile import Psf


def optics_of(psf: Psf) -> Optics:
    sersic = sersic_weights().astype(np.float32), VARIANCES.astype(np.float32)
    return Optics(psf.shares, psf.variances, *sersic)


def point_models(psf: Psf, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Stars without flux at these pixels of the tile."""
    models = np.zeros((len(x), MODEL_SIZE))
    models[:, X], models[:, Y], models[:, LOG_INDEX] = x, y, TYPICAL_LOG_INDEX
    models[:, [PSF_XX, PSF_XY, PSF_YY]] = psf.covariance_at(x, y).T
    return models
