"""Fit each source in turn to what the others leave, until nothing moves."""

from __future__ import annotations

import math

import numpy as np

from skytree.science.detect.significance import LocalBackground
from skytree.science.fit.jit import inline, kernel
from skytree.science.fit.lanes import LANES, load, store
from skytree.science.fit.model import (
    E1,
    E2,
    EXTENDED,
    FLUX,
    FREE_ALL,
    FREE_FLUX,
    FREE_POINT,
    LOG_INDEX,
    LOG_RADIUS,
    MAX_REACH,
    MODEL_SIZE,
    Optics,
    X,
    Y,
    core_radius,
    draw,
    galaxy_matrix,
    major_variance,
    psf_fwhm,
    reach,
)
from skytree.science.fit.samples import (
    LARGE,
    LARGE_MODEL_ERROR,
    MODEL_ERROR,
    VALUE,
    Canvas,
    foresee,
    gather,
)
from skytree.science.fit.solver import (
    LEVEL,
    PRIOR_LEVEL,
    PRIOR_WEIGHT,
    TYPICAL_LOG_INDEX,
    Problem,
    clip,
    copy_model,
    differentiate,
    linearise,
    list_terms,
    newton_step,
    solve,
    variance,
)

# What a fit is told of a source, and what it reports, beside the model itself.
STATE = np.dtype(
    [
        ("pedestal", "f8"),  # the residual's level over many PSF widths
        ("relief", "f8"),  # how far its level close by stands out from that
        ("hole", "f8"),  # the radius of a saturated core
        ("point_only", "i8"),
        ("searching", "i8"),
        ("sky", "f8"),
        ("snr", "f8"),
        ("fitted_at", "i8"),
    ]
)
CELL = 8  # pixels to a cell of the map that says where models have changed
# Positions lie on a binary grid, so that they round alike wherever the window starts.
POSITION_STEPS = 2.0**20
NOTICEABLE = 2.0  # the fall in chi-squared that makes a small source's neighbours fit again
NEGLIGIBLE = 0.5
FITTED_LEVEL, FITTED_RADII = (
    0.3,
    3.0,
)  # a fit reaches this level of noise, and these half-light radii
SKY_ERROR = 0.015  # of the pedestal, in units of the noise
PROBE_RADIUS = 0.5  # of the galaxy that `spread` holds against the PSF, in PSF widths
LOOKS_EXTENDED, IS_EXTENDED = 1.8, 3.0  # sigmas of spread, and then a gain in chi-squared
SURELY_EXTENDED = 7.0  # signal-to-noise ratio times the squared radius in PSF widths
MIN_PAIR_GAP = 0.45  # closer than this many PSF widths, two stars are one
GALAXY_PAIR_MARGIN, GALAXY_PAIR_GAP = 3.0, 1.2  # in chi-squared, and in PSF widths


@kernel(_nrt=False)
def fit_radius(model: np.ndarray, hole: float, optics: Optics, problem: Problem) -> float:
    mixture = problem.mixture[: list_terms(model, optics, problem)]
    return min(max(reach(model, mixture, FITTED_LEVEL, FITTED_RADII), 2.5 * hole, 4.0), MAX_REACH)


@kernel(_nrt=False)
def restore(model: np.ndarray, optics: Optics, problem: Problem, count: int) -> None:
    """Give the samples back a model's light."""
    samples, slopes = problem.samples, problem.slopes[:FREE_FLUX]
    differentiate(model, optics, problem, count, slopes)
    for i in range(0, count, LANES):
        store(
            samples, (VALUE, i), load(samples, (VALUE, i)) + model[FLUX] * load(slopes, (FLUX, i))
        )


@kernel(_nrt=False)
def pose(
    canvas: Canvas, model: np.ndarray, state: np.void, optics: Optics, problem: Problem
) -> tuple[int, float]:
    """Set up the fit of a drawn model: the samples hold its light and none of its neighbours'.

    Returns their number and radius. `problem.start` is the model, placed among the samples.
    """
    radius = fit_radius(model, state["hole"], optics, problem)
    x, y = round(model[X]), round(model[Y])
    error = clip(
        MODEL_ERROR * (3.5 * core_radius(model) / LARGE) ** 3, MODEL_ERROR, LARGE_MODEL_ERROR
    )
    if state["searching"] and state["hole"]:  # the search needs its far wings gone, spikes apart
        error = LARGE_MODEL_ERROR
    count = gather(canvas, x, y, radius, error, problem.samples, problem.sums)
    start = problem.start
    copy_model(model, start)
    start[X], start[Y] = model[X] - x, model[Y] - y
    if start[FLUX]:
        restore(start, optics, problem, count)

    # Light under a large source may be its own, so the data decide; a hollow is its model's doing.
    large = clip(radius / LARGE - 0.7, 0.0, 1.0)
    pedestal, relief, raised = state["pedestal"], state["relief"], max(state["pedestal"], 0.0)
    doubt = SKY_ERROR + (1 - large) * abs(relief) + large * raised / 2
    problem.sky[PRIOR_LEVEL] = (1 - large) * (pedestal + relief) + large * raised / 2
    problem.sky[PRIOR_WEIGHT] = doubt**-2
    problem.sky[LEVEL] = state["sky"]
    return count, radius


