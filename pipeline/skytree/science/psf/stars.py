"""Find a tile's stars, as the tight sequence of its smallest bright branches, and stack them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import bdtrc

from skytree.core.errors import SkytreeError
from skytree.science.detect.peaks import branches_of
from skytree.science.detect.significance import Pyramid, Scale, View
from skytree.science.fit.jit import inline, kernel
from skytree.science.fit.lanes import LANES, between, counting, filled, load, total, where
from skytree.science.fit.model import FWHM_PER_SIGMA, gaussian
from skytree.science.image.frame import Frame
from skytree.science.psf.profile import (
    PROFILE_REACH,
    Psf,
    fit_profile,
    moffat,
    position_terms,
    psf_of_width,
)

SEARCH_FWHM = 2.5  # pixels: a filter narrow enough to leave any PSF its shape
MIN_PEAK = 12.0  # sigmas; fainter sizes are too noisy to show a sequence
MIN_ISOLATION = 0.6  # contrast over peak
MAX_CANDIDATES = 1000
MIN_FWHM = 1.35  # pixels; anything sharper is taken for a hot pixel or a cosmic ray
MAX_ELLIPTICITY = 0.6
SEQUENCE_WIDTH = 0.07  # half its width in log size, which allows for a drift of the seeing
SAME_SHAPE = 0.15  # in ellipticity
MIN_STARS, STARS_PER_TERM = 3, 8
CHANCE = 0.04  # that galaxies alone would crowd as tightly
GAP_SIGMAS = 3.0
MAX_SCATTER = 0.03  # of stars about their drift, in log size and in each ellipticity
WELL_SAMPLED = 2.8  # pixels; a narrower star's shape depends on where in its pixel it falls
MOSTLY_STARS = 0.75
DEFAULT_FWHM = 3.0
CORE_STARS, WING_STARS, CORE_REACH = 120, 24, 5.0
PROFILE_EDGES = np.append(np.arange(0, 3, 0.15), np.geomspace(3, PROFILE_REACH, 20))
SKY_RING = 0.8  # of the profile's reach: the sky is the median beyond it

# A row of `_fit_cores`: the Gaussian that best fits a source.
X, Y, HEIGHT, LOG_SIGMA, E1, E2, PEDESTAL, FRAME = range(8)


@inline
def _windowed_moments(
    image: np.ndarray,
    weight: np.ndarray,
    sky: float,
    top: int,
    left: int,
    side: int,
    offset: tuple[float, float],
    shape: tuple[float, float, float],
) -> tuple[float, ...]:
    """Through a Gaussian window: the moments to the second, and the window's masked area."""
    light = sx = sy = sxx = sxy = syy = lost = filled(0)
    for k in range(0, side, LANES):
        dx, wanted = counting() + (offset[0] + k), between(0, side - k)
        for row in range(side):
            dy, at = offset[1] + row, (top + row, left + k)
            squared = dx * (shape[0] * dx + shape[1] * dy) + shape[2] * dy * dy
            window = where(wanted, gaussian(squared), 0)
            lost += where(load(weight, at, wanted) > 0, 0, window)
            value = window * (load(image, at, wanted) - sky)
            light, sx, sy = light + value, sx + value * dx, sy + value * dy
            sxx, sxy, syy = sxx + value * dx * dx, sxy + value * dx * dy, syy + value * dy * dy
    return total(light), total(sx), total(sy), total(sxx), total(sxy), total(syy), total(lost)


