"""The peaks of a max-tree, each with the part of the tree in which it is the highest."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from maxtree_gpu.backend import MAX_PIXELS, Array, Backend
from maxtree_gpu.measure import INT64, distance, widened
from maxtree_gpu.tree import Core

PIXEL_BITS = 31


@dataclass(frozen=True)
class Branches:
    """Host arrays with a row for each peak, in reading order of `peak_pixel`.

    A branch is a regional maximum with all the ancestors of which it is the highest peak; of two
    equal peaks the earlier is the higher. The floor's node belongs to no branch. `area`, `flux`,
    `centroid`, `covariance` and `bbox` describe the branch's lowest node above its saddle, as the
    columns of `tree.nodes` do.
    """

    node: np.ndarray  # int32: the branch's lowest node
    peak_pixel: np.ndarray  # int64, flat: the first pixel of the maximum
    peak: np.ndarray  # float64: its level
    saddle: np.ndarray  # float64: the level of `node`'s parent; the floor, or else the root's own
    contrast: np.ndarray  # peak - saddle
    area: np.ndarray
    flux: np.ndarray
    centroid: np.ndarray
    covariance: np.ndarray
    bbox: np.ndarray
    # int64 (rows, fractions): the area of the peak's component at the level fraction * peak, even
    # below the saddle. At or below the floor that is the whole image.
    area_at: np.ndarray

    def __len__(self) -> int:
        return len(self.node)

    @property
    def x(self) -> np.ndarray:
        return self.centroid[:, -1]

    @property
    def y(self) -> np.ndarray:
        return self.centroid[:, -2]

    @property
    def xx(self) -> np.ndarray:
        return self.covariance[:, -1, -1]

    @property
    def xy(self) -> np.ndarray:
        return self.covariance[:, -1, -2]

    @property
    def yy(self) -> np.ndarray:
        return self.covariance[:, -2, -2]


def find_branches(
    core: Core,
    keys: Array,
    floor: float | None,
    min_peak: float,
    min_contrast: float,
    fractions: Sequence[float],
) -> Branches:
    backend, xp, root = core.backend, core.backend.xp, core.root
    parent, level, node_of_pixel = core.form
    keys = keys.reshape(-1)
    height = widened(backend, level)
    if math.isnan(float(height[root])):
        height[root] = -math.inf
    root_is_floor = floor is not None and level[root].item() <= floor

    # From here on the work follows the pixels above the floor, and then the peaks that are kept.
    regions = core.regions(xp.flatnonzero(keys != 0) if root_is_floor else None)
    pixel_keys = keys[regions.pixels].astype(np.int64)
    summit = regions.reduce((pixel_keys << PIXEL_BITS) | (MAX_PIXELS - regions.pixels), "max")
    ends_branch = summit != summit[parent]
    if root_is_floor:
        ends_branch |= parent == root
    ends_branch[root] = not root_is_floor

    node = xp.flatnonzero(ends_branch)
    peak_pixel = MAX_PIXELS - (summit[node] & MAX_PIXELS)
    top = node_of_pixel.reshape(-1)[peak_pixel]
    peak, saddle = height[top], height[parent[node]]
    saddle[node == root] = height[root] if floor is None else floor
    contrast = distance(backend, peak, saddle)
    rows = xp.flatnonzero((peak >= min_peak) & (contrast >= min_contrast))
    rows = rows[xp.argsort(peak_pixel[rows])]
    node, top, peak = node[rows].astype(np.int32), top[rows], peak[rows]

    measured = node.copy()
    if floor is None and len(parent) > 1:  # the root is at its own saddle, not above it
        measured[node == root] = xp.argmax((parent == root) & (summit == summit[root]))
    chosen = dataclasses.replace(regions, nodes=measured)

    area = regions.area.copy()
    area[root] = len(keys)
    area_at = xp.empty((len(node), len(fractions)), np.int64)
    sortable_height = _sortable(backend, height)
    for column, fraction in enumerate(fractions):
        cut = peak * float(fraction) if fraction else xp.zeros_like(peak)
        component = core.hierarchy.climb(top, sortable_height, _sortable(backend, cut))
        area_at[:, column] = area[component] * (cut <= peak)

    columns = {
        "node": node,
        "peak_pixel": peak_pixel[rows],
        "peak": peak,
        "saddle": saddle[rows],
        "contrast": contrast[rows],
        "area": area[measured],
        "flux": chosen.sum(level[regions.owners]),
        "centroid": chosen.centroid(),
        "covariance": chosen.covariance(),
        "bbox": chosen.bbox(),
        "area_at": area_at,
    }
    return Branches(**{name: backend.to_host(column) for name, column in columns.items()})


def _sortable(backend: Backend, values: Array) -> Array:
    """int64 in the order of these float64."""
    bits = values.view(np.int64)
    return backend.xp.where(bits < 0, -(bits & INT64.max), bits)
