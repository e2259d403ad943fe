"""Matching an image's stars to reference stars, and fitting what parts them.

Places are complex numbers, x + iy, in the image's pixels and counted from its centre.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.ndimage import uniform_filter
from scipy.spatial import KDTree
from scipy.special import gammainc

FEWEST_MATCHES = 5
SQUARE = 4.0  # PSF widths
VOTERS, MOST_PAIRS = 300, 100_000
MOST_CELLS = 100  # of the map of votes, from its middle to its edge
NEIGHBOURHOOD = 11  # cells across a peak, which give the level of chance votes
FALSE_ALARM = 1e-3
MOST_TURN = 0.05  # radians; and the same for the log of the scale
CLIP = 4.0
SIGNIFICANT = 14.0  # the fall in χ² that two more terms must buy: a chance of one in a thousand
RAYLEIGH_MEDIAN, MAD_TO_SIGMA = math.sqrt(math.log(4)), 1.4826
REMATCHES = 6


@dataclass(frozen=True)
class Affine:
    """z → z + shift + turn z + shear z̄. A turn's real part scales, and its imaginary rotates."""

    shift: complex = 0
    turn: complex = 0
    shear: complex = 0

    def __call__(self, z: np.ndarray) -> np.ndarray:
        return z + self.shift + self.turn * z + self.shear * z.conj()

    @property
    def matrix(self) -> np.ndarray:
        images = self(np.array([1, 1j])) - self.shift
        return np.array([images.real, images.imag])


@dataclass(frozen=True)
class Match:
    """The pairs that were kept, as indices of `stars` and of `references`."""

    affine: Affine
    stars: np.ndarray
    references: np.ndarray


def resolved(references: np.ndarray, width: float) -> np.ndarray:
    """The indices of those that an image could show: the first in each `SQUARE`."""
    (known,) = np.nonzero(np.isfinite(references))
    squares = np.round(references[known] / (SQUARE * width))
    return known[np.sort(np.unique(squares, return_index=True)[1])]


def find_pattern(
    stars: np.ndarray, references: np.ndarray, reach: float, width: float, *, may_turn: bool
) -> Affine | None:
    """A first guess, by a vote of all pairs on their offset; None if chance explains the winner.

    Both lists have their brightest first. The vote is taken again for rings of ever larger turns,
    until a clear winner gains no more.

    reach: the longest offset. width: the PSF's.
    """
    places, offsets = _pairs(stars, references, reach)
    if len(places) < FEWEST_MATCHES:
        return None
    cell = max(width, reach / MOST_CELLS)
    middle = places.mean()
    step = 2 * cell / max(abs(places - middle).max(), cell)
    rings = int(min(reach / (2 * cell), MOST_TURN / step + 1)) if may_turn else 0
    most, best, trials = 0.0, None, 0
    for ring in range(rings + 1):
        before = most
        for turn in step * np.array([*_ring(ring)]):
            excess, shift, chance = _vote(offsets - turn * (places - middle), reach, cell)
            trials += 1
            if excess > most and chance * trials < FALSE_ALARM:
                most, best = excess, Affine(shift - turn * middle, turn)
        if best and most == before:
            break
    return best


def refine(
    stars: np.ndarray, errors: np.ndarray, references: np.ndarray, guess: Affine, radius: float
) -> Match | None:
    """Pair mutual nearest neighbours within a radius, fit, and repeat while the pairs change."""
    tree, match = KDTree(_points(references)), Match(guess, np.zeros(0, int), np.zeros(0, int))
    for _ in range(REMATCHES):
        moved = _points(match.affine(stars))
        gaps, nearest = tree.query(moved)
        mutual = KDTree(moved).query(tree.data[nearest])[1] == np.arange(len(stars))
        (paired,) = np.nonzero(mutual & (gaps < radius))
        if len(paired) < FEWEST_MATCHES:
            return None
        affine, kept = _fit(stars[paired], references[nearest[paired]], errors[paired])
        settled = np.array_equal(paired[kept], match.stars)
        match = Match(affine, paired[kept], nearest[paired[kept]])
        if settled:
            break
    return match if len(match.stars) >= FEWEST_MATCHES else None


def scatter_of(residuals: np.ndarray) -> float:
    """The standard deviation along one axis that the median of complex residuals implies."""
    return float(np.median(abs(residuals))) / RAYLEIGH_MEDIAN


def robust_mean(values: np.ndarray, errors: np.ndarray) -> tuple[float, float]:
    """A clipped mean, weighted by the errors and the values' own scatter; and that scatter."""
    gaps = values - np.median(values)
    scatter = MAD_TO_SIGMA * float(np.median(abs(gaps)))
    variances = errors**2 + scatter**2 + np.finfo("f4").eps ** 2
    kept = gaps**2 <= CLIP**2 * variances
    return float(np.average(values[kept], weights=1 / variances[kept])), scatter


