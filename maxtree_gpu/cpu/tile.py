"""The max-tree of one tile, small enough for 16-bit indices and for the L2 cache.

A *position* is an index into the flat, zero-padded tile. A *rank* is a pixel's place in the order
of falling keys, the earlier pixel first among equals, so a node's representative is its last rank.
Pixels of key 0 get no rank. The rank after the last one stands for whatever lies below the tile.

Numba makes every signed index pay for a test of its sign, hence the casts to `np.uintp`.
"""

from __future__ import annotations

import contextlib
import math
import queue
from collections.abc import Iterator

import numpy as np

from maxtree_gpu.cpu.instructions import trailing_zeros
from maxtree_gpu.cpu.merge import Boundary, file_entry, find_root
from maxtree_gpu.cpu.sort import MAX_DIGIT_BITS
from maxtree_gpu.cpu.stencil import ITSELF, find_edges
from maxtree_gpu.cpu.tiling import MAX_POSITIONS, Tiling, Window
from maxtree_gpu.jit import inline, kernel

NO_ARC = 0


class Scratch:
    """The working arrays of one tile. They are kept, as fresh pages cost more than filling them."""

    def __init__(self) -> None:
        def array(dtype: type) -> np.ndarray:
            return np.empty(MAX_POSITIONS, dtype)

        self.keys, self.edges, self.pointers = array(np.uint32), array(np.uint32), array(np.int32)
        self.order, self.spare, self.below = array(np.uint16), array(np.uint16), array(np.uint16)
        self.sets, self.lowest, self.arcs = array(np.uint16), array(np.uint16), array(np.uint16)
        self.selected, self.digits = array(np.uint16), array(np.uint16)
        self.links = np.empty((MAX_POSITIONS, 2), np.uint16)
        self.buckets = np.empty(2**MAX_DIGIT_BITS, np.uint32)


_idle_scratch: queue.SimpleQueue[Scratch] = queue.SimpleQueue()


@contextlib.contextmanager
def _borrowed_scratch() -> Iterator[Scratch]:
    try:
        scratch = _idle_scratch.get_nowait()
    except queue.Empty:
        scratch = Scratch()
    yield scratch
    _idle_scratch.put(scratch)


def build_tile(
    keys: np.ndarray,
    tiling: Tiling,
    window: Window,
    ground_pixel: int,
    boundary: Boundary,
    parent: np.ndarray,
) -> None:
    """Write the tile's own tree to `parent[window]`, and file its boundary nodes."""
    with _borrowed_scratch() as s:
        tile_keys = s.keys[: tiling.positions]
        tile_keys.fill(0)
        tiling.interior(tile_keys, window)[...] = keys[window]

        order = _sort(tile_keys, s)
        if len(order) == 0:
            parent[window] = ground_pixel
            return
        find_edges(tile_keys, tiling.stencil, tiling.stencil.neighbours, s.edges)
        _join(order, s.edges, tiling.stencil.offsets, s.spare, s.sets, s.lowest, s.below)

        levels, node = s.edges, s.spare  # reused while they are in the cache
        _canonicalize(order, tile_keys, s.below, levels, node)
        nodes, arcs, links = _trace_arcs(order, tiling.on_border, node, s.below, s.arcs, s.links)
        first_entry, first_arc = boundary.reserve(nodes + links, arcs)

        result = tile_keys.view(np.int32)
        result.fill(ground_pixel)
        s.pointers[len(order)] = ground_pixel
        _file_tile(
            order, levels, s.below, s.arcs, s.links[:links],
            tiling.pixel_offsets, tiling.first_pixel(window), first_entry, first_arc,
            boundary.entries, boundary.items, s.pointers, result,
        )  # fmt: skip
        parent[window] = tiling.interior(result, window)


def _sort(keys: np.ndarray, s: Scratch) -> np.ndarray:
    """Radix sort, in as few passes as the tile's range of keys needs: the position of each rank."""
    count, highest, spread = _select(keys, s.selected)
    order = selected = s.selected[:count]
    bits = spread.bit_length()
    passes = math.ceil(bits / MAX_DIGIT_BITS)
    for done in range(passes):
        digit_bits = math.ceil(bits / passes)
        target = (s.order if (passes - done) % 2 else s.spare)[:count]
        shift, buckets = done * digit_bits, s.buckets[: 2**digit_bits]
        _sort_by_digit(keys, highest, shift, selected, s.digits, buckets, order, target)
        order = target
    return order


@kernel
def _select(keys: np.ndarray, selected: np.ndarray) -> tuple[int, np.uint32, np.uint32]:
    """List the positions whose key is not 0. Return their count, highest key and range of keys."""
    highest, below_lowest = np.uint32(0), np.uint32(0xFFFF_FFFF)
    for p in range(len(keys)):
        highest = max(highest, keys[p])
        below_lowest = min(below_lowest, np.uint32(keys[p] - 1))  # key 0 wraps out of the way
    count = 0
    for p in range(len(keys)):
        selected[np.uintp(count)] = p
        count += keys[p] != 0
    return count, highest, np.uint32(highest - below_lowest - 1)


