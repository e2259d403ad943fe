"""One max-tree for each filter scale, and its significant branches."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

import maxtree_gpu
from maxtree_gpu.backend import Array
from maxtree_gpu.kernels import Kernels, fill_records, points, to_records, vectors
from skytree.science.detect.significance import Pyramid, Scale
from skytree.science.image.mesh import Mesh

KERNELS = Kernels(__file__)
# In PSF widths. The first parts close pairs, and loses 6% of a lone star's significance.
FILTER_WIDTHS = (0.7, 1.4, 2.8, 5.6, 11.2)
FLOOR = 0.55  # of the threshold; below it is noise, and leaving that out makes the tree cheap
MIN_CONTRAST = 1.2  # sigmas above the saddle


class Cuts(NamedTuple):
    """In sigmas: where a tree ends, and the least peak and contrast of a source's branch."""

    floor: float
    peak: float
    contrast: float


def cuts(threshold: float) -> Cuts:
    return Cuts(FLOOR * threshold, threshold, MIN_CONTRAST)


@dataclass(frozen=True)
class Tree:
    """The branches of one scale's significance image.

    under: the local background that was subtracted before filtering.
    labels: at each binned pixel above the floor, 1 + the row of the branch that it belongs to.
    """

    pyramid: Pyramid
    scale: Scale
    under: Mesh
    significance: Array
    branches: maxtree_gpu.Branches
    labels: Array

    @property
    def median(self) -> Mesh:
        """The light that is smooth to this scale."""
        return self.pyramid.background(self.scale).median

    def moments(self) -> np.ndarray:
        """(3, branches): the central xx, xy and yy of each one's binned pixels."""
        backend = self.pyramid.backend
        sums = backend.xp.zeros((len(self.branches), 6), np.int64)
        backend.run(KERNELS.sum_moments, vectors(self.labels), self.labels, sums)
        area, *totals = backend.to_host(sums).T
        x, y, xx, xy, yy = totals / np.maximum(area, 1)
        return np.array([xx - x * x, xy - x * y, yy - y * y])

    def probe(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """A `Probe` of trees.cpp at each of these unbinned pixels."""
        backend, binning = self.pyramid.backend, self.scale.binning
        planes = self.labels, self.significance, self.pyramid.binned(binning)[1], binning
        meshes = self.median.values, self.under.values, self.scale.cell
        places = to_records(backend, KERNELS.records["Point"], x=x, y=y)
        return fill_records(backend, KERNELS.probe, points(x), len(x), *planes, *meshes, places)


def build_trees(pyramid: Pyramid, scales: tuple[Scale, ...]) -> list[Tree]:
    """The coarsest keeps all the light above the sky, so that it holds large sources whole."""
    nothing = Mesh(pyramid.backend.xp.zeros((1, 1), np.float32), scales[-1].cell)
    unders = [*(pyramid.background(scale).total for scale in scales[:-1]), nothing]
    return [build_tree(pyramid, *pair) for pair in zip(scales, unders, strict=True)]


def build_tree(pyramid: Pyramid, scale: Scale, under: Mesh) -> Tree:
    backend, significance = pyramid.backend, pyramid.significance(scale, under)
    floor, peak, contrast = cuts(scale.threshold)
    tree = maxtree_gpu.max_tree(significance, connectivity=8, floor=floor, device=backend)
    branches = tree.branches(min_peak=peak, min_contrast=contrast, keep_islands=True)

    saddles, joined = np.full(len(branches) + 1, -np.inf, np.float32), branches.parent >= 0
    np.maximum.at(saddles, branches.parent[joined] + 1, branches.saddle[joined].astype(np.float32))
    labels = backend.xp.empty(significance.shape, np.int32)
    given = significance, branches.labels(), backend.asarray(saddles)
    backend.run(KERNELS.share_slopes, vectors(labels), *given, labels)
    return Tree(pyramid, scale, under, significance, branches, labels)
