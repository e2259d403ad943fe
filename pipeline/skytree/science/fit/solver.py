"""Levenberg-Marquardt fits of one or two models and a level sky to a set of samples."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from skytree.science.fit.jit import inline, kernel
from skytree.science.fit.lanes import LANES, aligned_zeros, filled, load, store, total
from skytree.science.fit.model import (
    E1,
    E2,
    FLUX,
    FREE_ALL,
    FREE_FLUX,
    GALAXY_PART,
    GALAXY_SLOPE,
    HEIGHT,
    LOG_INDEX,
    LOG_RADIUS,
    MAX_REACH,
    MIXTURE_SHAPE,
    MODEL_SIZE,
    PSF_SLOPE,
    PSF_XX,
    PSF_XY,
    PSF_YY,
    SHARE,
    SHARE_SLOPE,
    Optics,
    X,
    Y,
    core_radius,
    galaxy_matrix,
    gaussian,
    mix,
    precision,
    psf_fwhm,
)
from skytree.science.fit.profiles import MAX_LOG_INDEX, MIN_LOG_INDEX
from skytree.science.fit.samples import DX, DY, MAX_SAMPLES, VALUE, WEIGHT

MAX_PARAMETERS = int(FREE_ALL) + 1  # the sky comes last
MAX_STEPS = 12
CONVERGED = 0.3  # a step that promises a smaller fall in chi-squared is not taken
# Weak Gaussian priors, which matter only where the data say little.
TYPICAL_RADIUS, LOG_RADIUS_SPREAD = 0.6, 0.9  # in PSF widths
TYPICAL_LOG_INDEX, LOG_INDEX_SPREAD = math.log(1.4), 0.55
ELLIPTICITY_SPREAD = 0.5
MAX_ELLIPTICITY = 6.0  # an axis ratio of about 1 in 12
MIN_RADIUS = 0.02  # in PSF widths


class Problem(NamedTuple):
    """The samples of one fit, and room to work. Models count pixels from the samples' origin.

    It remembers the last mixture, so it serves one `Optics` only.
    """

    samples: np.ndarray
    sky: np.ndarray  # the fitted level, its prior mean and the prior's inverse variance
    slopes: np.ndarray  # of the models against each parameter, at each sample; then the misfit
    sums: np.ndarray
    mixture: np.ndarray
    terms: np.ndarray
    mixed: np.ndarray  # the model that those two describe, and then their number of rows
    normal: np.ndarray  # the normal equations' lower triangle; the row after it is their right side
    kept: np.ndarray  # the normal equations from before a step; outside `solve`, spare room
    factor: np.ndarray
    step: np.ndarray
    trial: np.ndarray
    start: np.ndarray


LEVEL, PRIOR_LEVEL, PRIOR_WEIGHT = range(3)
# A Gaussian's terms: its inverse covariance and peak, how many times its covariance holds the
# galaxy's, and the slopes against the index of that covariance and of the log of its share.
A, B, C, PEAK, PART, INDEX_XX, INDEX_XY, INDEX_YY, INDEX_SHARE, TERMS = range(10)


def new_problem() -> Problem:
    square = (MAX_PARAMETERS + 1, MAX_PARAMETERS + 1)
    return Problem(
        samples=aligned_zeros(4, MAX_SAMPLES),
        sky=np.zeros(3),
        slopes=aligned_zeros(MAX_PARAMETERS + 1, MAX_SAMPLES),
        sums=aligned_zeros(4, MAX_SAMPLES),
        mixture=np.zeros(MIXTURE_SHAPE),
        terms=np.zeros((MIXTURE_SHAPE[0], TERMS), np.float32),
        mixed=np.full(MODEL_SIZE + 1, np.nan),
        normal=np.zeros(square),
        kept=np.zeros(square),
        factor=np.zeros(square),
        step=np.zeros(MAX_PARAMETERS),
        trial=np.zeros((2, MODEL_SIZE)),
        start=np.zeros(MODEL_SIZE),
    )


@kernel(fastmath={"contract", "arcp"}, _nrt=False)
def list_terms(model: np.ndarray, optics: Optics, problem: Problem) -> int:
    """Fill `problem.mixture` and its `terms`, unless they have this shape already. Count them."""
    mixture, mixed, same = problem.mixture, problem.mixed, True
    for k in range(LOG_RADIUS, MODEL_SIZE):
        same, mixed[k] = same & (mixed[k] == model[k]), model[k]
    if same:
        return int(mixed[MODEL_SIZE])
    terms = problem.terms[: mix(model, optics, mixture)]
    mixed[MODEL_SIZE] = len(terms)
    gxx, gxy, gyy = galaxy_matrix(model)
    for k in range(len(terms)):
        row = mixture[k]
        terms[k, A], terms[k, B], terms[k, C] = precision(row)
        terms[k, PEAK], terms[k, PART] = row[HEIGHT], row[GALAXY_PART]
        terms[k, INDEX_XX] = (row[GALAXY_SLOPE] * gxx + row[PSF_SLOPE] * model[PSF_XX]) / 2
        terms[k, INDEX_XY] = row[GALAXY_SLOPE] * gxy + row[PSF_SLOPE] * model[PSF_XY]
        terms[k, INDEX_YY] = (row[GALAXY_SLOPE] * gyy + row[PSF_SLOPE] * model[PSF_YY]) / 2
        terms[k, INDEX_SHARE] = row[SHARE_SLOPE] / row[SHARE]
    return len(terms)


@inline
def _term_at(term: np.ndarray, dx: Any, dy: Any) -> tuple[Any, Any, Any]:
    """A Gaussian's value at these offsets, and its inverse covariance times them."""
    u, v = term[A] * dx + term[B] * dy, term[B] * dx + term[C] * dy
    return term[PEAK] * gaussian(u * dx + v * dy), u, v


