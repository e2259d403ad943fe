"""Max-trees and min-trees: the connected components of an image's level sets."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from maxtree_gpu.backend import Array, Device
from maxtree_gpu.branches import Branches, find_branches
from maxtree_gpu.keys import Encoded, encode, encode_reversed, is_floor_of, rounded_floor
from maxtree_gpu.measure import distance, widened
from maxtree_gpu.placement import (
    Placement,
    check_size,
    check_threads,
    checked_connectivity,
    checked_image,
)
from maxtree_gpu.tree import Core, Form, Nodes, Tree


class ComponentNodes(Nodes):
    """The columns of every tree, and those that need each pixel to be at its node's level."""

    def __init__(self, core: Core, encoded: Encoded) -> None:
        super().__init__(core)
        self._encoded = encoded

    @cached_property
    def flux(self) -> Array:
        """float64: the sum of the pixels of each region."""
        regions = self._core.regions()
        return self._core.give(regions.sum(self._core.form.level[regions.owners]))

    @cached_property
    def peak(self) -> Array:
        """The highest level in each region; in a min-tree, the lowest."""
        return self._core.give(self._peak)

    @cached_property
    def contrast(self) -> Array:
        """float64: how far each peak is from the level of the node's parent, or the root's own."""
        core, backend = self._core, self._core.backend
        parent, level, _ = core.form
        base = level[backend.xp.where(parent < 0, core.root, parent)]
        return core.give(distance(backend, widened(backend, self._peak), widened(backend, base)))

    @cached_property
    def _peak(self) -> Array:
        keys, decode, _ = self._encoded
        highest = self._core.regions().reduce(keys.reshape(-1).astype(np.int64), "max")
        return decode(highest.astype(keys.dtype))


class ComponentTree(Tree):
    """A max-tree or a min-tree. Nodes are numbered in reading order of their representatives."""

    def __init__(
        self, placement: Placement, encoded: Encoded, connectivity: int, threads: int | None
    ) -> None:
        backend, (keys, decode, _) = placement.backend, encoded
        parent = backend.build(keys, connectivity, threads)

        def make_form() -> Form:
            compact = backend.compact(parent, keys)
            level = decode(keys.reshape(-1)[compact.representative])
            return Form(compact.parent, level, compact.node_of_pixel)

        super().__init__(Core(placement, make_form), keys.shape)
        self._encoded, self._parent = encoded, parent
        self.connectivity = connectivity
        self.merge = backend.merge_name(keys.dtype)  # which border merge built it

    @cached_property
    def parent(self) -> Array:
        """int32, shaped like the image: the canonical tree, as flat indices in C order.

        A node's representative is its last own pixel. It points to the representative of the
        node's parent, or holds -1 at the root. Every other pixel points to its own node's.
        """
        return self._core.give(self._parent)

    @cached_property
    def nodes(self) -> ComponentNodes:
        return ComponentNodes(self._core, self._encoded)


class MaxTree(ComponentTree):
    """The components of the upper level sets: peaks are the leaves."""

    def __init__(
        self,
        placement: Placement,
        image: Array,
        floor: float | None,
        connectivity: int,
        threads: int | None,
    ) -> None:
        self.floor = rounded_floor(floor, image.dtype)
        self._floor_has_key = is_floor_of(self.floor, image.dtype)
        encoded = encode(placement.backend, image, self.floor)
        super().__init__(placement, encoded, connectivity, threads)

    def branches(
        self,
        *,
        min_peak: float = -math.inf,
        min_contrast: float = 0.0,
        keep_islands: bool = False,
        fractions: Sequence[float] = (0.5,),
    ) -> Branches:
        """Measure the peaks that reach `min_peak` and stand `min_contrast` above their saddle.

        With `keep_islands`, a branch whose saddle is the floor needs no contrast.
        Only those rows leave the device. With a floor, the work follows the pixels above it.
        A root of NaN counts as -inf here.
        """
        tree = self._core, self._encoded, self._parent, self.floor, self._floor_has_key
        return find_branches(*tree, min_peak, min_contrast, keep_islands, fractions)


def max_tree(
    image: Array,
    *,
    connectivity: int | None = None,
    floor: float | None = None,
    device: Device = "auto",
    threads: int | None = None,
) -> MaxTree:
    """The tree of the connected components of {image >= level}, over all levels.

    Args:
        image: 2-D or 3-D, NumPy or CuPy, of any real type, byte order and strides. No value is
            rounded. NaN lies below -inf, and -0.0 equals 0.0.
        connectivity: 4 (the default) or 8 in 2-D; 6 (the default) or 26 in 3-D.
        floor: Build the tree of `fmax(image, floor)`, skipping the pixels at or below it. It is
            rounded down for an image of integers.
        device: "cpu", "cuda", or "auto" for a GPU if there is one and the image is on it or has
            at least 512² pixels. All give the same bits.
        threads: How many the CPU may use; by default the environment's `NUMBA_NUM_THREADS`, or
            else all the cores that this process may use.
    """
    placement, image, connectivity = _prepare(image, connectivity, device, threads)
    return MaxTree(placement, image, floor, connectivity, threads)


def min_tree(
    image: Array,
    *,
    connectivity: int | None = None,
    device: Device = "auto",
    threads: int | None = None,
) -> ComponentTree:
    """The tree of the components of {image <= level}. NaN is at the root, as in `max_tree`."""
    placement, image, connectivity = _prepare(image, connectivity, device, threads)
    encoded = encode_reversed(placement.backend, image)
    return ComponentTree(placement, encoded, connectivity, threads)


def area_opening(
    image: Array,
    min_area: float,
    *,
    connectivity: int | None = None,
    device: Device = "auto",
    threads: int | None = None,
) -> Array:
    """Level every bright component of fewer than `min_area` pixels with its surroundings."""
    tree = max_tree(image, connectivity=connectivity, device=device, threads=threads)
    return _keep_large(tree._core, min_area)


def area_closing(
    image: Array,
    min_area: float,
    *,
    connectivity: int | None = None,
    device: Device = "auto",
    threads: int | None = None,
) -> Array:
    """Level every dark component of fewer than `min_area` pixels with its surroundings."""
    tree = min_tree(image, connectivity=connectivity, device=device, threads=threads)
    return _keep_large(tree._core, min_area)


def _keep_large(core: Core, min_area: float) -> Array:
    return core.filter(core.regions().area >= min_area)


def _prepare(
    image: Array, connectivity: int | None, device: Device, threads: int | None
) -> tuple[Placement, Array, int]:
    image = checked_image(image, ndims=(2, 3))
    check_size(image.size)
    check_threads(threads)
    connectivity = checked_connectivity(connectivity, image.ndim)
    placement = Placement.of(image, device)
    return placement, placement.take(image), connectivity
