"""The tree of shapes: bright and dark components, their holes filled, in one self-dual tree.

A front spreads inwards from the border and never skips a level. The order in which it reaches the
pixels is an image whose max-tree is the tree of shapes (Carlinet, Crozet and Géraud, "The Tree of
Shapes Turned into a Max-Tree", 2018). The front runs on the CPU, the max-tree on the device.
"""

from __future__ import annotations

import math

import numpy as np

from maxtree_gpu.backend import Array, Device, resolve, to_device
from maxtree_gpu.cpu.propagation import propagate
from maxtree_gpu.keys import rank
from maxtree_gpu.placement import Placement, check_size, check_threads, checked_image
from maxtree_gpu.tree import Core, Form, Tree


def tree_of_shapes(
    image: Array,
    border: float | None = None,
    *,
    device: Device = "auto",
    threads: int | None = None,
) -> Tree:
    """The inclusion tree of a 2-D image's level lines; the negated image has the same shapes.

    `border` is the value that surrounds the image, by default the median of its edge. It is the
    level of the root, which may own no pixel. Levels have the image's type, or float64 if that is
    an integer type that cannot hold `border`. NaN lies below -inf.
    """
    image = checked_image(image, ndims=(2,))
    height, width = image.shape
    check_size((2 * height + 3) * (2 * width + 3), "the grid of the image's pixels and edges")
    check_threads(threads)
    placement = Placement.of(image, device)
    backend = placement.backend

    image = to_device(image, "cpu")
    outside = _as_level(_median_of_edge(image) if border is None else border, image.dtype)
    ranks, levels = rank(resolve("cpu"), image)
    # Pixels take the even ranks, which leaves one between any two for the border.
    padded = np.pad(2 * ranks, 1, constant_values=_rank_among(levels[1:], outside))
    order = backend.asarray(propagate(padded))
    parent = backend.build(order, 4, threads)

    def make_form() -> Form:
        compact = backend.compact(parent, order)
        node_of_pixel = compact.node_of_pixel[2:-1:2, 2:-1:2].copy()
        level = backend.asarray(np.full(len(compact.parent), outside))
        level[node_of_pixel] = backend.asarray(levels.astype(outside.dtype)[ranks])
        return Form(compact.parent, level, node_of_pixel)

    return Tree(Core(placement, make_form), (height, width))


def _median_of_edge(image: np.ndarray) -> float:
    on_edge = np.ones(image.shape, np.bool_)
    on_edge[1:-1, 1:-1] = False
    edge = np.sort(image[on_edge & (image == image)])
    if len(edge) == 0:
        return math.nan
    low, high = edge[(len(edge) - 1) // 2].item(), edge[len(edge) // 2].item()
    if low == high:
        return low
    return (
        (low + high) // 2 if isinstance(low, int) and (low + high) % 2 == 0 else low / 2 + high / 2
    )


def _as_level(value: float, dtype: np.dtype) -> np.generic:
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            return dtype.type(value)
    lowest, highest = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    fits = lowest <= value <= highest and value == int(value)
    return dtype.type(value) if fits else np.float64(value)


def _rank_among(levels: np.ndarray, value: np.generic) -> int:
    """Twice the rank that `rank` gave `value`, or the odd number between its neighbours'."""
    if np.isnan(value):
        return 0
    return int(np.searchsorted(levels, value, "left") + np.searchsorted(levels, value, "right")) + 1
