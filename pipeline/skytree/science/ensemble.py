"""Relative photometry from an ensemble of steady sources, and the statistics of variability.

In the manner of Honeycutt (1992), not every source need be in every exposure. The model is

    ln flux[source, exposure] = mean[source] + level[exposure] + slope[exposure] extent[source],

where `extent` is the share of a source's light that a PSF misses: as the seeing worsens, a PSF
takes in more of a galaxy's light.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

ITERATIONS = 30
FEWEST = 3  # steady sources, for an exposure to be corrected
CLIP = 4.0
UNSTEADY = 4.0  # the reduced χ² beyond which a source is no part of the ensemble
SLOPE_PRIOR = 0.3
POINT_LIKE = 0.15  # in extent
FIRST_FLOORS = 0.01, 0.05
MEDIAN_SQUARE = 0.4549  # of a standard normal


@dataclass(frozen=True)
class Ensemble:
    """For each exposure of one band: its `level`, its `slope` and the level's `error`; and how many
    `steady` sources gave them.

    floors: the scatter beyond its errors of a lone star; and that added for each unit of `doubt`.
    """

    level: np.ndarray
    slope: np.ndarray
    error: np.ndarray
    steady: np.ndarray
    floors: tuple[float, float]

    def correction(self, exposure: int, extent: np.ndarray) -> np.ndarray:
        return np.exp(-self.level[exposure] - self.slope[exposure] * extent)

    def scatter(self, exposure: int, doubt: np.ndarray) -> np.ndarray:
        """As a share of the flux."""
        return np.sqrt(_variance(self.error[exposure], doubt, self.floors))


def fit_ensemble(
    exposures: int,
    source: np.ndarray,
    exposure: np.ndarray,
    flux: np.ndarray,
    error: np.ndarray,
    extent: np.ndarray,
    doubt: np.ndarray,
) -> Ensemble:
    """By alternating least squares, from measurements of positive flux. The median level is zero.

    doubt: the share of the source's light that is not a lone point's, its neighbours' included.
    """
    _, source, seen = np.unique(source, return_inverse=True, return_counts=True)
    again = seen[source] > 1
    source, exposure, extent, doubt = (v[again] for v in (source, exposure, extent, doubt))
    values, errors = np.log(flux[again]), (error / flux)[again]
    level, slope, level_error = np.zeros((3, exposures))
    fitted = np.bincount(exposure, minlength=exposures) >= FEWEST
    if not fitted.any():
        return Ensemble(level, slope, level_error, np.zeros(exposures, int), (0.0, 0.0))

    def by_source(terms: np.ndarray) -> np.ndarray:
        return np.bincount(source, terms)[source]

    floors, trust = FIRST_FLOORS, np.ones(len(values))
    for iteration in range(ITERATIONS):
        weight = trust / _variance(errors, doubt, floors)
        rest = values - level[exposure] - slope[exposure] * extent
        gaps = values - by_source(weight * rest) / by_source(weight)
        level, slope, level_error = _lines(exposure, extent, gaps, weight, fitted)
        if iteration < ITERATIONS // 6:  # clouds leave the first residuals far beyond any error
            continue
        # Each mean and each level has taken up a part of its own terms' scatter.
        freedom = (1 - weight / by_source(weight)) * (1 - weight * level_error[exposure] ** 2)
        squares = (gaps - level[exposure] - slope[exposure] * extent) ** 2 / np.fmax(freedom, 0.1)
        pulls = squares / _variance(errors, doubt, floors)
        chi2 = by_source(pulls) / seen[source]
        unsteadiness = chi2 / (UNSTEADY * max(np.median(chi2), 1))
        trust = 1 / (1 + (pulls / CLIP**2) ** 2) / (1 + unsteadiness**4)
        if iteration >= ITERATIONS // 3:  # once the variables are known, or they would raise it
            floors = _floors(*(v[unsteadiness < 1] for v in (squares, errors, doubt)))

    for terms in (level, slope):
        terms[fitted] -= np.median(terms[fitted])
    steady = np.bincount(exposure[unsteadiness < 1], minlength=exposures)
    return Ensemble(level, slope, level_error, steady * (fitted & (steady >= FEWEST)), floors)


def variability(
    sources: int, source: np.ndarray, band: np.ndarray, flux: np.ndarray, error: np.ndarray
) -> dict[str, np.ndarray]:
    """Each source's `reduced_chi2`, `rms` and `variability`; NaN where it has too few points.

    `variability` leaves out the point that most raises χ², since one cosmic ray would outrank any
    star. It is in standard deviations, by the approximation of Wilson and Hilferty (1931).
    """
    _, group = np.unique(source * (band.max(initial=0) + 1) + band, return_inverse=True)
    weight = 1 / error**2
    total, count = np.bincount(group, weight)[group], np.bincount(group)[group]
    mean = np.bincount(group, weight * flux)[group] / total
    squares = weight * (flux - mean) ** 2

    def by_source(terms: np.ndarray) -> np.ndarray:
        return np.bincount(source, terms, sources)

    chi2, freedom, worst = by_source(squares), by_source(1 - 1 / count).round(), np.zeros(sources)
    with np.errstate(invalid="ignore", divide="ignore"):
        np.maximum.at(worst, source, np.where(count > 1, squares / (1 - weight / total), 0))
        fewer = np.where(freedom > 1, freedom - 1, np.nan)
        spread = 2 / (9 * fewer)
        chi2[freedom < 1] = np.nan
        return {
            "reduced_chi2": chi2 / freedom,
            "rms": np.sqrt(chi2 / by_source(weight * mean**2 * (1 - 1 / count))),
            "variability": (np.cbrt(np.maximum(chi2 - worst, 0) / fewer) - 1 + spread)
            / np.sqrt(spread),
        }


def _lines(
    group: np.ndarray, x: np.ndarray, y: np.ndarray, weight: np.ndarray, fitted: np.ndarray
) -> np.ndarray:
    """Each group's level, slope and level's error, by weighted least squares; 0 unless `fitted`."""
    w, wx, wxx, wy, wxy = (
        np.bincount(group, weight * terms, len(fitted)) for terms in (x**0, x, x * x, y, x * y)
    )
    wxx += SLOPE_PRIOR**-2
    inverse = np.divide(1, w * wxx - wx**2, out=0 * w, where=fitted)
    level, slope = (wxx * wy - wx * wxy) * inverse, (w * wxy - wx * wy) * inverse
    return np.array([level, slope, np.sqrt(wxx * inverse)])


def _variance(errors: np.ndarray, doubt: np.ndarray, floors: tuple[float, float]) -> np.ndarray:
    return errors**2 + floors[0] ** 2 + (floors[1] * doubt) ** 2


def _floors(squares: np.ndarray, errors: np.ndarray, doubt: np.ndarray) -> tuple[float, float]:
    """First that of the point-like sources, and then that of the rest."""
    points = doubt < POINT_LIKE
    lone = _floor(squares[points], errors[points] ** 2, np.ones(points.sum()))
    return lone, _floor(squares[~points], errors[~points] ** 2 + lone**2, doubt[~points])


def _floor(squares: np.ndarray, variances: np.ndarray, scale: np.ndarray) -> float:
    """The least floor, times `scale`, at which the most precise quarter scatter as they should."""
    if not len(squares):
        return 0.0
    best = np.argsort(variances / scale**2)[: max(math.ceil(len(squares) / 4), 30)]
    needed = (squares[best] / MEDIAN_SQUARE - variances[best]) / scale[best] ** 2
    return math.sqrt(max(np.median(needed), 0))
