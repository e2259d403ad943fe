"""The branches of all the scales' trees, linked into sources by containment."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from skytree.science.detect.trees import Tree
from skytree.science.psf.profile import FWHM_PER_SIGMA

NONE = -1
SAME_CENTRE = 0.7  # a source this near a coarser peak, in that filter's widths, may be its cause
WELL_SHOWN = 20.0  # sigmas
WINGS = 2.0  # sigmas of smooth light that make a source larger than a scale's own background


@dataclass(frozen=True)
class Branches:
    """Those of every tree, finest first. Lengths are in unbinned pixels.

    scale: the index of its tree.
    joins: the branch that it meets at its saddle, or NONE.
    probes: (scales, branches), what each tree shows at its peak.
    inside: (scales, branches), the branch of each tree that holds its peak, or NONE.
    """

    scale: np.ndarray
    x: np.ndarray
    y: np.ndarray
    peak: np.ndarray
    saddle: np.ndarray
    area: np.ndarray
    half_area: np.ndarray  # at half the peak; NaN if the branch has ended above that
    joins: np.ndarray
    probes: np.ndarray
    inside: np.ndarray

    @classmethod
    def of(cls, trees: Sequence[Tree]) -> Branches:
        counts = [len(tree.branches) for tree in trees]
        scale, starts = np.repeat(np.arange(len(trees)), counts), np.cumsum([0, *counts[:-1]])
        binning, width = np.array([(t.scale.binning, t.labels.shape[1]) for t in trees])[scale].T
        pixel, peak, saddle, area, area_at, parent = (
            np.concatenate([getattr(tree.branches, name) for tree in trees])
            for name in ("peak_pixel", "peak", "saddle", "area", "area_at", "parent")
        )
        y, x = ((place + 0.5) * binning - 0.5 for place in np.divmod(pixel, width))
        half_area = np.where(peak / 2 > saddle, area_at[:, 0] * binning**2, np.nan)
        joins = np.where(parent < 0, NONE, parent + starts[scale])
        probes = np.array([tree.probe(x, y) for tree in trees])
        inside = np.where(probes["branch"] < 0, NONE, probes["branch"] + starts[:, None])
        return cls(scale, x, y, peak, saddle, area * binning**2, half_area, joins, probes, inside)

    @cached_property
    def places(self) -> np.ndarray:
        return np.column_stack([self.x, self.y])

    @cached_property
    def own_probe(self) -> np.ndarray:
        """What its own tree shows at each one's peak."""
        return self.probes[self.scale, np.arange(len(self.scale))]


