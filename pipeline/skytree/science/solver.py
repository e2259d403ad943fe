"""Levenberg-Marquardt fits of one or two models and a level sky to a set of samples."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from maxtree_gpu.jit import inline, kernel

from .model import (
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
from .profiles import MAX_LOG_INDEX, MIN_LOG_INDEX
from .samples import DX, DY, MAX_SAMPLES, VALUE, WEIGHT

MAX_PARAMETERS = FREE_ALL + 1  # the sky comes last
MAX_STEPS = 12
CONVERGED = 0.12  # a step that promises a smaller fall in chi-squared is not taken
# Weak Gaussian priors, which matter only where the data say little.
TYPICAL_RADIUS, LOG_RADIUS_SPREAD = 0.6, 0.9  # in PSF widths
TYPICAL_LOG_INDEX, LOG_INDEX_SPREAD = math.log(1.4), 0.55
ELLIPTICITY_SPREAD = 0.5
MAX_ELLIPTICITY = 6.0  # an axis ratio of about 1 in 12
MIN_RADIUS = 0.02  # in PSF widths


class Problem(NamedTuple):
    """The samples of one fit, and room to work. Models count pixels from the samples' origin."""

    samples: np.ndarray
    sky: np.ndarray  # the fitted level, its prior mean and the prior's inverse variance
    slopes: np.ndarray  # of the models against each parameter, at each sample
    sums: np.ndarray
    misfit: np.ndarray
    mixture: np.ndarray
    normal: np.ndarray  # the normal equations, with the right-hand side as the last column
    factor: np.ndarray
    step: np.ndarray
    trial: np.ndarray
    start: np.ndarray


LEVEL, PRIOR_LEVEL, PRIOR_WEIGHT = range(3)


def new_problem() -> Problem:
    square = (MAX_PARAMETERS, MAX_PARAMETERS + 1)
    return Problem(
        samples=np.zeros((4, MAX_SAMPLES), np.float32),
        sky=np.zeros(3),
        slopes=np.zeros((MAX_PARAMETERS, MAX_SAMPLES), np.float32),
        sums=np.zeros((4, MAX_SAMPLES), np.float32),
        misfit=np.zeros(MAX_SAMPLES, np.float32),
        mixture=np.zeros(MIXTURE_SHAPE),
        normal=np.zeros(square),
        factor=np.zeros(square),
        step=np.zeros(MAX_PARAMETERS),
        trial=np.zeros((2, MODEL_SIZE)),
        start=np.zeros(MODEL_SIZE),
    )


@kernel(fastmath=True, _nrt=False)
def differentiate(
    model: np.ndarray, mixture: np.ndarray, samples: np.ndarray, count: int, slopes: np.ndarray
) -> None:
    """Fill the 1, 3 or 7 rows of `slopes` with the model's derivatives at each sample.

    A Gaussian g with inverse covariance P has, for u = P·offset, the slope g·u against its centre
    and g·(u uᵀ − P)/2 against its covariance. Each shape parameter moves the covariance.
    """
    for parameter in range(len(slopes)):
        for i in range(count):
            slopes[parameter, i] = 0
    x, y, flux = np.float32(model[X]), np.float32(model[Y]), np.float32(model[FLUX])
    gxx, gxy, gyy = galaxy_matrix(model)
    size = math.exp(2 * model[LOG_RADIUS])
    lean = size / math.sqrt(1 + model[E1] ** 2 + model[E2] ** 2)
    for index in range(len(mixture)):
        row = mixture[index]
        (a, b, c), peak, part = precision(row), np.float32(row[HEIGHT]), row[GALAXY_PART]
        by_radius = np.float32(part * gxx), np.float32(2 * part * gxy), np.float32(part * gyy)
        stretch = np.float32(part * size / 2)
        swell = np.float32(part * lean * model[E1] / 2), np.float32(part * lean * model[E2] / 2)
        by_index = (
            np.float32((row[GALAXY_SLOPE] * gxx + row[PSF_SLOPE] * model[PSF_XX]) / 2),
            np.float32(row[GALAXY_SLOPE] * gxy + row[PSF_SLOPE] * model[PSF_XY]),
            np.float32((row[GALAXY_SLOPE] * gyy + row[PSF_SLOPE] * model[PSF_YY]) / 2),
            np.float32(row[SHARE_SLOPE] / row[SHARE]),
        )
        for i in range(count):
            dx, dy = samples[DX, i] - x, samples[DY, i] - y
            u, v = a * dx + b * dy, b * dx + c * dy
            value = peak * gaussian(u * dx + v * dy)
            slopes[FLUX, i] += value
            value *= flux
            if len(slopes) > FREE_FLUX:
                slopes[X, i] += value * u
                slopes[Y, i] += value * v
            if len(slopes) == FREE_ALL:
                uu, uv, vv = value * (u * u - a), value * (u * v - b), value * (v * v - c)
                slopes[LOG_RADIUS, i] += by_radius[0] * uu + by_radius[1] * uv + by_radius[2] * vv
                slopes[E1, i] += swell[0] * (uu + vv) + stretch * (uu - vv)
                slopes[E2, i] += swell[1] * (uu + vv) + stretch * (uv + uv)
                slopes[LOG_INDEX, i] += (
                    by_index[0] * uu + by_index[1] * uv + by_index[2] * vv + by_index[3] * value
                )


