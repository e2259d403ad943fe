"""How far real sources stray from their models, as measured on the fits of an exposure.

A source's roughness is the root mean square of what its fit leaves, over that of its model.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from skytree.science.extraction import Columns
from skytree.science.fit.fluxes import describe
from skytree.science.fit.models import is_starlike
from skytree.science.fit.scene import Scene

MOST_SAMPLED = 100  # sources of each kind
FAINT_SNR, BRIGHT_SNR = 15.0, 40.0
TYPICAL = 0.4  # the quantile that is read, below the median since unseen neighbours spoil some fits
LEAST, MOST = 0.02, 0.12
USUAL = (0.05, 0.08)  # this counts as much as three sources
CHI2_SIGMAS = 2.0  # an excess of `chi2` counts beyond so many of its errors


class Roughness(NamedTuple):
    """That of a typical star and galaxy; and the `chi2` of a perfect fit."""

    star: float
    galaxy: float
    noise: float

    def typical(self, models: np.ndarray) -> np.ndarray:
        return np.where(is_starlike(models), self.star, self.galaxy)

    def own(self, scene: Scene, chosen: np.ndarray) -> np.ndarray:
        """Of the sources with these indices."""
        distinct, places = np.unique(chosen, return_inverse=True)
        return self.of(describe(scene, distinct))[places]

    def of(self, fitted: Columns) -> np.ndarray:
        """Of sources that are described already."""
        squares = misfit(fitted, self.noise) * self.noise / np.maximum(fitted["signal"], 1)
        return np.sqrt(np.nan_to_num(squares))


def measure_roughness(scene: Scene) -> Roughness:
    snr, is_star = scene.fits["snr"], is_starlike(scene.models)
    kinds = snr < FAINT_SNR, (snr > BRIGHT_SNR) & is_star, (snr > BRIGHT_SNR) & ~is_star
    faint, *bright = (describe(scene, _clearest(snr, kind)) for kind in kinds)
    noise = noise_chi2(faint)
    squares = ((fitted["chi2"] - noise) / np.maximum(fitted["signal"], 1) for fitted in bright)
    star, galaxy = (
        np.quantile([*square[np.isfinite(square)], *3 * [usual**2]], TYPICAL).clip(
            LEAST**2, MOST**2
        )
        for square, usual in zip(squares, USUAL, strict=True)
    )
    return Roughness(np.sqrt(star), np.sqrt(galaxy), noise)


def noise_chi2(fitted: Columns) -> float:
    """The `chi2` of a perfect fit. It is under one where neighbouring pixels share their noise."""
    chi2 = fitted["chi2"][(fitted["signal"] < 4) & (fitted["chi2"] > 0)]
    return min(float(np.median(chi2)), 1.0) if len(chi2) else 1.0


def misfit(fitted: Columns, noise: float) -> np.ndarray:
    """The clear excess of each `chi2` over that of a perfect fit, as a share of it."""
    return np.fmax(fitted["chi2"] / noise - 1 - CHI2_SIGMAS * fitted["chi2_error"], 0)


def _clearest(snr: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """A sample that does not depend on the order of the sources."""
    return np.sort(np.flatnonzero(chosen)[np.argsort(-snr[chosen], stable=True)[:MOST_SAMPLED]])
