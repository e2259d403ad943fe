"""The peaks of a max-tree, each with the part of the tree in which it is the highest."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, partial

import numpy as np

from maxtree_gpu.backend import MAX_PIXELS, Array, Backend
from maxtree_gpu.keys import Encoded
from maxtree_gpu.measure import INT64, Regions, distance, widened

PIXEL_BITS = 31
LAZY_COLUMNS = ("flux", "centroid", "covariance", "bbox")


@dataclass(frozen=True)
class Branches:
    """Host arrays with a row for each peak, in reading order of `peak_pixel`.

    A branch is a regional maximum with all the ancestors of which it is the highest peak; of two
    equal peaks the earlier is the higher. The floor's node belongs to no branch. `area`, `flux`,
    `centroid`, `covariance` and `bbox` describe the branch's lowest node above its saddle, as the
    columns of `tree.nodes` do; the last four are computed when they are first read, for which the
    table keeps its tree's arrays. A pickle or a `copy.copy` has every column and none of those.
    """

    node: np.ndarray  # int32: the branch's lowest node
    parent: np.ndarray  # int32: the row of the branch that it joins at its saddle; -1 for an island
    peak_pixel: np.ndarray  # int64, flat: the first pixel of the maximum
    peak: np.ndarray  # float64: its level
    saddle: np.ndarray  # float64: the level of `node`'s parent; the floor, or else the root's own
    contrast: np.ndarray  # peak - saddle
    area: np.ndarray
    # int64 (rows, fractions): the area of the peak's component at the level fraction * peak, even
    # below the saddle. At or below the floor that is the whole image.
    area_at: np.ndarray
    _labels: Callable[[], Array] = field(repr=False)
    _regions: Callable[[], Regions] = field(repr=False)
    _encoded: Encoded = field(repr=False)

    def __len__(self) -> int:
        return len(self.node)

    def __getstate__(self) -> dict[str, np.ndarray]:
        names = *(name for name in vars(self) if not name.startswith("_")), *LAZY_COLUMNS
        return {name: getattr(self, name) for name in names}

    def labels(self) -> Array:
        """int32 image: 1 + the row of each pixel's branch, or of the nearest listed one below it.

        The floor, and pixels with no such branch, get 0. The image stays on the tree's device.
        """
        if "_labels" not in vars(self):
            raise ValueError("a copy of the branches has no tree, and so no labels")
        return self._labels()

    @cached_property
    def flux(self) -> np.ndarray:
        regions, (keys, decode) = self._regions(), self._encoded
        return regions.sum(decode(keys.reshape(-1).take(regions.pixels)))

    @cached_property
    def centroid(self) -> np.ndarray:
        return self._regions().centroid()

    @cached_property
    def covariance(self) -> np.ndarray:
        return self._regions().covariance()

    @cached_property
    def bbox(self) -> np.ndarray:
        return self._regions().bbox()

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
    backend: Backend,
    encoded: Encoded,
    pixel_parent: Array,
    floor: float | None,
    min_peak: float,
    min_contrast: float,
    keep_islands: bool,
    fractions: Sequence[float],
) -> Branches:
    xp, to_host = backend.xp, backend.to_host
    regions, parent, pixel_keys, level = _above_floor(backend, encoded, pixel_parent, floor)
    root, height = int(parent.argmin()), widened(backend, level)
    root_level = level[root].item()
    if math.isnan(root_level):
        height[root] = -math.inf
    root_is_floor = floor is not None and root_level <= floor

    places = MAX_PIXELS - xp.arange(len(pixel_keys), dtype=np.int64)
    summit = regions.reduce((pixel_keys.astype(np.int64) << PIXEL_BITS) | places, "max")
    ends_branch = summit != backend.take(summit, parent)
    if root_is_floor:
        ends_branch |= parent == root
    ends_branch[root] = not root_is_floor

    node = xp.flatnonzero(ends_branch)
    place = MAX_PIXELS - (summit[node] & MAX_PIXELS)
    top = regions.owners[place]
    peak, saddle = height[top], height[parent[node]]
    if not root_is_floor:
        saddle[node == root] = height[root] if floor is None else floor
    contrast = distance(backend, peak, saddle)
    stands_out = contrast >= min_contrast
    if keep_islands:
        stands_out |= (parent[node] if root_is_floor else node) == root
    rows = xp.flatnonzero((peak >= min_peak) & stands_out)
    rows = rows[xp.argsort(place[rows])]
    node, top, peak = node[rows].astype(np.int32), top[rows], peak[rows]

    label = xp.zeros(len(parent) + 1, np.int32)  # the spare one is the label of "none", -1
    label[node] = xp.arange(1, len(node) + 1, dtype=np.int32)
    label[:-1] = backend.take(label, regions.hierarchy.nearest(label[:-1] > 0))

    def labels() -> Array:
        image = xp.zeros(encoded.keys.size, np.int32)
        image[regions.pixels] = backend.take(label, regions.owners)
        return image.reshape(encoded.keys.shape)

    measured = node.copy()
    if floor is None and len(parent) > 1:  # the root is at its own saddle, not above it
        measured[node == root] = xp.argmax((parent == root) & (summit == summit[root]))

    area = regions.area.copy()
    area[root] = encoded.keys.size
    area_at = xp.empty((len(node), len(fractions)), np.int64)
    sortable_height = _sortable(backend, height)
    for column, fraction in enumerate(fractions):
        cut = peak * float(fraction) if fraction else xp.zeros_like(peak)
        component = regions.hierarchy.climb(top, sortable_height, _sortable(backend, cut))
        area_at[:, column] = area[component] * (cut <= peak)

    return Branches(
        node=to_host(node),
        parent=to_host(label[parent[node]] - 1),
        peak_pixel=to_host(regions.pixels[place[rows]]),
        peak=to_host(peak),
        saddle=to_host(saddle[rows]),
        contrast=to_host(contrast[rows]),
        area=to_host(area[measured]),
        area_at=to_host(area_at),
        _labels=labels,
        _regions=cache(partial(regions.of_few, measured, parent)),
        _encoded=encoded,
    )


def _above_floor(
    backend: Backend, encoded: Encoded, pixel_parent: Array, floor: float | None
) -> tuple[Regions, Array, Array, Array]:
    """The whole tree, made from the root's representative and the pixels above the floor.

    Returns its regions, its nodes' parents, those pixels' keys and the nodes' levels.
    """
    xp, keys, pointers = backend.xp, encoded.keys.reshape(-1), pixel_parent.reshape(-1)
    if floor is not None and encoded.decode(xp.zeros(1, keys.dtype)).item() <= floor:
        listed = keys != 0
        listed |= pointers < 0
        pixels = xp.flatnonzero(listed)
        place = xp.empty(len(keys) + 1, np.int32)
        place[pixels], place[-1] = xp.arange(len(pixels), dtype=np.int32), -1
        keys, pointers = keys.take(pixels), backend.take(place, pointers.take(pixels))
    else:
        pixels = xp.arange(len(keys), dtype=np.int64)
    representative, parent, owners = backend.compact(pointers, keys)
    regions = Regions(
        backend=backend,
        node_backend=backend,
        hierarchy=backend.hierarchy(parent),
        node_count=len(parent),
        shape=encoded.keys.shape,
        pixels=pixels,
        owners=owners,
    )
    return regions, parent, keys, encoded.decode(backend.take(keys, representative))


def _sortable(backend: Backend, values: Array) -> Array:
    """int64 in the order of these float64."""
    bits = values.view(np.int64)
    return backend.xp.where(bits < 0, -(bits & INT64.max), bits)