@kernel(_nrt=False)
def spread(model: np.ndarray, optics: Optics, problem: Problem, count: int) -> tuple[float, float]:
    """The flux that a small galaxy takes from a star when both are fitted here, and its error."""
    both = problem.trial
    for k in range(2):
        copy_model(model, both[k])
        both[k, FLUX], both[k, EXTENDED], both[k, E1], both[k, E2] = 0.0, k, 0.0, 0.0
        both[k, LOG_RADIUS], both[k, LOG_INDEX] = math.log(PROBE_RADIUS * psf_fwhm(model)), 0.0
    linearise(both, FREE_FLUX, problem.sky[LEVEL], optics, problem, count)
    newton_step(problem, 2 * FREE_FLUX + 1, 0.0)
    taken = problem.step[1]
    return taken, math.sqrt(variance(problem, 2 * FREE_FLUX + 1, 1))


@inline
def freedom(model: np.ndarray) -> int:
    return FREE_ALL if model[EXTENDED] else FREE_POINT


@kernel(_nrt=False)
def flux_and_error(
    model: np.ndarray, optics: Optics, problem: Problem, count: int
) -> tuple[float, float]:
    """The best flux for this shape and place, with its sign, and its error."""
    alone = problem.trial[:1]
    copy_model(model, alone[0])
    linearise(alone, FREE_FLUX, problem.sky[LEVEL], optics, problem, count)
    newton_step(problem, FREE_FLUX + 1, 0.0)
    flux = model[FLUX] + problem.step[0]
    return flux, math.sqrt(variance(problem, FREE_FLUX + 1, FLUX))


@inline
def fitted_snr(model: np.ndarray, problem: Problem) -> float:
    """Of a model just solved for, with its shape and place held and the sky free."""
    normal, sky = problem.normal, freedom(model)
    information = normal[FLUX, FLUX] - normal[sky, FLUX] ** 2 / normal[sky, sky]
    return model[FLUX] * math.sqrt(max(information, 0.0))


@kernel(_nrt=False)
def fit_either_kind(
    fitted: np.ndarray, state: np.void, optics: Optics, problem: Problem, count: int
) -> tuple[float, float, float]:
    """Leave in `fitted[0]` a point, or a galaxy if that is clearly better.

    Returns chi-squared before and after, and the signal-to-noise ratio.
    """
    model, other = fitted[0], fitted[1]
    first, chi2 = solve(fitted[:1], freedom(model), optics, problem, count)
    snr = fitted_snr(model, problem)
    size = model[EXTENDED] * math.exp(model[LOG_RADIUS]) / psf_fwhm(model)
    unmoved = state["snr"] > 0 and first - chi2 < NOTICEABLE
    if state["point_only"] or unmoved or snr * min(size, 1.0) ** 2 > SURELY_EXTENDED:
        return first, chi2, snr
    taken, error = spread(model, optics, problem, count)
    if (taken > LOOKS_EXTENDED * error) == bool(model[EXTENDED]):
        return first, chi2, snr
    sky = problem.sky[LEVEL]
    copy_model(model, other)
    other[EXTENDED] = 1 - other[EXTENDED]
    other[LOG_RADIUS] = math.log(PROBE_RADIUS * psf_fwhm(other))
    other[E1], other[E2], other[LOG_INDEX] = 0.0, 0.0, TYPICAL_LOG_INDEX
    _, other_chi2 = solve(fitted[1:], freedom(other), optics, problem, count)
    if other_chi2 + IS_EXTENDED * other[EXTENDED] < chi2 + IS_EXTENDED * model[EXTENDED]:
        copy_model(other, model)
        return first, other_chi2, fitted_snr(model, problem)
    problem.sky[LEVEL] = sky
    return first, chi2, snr


