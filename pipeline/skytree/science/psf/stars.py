"""Find a tile's stars, as the tight sequence of its smallest bright branches, and stack them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import product

import numpy as np
from scipy.special import bdtrc

import maxtree_gpu
from skytree.core.exposure import SATURATED, Exposure, nearest
from skytree.science.detect.significance import Pyramid, Scale
from skytree.science.fit.overlaps import points_within
from skytree.science.image.cores import saturated_discs
from skytree.science.psf.empirical import add_lookups
from skytree.science.psf.profile import (
    FWHM_PER_SIGMA,
    PROFILE_REACH,
    Psf,
    fit_profile,
    moffat,
    position_terms,
    psf_of_width,
)
from skytree.science.psf.stamps import fit_cores, new_cores, sum_sectors

SEARCH_FWHM = 2.5  # pixels: a filter narrow enough to leave any PSF its shape
MIN_PEAK = 12.0  # sigmas; fainter sizes are too noisy to show a sequence
MIN_ISOLATION = 0.6  # contrast over peak
MAX_CANDIDATES = 1000
MIN_FWHM = 1.35  # pixels; anything sharper is taken for a hot pixel or a cosmic ray
MAX_ELLIPTICITY = 0.6  # from the median
SEQUENCE_WIDTH = 0.07  # half its width in log size, which allows for a drift of the seeing
SAME_SHAPE = 0.15  # in ellipticity
NARROW = 0.4  # of both: in steady seeing, bright stars stand out from compact galaxies only so
MIN_STARS, STARS_PER_TERM = 3, 8
CHANCE = 0.04  # that galaxies alone would crowd as tightly
GAP_SIGMAS = 3.0
LONE_SNR = 150.0
SURE_STARS, UNDERCUT = 20, 0.1  # a shorter sequence yields to a star so much smaller, in log size
MAX_SCATTER = 0.03, 0.055  # of stars about their drift, in log size and in each ellipticity
WELL_SAMPLED = 2.8  # pixels; a narrower star's shape depends on where in its pixel it falls
MOSTLY_STARS = 0.75
DEFAULT_FWHM, GUESSED_SHARE = 3.0, 0.8  # with no stars; the second, of the smallest sources' width
CORE_STARS, WING_STARS, CORE_REACH = 120, 24, 5.0
SKY_RING = 0.8  # of the profile's reach: the sky is the median beyond it
UNEVEN = 1.5  # times the variance that is expected within a sector

SHAPE = ("log_sigma", "e1", "e2")


def _candidates(exposures: Sequence[Exposure]) -> tuple[np.ndarray, np.ndarray]:
    """The cores of the bright, isolated branches, brightest first; and of the saturated ones."""
    found, saturated = [], []
    for index, exposure in enumerate(exposures):
        pyramid, scale, backend = Pyramid.of(exposure), Scale(SEARCH_FWHM), exposure.backend
        level = pyramid.medians(scale.cell)[1]  # with no structure, stars keep their shape
        significance, floor = pyramid.significance(scale, level), (1 - MIN_ISOLATION) * MIN_PEAK
        tree = maxtree_gpu.max_tree(significance, connectivity=8, floor=floor, device=backend)
        branches = tree.branches(min_peak=MIN_PEAK)
        isolated = np.flatnonzero(branches.contrast >= MIN_ISOLATION * branches.peak)
        brightest = isolated[np.argsort(-branches.peak[isolated])][
            : MAX_CANDIDATES // len(exposures)
        ]
        y, x = np.divmod(branches.peak_pixel[brightest], exposure.window.shape[1])
        fwhm = np.sqrt(np.maximum(4 / np.pi * branches.area_at[brightest, 0] - SEARCH_FWHM**2, 4))
        cores = new_cores(x, y, fwhm, index)
        cores["sky"] = level.at(x, y, backend)
        found.append(fit_cores(exposure, cores))
        cores["height"] = nearest(exposure.image, x, y, backend)
        is_saturated = exposure.mask_at(x, y) & SATURATED > 0
        centres, _ = saturated_discs(exposure, np.column_stack([x, y])[is_saturated])
        saturated.append(cores := cores[is_saturated])
        cores["x"], cores["y"] = (centres + np.array([exposure.window.x0, exposure.window.y0])).T
    cores = np.concatenate(found)
    plausible = (cores["height"] > 0) & (cores["log_sigma"] > np.log(MIN_FWHM / FWHM_PER_SIGMA))
    cores = cores[plausible]
    if len(cores):  # if the stars are trailed, or the pixels oblong, so is everything
        shapes = cores["e1"] + 1j * cores["e2"]
        usual = np.median(shapes.real) + 1j * np.median(shapes.imag)
        cores = cores[abs(shapes - usual) < MAX_ELLIPTICITY * math.hypot(1, abs(usual))]
    return _brightest_first(cores), _brightest_first(np.concatenate(saturated))


def _brightest_first(cores: np.ndarray) -> np.ndarray:
    """Each once, though the fits from several of its peaks may have ended on it."""
    cores = cores[np.argsort(-_snr(cores), stable=True)]
    places = np.column_stack([cores["x"], cores["y"]])
    core, other, _ = points_within(places, FWHM_PER_SIGMA * np.exp(cores["log_sigma"]) / 2, places)
    return np.delete(cores, other[core < other])


def _shapes(cores: np.ndarray) -> np.ndarray:
    return np.column_stack([cores[name] for name in SHAPE])


def _snr(cores: np.ndarray) -> np.ndarray:
    return cores["height"] * np.exp(cores["log_sigma"]) * np.sqrt(np.pi)


def _sequence(cores: np.ndarray, below: float) -> float | None:
    """The log size at which sources crowd far more tightly than galaxies do, if there is one."""
    best, best_chance = None, CHANCE
    log_sigma, e1, e2 = (cores[name].astype(np.float32) for name in SHAPE)
    unlike = np.maximum(
        ((e1 - e1[:, None]) ** 2 + (e2 - e2[:, None]) ** 2) / SAME_SHAPE**2,
        ((log_sigma - log_sigma[:, None]) / SEQUENCE_WIDTH) ** 2,
    )
    # Faint galaxies outnumber the stars, so the sequence may show only among the brightest.
    counts = sorted({len(cores) >> halvings for halvings in range(5)} - {0})
    for width, count in product((1, NARROW), counts):
        sizes, alike = cores["log_sigma"][:count], unlike[:count, :count] < width**2
        # How many sources lie below each one's size plus so many widths of the sequence.
        edges = np.array([-7, -1.5, -0.5, 0.5, 1.5, 7])[:, None] * SEQUENCE_WIDTH
        least, smaller, *steps, most = np.searchsorted(np.sort(sizes), sizes + edges)
        inside, nearby = np.count_nonzero(alike, axis=1), most - least
        # A galaxy has about one chance in twenty of matching another in both size and shape.
        chance = bdtrc(inside - 2, nearby - 1, width**2 / 20) * count
        # Compact galaxies may outnumber the stars at every brightness, but a gap lies between them.
        on_it, above = np.diff(steps, axis=0)
        apart = on_it - above > GAP_SIGMAS * np.sqrt(on_it + above)
        tight = (inside >= MIN_STARS) & (smaller < inside / 2)
        tight &= (inside > width * nearby / 4) | apart
        score = np.where(tight & (sizes < below), chance, 1.0)
        if score.min() < best_chance:
            centre = np.lexsort([-inside, score])[0]
            best, best_chance = float(np.median(sizes[alike[centre]])), score.min()
    return best


def follow_drift(
    cores: np.ndarray, log_sigma: float, shape: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """The sequence's size and shape over the tile, and the cores that lie on it."""
    terms, shapes = position_terms(cores["x"], cores["y"], shape), _shapes(cores)
    drift = np.zeros((6, 3))
    drift[0] = np.median(shapes[abs(shapes[:, 0] - log_sigma) < SEQUENCE_WIDTH], axis=0)
    noise = np.array([1.0, 2.0, 2.0]) / _snr(cores)[:, None]
    # Were the scatter let grow, it would take in the smallest galaxies and then all of them.
    scatter = widest = np.array([0.5, 1.0, 1.0]) * SEQUENCE_WIDTH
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
        drift[:used] = _shrunk_fit(design, wanted)
        offsets = (shapes - terms @ drift)[stars][: max(stars.sum() // 4, MIN_STARS)]
        scatter = np.clip(1.5 * np.median(abs(offsets), axis=0), [0.004, 0.01, 0.01], widest)
    return drift, cores[stars]


def _shrunk_fit(design: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Least squares, drawn towards the first term alone as far as the rest may be fitting noise."""
    full, constant = np.linalg.lstsq(design, wanted)[0], np.zeros((design.shape[1], 3))
    constant[:1] = np.linalg.lstsq(design[:, :1], wanted)[0]
    left, before = (((design @ fit - wanted) ** 2).sum(axis=0) for fit in (full, constant))
    by_chance = left * len(full) / len(design)
    return full + (constant - full) * np.minimum(by_chance / np.maximum(before - left, 1e-12), 1)


def _stack(
    exposures: Sequence[Exposure], stars: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The stars' median radial profile: radii, heights and errors."""
    stars = stars[:CORE_STARS].copy()
    stars["reach"] = np.where(np.arange(len(stars)) < WING_STARS, PROFILE_REACH, CORE_REACH)
    stars = stars[np.argsort(stars["exposure"], stable=True)]
    sums = np.concatenate(
        [sum_sectors(e, stars[stars["exposure"] == k]) for k, e in enumerate(exposures)]
    )
    star, _, rings = seen = np.nonzero(sums["count"])
    count = sums["count"][seen].astype(float)
    radius, value, squares = (sums[name][seen] / count for name in ("radius", "light", "squares"))
    peak, prior, sky = stars["height"][star], moffat(radius), stars["sky"].copy()
    # A neighbour makes a sector more uneven than noise and the star's own slope do.
    photon = exposures[0].inverse_gain  # known only where photons are counted one by one
    expected = 1 + photon * np.maximum(value, 0) + (0.25 * peak * prior) ** 2
    uneven = np.maximum(squares - value**2 - UNEVEN * expected, 0)
    # Most sectors of a sparse image are empty, so their median is no measure of the light.
    typical = _weighted_median if not photon else lambda v, w: np.average(v, weights=w)
    weight = 1 / (
        ((1 + photon * peak * prior) / count + uneven) / peak**2 + (0.03 * prior) ** 2 / count
    )
    outer = radius > SKY_RING * PROFILE_REACH
    for index in np.unique(star[outer]):
        around = outer & (star == index)
        sky[index] = typical(value[around], weight[around])
    height = (value - sky[star]) / peak - prior  # so that a ring's slope does not blur its median
    points = []
    for ring in (np.flatnonzero(rings == number) for number in np.unique(rings)):
        total = weight[ring].sum()
        middle = radius[ring] @ weight[ring] / total
        median = typical(height[ring], weight[ring]) + moffat(middle)
        points.append((middle, median, math.hypot(1.5 / total**0.5, 0.004 * middle * median)))
    radius, height, error = np.array(points).T
    return radius, height, np.hypot(error, 0.003 * height)


def _weighted_median(values: np.ndarray, weights: np.ndarray) -> float:
    order = np.argsort(values)
    running = np.cumsum(weights[order])
    return values[order[np.searchsorted(running, running[-1] / 2)]]


def _are_galaxies(stars: np.ndarray, drift: np.ndarray, shape: tuple[int, int]) -> bool:
    """Barely resolved galaxies crowd in size too, but unlike stars no two have the same shape."""
    brighter = stars[: len(stars) // 2]
    if len(brighter) < STARS_PER_TERM or FWHM_PER_SIGMA * math.exp(drift[0, 0]) < WELL_SAMPLED:
        return False
    expected = position_terms(brighter["x"], brighter["y"], shape) @ drift
    scatter = 1.5 * np.median(abs(_shapes(brighter) - expected), axis=0)
    allowed = np.hypot(MAX_SCATTER, 1.5 / np.median(_snr(brighter)))
    return bool(scatter[0] > allowed[0] and np.hypot(*scatter[1:]) / math.sqrt(2) > allowed[1])


def _stars_among(cores: np.ndarray, shape: tuple[int, int]) -> tuple[np.ndarray, np.ndarray] | None:
    """The drift and the stars. If a sequence turns out to be of galaxies, they may lie below it."""
    below, lone = math.inf, _lone_stars(cores)
    while (log_sigma := _sequence(cores, below)) is not None:
        drift, stars = follow_drift(cores, log_sigma, shape)
        expected = position_terms(lone["x"], lone["y"], shape) @ drift[:, 0]
        is_undercut = len(stars) < SURE_STARS and (lone["log_sigma"] < expected - UNDERCUT).any()
        if not (is_undercut or _are_galaxies(stars, drift, shape)):
            return drift, stars
        below = min(below, log_sigma) - 2 * SEQUENCE_WIDTH
    return follow_drift(lone, lone["log_sigma"][0], shape) if len(lone) else None


def _lone_stars(cores: np.ndarray) -> np.ndarray:
    """Bright, round sources that are as small as any other. Bright galaxies are seldom that small.

    They count only if several sources are plainly larger, and few bright ones are nearly as small.
    """
    sizes, snr = cores["log_sigma"], _snr(cores)
    least = np.min(sizes + 2 / snr, initial=np.inf)
    is_small = sizes < least + 2 * SEQUENCE_WIDTH
    is_star = (sizes < least + SEQUENCE_WIDTH / 2) & (snr > LONE_SNR)
    is_star &= np.hypot(cores["e1"], cores["e2"]) < SAME_SHAPE
    # A narrow source with none like it may be a cosmic ray.
    is_star &= (is_small.sum() > 1) | (FWHM_PER_SIGMA * np.exp(sizes) > WELL_SAMPLED)
    rivals = is_small & ~is_star & (snr > LONE_SNR / 3)
    return cores[is_star & ((~is_small).sum() >= MIN_STARS) & (rivals.sum() <= is_star.sum())]


def _guess(cores: np.ndarray, shape: tuple[int, int]) -> Psf:
    fwhm = DEFAULT_FWHM
    if len(cores):
        fwhm = GUESSED_SHARE * FWHM_PER_SIGMA * math.exp(np.quantile(cores["log_sigma"], 0.05))
    return psf_of_width(max(fwhm, MIN_FWHM), shape, trusted=False)


def measure_psf(
    exposures: Sequence[Exposure], shape: tuple[int, int], find: Callable = _stars_among
) -> Psf:
    """The PSF of the tile that these exposures sample; without stars, an untrusted guess."""
    cores, saturated = _candidates(exposures)
    found = find(cores, shape)
    if found is None:
        return _guess(cores, shape)
    drift, stars = found
    share = float(np.mean(cores["log_sigma"] < drift[0, 0] + 3 * SEQUENCE_WIDTH))
    sky_ring = (1 + SKY_RING) / 2 * PROFILE_REACH
    shares, variances = fit_profile(*_stack(exposures, stars), sky_ring=sky_ring)
    psf = Psf(shares, variances, drift, shape, len(stars), True, share > MOSTLY_STARS)
    return add_lookups(psf, exposures, stars, saturated)