@kernel(fastmath=True)
def _fit_cores(image: np.ndarray, weight: np.ndarray, cores: np.ndarray) -> None:
    """Adaptive moments (Bernstein and Jarvis 2002), in place. A failure leaves no height."""
    for core in cores:
        x, y, xx, xy = core[X], core[Y], math.exp(2 * core[LOG_SIGMA]), 0.0
        yy, core[HEIGHT] = xx, 0.0
        for _ in range(25):
            area, half = xx * yy - xy * xy, int(3.5 * math.sqrt(max(xx, yy))) + 1
            left, top = round(x) - half, round(y) - half
            inside = 0 <= left < image.shape[1] - 2 * half and 0 <= top < image.shape[0] - 2 * half
            if not (inside and area > 0.02 and min(xx, yy) > 0 and half < 80):
                break
            offset, shape = (left - x, top - y), (yy / area, -2 * xy / area, xx / area)
            light, sx, sy, sxx, sxy, syy, lost = _windowed_moments(
                image, weight, core[PEDESTAL], top, left, 2 * half + 1, offset, shape
            )
            if light <= 0 or lost > 0.05:
                break
            dx, dy = sx / light, sy / light
            # Steps of 1.6 times the mismatch get there in a few rounds without ringing.
            grow_x, grow_y = 2 * (sxx / light - dx * dx) - xx, 2 * (syy / light - dy * dy) - yy
            x, y, xx, yy = x + 2 * dx, y + 2 * dy, xx + 1.6 * grow_x, yy + 1.6 * grow_y
            xy += 1.6 * (2 * (sxy / light - dx * dy) - xy)
            if abs(grow_x) + abs(grow_y) + abs(dx) + abs(dy) < 2e-3 * (xx + yy):
                size = math.sqrt(xx * yy - xy * xy)
                core[X], core[Y], core[HEIGHT] = x, y, light / (math.pi * size)
                core[LOG_SIGMA], core[E1], core[E2] = (
                    math.log(size) / 2,
                    (xx - yy) / 2 / size,
                    xy / size,
                )
                break


