"""Stars and galaxies, as two populations fitted to a tile's own sources.

A star's spread is zero but for noise, the PSF's error and unseen companions. A galaxy's true size
is log-normal, about a mean that grows with its brightness. The share of stars varies smoothly with
brightness. All of that is fitted by maximum likelihood, and `p_star` follows from Bayes's rule.
"""

from __future__ import annotations

from itertools import pairwise

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import csr_array
from scipy.special import expit, softmax

from skytree.catalog.flags import Flag
from skytree.science.artefacts.ghosts import are_pieces
from skytree.science.calibration import Calibration
from skytree.science.extraction import Columns

SIZES = np.linspace(-5, 3, 33)  # of galaxies: the log of the area, relative to some PSF areas
SPREADS = 5.5 * expit(SIZES)  # a spread grows with the area, and then levels off
BRIGHTNESS = np.linspace(-1.6, 3, 24)  # bins of the log of the signal-to-noise ratio over 20
MAX_FITTED = 16_000
SCRAMBLE = np.uint64(0x9E37_79B9_7F4A_7C15)  # 2⁶⁴ over the golden ratio
PSF_ERROR, GIVEN_PSF_ERROR = 0.03, 0.1  # in spread, if the PSF was measured here, and if not
# Each of these is a straight line in the brightness, a level and a slope: the log odds of a star,
# and the mean and log width of the galaxies' sizes. Last, the log odds that a star has a companion.
# The priors serve small tiles.
PRIOR = np.array([-0.7, 0.4, -1.0, 0.3, -0.2, 0.0, -3.5])
PRIOR_WIDTH = np.array([1.5, 0.5, 0.6, 0.2, 0.25, 0.1, 0.7])
# In prior widths. Galaxies are kept large, or in a star field they would stand for the stars' tail.
BOUNDS = [(-6, 6), (-2, 4), (-1.5, 5), (-1.5, 4), (-4, 1.5), (-2, 2), (-3, 4)]
# The spread that an unseen companion gives. The fainter a star, the more of them stay unseen.
COMPANION_SPREAD, COMPANION_SIGMAS = 0.2, 0.6
LOCUS_ERRORS = (0, 0.04, 0.06, 0.1, 0.18, 0.35, 0.7, np.inf)
LOCUS_REACH, LOCUS_WIDTH, MIN_LOCUS_STARS = 0.5, 0.06, 12
MAX_BRANCH_SHARE = 0.5
BLEND_DOUBT = 0.3
CROWD_DOUBT = 3.0  # in a cluster's heart, a spread is mostly that of unseen neighbours
DIFFUSE_SIGMAS = 5.0
CLEAR_ERROR, RESOLVED = 0.2, 0.5  # in spread; the second allows for a drift of the seeing
UNDECIDED = 0.3, 0.7
SHARP_SPREAD, SHARP_SIGMAS = -0.5, 4.0