@dataclass(frozen=True)
class Forest:
    """A source is a chain of branches, at most one in each tree.

    source: for each branch, the source that it belongs to, or NONE.
    own: (scales, sources), each source's branch, or NONE.
    height: (scales, sources), that branch's peak less what other, finer sources add to it; else 0.
    """

    trees: Sequence[Tree]
    branches: Branches
    source: np.ndarray
    own: np.ndarray
    height: np.ndarray

    def __len__(self) -> int:
        return self.own.shape[1]

    def at(self, scale: np.ndarray) -> np.ndarray:
        """Each source's branch at a scale of its own."""
        return self.own[scale, np.arange(len(self))]

    def describe(self, chosen: np.ndarray) -> dict[str, np.ndarray]:
        """The fields of `Sources`, but for `whole`, of the sources with these indices."""
        branches, central, coarsest = self.branches, self.central[chosen], self.coarsest[chosen]
        return {
            "x": branches.x[central],
            "y": branches.y[central],
            "scale": branches.scale[coarsest],
            "fwhm": self.widths[branches.scale[central]],
            "sky": branches.own_probe["under"][coarsest].astype(float),
            "on_host": (self.holders[:, chosen] != NONE).any(axis=0),
        }

    @cached_property
    def widths(self) -> np.ndarray:
        """Of each scale's filter."""
        return np.array([tree.scale.fwhm for tree in self.trees])

    @cached_property
    def finest(self) -> np.ndarray:
        return self.at((self.own != NONE).argmax(axis=0))

    @cached_property
    def central(self) -> np.ndarray:
        """The finest branch that shows each source well, whose peak is its position."""
        wanted = np.minimum(WELL_SHOWN, 0.9 * self.snr)
        return self.at(((self.own != NONE) & (self.height >= wanted)).argmax(axis=0))

    @cached_property
    def snr(self) -> np.ndarray:
        return self.height.max(axis=0)

    @cached_property
    def holders(self) -> np.ndarray:
        """(scales, sources): the brighter source whose branch holds each one, or NONE.

        Where a source has a branch of its own, that is the source whose branch it joins.
        """
        branches, source = self.branches, np.append(self.source, NONE)
        held = np.where(self.own == NONE, branches.inside[:, self.finest], branches.joins[self.own])
        coarser = np.arange(len(self.trees))[:, None] >= branches.scale[self.finest]
        holders = source[held]
        return np.where(coarser & (self.snr[holders] > self.snr), holders, NONE)

    @cached_property
    def brightest_holders(self) -> np.ndarray:
        best = np.where(self.holders == NONE, 0, self.snr[self.holders]).argmax(axis=0)
        return self.holders[best, np.arange(len(self))]

    @cached_property
    def gains(self) -> np.ndarray:
        """(scales, branches): the significance that a flat level of 1 gives at each peak."""
        sums = np.array([tree.scale.taps.sum() for tree in self.trees], float)
        return sums[:, None] ** 2 * self.branches.probes["root_weight"]

    @cached_property
    def coarsest(self) -> np.ndarray:
        """The last branch that is to give each source pixels.

        That is the highest, or a later one if the background of each before it holds the source's
        wings. Beyond, a branch is only the filter's own blur.
        """
        median, scales = self.branches.probes["median"][:, self.finest], np.arange(len(self.trees))
        lost = (
            -np.diff(median, axis=0, prepend=median[:1]) * np.roll(self.gains, 1, 0)[:, self.finest]
        )
        needed = (scales[:, None] <= self.height.argmax(axis=0)) | (lost > WINGS)
        reached = np.logical_and.accumulate(needed, axis=0) & (self.own != NONE)
        return self.at((scales[:, None] * reached).max(axis=0))


def link(trees: Sequence[Tree]) -> Forest:
    """From the finest tree up, a branch continues the source at its peak, or else starts one."""
    branches = Branches.of(trees)
    source, height = np.full(len(branches.x), NONE), np.zeros(len(branches.x))
    first = last = np.zeros(0, int)  # each source's finest branch, and its coarsest so far
    for k, tree in enumerate(trees):
        (held,) = np.nonzero(branches.inside[k, first] != NONE)
        holder = branches.inside[k, first[held]]
        gap = np.hypot(*(place[first[held]] - place[holder] for place in (branches.x, branches.y)))
        given = height[last[held]] * _response(trees, branches.scale[last[held]], k, gap)
        height += np.where(branches.scale == k, branches.peak, 0) - np.bincount(
            holder, given, len(height)
        )

        # Of the sources near a peak, the one that gives it most is its own.
        order = np.argsort(-given, stable=True)
        order = order[gap[order] < SAME_CENTRE * tree.scale.fwhm]
        continued, chosen = np.unique(holder[order], return_index=True)
        source[continued], last[held[order[chosen]]] = held[order[chosen]], continued
        height[continued] += given[order[chosen]]

        (new,) = np.nonzero(
            (branches.scale == k) & (source == NONE) & (height >= tree.scale.threshold)
        )
        source[new] = len(first) + np.arange(len(new))
        first, last = np.append(first, new), np.append(last, new)

    (kept,) = np.nonzero(source != NONE)
    own = np.full((len(trees), len(first)), NONE)
    own[branches.scale[kept], source[kept]] = kept
    return Forest(trees, branches, source, own, np.append(height, 0)[own])


def _response(
    trees: Sequence[Tree], finer: np.ndarray, coarser: int, gap: np.ndarray
) -> np.ndarray:
    """The share of its significance that a source which matches one filter gives through a wider
    one, this many pixels away.
    """
    widths, noises = np.array([(tree.scale.fwhm, tree.scale.noise) for tree in trees]).T
    both = widths[finer] ** 2 + widths[coarser] ** 2
    central = 2 * widths[finer] * widths[coarser] / both * noises[finer] / noises[coarser]
    return central * np.exp(-0.5 * (gap * FWHM_PER_SIGMA) ** 2 / both)
