"""A stable radix sort of the merge's items, on any number of threads.

NumPy's sort would do, but its AVX-512 form is five times slower than this on AMD's Zen 4.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from maxtree_gpu.jit import kernel

MAX_DIGIT_BITS = 11  # three passes sort 32 bits, and the counters fit the L1 cache
MIN_ITEMS_PER_THREAD = 2**15  # fewer are sorted before another thread has woken

Map = Callable[[Callable[[Any], Any], Iterable[Any]], list[Any]]


def sort_by_bits(items: np.ndarray, first: int, bits: int, each: Map, threads: int) -> np.ndarray:
    """uint64 `items`, which are spoiled, in the order of `bits` bits from bit `first` up."""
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
    counts = np.zeros((len(pieces), 2**bits), np.uint64)
    each(lambda k: _count(pieces[k], shift, counts[k]), range(len(pieces)))
    ends = counts.T.cumsum().reshape(counts.T.shape).T  # by digit, and within one by piece
    places = np.ascontiguousarray(ends - counts)
    each(lambda k: _scatter(pieces[k], shift, places[k], target), range(len(pieces)))


@kernel
def _count(items: np.ndarray, shift: int, counts: np.ndarray) -> None:
    for i in range(len(items)):
        counts[items[i] >> np.uint64(shift) & np.uint64(len(counts) - 1)] += np.uint64(1)


@kernel
def _scatter(items: np.ndarray, shift: int, places: np.ndarray, target: np.ndarray) -> None:
    for i in range(len(items)):
        digit = items[i] >> np.uint64(shift) & np.uint64(len(places) - 1)
        target[places[digit]] = items[i]
        places[digit] += np.uint64(1)
