"""A source's model: the PSF, or a Sérsic profile blurred by it, as a short sum of Gaussians."""

from __future__ import annotations

import math
from typing import Any, NamedTuple, cast

import numpy as np

from skytree.science.fit.jit import inline, kernel
from skytree.science.fit.lanes import (
    LANES,
    between,
    counting,
    fetch,
    filled,
    load,
    store,
    total,
    where,
)
from skytree.science.fit.profiles import MAX_LOG_INDEX, MIN_LOG_INDEX
from skytree.science.psf.profile import FWHM_PER_SIGMA

# A model is a row of floats. A fit frees the first 1, 3 or 7 of them.
FLUX, X, Y, LOG_RADIUS, E1, E2, LOG_INDEX, EXTENDED, PSF_XX, PSF_XY, PSF_YY = range(11)
MODEL_SIZE = 11
# As NumPy's integers, or Numba would compile each kernel anew for each of them.
FREE_FLUX, FREE_POINT, FREE_ALL = (cast(int, np.int64(free)) for free in (1, 3, 7))

# A mixture has a row for each Gaussian: its share of the light, how many times its covariance
# holds the galaxy's and the PSF's, and the slopes of those three against the log of the index.
SHARE, GALAXY_PART, PSF_PART, SHARE_SLOPE, GALAXY_SLOPE, PSF_SLOPE = range(6)
# Then its inverse covariance, its peak for a model of unit flux, and its variance along its length.
PRECISION_XX, PRECISION_XY, PRECISION_YY, HEIGHT, MAJOR_VARIANCE = range(6, 11)
MIXTURE_SHAPE = (24, 11)
# A Gaussian as it is drawn: its quadratic form, its peak, and the squared distance where it ends.
_XX, _XY, _YY, _PEAK, _END = range(5)

MERGE_RATIO = 2.0  # Gaussians with variances this close merge; it lowers the peak by up to 4%
MAX_REACH = 512.0  # pixels
FAINTEST_DRAWN = 0.02  # in units of the noise
LEAST_DRAWN = 3.2  # half-light radii, which hold most of the light of even the faintest model
LEAST_SQUARE, LAST_SQUARE = 14.0, 40.0  # of the sigmas at which a faint and a bright Gaussian end


class Optics(NamedTuple):
    """The radial profiles of the PSF and of galaxies: shares of light, and relative variances."""

    psf_shares: np.ndarray
    psf_variances: np.ndarray
    sersic_shares: np.ndarray  # float32, as the next; a row fits in a vector
    sersic_variances: np.ndarray


@inline
def gaussian(squared: Any) -> Any:
    """exp(-squared / 2) of a vector, to 1 part in 10⁴ of its peak: a series, squared often."""
    t = min(squared, LAST_SQUARE)
    value = 1 - t * (1 / 64 - t * (0.5 / 64**2 - t * (0.16 / 64**3)))
    for _ in range(5):
        value *= value
    return where(squared < LAST_SQUARE, value, 0)


@inline
def galaxy_matrix(model: np.ndarray) -> tuple[float, float, float]:
    """xx, xy and yy of the half-light ellipse before the PSF blurs it."""
    size = math.exp(2 * model[LOG_RADIUS]) * model[EXTENDED]
    mean = math.sqrt(1 + model[E1] ** 2 + model[E2] ** 2)
    return size * (mean + model[E1]), size * model[E2], size * (mean - model[E1])


@inline
def major_variance(xx: float, xy: float, yy: float) -> float:
    return (xx + yy) / 2 + math.sqrt((xx - yy) ** 2 / 4 + xy**2)


@inline
def psf_fwhm(model: np.ndarray) -> float:
    return FWHM_PER_SIGMA * math.sqrt((model[PSF_XX] + model[PSF_YY]) / 2)


@inline
def core_radius(model: np.ndarray) -> float:
    """About the half-light radius along the major axis, as seen."""
    xx, xy, yy = galaxy_matrix(model)
    return math.sqrt(major_variance(xx, xy, yy) + (0.6 * psf_fwhm(model)) ** 2)


