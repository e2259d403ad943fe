"""What all trees share: a table of nodes, the node of each pixel, filters and labels."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from maxtree_gpu.backend import Array, Hierarchy
from maxtree_gpu.measure import Regions
from maxtree_gpu.placement import Placement


class Form(NamedTuple):
    """The compact form, on the device."""

    parent: Array
    level: Array
    node_of_pixel: Array


class Core:
    """A tree's state on the device. Each part is computed when it is first needed."""

    def __init__(self, placement: Placement, make_form: Callable[[], Form]) -> None:
        self.backend, self.take, self.give = placement.backend, placement.take, placement.give
        self._make_form = make_form

    @cached_property
    def form(self) -> Form:
        form = self._make_form()
        self._make_form = lambda: form  # lets go of the arrays that it was made from
        return form

    @cached_property
    def root(self) -> int:
        return int(self.form.parent.argmin())

    @cached_property
    def hierarchy(self) -> Hierarchy:
        return self.backend.hierarchy(self.form.parent)

    def regions(self) -> Regions:
        backend, (parent, _, node_of_pixel) = self.backend, self.form
        return Regions(
            backend=backend,
            node_backend=backend,
            hierarchy=self.hierarchy,
            node_count=len(parent),
            shape=node_of_pixel.shape,
            pixels=backend.xp.arange(node_of_pixel.size, dtype=np.int64),
            owners=node_of_pixel.reshape(-1),
        )

    def paint(self, values: Array) -> Array:
        """The caller's image of one value for each node."""
        return self.give(values.take(self.form.node_of_pixel))

    def filter(self, keep: Array) -> Array:
        keep = keep | (self.form.parent < 0)
        return self.paint(self.form.level[self.hierarchy.nearest(keep)])


class Nodes:
    """The nodes of a tree as columns, each computed on the device when it is first read.

    A node's *region* is its own pixels with those of all its descendants. Axes are in the array's
    order: (y, x), or (z, y, x).
    """

    def __init__(self, core: Core) -> None:
        self._core = core

    def __len__(self) -> int:
        return len(self._core.form.parent)

    @cached_property
    def parent(self) -> Array:
        """int32: the number of each node's parent, -1 at the root."""
        return self._core.give(self._core.form.parent)

    @cached_property
    def level(self) -> Array:
        """The level at which each node appears."""
        return self._core.give(self._core.form.level)

    @cached_property
    def area(self) -> Array:
        """int64: the number of pixels in each region."""
        return self._core.give(self._core.regions().area)

    @cached_property
    def centroid(self) -> Array:
        """float64 (nodes, ndim): the unweighted mean position of each region."""
        return self._core.give(self._core.regions().centroid())

    @cached_property
    def covariance(self) -> Array:
        """float64 (nodes, ndim, ndim): the unweighted central second moments of each region."""
        return self._core.give(self._core.regions().covariance())

    @cached_property
    def bbox(self) -> Array:
        """int64 (nodes, 2 ndim): y0, y1, x0, x1, such that `[y0:y1, x0:x1]` holds the region."""
        return self._core.give(self._core.regions().bbox())


class Tree:
    """A hierarchy of regions of an image. `len(tree)` is the number of its nodes.

    Its arrays are NumPy's or CuPy's as the image was. They are the tree's own: do not change them.
    """

    def __init__(self, core: Core, shape: tuple[int, ...]) -> None:
        self._core = core
        self.shape = shape
        self.device = core.backend.name

    def __len__(self) -> int:
        return len(self.nodes)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of shape {self.shape} on {self.device}>"

    @cached_property
    def nodes(self) -> Nodes:
        return Nodes(self._core)

    @property
    def root(self) -> int:
        """The number of the root."""
        return self._core.root

    @cached_property
    def node_of_pixel(self) -> Array:
        """int32, shaped like the image: the smallest node that holds each pixel."""
        return self._core.give(self._core.form.node_of_pixel)

    def sum(self, image: Array) -> Array:
        """float64 (nodes,): the sum over each node's region of any image of the tree's shape."""
        image = self._core.take(image)
        if image.shape != self.shape:
            raise ValueError(f"the image must have shape {self.shape}, not {image.shape}")
        return self._core.give(self._core.regions().sum(image.reshape(-1)))

    def filter(self, keep: Array) -> Array:
        """The image in which each pixel has the level of its nearest kept ancestor-or-self.

        `keep` has one boolean for each node, such as `tree.nodes.area >= 20`. The root is always
        kept. This is the direct rule: dropping a node does not drop its descendants.
        """
        keep = self._core.take(keep)
        if keep.dtype != np.bool_ or keep.shape != (len(self),):
            raise ValueError(
                f"keep must be {len(self)} booleans, one for each node, "
                f"not {keep.dtype} of shape {keep.shape}"
            )
        return self._core.filter(keep)

    def labels(self, nodes: Array) -> Array:
        """int32 image: 1 + the index in `nodes` of each pixel's nearest ancestor-or-self there.

        Pixels that are in none of them get 0. A node that is listed twice takes its later index.
        """
        core, xp = self._core, self._core.backend.xp
        nodes = core.take(nodes)
        if nodes.ndim != 1 or (nodes.size and nodes.dtype.kind not in "iu"):
            raise ValueError("nodes must be a list of node numbers; for a mask, use flatnonzero")
        if nodes.size and not 0 <= int(nodes.min()) <= int(nodes.max()) < len(self):
            raise ValueError(f"node numbers must be from 0 to {len(self) - 1}")
        label = xp.zeros(len(self) + 1, np.int64)  # the spare one is the label of "none", -1
        numbers = xp.arange(1, len(nodes) + 1, dtype=np.int64)
        core.backend.reduce_at(label, nodes.astype(np.int32), numbers, "max")
        return core.paint(label.astype(np.int32)[core.hierarchy.nearest(label[:-1] > 0)])
