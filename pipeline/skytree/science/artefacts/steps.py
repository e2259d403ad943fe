"""Steps in the level, as between amplifiers or at an overscan: straight, sharp and long."""

from __future__ import annotations

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from skytree.core.pixels import Window
from skytree.science.artefacts.profiles import BIN, RUN, local_scatter, median, scatter
from skytree.science.artefacts.unexposed import is_empty

SHORTEST = 3  # runs along a step
CLIP, SIGMAS = 3.0, 5.0  # the most that one run counts for, and what a step must add up to
MIXED = 0.5  # the standard deviation of the size of a clipped pull
SIDE = 8  # lines on each side, whose medians give a step's height
FAR = 32  # lines on each side, over which half of that height must last
SHORT_DOUBT = 2.0  # times the error of a shorter edge, which a source may have made
LOWEST = 0.15  # of the noise; a lower step makes no source
MOST_CUTS = 40  # along each axis
UNEXPLAINED = 0.1  # the most of the steps' squares that level blocks may leave
# With no sky, a block is lower by so many sigmas, and has at most this share of the noise.
DARK, QUIET = 3.0, 0.7


class Blocks(NamedTuple):
    """A grid of rectangles, each with a level of its own.

    cuts: their edges in y and in x, with the tile's own.
    """

    cuts: tuple[np.ndarray, np.ndarray]
    offsets: np.ndarray
    unexposed: np.ndarray

    @property
    def unexposed_boxes(self) -> list[Window]:
        ys, xs = (cuts.tolist() for cuts in self.cuts)
        return [Window(*ys[i : i + 2], *xs[j : j + 2]) for i, j in np.argwhere(self.unexposed)]


def find_blocks(rows: np.ndarray, columns: np.ndarray, binned: np.ndarray) -> Blocks:
    """From the two profiles. A tile with no steps is one block."""
    ys, xs = _cuts(rows), _cuts(columns)
    while len(ys) + len(xs) > 4:
        down, across = _edges(rows, ys, xs), _edges(columns, xs, ys)
        real = [
            np.r_[True, _are_clear(edges, others).any(axis=1), True]
            for edges, others in ((down, xs), (across, ys))
        ]
        if all(map(np.all, real)):
            if (offsets := _level(down, across)) is None:
                break
            quiet = _are_quiet(columns, xs, ys).T | _are_quiet(rows, ys, xs)
            return _without_unexposed((ys, xs), offsets, quiet, binned)
        ys, xs = ys[real[0]], xs[real[1]]
    return Blocks((ys[[0, -1]], xs[[0, -1]]), np.zeros((1, 1)), np.zeros((1, 1), bool))


