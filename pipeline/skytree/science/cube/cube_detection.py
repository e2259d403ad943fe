"""Sources in a cube: branches of the 3-D max-trees of its significance, through a few filters."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import ndimage, sparse
from scipy.sparse import csgraph

import maxtree_gpu
from skytree.science.cube.cube_noise import WhitenedCube, dark_noise

# Gaussian sigmas in channels and in pixels, the least volume first.
FILTERS = ((1.0, 1.0), (3.0, 1.0), (2.0, 2.0), (6.0, 2.0), (4.0, 4.0))
FLOOR = 2.0  # sigmas: the bottom of the trees
TAIL = 3.0  # sigmas: negative peaks beyond this are counted, and a segment grows from above it
PRIOR_PEAKS = 3  # added to that count, so that a small cube gets no low threshold by luck
SPARED_PEAKS = 3  # negative peaks that may be real absorption, and so do not raise the threshold
PLATEAU_MARGIN = 1.0  # sigmas more of contrast on top of emission, where noise has deeper saddles
MARGINAL, FAINT = 1.3, 2.0  # in thresholds: a peak may be a fragment; its place may be bettered
SOURCE = np.dtype([("place", "f8", 3), ("peak_voxel", "i8"), ("peak", "f8"), ("contrast", "f8")])


@dataclass(frozen=True)
class Detections:
    """`SOURCE` records, whose place is channel, y and x; and a cube of 1 + their index, or 0.

    noises: for each of `FILTERS`, the noise relative to what independent voxels would give.
    threshold: that of the narrowest filter, in sigmas.
    """

    sources: np.ndarray
    segments: np.ndarray
    noises: list[float]
    threshold: float

    def noise_growth(self, voxels: np.ndarray) -> np.ndarray:
        """The noise of a sum of this many voxels, relative to that of independent ones."""
        volumes = [(4 * math.pi) ** 1.5 * along * across**2 for along, across in FILTERS]
        return np.interp(np.log(voxels), np.log(volumes), self.noises)


def detect(cube: WhitenedCube, false_count: float, device: Any) -> Detections:
    """Find the sources, letting through about this many peaks of noise."""
    sources, segments = np.zeros(0, SOURCE), np.zeros(cube.light.shape, np.int32)
    noises: list[float] = []
    thresholds = []
    for along, across in FILTERS:
        significance = cube.significance((along, across, across))
        # Emission can leave few dark voxels, but noise is hardly ever less than if it were white.
        noises.append(max([dark_noise(significance), 1.0, *noises[:1]]))
        significance /= noises[-1]
        thresholds.append(_threshold(significance, false_count / len(FILTERS), device))
        found, regions = _branches(significance, thresholds[-1], device)
        regions = _tidied(regions, significance, found["peak_voxel"], (along, across, across))
        sources, segments = _join(sources, segments, found, regions, thresholds[0])
    segments[cube.weight == 0] = 0
    order = np.argsort(sources["peak_voxel"], stable=True)
    renumbered = np.append(0, 1 + np.argsort(order)).astype(np.int32)
    return Detections(sources[order], renumbered[segments], noises, thresholds[0])


def _threshold(significance: np.ndarray, false_count: float, device: Any) -> float:
    """The height that this many peaks of the negated cube's tree reach.

    Their count is carried to rarer heights as a smooth Gaussian field's is (Bardeen et al. 1986),
    unless the peaks themselves show a longer tail.
    """
    tree = maxtree_gpu.max_tree(-significance, floor=FLOOR, device=device)
    peaks = np.sort(tree.branches(min_peak=TAIL, min_contrast=TAIL - FLOOR).peak)[::-1]
    heights = np.linspace(TAIL, 10, 701)
    log_tail = np.log(heights**2 - 1) - heights**2 / 2
    wanted = math.log(false_count / (len(peaks) + PRIOR_PEAKS))
    fitted = float(np.interp(-wanted, log_tail[0] - log_tail, heights))
    rank = SPARED_PEAKS + int(3 * false_count)
    return max(fitted, float(peaks[rank])) if rank < len(peaks) else fitted


def _branches(
    significance: np.ndarray, threshold: float, device: Any
) -> tuple[np.ndarray, np.ndarray]:
    """The branches that stand out, and their segments."""
    tree = maxtree_gpu.max_tree(significance, floor=FLOOR, device=device)
    branches = tree.branches(min_peak=threshold, min_contrast=threshold - FLOOR)
    margin = np.minimum(branches.saddle - FLOOR, PLATEAU_MARGIN)
    kept = branches.contrast >= threshold - FLOOR + margin
    sources = np.zeros(kept.sum(), SOURCE)
    sources["peak_voxel"], sources["peak"] = branches.peak_pixel[kept], branches.peak[kept]
    sources["contrast"] = branches.contrast[kept]
    segments = maxtree_gpu.to_host(tree.labels(branches.node[kept]))
    if not len(sources):
        return sources, segments
    voxels = np.flatnonzero(segments)
    heights = significance.ravel()[voxels].astype(float)
    owners, passes = _watershed(segments.shape, voxels, heights, sources["peak_voxel"])
    segments.ravel()[voxels] = owners + 1

    # A place is the centroid of the peak's top: above its half height and its highest pass.
    levels = np.maximum(sources["peak"] / 2, np.minimum(passes, sources["peak"] - 1))
    weights = np.maximum(heights - levels[owners], 0)
    for axis, index in enumerate(np.unravel_index(voxels, segments.shape)):
        sources["place"][:, axis] = np.bincount(owners, weights * index)
    sources["place"] /= np.bincount(owners, weights)[:, None]
    return sources, segments


def _watershed(
    shape: tuple[int, ...], voxels: np.ndarray, heights: np.ndarray, peaks: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each voxel's peak, and each peak's highest pass to another.

    The tree gives a trunk wholly to its highest peak. This shares it out, as the spanning forest
    that is rooted in the peaks and keeps the highest edges (Cousty et al. 2009).
    """
    count, seeds, edges = len(voxels), np.searchsorted(voxels, peaks), []
    for axis, index in enumerate(np.unravel_index(voxels, shape)):
        wanted = voxels + math.prod(shape[axis + 1 :])
        other = np.searchsorted(voxels, wanted).clip(max=count - 1)
        (one,) = np.nonzero((voxels[other] == wanted) & (index < shape[axis] - 1))
        edges.append([one, other[one]])
    one, other = np.concatenate(edges, axis=1)
    costs = np.append(1 / (heights[one] + heights[other]), np.full(len(seeds), 0.1 / heights.max()))
    ends = np.append(one, seeds), np.append(other, np.full(len(seeds), count))
    forest = csgraph.minimum_spanning_tree(sparse.csr_array((costs, ends), (count + 1,) * 2))
    _, basins = csgraph.connected_components(forest[:count, :count], directed=False)
    owners = np.argsort(basins[seeds])[basins]

    passes, border = np.zeros(len(peaks)), owners[one] != owners[other]
    for side in (one, other):
        np.maximum.at(
            passes, owners[side[border]], np.minimum(heights[one], heights[other])[border]
        )
    return owners, passes


