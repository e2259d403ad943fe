"""The peaks of a max-tree, each with the part of the tree in which it is the highest."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from maxtree_gpu.backend import BRANCH_COLUMNS, Array, Backend, Query, resolve
from maxtree_gpu.keys import Encoded
from maxtree_gpu.measure import Regions, widened
from maxtree_gpu.tree import Core

LAZY_COLUMNS = ("node", "flux", "centroid", "covariance", "bbox")


@dataclass(frozen=True)
class Branches:
    """Host arrays with a row for each peak, in reading order of `peak_pixel`.

    A branch is a regional maximum with all the ancestors of which it is the highest peak; of two
    equal peaks the earlier is the higher. The floor's node belongs to no branch. `area`, `flux`,
    `centroid`, `covariance` and `bbox` describe the branch's lowest node above its saddle, as the
    columns of `tree.nodes` do; the last four, and `node`, are computed when they are first read,
    for which the table keeps its tree's arrays. A pickle or a `copy.copy` has every column and none
    of those.
    """

    parent: np.ndarray  # int32: the row of the branch that it joins at its saddle; -1 for an island
    peak_pixel: np.ndarray  # int64, flat: the first pixel of the maximum
    peak: np.ndarray  # float64: its level
    saddle: np.ndarray  # float64: the level of `node`'s parent; the floor, or else the root's own
    contrast: np.ndarray  # peak - saddle
    area: np.ndarray
    # int64 (rows, fractions): the area of the peak's component at the level fraction * peak, even
    # below the saddle. At or below the floor that is the whole image.
    area_at: np.ndarray
    _tree: _InTree = field(repr=False)

    def __len__(self) -> int:
        return len(self.peak)

    def __getstate__(self) -> dict[str, np.ndarray]:
        names = *(name for name in vars(self) if not name.startswith("_")), *LAZY_COLUMNS
        return {name: getattr(self, name) for name in names}

    def labels(self) -> Array:
        """int32 image: 1 + the row of each pixel's branch, or of the nearest listed one below it.

        The floor, and pixels with no such branch, get 0. The image stays on the tree's device.
        """
        if "_tree" not in vars(self):
            raise ValueError("a copy of the branches has no tree, and so no labels")
        return self._tree.labels()

    @cached_property
    def node(self) -> np.ndarray:
        """int32: the branch's lowest node."""
        return self._tree.nodes()

    @cached_property
    def flux(self) -> np.ndarray:
        regions, (keys, decode, _) = self._tree.regions, self._tree.encoded
        return regions.sum(decode(keys.reshape(-1).take(regions.pixels)))

    @cached_property
    def centroid(self) -> np.ndarray:
        return self._tree.regions.centroid()

    @cached_property
    def covariance(self) -> np.ndarray:
        return self._tree.regions.covariance()

    @cached_property
    def bbox(self) -> np.ndarray:
        return self._tree.regions.bbox()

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


@dataclass(frozen=True)
class _InTree:
    """Where the branches lie in their tree.

    A back end takes the root for the ground even where there is no floor. Then the highest branch,
    the *trunk*, owns the root, and the back end's other islands join the trunk there.
    """

    core: Core
    encoded: Encoded
    paint: Callable[[], Array]
    lowest_pixel: np.ndarray
    parent: np.ndarray  # above the ground
    trunk: int | None

    def labels(self) -> Array:
        image = self.paint()
        if self.trunk is not None:
            image[image == 0] = self.trunk + 1
        return image

    def nodes(self) -> np.ndarray:
        backend, node_of_pixel = self.core.backend, self.core.form.node_of_pixel.reshape(-1)
        nodes = backend.to_host(backend.take(node_of_pixel, backend.asarray(self.lowest_pixel)))
        if self.trunk is not None:
            nodes[self.trunk] = self.core.root
        return nodes

    @cached_property
    def regions(self) -> Regions:
        """The rows form a tree so small that a GPU would spend its time on launches."""
        backend, host, rows = self.core.backend, resolve("cpu"), len(self.parent)
        labels = self.paint().reshape(-1)
        pixels = backend.xp.flatnonzero(labels != 0)
        under_one_root = np.append(np.where(self.parent < 0, rows, self.parent), np.int32(-1))
        return Regions(
            backend=backend,
            node_backend=host,
            hierarchy=host.hierarchy(under_one_root),
            node_count=rows + 1,
            shape=self.encoded.keys.shape,
            pixels=pixels,
            owners=labels.take(pixels) - 1,
            measured=rows,
        )


def find_branches(
    core: Core,
    encoded: Encoded,
    pixel_parent: Array,
    floor: float | None,
    floor_has_key: bool,
    min_peak: float,
    min_contrast: float,
    keep_islands: bool,
    fractions: Sequence[float],
) -> Branches:
    backend, (keys, _, scale) = core.backend, encoded
    assert scale is not None
    if floor is None:
        ground_key, base = _root_as_ground(backend, encoded)
    else:
        ground_key, base = 0 if floor_has_key else -1, float(floor)
    query = Query(
        min_peak=float(min_peak),
        min_contrast=float(min_contrast),
        base=base,
        keep_islands=bool(keep_islands) and floor is not None,
        ground_key=ground_key,
        pixels=keys.size,
        scale=scale.kind,
        offset=scale.offset,
    )
    levels = backend.xp.empty(0, float) if scale.levels is None else widened(backend, scale.levels)
    cuts = np.array([float(fraction) for fraction in fractions])
    table, paint = backend.branches(keys, pixel_parent, query, levels, cuts)

    column = dict(zip(BRANCH_COLUMNS, table, strict=False))
    parent = column["parent"].astype(np.int32)
    trunk = int(column["peak_key"].argmax()) if floor is None and len(parent) else None
    lowest_pixel = column["lowest_pixel"].astype(np.int32)
    in_tree = _InTree(core, encoded, paint, lowest_pixel, parent.copy(), trunk)
    if trunk is not None:
        parent[parent < 0], parent[trunk] = trunk, -1
    return Branches(
        parent=parent,
        peak_pixel=column["peak_pixel"].astype(np.int64),
        peak=column["peak"].copy(),
        saddle=column["saddle"].copy(),
        contrast=column["contrast"].copy(),
        area=column["area"].astype(np.int64),
        area_at=table[len(BRANCH_COLUMNS) :].T.astype(np.int64, order="C"),
        _tree=in_tree,
    )


def _root_as_ground(backend: Backend, encoded: Encoded) -> tuple[int, float]:
    """The root's key, or -1 if it is the only node and so itself the branch; and its level."""
    lowest = encoded.keys.min()
    level = float(encoded.decode(lowest.reshape(1)).item())
    key = int(lowest) if int(lowest) < int(encoded.keys.max()) else -1
    return key, -math.inf if math.isnan(level) else level