def _points(places: np.ndarray) -> np.ndarray:
    return np.column_stack([places.real, places.imag])


def _pairs(
    stars: np.ndarray, references: np.ndarray, reach: float
) -> tuple[np.ndarray, np.ndarray]:
    """For each pair within reach, the star's place and the offset to the reference."""
    tree = KDTree(_points(references))
    counts = tree.query_ball_point(_points(stars), reach, return_length=True)
    voters = stars[counts > 0][:VOTERS]
    if (pairs := counts[counts > 0][:VOTERS].sum()) > MOST_PAIRS:
        share = math.sqrt(MOST_PAIRS / pairs)
        voters, references = (v[: math.ceil(share * len(v))] for v in (voters, references))
        tree = KDTree(_points(references))
    near = KDTree(_points(voters)).sparse_distance_matrix(tree, reach, output_type="ndarray")
    return voters[near["i"]], references[near["j"]] - voters[near["i"]]


def _ring(radius: int) -> Iterator[complex]:
    """The points of the integer grid that lie about this far from zero."""
    steps = range(-radius, radius + 1)
    return (complex(x, y) for x in steps for y in steps if round(math.hypot(x, y)) == radius)


@cache
def _within_reach(half: int) -> np.ndarray:
    """The share of each place's neighbourhood that lies inside the map's circle."""
    squares = np.arange(1 - half, half) ** 2
    inside = (squares + squares[:, None] <= (half - 2) ** 2).astype(np.float32)
    return uniform_filter(inside, NEIGHBOURHOOD).clip(0.25)


def _vote(offsets: np.ndarray, reach: float, cell: float) -> tuple[float, complex, float]:
    """The 2×2 cells whose votes most exceed their neighbours': by how many, at what offset, and the
    chance of that anywhere. In a cluster of stars, chance votes pile up in one part of the map.
    """
    half = math.ceil(reach / cell) + 1
    offsets = offsets[abs(offsets) <= reach]
    x, y = (np.floor(part / cell).astype(int) + half for part in (offsets.real, offsets.imag))
    counts = np.bincount(y * 2 * half + x, minlength=4 * half**2).reshape(2 * half, -1)
    votes = (counts[1:] + counts[:-1]).astype(np.float32)
    votes = votes[:, 1:] + votes[:, :-1]
    level = uniform_filter(votes, NEIGHBOURHOOD) - votes * (4 / NEIGHBOURHOOD**2)
    level = np.maximum(level / _within_reach(half), 4 * len(offsets) / (math.pi * half**2))
    row, column = np.unravel_index(np.argmax(np.sqrt(votes) - np.sqrt(level)), votes.shape)
    winners = offsets[((y - row) >> 1 == 0) & ((x - column) >> 1 == 0)]
    if len(winners) < FEWEST_MATCHES:
        return 0, 0, 1.0
    shift, expected = (
        complex(np.median(winners.real), np.median(winners.imag)),
        float(level[row, column]),
    )
    return len(winners) - expected, shift, float(gammainc(len(winners), expected)) * votes.size


def _fit(
    stars: np.ndarray, references: np.ndarray, errors: np.ndarray
) -> tuple[Affine, np.ndarray]:
    """A shift, with a turn and then a shear if the pairs demand them; and the pairs kept."""
    terms, wanted = np.column_stack([stars**0, stars, stars.conj()]), references - stars
    kept, weights = np.ones(len(stars), bool), np.ones(len(stars))

    def solve(count: int) -> tuple[np.ndarray, np.ndarray]:
        root = np.sqrt(weights * kept)
        values = np.linalg.lstsq(terms[:, :count] * root[:, None], wanted * root)[0]
        return values, wanted - terms[:, :count] @ values

    fullest = 3 if len(stars) >= 2 * FEWEST_MATCHES else 2
    for _ in range(4):
        _, residuals = solve(fullest)
        weights = 1 / (errors**2 + scatter_of(residuals) ** 2 + np.finfo("f4").eps ** 2)
        kept = weights * abs(residuals) ** 2 < CLIP**2
    fits = [solve(count) for count in range(1, fullest + 1)]
    chi2 = np.array([(weights * kept) @ abs(residuals) ** 2 for _, residuals in fits])
    # The errors are known only up to a factor, which the fullest fit gives.
    unit = chi2[-1] / max(2 * (kept.sum() - fullest), 1)
    values, _ = fits[np.argmin(chi2 + SIGNIFICANT * unit * np.arange(fullest))]
    return Affine(*map(complex, values)), kept