@kernel
def replace(
    canvas: Canvas, model: np.ndarray, fitted: np.ndarray, optics: Optics, problem: Problem
) -> None:
    """Swap a drawn model for one fitted to the problem that `pose` made of it."""
    x, y = model[X] - problem.start[X], model[Y] - problem.start[Y]
    draw(model, optics, 1.0, canvas.residual)
    copy_model(fitted, model)
    model[X] = x + round(model[X] * POSITION_STEPS) / POSITION_STEPS
    model[Y] = y + round(model[Y] * POSITION_STEPS) / POSITION_STEPS
    draw(model, optics, -1.0, canvas.residual)


@kernel
def refit(
    canvas: Canvas, model: np.ndarray, state: np.void, optics: Optics, problem: Problem
) -> tuple[float, float]:
    """Fit one source, over more pixels as it grows. Returns the gain in chi-squared, and where."""
    fitted = np.empty((2, MODEL_SIZE))
    gained = radius = 0.0
    for _ in range(6):
        count, radius = pose(canvas, model, state, optics, problem)
        copy_model(problem.start, fitted[0])
        before, after, snr = fit_either_kind(fitted, state, optics, problem, count)
        state["sky"], state["snr"], gain = problem.sky[LEVEL], snr, before - after
        if abs(gain) < NEGLIGIBLE and fitted[0, EXTENDED] == model[EXTENDED]:
            break
        gained += abs(gain)
        replace(canvas, model, fitted[0], optics, problem)
        if fit_radius(model, state["hole"], optics, problem) < 1.3 * radius:
            break
    return gained, radius