def _tidied(
    regions: np.ndarray, significance: np.ndarray, peaks: np.ndarray, sigmas: tuple[float, ...]
) -> np.ndarray:
    """The regions' clear parts, with a margin of the filter's size.

    Near the floor, a region takes in bright noise and shuns dark noise, which inflates its flux.
    """
    islands, _ = ndimage.label(significance >= TAIL)
    regions = np.where(np.isin(islands, islands.ravel()[peaks], kind="table"), regions, 0)
    grown = ndimage.maximum_filter(regions, [2 * round(sigma) + 1 for sigma in sigmas])
    return np.where(regions == 0, grown, regions)


def _join(
    known: np.ndarray,
    segments: np.ndarray,
    found: np.ndarray,
    regions: np.ndarray,
    threshold: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Add what a wider filter found: new sources, and better sights of those that it holds."""
    known, holders = known.copy(), regions.ravel()[known["peak_voxel"]] - 1
    stays, keeps_segment = np.ones((2, len(known) + 1), bool)
    paints = np.zeros(len(found) + 1, np.int32)
    new = ~np.isin(np.arange(len(found)), holders) & (segments.ravel()[found["peak_voxel"]] == 0)
    paints[1:][new] = len(known) + 1 + np.arange(new.sum())
    order = np.lexsort((-known["peak"], holders))
    for held in np.split(order, np.flatnonzero(np.diff(holders[order])) + 1):
        if not len(held) or holders[held[0]] < 0:
            continue
        best, wide, peaks = held[0], found[holders[held[0]]], known["peak"][held]
        if wide["peak"] > np.linalg.norm(peaks) and (peaks[1:] < MARGINAL * threshold).all():
            stays[held[1:] + 1], keeps_segment[held + 1] = False, False
            paints[holders[best] + 1] = best + 1
            if peaks[0] < FAINT * threshold:
                known["place"][best] = wide["place"]
            known["peak"][best], known["contrast"][best] = wide["peak"], wide["contrast"]

    stays = np.append(stays, np.ones(new.sum(), bool))
    numbers = (np.cumsum(stays) - 1).astype(np.int32)
    kept = np.where(keeps_segment, numbers[: len(keeps_segment)], 0)[segments]
    segments = np.where(kept > 0, kept, numbers[paints][regions])
    return np.concatenate([known, found[new]])[stays[1:]], segments
