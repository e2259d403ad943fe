"""Relative photometry from an ensemble of steady sources, and the statistics of variability.

In the manner of Honeycutt (1992), not every source need be in every exposure. The model is

    ln flux[source, exposure] = mean[source] + level[exposure] + slope[exposure] extent[source],

where `extent` is the share of a source's light that a PSF misses: as the seeing worsens, a PSF
takes in more of a galaxy's light.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.optimize import lsq_linear
from scipy.spatial import KDTree

ITERATIONS = 30
FEWEST = 3  # steady sources, for an exposure to be corrected
FEWEST_FOR_A_LINE = 5  # points, for their dependence on the seeing to be fitted
CLIP, FLOOR_CLIP = 4.0, 2.5
UNSTEADY = 4.0  # the reduced χ² beyond which a source is no part of the ensemble
SLOPE_PRIOR = 0.3
LEAST_VARIANCE = 0.5  # of the measurement's own
FIRST_FLOORS = 1e-4, 1e-4  # low, so that variables stand out before the floors are measured
FWHM_PER_SIGMA = math.sqrt(8 * math.log(2))


@dataclass(frozen=True)
class Correction:
    """What the ensemble says of one exposure. `steady` sources gave it; 0 if too few could.

    error: that of the level.
    floors: as shares of the flux squared, a lone star's variance beyond its errors, and that added
        at a `doubt` of 1. The first is negative if the errors allow for a fault of the PSF that all
        stars share, and that the ensemble has taken out.
    members, pulls: the ensemble's sources, in order, and what each added to its own correction.
    """

    level: float = 0.0
    slope: float = 0.0
    error: float = 0.0
    steady: int = 0
    floors: tuple[float, float] = (0.0, 0.0)
    members: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    pulls: np.ndarray = field(default_factory=lambda: np.zeros(0))

    def factor(self, source: np.ndarray, extent: np.ndarray) -> np.ndarray:
        """On their fluxes. A member is corrected by the others, or its dips would shrink."""
        logs = self.level + self.slope * extent
        _, own, member = np.intersect1d(source, self.members, return_indices=True)
        logs[own] -= self.pulls[member]
        return np.exp(-logs)

    def widened(self, error: np.ndarray, flux: np.ndarray, doubt: np.ndarray) -> np.ndarray:
        """The errors of corrected fluxes."""
        return np.sqrt(_variance(error, doubt, self.floors, flux) + (self.error * flux) ** 2)


def fit_ensemble(
    exposures: int,
    source: np.ndarray,
    exposure: np.ndarray,
    flux: np.ndarray,
    error: np.ndarray,
    extent: np.ndarray,
    doubt: np.ndarray,
) -> list[Correction]:
    """By alternating least squares, from positive fluxes of one band. The median level is zero.

    doubt: the share of the source's light that is not a lone point's, its neighbours' included.
    """
    names, source, seen = np.unique(source, return_inverse=True, return_counts=True)
    fitted = np.bincount(exposure[seen[source] > 1], minlength=exposures) >= FEWEST
    if not fitted.any():
        return [Correction()] * exposures
    (used,) = np.nonzero((seen[source] > 1) & fitted[exposure])
    used = used[np.lexsort((source[used], exposure[used]))]
    source, exposure, extent, doubt = (v[used] for v in (source, exposure, extent, doubt))
    values, errors = np.log(flux[used]), (error / flux)[used]

    def by_source(terms: np.ndarray) -> np.ndarray:
        return np.bincount(source, terms)[source]

    floors, trust, model = FIRST_FLOORS, np.ones(len(values)), np.zeros(len(values))
    for iteration in range(ITERATIONS):
        weight = trust / _variance(errors, doubt, floors)
        gaps = values - by_source(weight * (values - model)) / by_source(weight)
        (level, slope, level_error), leverage = _lines(exposure, extent, gaps, weight, fitted)
        model = level[exposure] + slope[exposure] * extent
        if iteration < ITERATIONS // 6:  # clouds leave the first residuals far beyond any error
            continue
        # Each mean and each line has taken up a part of its own terms' scatter.
        freedom = (1 - weight / by_source(weight)) * (1 - leverage)
        squares = (gaps - model) ** 2 / np.fmax(freedom, 0.1)
        chi2 = squares / _variance(errors, doubt, floors)
        unsteadiness = by_source(chi2) / np.bincount(source)[source]
        unsteadiness /= UNSTEADY * max(np.median(unsteadiness), 1)
        trust = 1 / (1 + (chi2 / CLIP**2) ** 2) / (1 + unsteadiness**4)
        if iteration >= ITERATIONS // 3:  # once the variables are known, or they would raise it
            floors = _floors(floors, *(v[unsteadiness < 1] for v in (squares, errors, doubt)))

    level, slope = (terms - np.median(terms[fitted]) for terms in (level, slope))
    steady = np.bincount(exposure[unsteadiness < 1], minlength=exposures)
    pulls = (gaps - model) * leverage / np.fmax(1 - leverage, 0.1)
    ends = np.searchsorted(exposure, np.arange(1, exposures))
    members = (np.split(v, ends) for v in (names[source], pulls))
    return [
        Correction(level[i], slope[i], level_error[i], steady[i], floors, *its)
        if steady[i] >= FEWEST
        else Correction(floors=floors)
        for i, its in enumerate(zip(*members, strict=True))
    ]


def traded_light(
    x: np.ndarray, y: np.ndarray, flux: np.ndarray, extent: np.ndarray, fwhm: float
) -> np.ndarray:
    """The flux that each source may lose to its nearest neighbour in one exposure, or gain.

    It is the fainter one's, times the overlap of two Gaussians as wide as they are.
    """
    traded, (known,) = np.zeros(len(x)), np.nonzero(np.isfinite(x + y + flux + fwhm))
    if len(known) > 1:
        places = np.column_stack([x, y])[known]
        gaps, nearest = (result[:, 0] for result in KDTree(places).query(places, k=[2]))
        other = known[nearest]
        variance = (fwhm / FWHM_PER_SIGMA) ** 2 / np.fmax(
            1 - (extent[known] + extent[other]) / 2, 0.1
        )
        traded[known] = np.minimum(flux[known], flux[other]) * np.exp(-(gaps**2) / variance / 4)
    return traded


@np.errstate(invalid="ignore", divide="ignore")
def variability(
    sources: int,
    source: np.ndarray,
    band: np.ndarray,
    seeing: np.ndarray,
    flux: np.ndarray,
    error: np.ndarray,
) -> dict[str, np.ndarray]:
    """Each source's `reduced_chi2`, `rms` and `variability`; NaN where it has too few points.

    The first two are about each band's mean. `variability` is of what a blend and a cosmic ray
    cannot explain: the χ² about a line in the seeing, less the point that most raises it. It is in
    standard deviations, by the approximation of Wilson and Hilferty (1931).
    """
    _, group = np.unique(source * (band.max(initial=0) + 1) + band, return_inverse=True)
    weight = 1 / error**2

    def by_group(terms: np.ndarray) -> np.ndarray:
        return np.bincount(group, terms)[group]

    def by_source(terms: np.ndarray) -> np.ndarray:
        return np.bincount(source, terms, sources)

    count, share = np.bincount(group)[group], weight / by_group(weight)
    mean = by_group(share * flux)
    chi2, freedom = by_source(weight * (flux - mean) ** 2), by_source(1 - share).round()
    chi2 = np.where(freedom > 0, chi2, np.nan)
    plain = {"reduced_chi2": chi2 / freedom}
    plain["rms"] = np.sqrt(chi2 / by_source(weight * mean**2 * (1 - 1 / count)))

    lever = seeing - by_group(share * seeing)
    spread = by_group(share * lever**2)
    gain = np.where(
        (count >= FEWEST_FOR_A_LINE) & (spread > (1e-6 * seeing) ** 2), lever / spread, 0
    )
    squares = weight * (flux - mean - gain * by_group(share * lever * flux)) ** 2
    free, worst = 1 - share * (1 + gain * lever), np.zeros(sources)
    np.maximum.at(worst, source, np.where(free > 1e-9, squares / free, 0))
    freedom = by_source(free).round() - 1
    width = np.sqrt(2 / (9 * np.where(freedom > 0, freedom, np.nan)))
    cube_root = np.cbrt(np.maximum(by_source(squares) - worst, 0) / freedom)
    return plain | {"variability": (cube_root - 1) / width + width}


def _lines(
    group: np.ndarray, x: np.ndarray, y: np.ndarray, weight: np.ndarray, fitted: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each group's level, slope and level's error, 0 unless `fitted`; and each term's leverage."""
    w, wx, wxx, wy, wxy = (
        np.bincount(group, weight * terms, len(fitted)) for terms in (x**0, x, x * x, y, x * y)
    )
    stiff = wxx + SLOPE_PRIOR**-2
    inverse = np.divide(1, w * stiff - wx**2, out=0 * w, where=fitted)
    level, slope = (stiff * wy - wx * wxy) * inverse, (w * wxy - wx * wy) * inverse
    leverage = weight * inverse[group] * (stiff[group] - 2 * x * wx[group] + x * x * w[group])
    return np.array([level, slope, np.sqrt(stiff * inverse)]), leverage


def _variance(
    errors: np.ndarray, doubt: np.ndarray, floors: tuple[float, float], flux: Any = 1.0
) -> np.ndarray:
    variance = errors**2 + (floors[0] + floors[1] * doubt**2) * flux**2
    return np.maximum(variance, LEAST_VARIANCE * errors**2)


def _floors(
    floors: tuple[float, float], squares: np.ndarray, errors: np.ndarray, doubt: np.ndarray
) -> tuple[float, float]:
    """One step towards the floors of greatest likelihood, given the squared residuals."""
    variance = _variance(errors, doubt, floors)
    excess = np.minimum(squares, FLOOR_CLIP**2 * variance) - errors**2
    terms = np.column_stack([doubt**0, doubt**2]) / variance[:, None]
    lone, doubtful = lsq_linear(terms, excess / variance, ([-np.inf, 0], np.inf), "bvls").x
    return lone, doubtful