@inline
def _point_slopes(terms: np.ndarray, dx: Any, dy: Any) -> tuple[Any, Any, Any]:
    profile = by_x = by_y = filled(0)
    for k in range(len(terms)):
        value, u, v = _term_at(terms[k], dx, dy)
        profile, by_x, by_y = profile + value, by_x + value * u, by_y + value * v
    return profile, by_x, by_y


@inline
def _galaxy_slopes(terms: np.ndarray, dx: Any, dy: Any) -> Any:
    """As `_point_slopes`, then those against the galaxy's xx / 2, xy and yy / 2, and its index."""
    profile = by_x = by_y = by_xx = by_xy = by_yy = by_index = filled(0)
    for k in range(len(terms)):
        term = terms[k]
        value, u, v = _term_at(term, dx, dy)
        profile, by_x, by_y = profile + value, by_x + value * u, by_y + value * v
        uu, uv, vv, part = u * u - term[A], u * v - term[B], v * v - term[C], value * term[PART]
        by_xx, by_xy, by_yy = by_xx + part * uu, by_xy + part * uv, by_yy + part * vv
        by_index += value * (
            term[INDEX_SHARE] + term[INDEX_XX] * uu + term[INDEX_XY] * uv + term[INDEX_YY] * vv
        )
    return profile, by_x, by_y, by_xx, by_xy, by_yy, by_index


@kernel(fastmath=True, _nrt=False)
def differentiate(
    model: np.ndarray, optics: Optics, problem: Problem, count: int, slopes: np.ndarray
) -> None:
    """Fill the 1, 3 or 7 rows of `slopes` with the model's derivatives at each sample.

    A Gaussian g with inverse covariance P has, for u = P·offset, the slope g·u against its centre
    and g·(u uᵀ − P)/2 against its covariance. Each shape parameter moves the covariance.
    """
    terms, flux = problem.terms[: list_terms(model, optics, problem)], model[FLUX]
    gxx, gxy, gyy = galaxy_matrix(model)
    size = flux * math.exp(2 * model[LOG_RADIUS])
    lean = size / math.sqrt(1 + model[E1] ** 2 + model[E2] ** 2) / 2
    for i in range(0, count, LANES):
        dx, dy = (
            load(problem.samples, (DX, i)) - model[X],
            load(problem.samples, (DY, i)) - model[Y],
        )
        if len(slopes) == FREE_FLUX:
            store(slopes, (FLUX, i), _point_slopes(terms, dx, dy)[0])
            continue
        if len(slopes) == FREE_ALL:
            profile, by_x, by_y, xx, xy, yy, by_index = _galaxy_slopes(terms, dx, dy)
            store(slopes, (LOG_RADIUS, i), flux * (gxx * xx + 2 * gxy * xy + gyy * yy))
            store(slopes, (E1, i), lean * model[E1] * (xx + yy) + size / 2 * (xx - yy))
            store(slopes, (E2, i), lean * model[E2] * (xx + yy) + size * xy)
            store(slopes, (LOG_INDEX, i), flux * by_index)
        else:
            profile, by_x, by_y = _point_slopes(terms, dx, dy)
        store(slopes, (FLUX, i), profile)
        store(slopes, (X, i), flux * by_x)
        store(slopes, (Y, i), flux * by_y)