@kernel(fastmath=True, _nrt=False, forceinline=True)
def weighted_dot(a: np.ndarray, b: np.ndarray, weight: np.ndarray, count: int) -> float:
    total = np.float32(0)
    for i in range(count):
        total += a[i] * b[i] * weight[i]
    return float(total)


@inline
def add_prior(normal: np.ndarray, parameter: int, offset: float, weight: float) -> float:
    normal[parameter, parameter] += weight
    normal[parameter, -1] -= weight * offset
    return weight * offset * offset


@kernel(fastmath=True, _nrt=False)
def linearise(
    models: np.ndarray, free: int, sky: float, optics: Optics, problem: Problem, count: int
) -> float:
    """Fill the normal equations about these models, and return chi-squared with the priors."""
    samples, slopes, normal = problem.samples, problem.slopes, problem.normal
    misfit, weight, last = problem.misfit, problem.samples[WEIGHT], len(models) * free
    for i in range(count):
        misfit[i], slopes[last, i] = samples[VALUE, i] - np.float32(sky), 1
    for k in range(len(models)):
        mixture = problem.mixture[: mix(models[k], optics, problem.mixture)]
        differentiate(models[k], mixture, samples, count, slopes[k * free : (k + 1) * free])
        flux, profile = np.float32(models[k, FLUX]), slopes[k * free]
        for i in range(count):
            misfit[i] -= flux * profile[i]
    for i in range(last + 1):
        for j in range(i + 1):
            normal[i, j] = weighted_dot(slopes[i], slopes[j], weight, count)
        normal[i, -1] = weighted_dot(slopes[i], misfit, weight, count)

    chi2 = weighted_dot(misfit, misfit, weight, count)
    chi2 += add_prior(normal, last, sky - problem.sky[PRIOR_LEVEL], problem.sky[PRIOR_WEIGHT])
    if free == FREE_ALL:
        model = models[0]
        size = model[LOG_RADIUS] - math.log(TYPICAL_RADIUS * psf_fwhm(model))
        index = model[LOG_INDEX] - TYPICAL_LOG_INDEX
        chi2 += add_prior(normal, LOG_RADIUS, size, LOG_RADIUS_SPREAD**-2)
        chi2 += add_prior(normal, LOG_INDEX, index, LOG_INDEX_SPREAD**-2)
        chi2 += add_prior(normal, E1, model[E1], ELLIPTICITY_SPREAD**-2)
        chi2 += add_prior(normal, E2, model[E2], ELLIPTICITY_SPREAD**-2)
    return chi2


@kernel(_nrt=False)
def newton_step(problem: Problem, size: int, damping: float) -> float:
    """Solve the damped normal equations by Cholesky; return the promised fall in chi-squared."""
    normal, factor, step = problem.normal, problem.factor, problem.step
    promise = 0.0
    for i in range(size):
        for j in range(i + 1):
            value = normal[i, j] * (1 + damping) if i == j else normal[i, j]
            for k in range(j):
                value -= factor[i, k] * factor[j, k]
            if i == j:  # the floor freezes a parameter that the data do not constrain
                factor[i, i] = math.sqrt(max(value, 1e-6 * normal[i, i], 1e-30))
            else:
                factor[i, j] = value / factor[j, j]
        value = normal[i, -1]
        for k in range(i):
            value -= factor[i, k] * step[k]
        step[i] = value / factor[i, i]
        promise += step[i] ** 2
    for i in range(size - 1, -1, -1):
        for k in range(i + 1, size):
            step[i] -= factor[k, i] * step[k]
        step[i] /= factor[i, i]
    return promise


@inline
def variance(problem: Problem, size: int, parameter: int) -> float:
    """One parameter's variance with all the others free, from the last normal equations."""
    for i in range(size):
        problem.normal[i, -1] = 1.0 if i == parameter else 0.0
    return newton_step(problem, size, 0.0)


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
    push = normal[LOG_INDEX, -1]
    if model[LOG_INDEX] >= MAX_LOG_INDEX if push > 0 else model[LOG_INDEX] <= MIN_LOG_INDEX:
        normal[LOG_INDEX, LOG_INDEX] *= 1e9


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
        tried = linearise(trial, free, sky, optics, problem, count)
        if tried < chi2:
            for k in range(len(models)):
                copy_model(trial[k], models[k])
            problem.sky[LEVEL], chi2, damping = sky, tried, damping / 10
        else:
            linearise(models, free, problem.sky[LEVEL], optics, problem, count)
            damping = max(10 * damping, 0.03)
    return first, chi2