@inline
def cells_around(centre: float, radius: float, cells: int) -> range:
    return range(max(int(centre - radius) // CELL, 0), min(int(centre + radius) // CELL + 1, cells))


@inline
def disturb(model: np.ndarray, radius: float, changed_at: np.ndarray, clock: int) -> None:
    for y in cells_around(model[Y], radius, changed_at.shape[0]):
        for x in cells_around(model[X], radius, changed_at.shape[1]):
            changed_at[y, x] = clock


@kernel(_nrt=False)
def disturb_all(models: np.ndarray, changed_at: np.ndarray, clock: int) -> None:
    for i in range(len(models)):
        disturb(models[i], 2 * core_radius(models[i]), changed_at, clock)


@inline
def last_disturbed(model: np.ndarray, changed_at: np.ndarray) -> int:
    radius, latest = core_radius(model), 1
    for y in cells_around(model[Y], radius, changed_at.shape[0]):
        for x in cells_around(model[X], radius, changed_at.shape[1]):
            latest = max(latest, changed_at[y, x])
    return latest


@kernel
def sweep(
    canvas: Canvas,
    models: np.ndarray,
    states: np.ndarray,
    order: np.ndarray,
    changed_at: np.ndarray,
    clock: int,
    optics: Optics,
    problem: Problem,
) -> int:
    """Refit the sources around which something has changed since their last fit."""
    for turn in range(len(order)):
        model, state = models[order[turn]], states[order[turn]]
        if last_disturbed(model, changed_at) > state["fitted_at"]:
            following = models[order[min(turn + 1, len(order) - 1)]]
            foresee(canvas, round(following[X]), round(following[Y]))
            clock += 1
            state["fitted_at"] = clock
            gain, radius = refit(canvas, model, state, optics, problem)
            if gain > NOTICEABLE * max(1.0, (radius / 12) ** 2):
                disturb(model, 0.6 * radius, changed_at, clock)
    return clock


@kernel
def seed(
    canvas: Canvas, models: np.ndarray, states: np.ndarray, optics: Optics, problem: Problem
) -> None:
    """Give new models the flux that suits their first shape, and draw them."""
    for i in range(len(models)):
        model, guess = models[i], models[i, FLUX]
        following = models[min(i + 1, len(models) - 1)]
        foresee(canvas, round(following[X]), round(following[Y]))
        model[FLUX] = 0.0
        count, _ = pose(canvas, model, states[i], optics, problem)
        flux, _ = flux_and_error(problem.start, optics, problem, count)
        model[FLUX] = flux if flux > guess / 4 else guess / 4
        draw(model, optics, -1.0, canvas.residual)


@kernel(_nrt=False)
def fit_pair(
    pair: np.ndarray, radius: float, optics: Optics, problem: Problem, count: int
) -> float:
    """Fit two round sources of one radius, zero for stars, from the ends of the posed galaxy."""
    start = problem.start
    xx, xy, yy = galaxy_matrix(start)
    angle = math.atan2(2 * xy, xx - yy) / 2
    length = math.sqrt(max(major_variance(xx, xy, yy) - radius**2, 0.0))
    half_gap = max(0.8 * length, 0.2 * psf_fwhm(start))
    for k in range(2):
        copy_model(start, pair[k])
        pair[k, FLUX], pair[k, EXTENDED] = start[FLUX] / 2, radius > 0
        pair[k, LOG_RADIUS], pair[k, LOG_INDEX] = math.log(max(radius, 0.1)), TYPICAL_LOG_INDEX
        pair[k, E1] = pair[k, E2] = 0.0
        pair[k, X] += (2 * k - 1) * half_gap * math.cos(angle)
        pair[k, Y] += (2 * k - 1) * half_gap * math.sin(angle)
    _, chi2 = solve(pair, FREE_POINT, optics, problem, count)
    gap = math.sqrt((pair[0, X] - pair[1, X]) ** 2 + (pair[0, Y] - pair[1, Y]) ** 2)
    return chi2 if gap > (GALAXY_PAIR_GAP if radius else MIN_PAIR_GAP) * psf_fwhm(start) else np.inf


@kernel
def unpair(
    canvas: Canvas,
    models: np.ndarray,
    states: np.ndarray,
    order: np.ndarray,
    margin: float,
    optics: Optics,
    problem: Problem,
) -> None:
    """Where two sources fit better than a galaxy, keep the brighter; the tree finds the other.

    Two stars must win by `margin`. Two galaxies are given the one galaxy's thickness.
    """
    pair = np.empty((2, MODEL_SIZE))
    for i in order:
        model, state = models[i], states[i]
        xx, xy, yy = galaxy_matrix(model)
        length = math.sqrt(major_variance(xx, xy, yy))
        thickness, fwhm = math.exp(2 * model[LOG_RADIUS]) / length, psf_fwhm(model)
        thin, long = thickness < 0.6 * fwhm, length > 0.8 * fwhm
        count, _ = pose(canvas, model, state, optics, problem)
        copy_model(problem.start, pair[0])
        alone = linearise(pair[:1], FREE_ALL, state["sky"], optics, problem, count)
        if (thin and fit_pair(pair, 0.0, optics, problem, count) + margin < alone) or (
            long
            and fit_pair(pair, 0.8 * thickness, optics, problem, count) + GALAXY_PAIR_MARGIN < alone
        ):
            replace(canvas, model, pair[int(pair[1, FLUX] > pair[0, FLUX])], optics, problem)
            state["fitted_at"] = 0


@kernel
def worth(
    canvas: Canvas,
    guest: np.ndarray,
    host: np.ndarray,
    state: np.void,
    optics: Optics,
    problem: Problem,
) -> float:
    """How much chi-squared would rise if the host, whose state this is, took the guest's light."""
    count, _ = pose(canvas, host, state, optics, problem)
    fitted = np.empty((2, MODEL_SIZE))
    copy_model(problem.start, fitted[0])
    apart = linearise(fitted[:1], freedom(host), state["sky"], optics, problem, count)
    copy_model(guest, fitted[1])
    fitted[1, X] += problem.start[X] - host[X]
    fitted[1, Y] += problem.start[Y] - host[Y]
    restore(fitted[1], optics, problem, count)
    return fit_either_kind(fitted, state, optics, problem, count)[1] - apart


@kernel
def sweep_fluxes(
    canvas: Canvas,
    models: np.ndarray,
    states: np.ndarray,
    order: np.ndarray,
    optics: Optics,
    problem: Problem,
) -> None:
    """Refit each model's flux, and the sky under it, and nothing else."""
    fitted = np.empty((1, MODEL_SIZE))
    for i in order:
        count, _ = pose(canvas, models[i], states[i], optics, problem)
        copy_model(problem.start, fitted[0])
        solve(fitted, FREE_FLUX, optics, problem, count)
        states[i]["sky"] = problem.sky[LEVEL]
        if fitted[0, FLUX] != models[i, FLUX]:
            replace(canvas, models[i], fitted[0], optics, problem)


def set_sky(states: np.ndarray, models: np.ndarray, pedestal: LocalBackground) -> None:
    states["pedestal"] = pedestal.level.at(models[:, X], models[:, Y])
    states["relief"] = pedestal.structure.at(models[:, X], models[:, Y])