@kernel
def _sort_by_digit(
    keys: np.ndarray,
    highest: int,
    shift: int,
    selected: np.ndarray,
    digits: np.ndarray,
    buckets: np.ndarray,
    source: np.ndarray,
    target: np.ndarray,
) -> None:
    for p in range(len(keys)):
        digits[p] = np.uint32(highest - keys[p]) >> (shift & 31) & (len(buckets) - 1)
    for digit in range(len(buckets)):
        buckets[digit] = 0
    for i in range(len(selected)):  # the positions of `source`, in the order of memory
        buckets[digits[selected[i]]] += 1
    start = 0
    for digit in range(len(buckets)):
        buckets[digit], start = start, start + buckets[digit]
    for i in range(len(source)):
        p = source[i]
        digit = digits[p]
        place = buckets[digit]
        target[place], buckets[digit] = p, place + 1


@kernel
def _join(
    order: np.ndarray,
    edges: np.ndarray,
    offsets: np.ndarray,
    peak_of: np.ndarray,
    sets: np.ndarray,
    lowest: np.ndarray,
    below: np.ndarray,
) -> None:
    """Highest first, hang each pixel below the lowest pixel so far of the components it touches.

    The union-find holds peaks, not pixels, and the higher peak names the union, so its paths are
    short. Most pixels have at most two edges, but how many is unpredictable. So each starts as a
    peak and takes exactly two without a branch, a missing one leading to itself.
    """
    peaks = 0
    for rank in range(len(order)):
        p, fresh = order[rank], np.uint16(peaks)
        peak_of[p], sets[fresh], lowest[fresh] = fresh, fresh, rank
        slots = np.int64(edges[p])
        peaks += slots == 0

        peak = find_root(sets, peak_of[_first_neighbour(p, slots, offsets)])
        below[lowest[peak]] = rank
        slots &= slots - 1
        while True:
            other = find_root(sets, peak_of[_first_neighbour(p, slots, offsets)])
            below[lowest[other]] = rank
            sets[max(peak, other)] = min(peak, other)
            peak = min(peak, other)
            slots &= slots - 1
            if slots == 0:
                break
        peak_of[p], lowest[peak], below[rank] = peak, rank, len(order)


@inline
def _first_neighbour(p: np.uint16, slots: int, offsets: np.ndarray) -> np.uintp:
    return np.uintp(p + offsets[np.uintp(trailing_zeros(slots | 1 << ITSELF))])


@kernel
def _canonicalize(
    order: np.ndarray, keys: np.ndarray, below: np.ndarray, levels: np.ndarray, node: np.ndarray
) -> None:
    """Lowest first, find each rank's level and its node, and point it at a representative."""
    levels[len(order)], node[len(order)] = 0, len(order)
    for i in range(len(order) - 1, -1, -1):
        rank = np.uint16(i)
        level, under = keys[order[rank]], below[rank]
        node_under = node[under]
        node[rank] = node_under if levels[under] == level else rank
        levels[rank], below[rank] = level, node_under


@kernel
def _trace_arcs(
    order: np.ndarray,
    on_border: np.ndarray,
    node: np.ndarray,
    below: np.ndarray,
    arcs: np.ndarray,
    links: np.ndarray,
) -> tuple[int, int, int]:
    """Give each boundary node an arc, from 1 up. Return the counts of nodes, arcs and links.

    An arc starts on the border and runs towards the root. Where it meets another it ends, in a
    link: its own number, and the rank of the node that it met.
    """
    for rank in range(len(order) + 1):
        arcs[rank] = NO_ARC
    node_count = arc_count = link_count = 0
    for rank in range(len(order)):
        if on_border[order[rank]] and arcs[node[rank]] == NO_ARC:
            arc_count += 1
            arcs[node[rank]] = arc_count
        if arcs[rank] != NO_ARC:
            node_count += 1
            under = below[rank]
            if arcs[under] == NO_ARC:
                arcs[under] = arcs[rank]
            elif under != len(order):
                links[link_count, 0], links[link_count, 1] = arcs[rank], under
                link_count += 1
    return node_count, arc_count, link_count


@kernel
def _file_tile(
    order: np.ndarray,
    levels: np.ndarray,
    below: np.ndarray,
    arcs: np.ndarray,
    links: np.ndarray,
    pixel_offsets: np.ndarray,
    first_pixel: int,
    entry: int,
    first_arc: int,
    entries: np.ndarray,
    items: np.ndarray,
    pointers: np.ndarray,
    result: np.ndarray,
) -> None:
    """File the boundary's entries, and write each position's parent: a pixel, or ~(an entry)."""
    arc_base = first_arc - 1
    for link in range(len(links)):
        arc, met = links[link, 0], links[link, 1]
        file_entry(entries, items, entry, levels[met], arc_base + arc, ~(arc_base + arcs[met]))
        entry += 1
    for i in range(len(order) - 1, -1, -1):
        rank = np.uint16(i)
        p = order[rank]
        pixel = first_pixel + pixel_offsets[p]
        if arcs[rank] == NO_ARC:
            pointers[rank], result[p] = pixel, pointers[below[rank]]
        else:
            file_entry(entries, items, entry, levels[rank], arc_base + arcs[rank], pixel)
            pointers[rank] = result[p] = ~entry
            entry += 1
