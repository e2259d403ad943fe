"""The kernels that measure each source: on its stamp, and by its fit."""

from __future__ import annotations

import math

import numpy as np

from skytree.science.fit.jit import inline, kernel
from skytree.science.fit.measure.apertures import (
    AREA,
    LIGHT,
    MOMENT,
    OWN,
    VARIANCE,
    circle_sum,
    growth_curve,
    petrosian_radius,
    radius_holding,
    within,
)
from skytree.science.fit.measure.stamps import Stamp, cut_out, segment_reach
from skytree.science.fit.model import (
    EXTENDED,
    FLUX,
    FREE_FLUX,
    MAX_REACH,
    MIXTURE_SHAPE,
    MODEL_SIZE,
    PSF_XX,
    PSF_XY,
    PSF_YY,
    Optics,
    X,
    Y,
    brightness,
    core_radius,
    galaxy_matrix,
    mix,
    psf_fwhm,
)
from skytree.science.fit.samples import Canvas
from skytree.science.fit.solver import (
    LEVEL,
    Problem,
    clip,
    copy_model,
    linearise,
    newton_step,
    variance,
)
from skytree.science.fit.sweeps import flux_and_error, freedom, pose, spread

KRON_FACTOR, KRON_SEARCH = 2.5, 3.5  # the first moment is taken within this many half-light radii
MIN_KRON_RADIUS = 1.5  # of the aperture, in PSF widths
STAMP_RADII = 4.8  # half-light radii: room for the Kron and Petrosian apertures
LEFTOVER_RADII = 3.5  # within which the light that a model misses is summed

_FIT_FIELDS = "model model_error free free_error psf psf_error spread spread_error xerr yerr"
_STAMP_FIELDS = """area iso iso_variance xx xy yy auto auto_variance kron_radius
    petro petro_variance petro_radius leftover leftover_variance leftover_area
    r50 r90 fwhm blendedness defects"""
FITTED = np.dtype([(name, "f8") for name in _FIT_FIELDS.split()])
SUMMED = np.dtype([(name, "f8") for name in _STAMP_FIELDS.split()])


@kernel
def weigh(
    canvas: Canvas,
    models: np.ndarray,
    states: np.ndarray,
    order: np.ndarray,
    optics: Optics,
    problem: Problem,
    out: np.ndarray,
) -> None:
    """Fill `FITTED` records: the flux of each model and of the PSF, the spread, and errors.

    `model` is for a fixed shape and place; `free` lets them vary. Each state's sky is brought up
    to date.
    """
    other = np.empty((1, MODEL_SIZE))
    for i in order:
        count, _ = pose(canvas, models[i], states[i], optics, problem)
        model, row = other[0], out[i]
        copy_model(problem.start, model)
        flux = row["model"], row["model_error"] = flux_and_error(model, optics, problem, count)
        problem.sky[LEVEL] += problem.step[FREE_FLUX]
        model[FLUX], states[i]["sky"], free = flux[0], problem.sky[LEVEL], freedom(model)
        linearise(other, free, problem.sky[LEVEL], optics, problem, count)
        newton_step(problem, free + 1, 0.0)
        # The fits stop a little short, and on the side of their first guess. This is one step more.
        row["free_error"] = error = math.sqrt(variance(problem, free + 1, FLUX))
        row["free"] = model[FLUX] + clip(problem.step[FLUX], -error, error)
        row["xerr"] = math.sqrt(variance(problem, free + 1, X))
        row["yerr"] = math.sqrt(variance(problem, free + 1, Y))
        if model[EXTENDED]:
            model[EXTENDED] = 0.0
            flux = flux_and_error(model, optics, problem, count)
        row["psf"], row["psf_error"] = flux
        row["spread"], row["spread_error"] = spread(model, optics, problem, count)


@inline
def _seen_ellipse(model: np.ndarray) -> tuple[float, float, float]:
    """The mean radius and the two ellipticities of the half-light ellipse, PSF included."""
    xx, xy, yy = galaxy_matrix(model)
    xx, xy, yy = xx + 2 * model[PSF_XX], xy + 2 * model[PSF_XY], yy + 2 * model[PSF_YY]
    size = math.sqrt(xx * yy - xy * xy)
    return math.sqrt(size), (xx - yy) / 2 / size, xy / size


@kernel(_nrt=False)
def _half_width(model: np.ndarray, mixture: np.ndarray) -> float:
    """The model's radius at half its peak: the geometric mean along its two axes."""
    _, e1, e2 = _seen_ellipse(model)
    half, product = brightness(model, mixture, model[X], model[Y]) / 2, 1.0
    for turn in range(2):
        angle = (math.atan2(e2, e1) + turn * math.pi) / 2
        dx, dy, radius = math.cos(angle), math.sin(angle), psf_fwhm(model) / 2
        for _ in range(4):  # each step is exact for a Gaussian
            value = brightness(model, mixture, model[X] + radius * dx, model[Y] + radius * dy)
            radius *= math.sqrt(math.log(2) / math.log(2 * half / value))
        product *= radius
    return math.sqrt(product)


@inline
def _on_image(middle: int, half: int, origin: int, length: int) -> range:
    """A stamp's rows or columns within `half` of its middle, less those beyond the image."""
    return range(max(middle - half, -origin), min(middle + half + 1, length - origin))


