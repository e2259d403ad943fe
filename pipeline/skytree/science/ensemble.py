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
    if not len(values):
        return Ensemble(level, slope, level_error, np.zeros(exposures, int), (0.0, 0.0))

    def by_source(terms: np.ndarray) -> np.ndarray:
        return np.bincount(source, terms)[source]

    def by_exposure(terms: np.ndarray) -> np.ndarray:
        return np.bincount(exposure, terms, exposures)

    floors, trust = FIRST_FLOORS, np.ones(len(values))
    for iteration in range(ITERATIONS):
        inverse = 1 / _variance(errors, doubt, floors)
        weight = inverse * trust
        rest = values - level[exposure] - slope[exposure] * extent
        gaps = values - by_source(weight * rest) / by_source(weight)
        w, we, wee, wy, wey = map(
            by_exposure,
            (weight, weight * extent, weight * extent**2, weight * gaps, weight * extent * gaps),
        )
        steady, wee = by_exposure(trust > 0.5).astype(int), wee + SLOPE_PRIOR**-2
        inverse_det = np.divide(
            1, w * wee - we**2, out=0 * w, where=by_exposure(0 * gaps + 1) >= FEWEST
        )
        level, slope = (wee * wy - we * wey) * inverse_det, (w * wey - we * wy) * inverse_det
        level_error = np.sqrt(wee * inverse_det)
        if iteration < 3:  # clouds leave the first residuals far beyond any error
            continue
        residuals = gaps - level[exposure] - slope[exposure] * extent
        # Each mean and each level has taken up a part of its own terms' scatter.
        freedom = (1 - weight / by_source(weight)) * (1 - weight / w[exposure])
        squares = residuals**2 / np.maximum(freedom, 0.1)
        floors = _floors(squares, errors, doubt)
        pulls = squares / _variance(errors, doubt, floors)
        chi2 = by_source(pulls) / seen[source]
        trust = 1 / (1 + (pulls / CLIP**2) ** 2) / (1 + (chi2 / UNSTEADY) ** 4)

    fitted = inverse_det > 0
    for terms in (level, slope):
        terms[fitted] -= np.median(terms[fitted]) if fitted.any() else 0
    return Ensemble(level, slope, level_error, steady * fitted, floors)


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