def _candidates(frames: Sequence[Frame], device: Any) -> np.ndarray:
    """The cores of the bright, isolated, roundish branches, brightest first."""
    found = []
    for index, frame in enumerate(frames):
        view = View(Pyramid(frame.canvas, bridged=True), Scale(SEARCH_FWHM), device, relief=False)
        branches = branches_of(view.significance, (1 - MIN_ISOLATION) * MIN_PEAK, MIN_PEAK, device)
        isolated = np.flatnonzero(branches.contrast >= MIN_ISOLATION * branches.peak)
        brightest = isolated[np.argsort(-branches.peak[isolated])][: MAX_CANDIDATES // len(frames)]
        cores = np.zeros((len(brightest), 8))
        cores[:, Y], cores[:, X] = np.divmod(branches.peak_pixel[brightest], frame.window.shape[1])
        width = np.maximum(4 / np.pi * branches.area_at[brightest, 0] - SEARCH_FWHM**2, 4)
        cores[:, LOG_SIGMA] = np.log(np.sqrt(width) / FWHM_PER_SIGMA)
        cores[:, PEDESTAL] = view.pedestal.level.at(cores[:, X], cores[:, Y])
        cores[:, FRAME] = index
        _fit_cores(frame.canvas.image, frame.canvas.weight, cores)
        cores[:, X] += frame.window.x0
        cores[:, Y] += frame.window.y0
        found.append(cores)
    cores = np.concatenate(found)
    plausible = (cores[:, HEIGHT] > 0) & (cores[:, LOG_SIGMA] > np.log(MIN_FWHM / FWHM_PER_SIGMA))
    cores = cores[plausible & (np.hypot(cores[:, E1], cores[:, E2]) < MAX_ELLIPTICITY)]
    return cores[np.argsort(-_snr(cores), stable=True)]


def _snr(cores: np.ndarray) -> np.ndarray:
    return cores[:, HEIGHT] * np.exp(cores[:, LOG_SIGMA]) * np.sqrt(np.pi)


def _sequence(cores: np.ndarray) -> float | None:
    """The log size at which sources crowd far more tightly than galaxies do, if there is one."""
    best, best_chance = None, CHANCE
    # Faint galaxies outnumber the stars, so the sequence may show only among the brightest.
    for count in sorted({len(cores) >> halvings for halvings in range(5)} - {0}):
        sizes, shapes = cores[:count, LOG_SIGMA], cores[:count, E1] + 1j * cores[:count, E2]
        offsets = (sizes - sizes[:, None]) / SEQUENCE_WIDTH
        alike = (abs(offsets) < 1) & (abs(shapes - shapes[:, None]) < SAME_SHAPE)
        inside, nearby = alike.sum(axis=1), (abs(offsets) < 7).sum(axis=1)
        # A galaxy has about one chance in twenty of matching another in both size and shape.
        chance = bdtrc(inside - 2, nearby - 1, 1 / 20) * count
        # Compact galaxies may outnumber the stars at every brightness, but a gap lies between them.
        on_it, above = ((abs(offsets - step) < 0.5).sum(axis=1) for step in (0, 1))
        apart = on_it - above > GAP_SIGMAS * np.sqrt(on_it + above)
        tight = (
            (inside >= MIN_STARS)
            & ((inside > nearby / 4) | apart)
            & ((offsets < -1.5).sum(axis=1) < inside / 2)
        )
        score = np.where(tight, chance, 1.0)
        if score.min() < best_chance:
            centre = np.lexsort([-inside, score])[0]
            best, best_chance = float(np.median(sizes[alike[centre]])), score.min()
    return best


def _follow_drift(
    cores: np.ndarray, log_sigma: float, shape: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """The sequence's size and shape over the tile, and the cores that lie on it."""
    terms, shapes = position_terms(cores[:, X], cores[:, Y], shape), cores[:, LOG_SIGMA : E2 + 1]
    drift = np.zeros((6, 3))
    drift[0] = np.median(shapes[abs(shapes[:, 0] - log_sigma) < SEQUENCE_WIDTH], axis=0)
    noise = np.array([1.0, 2.0, 2.0]) / _snr(cores)[:, None]
    scatter = np.array([0.5, 1.0, 1.0]) * SEQUENCE_WIDTH
    stars = abs(shapes[:, 0] - log_sigma) < SEQUENCE_WIDTH
    for _ in range(8):
        error = np.hypot(noise, scatter)
        pulls = (shapes - terms @ drift) / error
        # Whatever is not a lone star is larger than one.
        on_it = (pulls[:, 0] < 2) & (abs(pulls) < 3).all(axis=1)
        if on_it.sum() < MIN_STARS:
            break
        stars = on_it
        used = next(n for n in (6, 3, 1) if stars.sum() >= STARS_PER_TERM * n or n == 1)
        weight = 1 / error[stars, :1]
        design = np.vstack([terms[stars, :used] * weight, np.eye(used)[1:] / 0.05])
        wanted = np.vstack([shapes[stars] * weight, np.zeros((used - 1, 3))])
        drift[:] = 0
        drift[:used] = np.linalg.lstsq(design, wanted)[0]
        offsets = (shapes - terms @ drift)[stars][: max(stars.sum() // 2, MIN_STARS)]
        scatter = np.maximum(1.5 * np.median(abs(offsets), axis=0), [0.004, 0.01, 0.01])
    return drift, cores[stars]


@kernel
def _profile_points(
    image: np.ndarray, weight: np.ndarray, core: np.ndarray, reach: float
) -> tuple[np.ndarray, np.ndarray]:
    """The radius, in units of the core's own ellipse, and the value of each good pixel near it."""
    sigma, mean = math.exp(core[LOG_SIGMA]), math.sqrt(1 + core[E1] ** 2 + core[E2] ** 2)
    half, x, y, count = int(reach * sigma) + 1, round(core[X]), round(core[Y]), 0
    radius, value = np.empty((2 * half + 1) ** 2), np.empty((2 * half + 1) ** 2)
    for row in range(max(y - half, 0), min(y + half + 1, image.shape[0])):
        for column in range(max(x - half, 0), min(x + half + 1, image.shape[1])):
            dx, dy = column - core[X], row - core[Y]
            squared = (mean - core[E1]) * dx**2 - 2 * core[E2] * dx * dy + (mean + core[E1]) * dy**2
            radius[count], value[count] = math.sqrt(squared) / sigma, image[row, column]
            count += weight[row, column] > 0
    return radius[:count], value[:count]


def _stack(frames: Sequence[Frame], stars: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The stars' median radial profile: radii, heights and errors."""
    radii, heights, weights = [], [], []
    for rank, star in enumerate(stars[:CORE_STARS].copy()):
        frame = frames[int(star[FRAME])]
        star[[X, Y]] -= frame.window.x0, frame.window.y0
        reach = PROFILE_REACH if rank < WING_STARS else CORE_REACH
        radius, value = _profile_points(frame.canvas.image, frame.canvas.weight, star, reach)
        ring = value[radius > SKY_RING * PROFILE_REACH]
        value = (value - (np.median(ring) if len(ring) else star[PEDESTAL])) / star[HEIGHT]
        near = radius < reach
        radii.append(radius[near])
        heights.append(value[near])
        weights.append(1 / (star[HEIGHT] ** -2 + (0.03 * moffat(radius[near])) ** 2))
    radius, height, weight = map(np.concatenate, (radii, heights, weights))
    height -= moffat(radius)  # so that the slope across a ring does not blur its median
    rings = np.searchsorted(PROFILE_EDGES, radius, side="right")
    order = np.argsort(rings + np.clip(height, -0.49, 0.49))
    points = []
    for ring in np.split(order, np.flatnonzero(np.diff(rings[order])) + 1):
        running = np.cumsum(weight[ring])
        middle = np.average(radius[ring], weights=weight[ring])
        median = height[ring[np.searchsorted(running, running[-1] / 2)]] + moffat(middle)
        points.append(
            (middle, median, math.hypot(1.5 / running[-1] ** 0.5, 0.004 * middle * median))
        )
    radius, height, error = np.array(points).T
    return radius, height, np.hypot(error, 0.003 * height)


def _are_galaxies(stars: np.ndarray, drift: np.ndarray, shape: tuple[int, int]) -> bool:
    """Barely resolved galaxies crowd in size too, but unlike stars no two have the same shape."""
    brighter = stars[: len(stars) // 2]
    if len(brighter) < STARS_PER_TERM or FWHM_PER_SIGMA * math.exp(drift[0, 0]) < WELL_SAMPLED:
        return False
    expected = position_terms(brighter[:, X], brighter[:, Y], shape) @ drift
    scatter = 1.5 * np.median(abs(brighter[:, LOG_SIGMA : E2 + 1] - expected), axis=0)
    return bool((scatter > math.hypot(MAX_SCATTER, 1.5 / np.median(_snr(brighter)))).all())


def _guess(cores: np.ndarray, shape: tuple[int, int]) -> Psf:
    smallest = np.quantile(cores[:, LOG_SIGMA], 0.05) if len(cores) else None
    fwhm = DEFAULT_FWHM if smallest is None else 0.8 * FWHM_PER_SIGMA * math.exp(smallest)
    return psf_of_width(max(fwhm, MIN_FWHM), shape, trusted=False)


def measure_psf(frames: Sequence[Frame], shape: tuple[int, int], device: Any) -> Psf:
    """The PSF of the tile that these frames sample; without stars, a guess that is not trusted."""
    cores = _candidates(frames, device)
    log_sigma = _sequence(cores)
    if log_sigma is None:
        return _guess(cores, shape)
    share = float(np.mean(cores[:, LOG_SIGMA] < log_sigma + 3 * SEQUENCE_WIDTH))
    drift, stars = _follow_drift(cores, log_sigma, shape)
    if _are_galaxies(stars, drift, shape):
        return _guess(cores, shape)
    sky_ring = (1 + SKY_RING) / 2 * PROFILE_REACH
    shares, variances = fit_profile(*_stack(frames, stars), sky_ring=sky_ring)
    return Psf(shares, variances, drift, shape, len(stars), True, share > MOSTLY_STARS)


def psf_of_image(image: np.ndarray, shape: tuple[int, int]) -> Psf:
    """The PSF that fits the user's picture of it, at the tile's own sampling."""
    margin = max(image.shape)
    padded = np.pad(image / image.max(), margin).astype(np.float32)
    core = np.zeros(8)
    core[Y], core[X] = np.unravel_index(padded.argmax(), padded.shape)
    core[LOG_SIGMA] = math.log(
        math.sqrt(4 / math.pi * (padded >= 0.5).sum()) / FWHM_PER_SIGMA + 0.2
    )
    _fit_cores(padded, np.ones_like(padded), core[None])
    if not core[HEIGHT]:
        raise SkytreeError("psf.image: it does not show one peak at least a pixel wide")
    inside = np.pad(np.ones(image.shape, np.float32), margin)
    radius, value = _profile_points(padded, inside, core, PROFILE_REACH)
    radius, value = np.sort(radius), value[np.argsort(radius)]
    error = (0.02 * moffat(radius) + 1e-5) * np.sqrt(1 + radius)
    shares, variances = fit_profile(radius, value / core[HEIGHT], error, sky_ring=None)
    drift = np.zeros((6, 3))
    drift[0] = core[LOG_SIGMA : E2 + 1]
    return Psf(shares, variances, drift, shape, 0, trusted=True)