def _likelihoods(spread: np.ndarray, error: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of each source's spread if it is a lone star, and if its true spread is each of `SPREADS`."""
    spread = np.clip(spread, -2 * error, SPREADS[-1])
    widths = np.hypot(error[:, None], 0.12 * SPREADS)  # so that the grid leaves no gaps
    galaxy = np.exp(-0.5 * ((spread[:, None] - SPREADS) / widths) ** 2) / widths
    # Student's t with 20 degrees of freedom, as a PSF's errors have outliers.
    star = 0.99 * (1 + (spread / error) ** 2 / 20) ** -10.5 / error
    return star, galaxy + 1e-12


def _brightness_bins(snr: np.ndarray) -> np.ndarray:
    place = np.interp(np.log(np.fmax(snr, 1) / 20), BRIGHTNESS, np.arange(len(BRIGHTNESS)))
    return place.round().astype(int)


class _Populations:
    """The likelihood of some sources' spreads, as a function of the parameters in `PRIOR`."""

    def __init__(self, spread: np.ndarray, error: np.ndarray, snr: np.ndarray) -> None:
        self.star, galaxy = _likelihoods(spread, error)
        scale = np.hypot(COMPANION_SPREAD, COMPANION_SIGMAS * error)
        companions = SPREADS * np.exp(-SPREADS / scale[:, None])
        self.paired = (galaxy * companions).sum(axis=1) / companions.sum(axis=1)
        self.bins = _brightness_bins(snr)
        # Each source's likelihoods, in the columns of the sizes at its brightness.
        count, sizes = galaxy.shape
        places = (
            (self.bins[:, None] * sizes + np.arange(sizes)).ravel(),
            sizes * np.arange(count + 1),
        )
        self.galaxy = csr_array((galaxy.ravel(), *places), shape=(count, len(BRIGHTNESS) * sizes))

    def evaluate(self, parameters: np.ndarray) -> tuple[np.ndarray, float, np.ndarray]:
        """Each source's `p_star`, and the log likelihood of them all with its gradient."""
        log_odds, mean, log_width = (
            parameters[k] + parameters[k + 1] * BRIGHTNESS for k in (0, 2, 4)
        )
        share, paired, width = expit(log_odds)[self.bins], expit(parameters[-1]), np.exp(log_width)
        pulls = (SIZES - mean[:, None]) / width[:, None]
        sizes = softmax(-10.5 * np.log1p(pulls**2 / 20), axis=1)
        as_star = share * (self.star + paired * (self.paired - self.star))
        total = as_star + (1 - share) * (self.galaxy @ sizes.ravel())

        by_size = sizes * (((1 - share) / total) @ self.galaxy).reshape(sizes.shape)
        by_pull = (by_size - sizes * by_size.sum(axis=1)[:, None]) * 21 * pulls / (20 + pulls**2)
        by_line = (
            np.bincount(self.bins, as_star / total - share, len(BRIGHTNESS)),
            by_pull.sum(axis=1) / width,
            (by_pull * pulls).sum(axis=1),
        )
        gradient = [term for line in by_line for term in (line.sum(), line @ BRIGHTNESS)]
        by_paired = paired * (1 - paired) * (share / total) @ (self.paired - self.star)
        return as_star / total, np.log(total).sum(), np.array([*gradient, by_paired])


def star_probability(
    spread: np.ndarray,
    error: np.ndarray,
    snr: np.ndarray,
    key: np.ndarray,
    fair: np.ndarray | bool = True,
) -> np.ndarray:
    """`p_star` of sources, of which the `fair` ones are a fair sample of the populations."""
    sample = everyone = _Populations(spread, error, snr)
    chosen = np.flatnonzero(np.broadcast_to(fair, len(key)))
    if len(key) > min(MAX_FITTED, len(chosen)):
        # By key rather than by place in the list, so that one source more or less swaps no others.
        chosen = chosen[np.argsort(key[chosen].astype(np.uint64) * SCRAMBLE)[:MAX_FITTED]]
        sample = _Populations(spread[chosen], error[chosen], snr[chosen])
    count = len(sample.star) + 1

    def cost(pulls: np.ndarray) -> tuple[float, np.ndarray]:
        _, likelihood, gradient = sample.evaluate(PRIOR + PRIOR_WIDTH * pulls)
        return (pulls @ pulls / 2 - likelihood) / count, (pulls - PRIOR_WIDTH * gradient) / count

    best = minimize(cost, np.zeros(len(PRIOR)), jac=True, bounds=BOUNDS, options={"gtol": 2e-4})
    return everyone.evaluate(PRIOR + PRIOR_WIDTH * best.x)[0]


def _locus(spread: np.ndarray, error: np.ndarray) -> float:
    """The mode nearest to zero, by mean shift: the highest one may be that of small galaxies."""
    centre, width = 0.0, np.hypot(error, LOCUS_WIDTH)
    for _ in range(12):
        weight = np.exp(-0.5 * ((spread - centre) / width) ** 2) / width**2
        centre = float(weight @ spread / (weight.sum() + 1))
    return centre


def _against_stars(
    spread: np.ndarray, error: np.ndarray, fair: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Spreads from the locus of the stars of like brightness, and errors that fit its width.

    A real PSF is never quite its model, least of all for bright stars. Only stars lie below the
    locus, so that side gives its true width.
    """
    levels, centres, stretches = [], [0.0], []
    for low, high in pairwise(LOCUS_ERRORS):
        near = fair & (error >= low) & (error < high) & (abs(spread) < LOCUS_REACH + 4 * error)
        if near.sum() >= MIN_LOCUS_STARS:
            sharp = low < LOCUS_REACH / 6
            centres.append(_locus(spread[near], error[near]) if sharp else centres[-1] / 2)
            pulls = (centres[-1] - spread[near]) / error[near]
            width = np.quantile(np.append(pulls[pulls > 0], [0.5, 1.0, 1.5]), 0.68)
            levels.append(np.log(np.median(error[near])))
            stretches.append(max(width, 1.0))
    if not levels:
        return spread, error
    centre, stretch = (np.interp(np.log(error), levels, v) for v in (centres[1:], stretches))
    return spread - centre, error * stretch


def _with_branches(
    columns: Columns, spread: np.ndarray, error: np.ndarray, fair: np.ndarray
) -> np.ndarray:
    """The spread, blended with the same size as told by the area of the source's branch.

    The two share most of their noise. The blend is the one that scatters least about zero for
    the sources that look like stars, so the tile itself says how far the branch is to be trusted.
    """
    area = np.log(columns["area_ratio"])
    small = np.isfinite(area + error) & (spread < 1.5) & (columns["blendedness"] < 0.1)
    if (sample := small & fair).sum() < 50:
        return spread
    weight = 1 / np.hypot(error[sample], 0.1)
    slope, zero = np.polyfit(spread[sample], area[sample], 1, w=weight)
    if not slope > 0:
        return spread
    difference = np.where(small, np.clip((area - zero) / slope - spread, -2 * error, 2 * error), 0)
    stars = sample & (abs(spread + difference / 2) < 2.5 * error)
    pull, step = spread[stars] / error[stars], difference[stars] / error[stars]
    return spread + np.clip(-(pull @ step) / (step @ step + 1), 0, MAX_BRANCH_SHARE) * difference


def _plainly_diffuse(columns: Columns) -> np.ndarray:
    """Sources whose middles are too faint to give a spread, but which no point can explain."""
    as_point = columns["flux_psf"] / columns["fluxerr_psf"]
    diffuse = columns["flags"] & Flag.DIFFUSE > 0
    return diffuse & (columns["snr"] ** 2 - as_point**2 > DIFFUSE_SIGMAS**2)


def _plainly_resolved(columns: Columns, fair: np.ndarray) -> np.ndarray:
    """Whatever the PSF is, no star is much wider than the tile's smallest clear sources."""
    spread, error = columns["spread"], columns["spread_error"]
    is_clear = fair & (error < CLEAR_ERROR) & (columns["blendedness"] < 0.1)
    if (is_clear := is_clear & (columns["flux_psf"] > 0)).sum() < MIN_LOCUS_STARS:
        return np.zeros(len(spread), bool)
    return spread - error > max(np.quantile(spread[is_clear], 0.03), 0) + RESOLVED


def classify(columns: Columns, calibration: Calibration, *, like: Columns | None = None) -> Columns:
    """A whole tile's columns with `p_star` and `class`, and with stars' PSF flux as their total.

    like: other sources, not yet classed, from which alone the populations are then learnt.
    """
    if like is None:
        return _classify(columns, calibration, np.ones(len(columns["key"]), bool))
    count = len(columns["key"])
    both = {name: np.concatenate([values, like[name]]) for name, values in columns.items()}
    classed = _classify(both, calibration, np.arange(len(both["key"])) >= count)
    return {name: values[:count] for name, values in classed.items()}


def _classify(columns: Columns, calibration: Calibration, fair: np.ndarray) -> Columns:
    flags, primary, psf = columns["flags"].copy(), columns["is_primary"].copy(), calibration.psf
    p_star = np.full(len(flags), np.nan)
    if psf.trusted:
        error = np.where(columns["flux_psf"] > 0, columns["spread_error"], np.nan)
        # A neighbour's model takes up some of a source's wings, or leaves it some of its own.
        error = error * (1 + BLEND_DOUBT * np.nan_to_num(columns["blendedness"]))
        error = np.hypot(error, PSF_ERROR if psf.stars else GIVEN_PSF_ERROR)
        spread, error = _against_stars(columns["spread"], error, fair)
        spread = _with_branches(columns, spread, error, fair)
        error[columns["point_only"]] *= CROWD_DOUBT
        known = np.isfinite(spread + error)
        evidence = spread, error, columns["snr"], columns["key"], fair
        p_star[known] = star_probability(*(column[known] for column in evidence))
        p_star[_plainly_diffuse(columns)] = 0
        sharp = spread < np.minimum(SHARP_SPREAD, -SHARP_SIGMAS * error)
        sharp &= (
            ~columns["point_only"]
            & (columns["blendedness"] < 0.5)
            & ~np.isin(columns["key"], columns["parent_key"])
        )
        flags[sharp] |= Flag.COSMIC_RAY
        primary &= ~sharp
    else:
        flags |= Flag.NO_STARS
        p_star[_plainly_resolved(columns, fair)] = 0
    p_star[columns["saturated_core"]] = 1
    primary &= ~are_pieces(calibration.detector.artefacts.ghosts, columns, psf.fwhm)

    kinds = np.select(
        [p_star <= UNDECIDED[0], p_star >= UNDECIDED[1]], ["galaxy", "star"], "unknown"
    )
    has_knots = np.isin(columns["key"], columns["parent_key"][flags & Flag.KNOT > 0])
    as_point = (p_star > 0.5) & ~has_knots
    totals = {
        f"{prefix}_total": np.where(as_point, columns[f"{prefix}_psf"], columns[f"{prefix}_total"])
        for prefix in ("flux", "fluxerr")
    }
    # Where the class is in doubt, so is the choice between the two fluxes.
    doubt = np.nan_to_num(
        np.sqrt(p_star * (1 - p_star)) * (columns["flux_total"] - columns["flux_psf"])
    )
    totals["fluxerr_total"] = np.hypot(totals["fluxerr_total"], doubt)
    return (
        columns | totals | {"flags": flags, "is_primary": primary, "p_star": p_star, "class": kinds}
    )