@inline
def _weighted_products(problem: Problem, rows: int, count: int) -> None:
    """Fill the lower triangle of `normal` from the first rows of `slopes`, three at a time.

    The last three may overstep the diagonal, but not the arrays, whose nine rows are three threes.
    """
    slopes, normal = problem.slopes, problem.normal
    for i in range(rows):
        for j in range(0, i + 1, 3):
            first = second = third = filled(0)
            for at in range(0, count, LANES):
                weighted = load(slopes, (i, at)) * load(problem.samples, (WEIGHT, at))
                first += weighted * load(slopes, (j, at))
                second += weighted * load(slopes, (j + 1, at))
                third += weighted * load(slopes, (j + 2, at))
            normal[i, j], normal[i, j + 1] = total(first), total(second)
            normal[i, j + 2] = total(third)


@inline
def add_prior(normal: np.ndarray, size: int, parameter: int, offset: float, weight: float) -> float:
    normal[parameter, parameter] += weight
    normal[size, parameter] -= weight * offset
    return weight * offset * offset


@kernel(fastmath=True, _nrt=False)
def linearise(
    models: np.ndarray, free: int, sky: float, optics: Optics, problem: Problem, count: int
) -> float:
    """Fill the normal equations about these models, and return chi-squared with the priors."""
    slopes, normal, size = problem.slopes, problem.normal, len(models) * free + 1
    for k in range(len(models)):
        differentiate(models[k], optics, problem, count, slopes[k * free : (k + 1) * free])
    for i in range(0, count, LANES):
        misfit = load(problem.samples, (VALUE, i)) - sky
        for k in range(len(models)):
            misfit -= models[k, FLUX] * load(slopes, (k * free, i))
        store(slopes, (size - 1, i), filled(1))
        store(slopes, (size, i), misfit)
    _weighted_products(problem, size + 1, count)

    chi2, raised = normal[size, size], sky - problem.sky[PRIOR_LEVEL]
    chi2 += add_prior(normal, size, size - 1, raised, problem.sky[PRIOR_WEIGHT])
    if free == FREE_ALL:
        model = models[0]
        larger = model[LOG_RADIUS] - math.log(TYPICAL_RADIUS * psf_fwhm(model))
        index = model[LOG_INDEX] - TYPICAL_LOG_INDEX
        chi2 += add_prior(normal, size, LOG_RADIUS, larger, LOG_RADIUS_SPREAD**-2)
        chi2 += add_prior(normal, size, LOG_INDEX, index, LOG_INDEX_SPREAD**-2)
        chi2 += add_prior(normal, size, E1, model[E1], ELLIPTICITY_SPREAD**-2)
        chi2 += add_prior(normal, size, E2, model[E2], ELLIPTICITY_SPREAD**-2)
    return chi2


@inline
def _eliminate(problem: Problem, size: int, damping: float) -> float:
    """Factorise as L D Lᵀ and solve. `factor` gets L below its diagonal, and 1 / D on it."""
    normal, factor, step = problem.normal, problem.factor, problem.step
    promise = 0.0
    for j in range(size):
        pivot = normal[j, j] * (1 + damping)
        for k in range(j):
            step[k] = factor[k, j]
            pivot -= factor[j, k] * step[k]
        # The floor freezes a parameter that the data do not constrain.
        factor[j, j] = inverse = 1 / max(pivot, 1e-6 * normal[j, j], 1e-30)
        for i in range(j + 1, size + 1):
            value = normal[i, j]
            for k in range(j):
                value -= factor[i, k] * step[k]
            factor[i, j], factor[j, i] = value * inverse, value
        promise += factor[size, j] * factor[j, size]
    for i in range(size - 1, -1, -1):
        value = factor[size, i]
        for k in range(size - 1, i, -1):
            value -= factor[k, i] * step[k]
        step[i] = value
    return promise