@inline
def precision(row: np.ndarray) -> tuple[np.float32, np.float32, np.float32]:
    return (
        np.float32(row[PRECISION_XX]),
        np.float32(row[PRECISION_XY]),
        np.float32(row[PRECISION_YY]),
    )


@inline
def _blur_galaxy(model: np.ndarray, size: float, optics: Optics, mixture: np.ndarray) -> int:
    """Pair each Gaussian of the galaxy with each of the PSF, and merge the pairs of like width."""
    table, rungs = optics.sersic_shares, between(0, len(optics.sersic_variances))
    spacing = (MAX_LOG_INDEX - MIN_LOG_INDEX) / (len(table) - 1)
    place = (model[LOG_INDEX] - MIN_LOG_INDEX) / spacing
    below = min(int(place), len(table) - 2)
    step = load(table, (below + 1, 0), rungs) - load(table, (below, 0), rungs)
    shares, slopes = load(table, (below, 0), rungs) + (place - below) * step, step / spacing
    galaxy = load(optics.sersic_variances, (0,), rungs)

    widest = optics.sersic_variances[-1] * size + optics.psf_variances[-1]
    count, low, high = 0, 0.0, optics.psf_variances[0] * MERGE_RATIO
    while low < widest and count < len(mixture):
        paired = psf = filled(0)  # at each rung: the PSF's share in this band, and its variance
        for j in range(len(optics.psf_shares)):
            variance = galaxy * size + optics.psf_variances[j]
            part = where(variance > high, 0, where(variance > low, optics.psf_shares[j], 0))
            paired, psf = paired + part, psf + part * optics.psf_variances[j]
        share, slope, row = total(paired * shares), total(paired * slopes), mixture[count]
        row[SHARE], row[SHARE_SLOPE] = share, slope
        row[GALAXY_PART] = total(paired * shares * galaxy) / share
        row[PSF_PART] = total(psf * shares) / share
        row[GALAXY_SLOPE] = (total(paired * slopes * galaxy) - slope * row[GALAXY_PART]) / share
        row[PSF_SLOPE] = (total(psf * slopes) - slope * row[PSF_PART]) / share
        count, low, high = count + (share > 1e-4), high, high * MERGE_RATIO
    return count


@kernel(fastmath=True, _nrt=False)
def mix(model: np.ndarray, optics: Optics, mixture: np.ndarray) -> int:
    """Fill `mixture` with the model's Gaussians, narrowest first, and return their number."""
    gxx, gxy, gyy = galaxy_matrix(model)
    if model[EXTENDED]:
        count = _blur_galaxy(model, (gxx + gyy) / (model[PSF_XX] + model[PSF_YY]), optics, mixture)
    else:
        count = len(optics.psf_shares)
        for index in range(count):
            mixture[index, SHARE], mixture[index, GALAXY_PART] = optics.psf_shares[index], 0.0
            mixture[index, PSF_PART] = optics.psf_variances[index]
    for index in range(count):
        row = mixture[index]
        xx = row[GALAXY_PART] * gxx + row[PSF_PART] * model[PSF_XX]
        xy = row[GALAXY_PART] * gxy + row[PSF_PART] * model[PSF_XY]
        yy = row[GALAXY_PART] * gyy + row[PSF_PART] * model[PSF_YY]
        inverse = 1 / (xx * yy - xy * xy)
        row[PRECISION_XX], row[PRECISION_XY], row[PRECISION_YY] = (
            yy * inverse,
            -xy * inverse,
            xx * inverse,
        )
        row[HEIGHT] = row[SHARE] * math.sqrt(inverse) / (2 * math.pi)
        row[MAJOR_VARIANCE] = major_variance(xx, xy, yy)
    return count


@inline
def gaussian_reach(model: np.ndarray, row: np.ndarray, level: float) -> float:
    excess = abs(model[FLUX]) * row[HEIGHT] / level
    return math.sqrt(2 * row[MAJOR_VARIANCE] * math.log(excess)) if excess > 1 else 0.0


