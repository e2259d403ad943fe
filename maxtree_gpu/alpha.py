"""The alpha-tree: the hierarchy of quasi-flat zones, built as a min-tree of the edges.

Pixels and the edges between them are laid out on one grid of twice the size:

    pixel  edge  pixel        An edge weighs the difference across it, a pixel as much as its
    edge    .    edge         lightest edge, and a gap more than any. With 4-connectivity, the
    pixel  edge  pixel        components of {weight <= alpha} are the zones of several pixels.

The pixels that are alone in their flat zones, which in noise is nearly all, become leaves only at
the end. That halves the nodes that the core must build and number.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np

from maxtree_gpu.backend import Array, Backend, Compact, Device
from maxtree_gpu.keys import Encoded, encode_reversed, rounded_floor
from maxtree_gpu.measure import distance
from maxtree_gpu.placement import Placement, check_size, check_threads, checked_image
from maxtree_gpu.tree import Core, Form, Tree


class AlphaTree(Tree):
    """Each node is a zone, and its level the least alpha at which it is one.

    The leaves are the flat zones, at level 0. Only they own pixels.
    """

    def cut(self, alpha: float) -> Array:
        """int32 image: the zones whose neighbouring pixels differ by at most `alpha`.

        They are numbered from 1, in reading order of their first pixels.
        """
        if not alpha >= 0:
            raise ValueError(f"alpha must be at least 0, not {alpha}")
        xp, (parent, level, _) = self._core.backend.xp, self._core.form
        within = level <= level.dtype.type(rounded_floor(alpha, level.dtype))
        zones = xp.flatnonzero(within & ((parent < 0) | ~within[parent]))
        return self.labels(zones[xp.argsort(self._first_pixel[zones])])

    @cached_property
    def _first_pixel(self) -> Array:
        regions = self._core.regions()
        return regions.reduce(regions.pixels, "min")


def alpha_tree(image: Array, *, device: Device = "auto", threads: int | None = None) -> AlphaTree:
    """The zones in which a path of 4-neighbours, each within alpha of the last, joins all pixels.

    `image` is (height, width) or (height, width, bands). Two pixels differ by the largest of their
    bands' differences, which is exact for integers and has the image's precision for floats. A
    pixel with a NaN joins others only at the root, whose level is then NaN.
    """
    image = checked_image(image, ndims=(2, 3))
    height, width = image.shape[:2]
    check_size((2 * height - 1) * (2 * width - 1), "the grid of the image's pixels and edges")
    check_threads(threads)
    placement = Placement.of(image, device)
    backend = placement.backend
    grid, flat_key = _grid(backend, placement.take(image).reshape(height, width, -1))
    parent = backend.build(grid.keys, 4, threads)

    def make_form() -> Form:
        zones = _zones(backend, backend.compact(parent, grid.keys), grid)
        return _with_lone_pixels(backend, zones, grid.keys[::2, ::2] != flat_key)

    return AlphaTree(Core(placement, make_form), (height, width))


def _grid(backend: Backend, image: Array) -> tuple[Encoded, Array]:
    """The keys of the grid, which fall as its weights rise, and the key of weight 0."""
    xp, (height, width, _) = backend.xp, image.shape
    across = _difference(backend, image[:, :-1], image[:, 1:])
    down = _difference(backend, image[:-1], image[1:])
    weights = xp.concatenate([xp.zeros(1, down.dtype), across.reshape(-1), down.reshape(-1)])
    keys, decode, _ = encode_reversed(backend, weights)
    across = keys[1 : 1 + across.size].reshape(across.shape)
    down = keys[1 + across.size :].reshape(down.shape)
    pixels = _lightest_edges(backend, across, down) if height * width > 1 else keys[0]
    _drop_heaviest_of_squares(backend, across, down)

    grid = xp.zeros((2 * height - 1, 2 * width - 1), keys.dtype)
    grid[::2, ::2], grid[::2, 1::2], grid[1::2, ::2] = pixels, across, down
    return Encoded(grid, decode), keys[0].copy()


def _difference(backend: Backend, a: Array, b: Array) -> Array:
    xp = backend.xp
    if a.dtype.kind == "f":
        gaps = distance(backend, a, b)
    else:
        unsigned = np.dtype(f"u{a.dtype.itemsize}")
        gaps = xp.maximum(a, b).view(unsigned) - xp.minimum(a, b).view(unsigned)
    largest = gaps[..., 0]
    for band in range(1, gaps.shape[-1]):
        largest = xp.maximum(largest, gaps[..., band])
    return largest


def _lightest_edges(backend: Backend, across: Array, down: Array) -> Array:
    """The highest key among each pixel's edges."""
    xp = backend.xp
    keys = xp.zeros((across.shape[0], down.shape[1]), across.dtype)
    keys[:, :-1] = across
    for ends, edges in ((keys[:, 1:], across), (keys[:-1], down), (keys[1:], down)):
        xp.maximum(ends, edges, out=ends)
    return keys


def _drop_heaviest_of_squares(backend: Backend, across: Array, down: Array) -> None:
    """No zone needs the heaviest edge of a cycle, and key 0 is skipped: a third of the edges go.

    Of two equal edges the one across is the heavier, and then the later one.
    """
    top, bottom, left, right = across[:-1], across[1:], down[:, :-1], down[:, 1:]
    is_down = backend.xp.minimum(left, right) < backend.xp.minimum(top, bottom)
    is_top, is_left = top < bottom, left < right
    top *= is_down | ~is_top
    bottom *= is_down | is_top
    left *= ~(is_down & is_left)
    right *= ~is_down | is_left


def _zones(backend: Backend, compact: Compact, grid: Encoded) -> Form:
    """Leave out the nodes that only add edges to their one child."""
    xp, parent = backend.xp, compact.parent
    node_of_pixel = compact.node_of_pixel[::2, ::2].copy()
    hierarchy = backend.hierarchy(parent)
    is_zone = hierarchy.children() != 1
    is_zone[node_of_pixel] = True
    zones = xp.flatnonzero(is_zone)
    number = xp.full(len(parent) + 1, -1, np.int32)  # the last is for the root's parent, -1
    number[zones] = xp.arange(len(zones), dtype=np.int32)
    number[:-1] = backend.take(number, hierarchy.nearest(is_zone))
    return Form(
        parent=backend.take(number, parent.take(zones)),
        level=grid.decode(backend.take(grid.keys.reshape(-1), compact.representative.take(zones))),
        node_of_pixel=backend.take(number, node_of_pixel),
    )


def _with_lone_pixels(backend: Backend, zones: Form, is_alone: Array) -> Form:
    """Give a leaf of its own to each pixel that is alone, below the first zone that it joins."""
    xp, (parent, level, node_of_pixel) = backend.xp, zones
    alone, nodes = xp.flatnonzero(is_alone), node_of_pixel.reshape(-1)
    joined = nodes.take(alone)
    nodes[alone] = xp.arange(len(parent), len(parent) + len(alone), dtype=np.int32)
    level = xp.concatenate([level, xp.zeros(len(joined), level.dtype)])
    return Form(xp.concatenate([parent, joined]), level, node_of_pixel)