@kernel(fastmath={"contract"}, _nrt=False)
def newton_step(problem: Problem, size: int, damping: float) -> float:
    """Solve the damped normal equations; return the promised fall in chi-squared."""
    if size == MAX_PARAMETERS:  # the same, but a size known when compiling unrolls the loops
        return _eliminate(problem, MAX_PARAMETERS, damping)
    return _eliminate(problem, size, damping)


@kernel(_nrt=False)
def variance(problem: Problem, size: int, parameter: int) -> float:
    """One parameter's variance with all the others free, after an undamped `newton_step`."""
    factor, column, result = problem.factor, problem.kept[0], 0.0
    for i in range(parameter, size):
        value = 1.0 if i == parameter else 0.0
        for k in range(parameter, i):
            value -= factor[i, k] * column[k]
        column[i] = value
        result += value * value * factor[i, i]
    return result


@inline
def clip(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)


@inline
def copy_model(model: np.ndarray, to: np.ndarray) -> None:
    for i in range(MODEL_SIZE):
        to[i] = model[i]


@inline
def advance(model: np.ndarray, step: np.ndarray, free: int, moved: np.ndarray) -> None:
    """Take a step, held to sizes over which the linearisation means something."""
    copy_model(model, moved)
    moved[FLUX] += step[FLUX]
    if free == FREE_FLUX:
        return
    moved[FLUX] = max(moved[FLUX], model[FLUX] / 4)
    stride = core_radius(model) / 2
    moved[X] += clip(step[X], -stride, stride)
    moved[Y] += clip(step[Y], -stride, stride)
    if free == FREE_ALL:
        for parameter in range(LOG_RADIUS, FREE_ALL):
            moved[parameter] += clip(step[parameter], -0.7, 0.7)
        smallest, largest = math.log(MIN_RADIUS * psf_fwhm(model)), math.log(MAX_REACH / 3)
        moved[LOG_RADIUS] = clip(moved[LOG_RADIUS], smallest, largest)
        moved[E1] = clip(moved[E1], -MAX_ELLIPTICITY, MAX_ELLIPTICITY)
        moved[E2] = clip(moved[E2], -MAX_ELLIPTICITY, MAX_ELLIPTICITY)
        moved[LOG_INDEX] = clip(moved[LOG_INDEX], MIN_LOG_INDEX, MAX_LOG_INDEX)


@inline
def freeze_index_at_bound(model: np.ndarray, normal: np.ndarray) -> None:
    push = normal[MAX_PARAMETERS, LOG_INDEX]
    if model[LOG_INDEX] >= MAX_LOG_INDEX if push > 0 else model[LOG_INDEX] <= MIN_LOG_INDEX:
        normal[LOG_INDEX, LOG_INDEX] *= 1e9


@inline
def _copy_equations(normal: np.ndarray, to: np.ndarray, size: int) -> None:
    for i in range(size + 1):
        for j in range(MAX_PARAMETERS):
            to[i, j] = normal[i, j]


@kernel(_nrt=False)
def solve(
    models: np.ndarray, free: int, optics: Optics, problem: Problem, count: int
) -> tuple[float, float]:
    """Fit the first `free` parameters of each model in place, and the sky.

    Returns chi-squared before and after, and leaves the normal equations of the result.
    """
    trial, size = problem.trial[: len(models)], len(models) * free + 1
    first = chi2 = linearise(models, free, problem.sky[LEVEL], optics, problem, count)
    damping = 0.0
    for _ in range(MAX_STEPS):
        if free == FREE_ALL:
            freeze_index_at_bound(models[0], problem.normal)
        if not newton_step(problem, size, damping) > CONVERGED:
            break
        for k in range(len(models)):
            advance(models[k], problem.step[k * free :], free, trial[k])
        sky = problem.sky[LEVEL] + problem.step[size - 1]
        _copy_equations(problem.normal, problem.kept, size)
        tried = linearise(trial, free, sky, optics, problem, count)
        if tried < chi2:
            for k in range(len(models)):
                copy_model(trial[k], models[k])
            problem.sky[LEVEL], chi2, damping = sky, tried, damping / 10
        else:
            _copy_equations(problem.kept, problem.normal, size)
            damping = max(10 * damping, 0.03)
    return first, chi2