@kernel(_nrt=False)
def reach(model: np.ndarray, mixture: np.ndarray, level: float, least_radii: float) -> float:
    """How far the model stays above `level`, and at least this many half-light radii."""
    radius = least_radii * core_radius(model)
    for row in range(len(mixture)):
        radius = max(radius, gaussian_reach(model, mixture[row], level))
    return min(radius, MAX_REACH)


@inline
def drawn_level(model: np.ndarray) -> float:
    """A wide filter sees a fainter step than a narrow one, so large models are drawn deeper."""
    return FAINTEST_DRAWN / max(1.0, math.sqrt(core_radius(model) / 4))


@inline
def brightness(model: np.ndarray, mixture: np.ndarray, x: float, y: float) -> float:
    """The model's value at one point."""
    dx, dy, light = x - model[X], y - model[Y], 0.0
    for row in range(len(mixture)):
        a, b, c = precision(mixture[row])
        light += mixture[row, HEIGHT] * math.exp(-(a * dx * dx + 2 * b * dx * dy + c * dy * dy) / 2)
    return model[FLUX] * light


@kernel(fastmath=True)
def draw(model: np.ndarray, optics: Optics, sign: float, image: np.ndarray) -> None:
    """Add `sign` times the model to the image."""
    mixture = np.empty(MIXTURE_SHAPE)
    mixture = mixture[: mix(model, optics, mixture)]
    level = drawn_level(model)
    radius = reach(model, mixture, level, LEAST_DRAWN)
    x0, x1 = max(int(model[X] - radius), 0), min(int(model[X] + radius) + 2, image.shape[1])
    y0, y1 = max(int(model[Y] - radius), 0), min(int(model[Y] + radius) + 2, image.shape[0])
    terms = np.empty((len(mixture), 5), np.float32)
    for k in range(len(mixture)):
        a, b, c = precision(mixture[k])
        terms[k, _XX], terms[k, _XY], terms[k, _YY] = a, b + b, c
        terms[k, _PEAK] = sign * model[FLUX] * mixture[k, HEIGHT]
        # Beyond this it is far below the level drawn, and so is all the light that it has left.
        last = min(max(2 * math.log(16 * abs(terms[k, _PEAK]) / level), LEAST_SQUARE), LAST_SQUARE)
        terms[k, _END] = last * mixture[k, MAJOR_VARIANCE]
    for y in range(y0, y1, 4):  # four rows at once keep the vector units busy
        dy = np.float32(y - model[Y])
        for x in range(x0, x1, LANES):
            left = np.float32(x - model[X])
            gap = np.float32(_gap(x - model[X], LANES) ** 2 + _gap(y - model[Y], 4) ** 2)
            dx = counting() + left
            first = second = third = fourth = filled(0)
            for k in range(len(terms)):
                if gap < terms[k, _END]:
                    first += _term_along(terms[k], dx, dy)
                    second += _term_along(terms[k], dx, dy + np.float32(1))
                    third += _term_along(terms[k], dx, dy + np.float32(2))
                    fourth += _term_along(terms[k], dx, dy + np.float32(3))
            for row, values in enumerate((first, second, third, fourth)):
                fetch(image, (y + row + 8, x + LANES - 1))
                wanted = between(0, (x1 - x) * (y + row < y1))
                store(image, (y + row, x), load(image, (y + row, x), wanted) + values, wanted)


@inline
def _gap(first: float, count: int) -> float:
    """From zero to the nearest of `count` offsets."""
    return max(first, -first - (count - 1), 0.0)


@inline
def _term_along(term: np.ndarray, dx: Any, dy: np.float32) -> Any:
    return term[_PEAK] * gaussian(term[_XX] * dx * dx + dy * (term[_XY] * dx + term[_YY] * dy))


@kernel
def draw_all(models: np.ndarray, optics: Optics, sign: float, image: np.ndarray) -> None:
    """Add `sign` times each of the models to the image."""
    for model in models:
        draw(model, optics, sign, image)


@kernel
def core_radii(models: np.ndarray) -> np.ndarray:
    radii = np.empty(len(models))
    for i in range(len(models)):
        radii[i] = core_radius(models[i])
    return radii
