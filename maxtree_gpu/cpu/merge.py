"""Join the tiles' trees across their borders. boundary.h and merge.cpp say how."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from maxtree_gpu.backend import MAX_PIXELS
from maxtree_gpu.cpu.common import VECTOR, untyped
from maxtree_gpu.cpu.tiling import Boxes, Layout
from maxtree_gpu.kernels import Kernels

KERNELS = Kernels(__file__)

FIRST_ENTRY = 1  # the one before stands for the pixels of key 0
ENTRY_BITS = 32  # a sort item is the complemented key, then the entry's number
MAX_DIGIT_BITS = 11  # three passes sort 32 bits, and the counters fit the L1 cache
MIN_ITEMS_PER_THREAD = 2**15  # fewer are sorted before another thread has woken

Map = Callable[[Callable[[Any], Any], Iterable[Any]], list[Any]]


class Boundary:
    """The entries of all tiles, filed from any thread."""

    def __init__(self, capacity: int) -> None:
        # Room for the worst case costs nothing: pages that are never written are never mapped.
        capacity = min(FIRST_ENTRY + capacity, MAX_PIXELS)
        self._entries = np.empty((capacity, 2), np.int32)
        self._items = np.empty(capacity, np.uint64)
        self._counts = np.array([FIRST_ENTRY, 0], np.int64)  # of the entries and of the arcs
        self.arrays = self._entries, self._items, self._counts

    def check_room(self) -> None:
        """Raise if a kernel found no room for its entries."""
        if self._counts[0] > len(self._entries):
            raise ValueError("the tree has too many nodes on its tiles' borders to index")

    def link(self, keys: np.ndarray, parent: np.ndarray, borders: Boxes) -> None:
        """File the edges across these borders."""
        boxes, layout, stencil = borders
        scratch = np.empty((3, layout.positions + VECTOR), np.uint32)
        KERNELS.link_borders(*untyped(keys), parent, boxes, layout, *stencil, *self.arrays, scratch)

    def resolve(self, key_bits: int, ground: int, each: Map, threads: int) -> None:
        """Find each entry's representative, and its parent's."""
        entries, arcs = self._counts
        items = sort_by_bits(self._items[FIRST_ENTRY:entries], ENTRY_BITS, key_bits, each, threads)
        KERNELS.thread_entries(items, self._entries, np.empty((3, arcs), np.uint32))
        KERNELS.resolve_entries(items, ground, self._entries)

    def flatten(self, boxes: np.ndarray, layout: Layout, parent: np.ndarray) -> None:
        KERNELS.flatten_tiles(boxes, layout, self._entries, parent)


def sort_by_bits(items: np.ndarray, first: int, bits: int, each: Map, threads: int) -> np.ndarray:
    """uint64 `items`, which are spoiled, in the order of `bits` bits from bit `first` up.

    A stable radix sort. NumPy's would do, but its AVX-512 form is five times slower on AMD's Zen 4.
    """
    passes = math.ceil(bits / MAX_DIGIT_BITS)
    digit_bits, spare = math.ceil(bits / passes), np.empty_like(items)
    threads = max(min(threads, len(items) // MIN_ITEMS_PER_THREAD), 1)
    for shift in range(first, first + bits, digit_bits):
        _sort_by_digit(np.array_split(items, threads), shift, digit_bits, spare, each)
        items, spare = spare, items
    return items


def _sort_by_digit(
    pieces: list[np.ndarray], shift: int, bits: int, target: np.ndarray, each: Map
) -> None:
    counts = np.zeros((len(pieces), 2**bits), np.uint32)
    each(lambda k: KERNELS.count_digits(pieces[k], shift, counts[k]), range(len(pieces)))
    # By digit, and within one by piece.
    ends = counts.T.cumsum(dtype=np.uint32).reshape(counts.T.shape).T
    places = np.ascontiguousarray(ends - counts)
    each(
        lambda k: KERNELS.scatter_by_digit(pieces[k], shift, places[k], target), range(len(pieces))
    )