@kernel(fastmath={"reassoc", "contract"}, _nrt=False)
def _sum_segment(stamp: Stamp, radius: float, labels: np.ndarray, label: int, row: np.void) -> None:
    """Isophotal flux, and the second moments of the light in the segment."""
    area = flux = noise = total = sx = sy = sxx = sxy = syy = 0.0
    middle, half = len(stamp.light) // 2, int(radius) + 2
    for y in _on_image(middle, half, stamp.y0, labels.shape[0]):
        columns = _on_image(middle, half, stamp.x0, labels.shape[1])
        owners = labels[stamp.y0 + y, stamp.x0 + columns.start :]
        lights, variances = stamp.light[y, columns.start :], stamp.variance[y, columns.start :]
        for k in range(len(columns)):
            owned, x = 1.0 * (owners[k] == label), columns.start + k
            area, flux, noise = area + owned, flux + owned * lights[k], noise + owned * variances[k]
            light = owned * max(lights[k], 0.0)
            total, sx, sy = total + light, sx + light * x, sy + light * y
            sxx, sxy, syy = sxx + light * x * x, sxy + light * x * y, syy + light * y * y
    row["area"], row["iso"], row["iso_variance"] = area, flux, noise
    sx, sy = sx / total, sy / total
    row["xx"], row["xy"] = sxx / total - sx * sx, sxy / total - sx * sy
    row["yy"] = syy / total - sy * sy


@kernel(_nrt=False)
def _inspect_core(
    canvas: Canvas, defects: np.ndarray, stamp: Stamp, radius: float, row: np.void
) -> None:
    """The neighbours' share of the light, weighted by the source's own; and the defects here."""
    middle, half, own, everything, found = len(stamp.own) // 2, int(radius) + 1, 0.0, 0.0, 0
    for y in _on_image(middle, half, stamp.y0, defects.shape[0]):
        for x in _on_image(middle, half, stamp.x0, defects.shape[1]):
            at, mine = (stamp.y0 + y, stamp.x0 + x), float(stamp.own[y, x])
            own += mine * mine
            everything += mine * max(canvas.image[at] - canvas.residual[at], mine)
            if (x - middle) ** 2 + (y - middle) ** 2 <= radius**2:
                found |= defects[at]
    row["blendedness"], row["defects"] = 1 - own / everything, found


@kernel
def _sum_ellipses(stamp: Stamp, model: np.ndarray, row: np.void) -> None:
    radius, e1, e2 = _seen_ellipse(model)
    step = max(radius / 8, 0.5)
    curve = growth_curve(stamp, model[X], model[Y], (e1, e2), step)
    light, noise, last = curve[LIGHT], curve[VARIANCE], curve.shape[1] - 1.0
    search, least = KRON_SEARCH * radius / step, MIN_KRON_RADIUS * psf_fwhm(model) / step
    found = within(light, search)
    moment = within(curve[MOMENT], search) / found / step if found > 0 else 0.0
    kron = clip(KRON_FACTOR * moment, max(least, search / 2), last)
    row["auto"], row["auto_variance"] = within(light, kron), within(noise, kron)
    petrosian = petrosian_radius(curve, least / 2)
    row["petro"], row["petro_variance"] = within(light, 2 * petrosian), within(noise, 2 * petrosian)
    row["kron_radius"], row["petro_radius"] = kron * step, petrosian * step
    near = LEFTOVER_RADII * radius / step
    row["leftover"] = within(light, near) - within(curve[OWN], near)
    row["leftover_variance"], row["leftover_area"] = within(noise, near), within(curve[AREA], near)

    # Past the Kron aperture the noise swamps the light, so there the model carries the curve on.
    edge = within(light, kron) - within(curve[OWN], kron)
    for k in range(int(kron) + 1, len(light)):
        light[k] = curve[OWN, k] + edge
    total = model[FLUX] + edge
    row["r50"] = step * radius_holding(light, 0.5 * total)
    row["r90"] = step * radius_holding(light, 0.9 * total)


@kernel
def sum_up(
    canvas: Canvas,
    defects: np.ndarray,
    labels: np.ndarray,
    models: np.ndarray,
    skies: np.ndarray,
    order: np.ndarray,
    radii: np.ndarray,
    optics: Optics,
    out: np.ndarray,
    circles: np.ndarray,
) -> None:
    """Fill zeroed `SUMMED` records, and the light and variance in circles of these radii."""
    room, widest = np.empty(MIXTURE_SHAPE), 0.0
    for radius in radii:
        widest = max(widest, radius)
    for i in order:
        model, row = models[i], out[i]
        mixture = room[: mix(model, optics, room)]
        isophotal = segment_reach(model, mixture)
        size = max(min(STAMP_RADII * core_radius(model), MAX_REACH), isophotal)
        stamp = cut_out(canvas, model, skies[i], max(size, widest), optics)
        _sum_segment(stamp, isophotal, labels, i + 1, row)
        _sum_ellipses(stamp, model, row)
        _inspect_core(canvas, defects, stamp, min(core_radius(model), 2 * psf_fwhm(model)), row)
        row["fwhm"] = 2 * _half_width(model, mixture)
        for k in range(len(radii)):
            circles[i, k, 0], circles[i, k, 1] = circle_sum(stamp, model[X], model[Y], radii[k])