def _without_unexposed(
    cuts: tuple[np.ndarray, np.ndarray], offsets: np.ndarray, quiet: np.ndarray, binned: np.ndarray
) -> Blocks:
    """Unexposed blocks are dark, quiet and empty. The offsets of the rest average zero."""
    areas = np.outer(*map(np.diff, cuts))
    dark = quiet & (offsets < np.average(offsets, weights=areas * ~quiet + 1e-9) - DARK)
    if dark.any():
        dark |= offsets < offsets[dark].max() + DARK / 2  # a small one's noise is not known
        down, along = (
            np.searchsorted(edges[:-1], BIN * np.arange(side) + BIN // 2, "right") - 1
            for edges, side in zip(cuts, binned.shape, strict=True)
        )
        dark &= not dark.all() and is_empty(binned, dark[down][:, along])
    offsets = offsets - np.average(offsets[~dark], weights=areas[~dark])
    return Blocks(cuts, offsets * (np.ptp(offsets[~dark]) > LOWEST), dark)


def _cuts(profile: np.ndarray) -> np.ndarray:
    """The first line, the lines that may start a new level, and the line after the last."""
    changes, lines = np.diff(profile, axis=1), profile.shape[1]
    if len(profile) < SHORTEST or lines < RUN:
        return np.array([0, lines])
    pulls = np.where(np.isnan(changes), 0, changes / (local_scatter(changes) + 1e-9)).clip(
        -CLIP, CLIP
    )
    sums, best, length = pulls[:-2] + pulls[1:-1] + pulls[2:], np.zeros(lines - 1), SHORTEST
    while len(sums):  # of each stretch of this length
        best = np.maximum(best, abs(sums).max(axis=0) / np.sqrt(length))
        sums, length = sums[:-length] + sums[length:], 2 * length
    # Along a row of amplifiers the steps have either sign.
    sizes = abs(pulls).sum(axis=0) / np.sqrt(len(pulls))
    best = np.maximum(best, (sizes - ndimage.uniform_filter1d(sizes, FAR + 1)) / MIXED)
    (cuts,) = np.nonzero(best > SIGMAS)
    size = abs(np.nan_to_num(changes[:, cuts])).sum(axis=0)
    kept: list[int] = []
    for cut in cuts[np.argsort(-size, stable=True)][: 2 * MOST_CUTS] + 1:
        if all(abs(cut - other) >= SIDE for other in kept):
            kept.append(cut)
    return np.array([0, *sorted(kept[:MOST_CUTS]), lines])


def _runs(start: int, stop: int) -> slice:
    """Those that lie mostly between two pixels."""
    return slice((start + RUN // 2) // RUN, (stop + RUN // 2) // RUN)


def _edges(profile: np.ndarray, cuts: np.ndarray, others: np.ndarray) -> np.ndarray:
    """(2, inner cuts, blocks along them): each edge's step and its error, which may be infinite.

    The steps between the nearest lines and between far ones must bear out that between the sides,
    as those of a slope, a trail or a bad column do not. What they lack counts as an error.
    """
    edges = np.zeros((2, len(cuts) - 2, len(others) - 1))
    edges[1] = np.inf
    for i, cut in enumerate(cuts[1:-1]):
        before, after = profile[:, max(cut - SIDE, 0) : cut], profile[:, cut : cut + SIDE]
        low, high = max(cut - FAR, cuts[i]), min(cut + FAR, cuts[i + 2])
        far = median(profile[:, (cut + high) // 2 : high], 1)
        far -= median(profile[:, low : (low + cut + 1) // 2], 1)
        all_steps = np.array(
            [median(after, 1) - median(before, 1), after[:, 0] - before[:, -1], far]
        )
        least = scatter(np.diff(before, axis=1)) / 2 if cut > 1 else 0
        for j, ends in enumerate(pairwise(others)):
            steps = all_steps[:, _runs(*ends)]
            if (steps := steps[:, np.isfinite(steps).all(axis=0)]).size:
                (wide, sharp, lasting), root = np.median(steps, axis=1), np.sqrt(steps.shape[1])
                error = np.fmax(scatter(steps[0] - wide), least) / root + 1e-3
                doubt = max(
                    abs(wide - sharp) - SIGMAS * error, abs(wide) - 2 * lasting * np.sign(wide), 0
                )
                edges[:, i, j] = (
                    wide,
                    np.hypot(error, doubt) * (1 if root**2 >= SHORTEST else SHORT_DOUBT),
                )
    return edges


def _are_clear(edges: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Which edges are steps, if those of their cut add up to a long enough one."""
    steps, errors = edges
    clear = abs(steps) > np.maximum(SIGMAS * errors, LOWEST)
    return clear & (clear @ np.diff(others) > (SHORTEST - 0.5) * RUN)[:, None]


def _level(down: np.ndarray, across: np.ndarray) -> np.ndarray | None:
    """The blocks' offsets that best give these steps; None if no offsets give them."""
    shape = across.shape[2], down.shape[2]
    blocks = np.eye(shape[0] * shape[1]).reshape(*shape, -1)
    pairs = np.diff(blocks, axis=0), np.diff(blocks, axis=1).swapaxes(0, 1)
    design = np.vstack([pair.reshape(-1, blocks.shape[2]) for pair in pairs])
    steps, errors = np.hstack([down.reshape(2, -1), across.reshape(2, -1)])
    weights = 1 / errors.clip(LOWEST / SIGMAS, 1e4)
    offsets = np.linalg.lstsq(design * weights[:, None], steps * weights)[0]
    left, before = (np.sum((values * weights) ** 2) for values in (design @ offsets - steps, steps))
    return offsets.reshape(shape) if left < UNEXPLAINED * before else None


def _are_quiet(profile: np.ndarray, cuts: np.ndarray, others: np.ndarray) -> np.ndarray:
    """(cuts, others): whether each block's lines scatter far less than a wide block's do."""
    changes = np.diff(profile, axis=1)
    noise = np.array(
        [
            [scatter(changes[_runs(*ends), start : stop - 1]) for ends in pairwise(others)]
            for start, stop in pairwise(cuts)
        ]
    )
    is_wide = np.outer(np.diff(cuts), np.diff(others)) >= (SHORTEST * RUN) ** 2
    return noise < QUIET * np.fmax.reduce(noise[is_wide], initial=0)
