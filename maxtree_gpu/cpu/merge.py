"""Join the tiles' trees across their borders, with one sort and one union-find.

Only *boundary nodes*, those that reach a border, can change. Each tile cuts them into *arcs*,
paths towards its root, and files an *entry* for each boundary node and for each link, which is a
place where two arcs meet. An edge across a border is a link as well. A sweep over all entries,
highest first, then threads each onto its component. The union-find holds only arcs, which are
few, and each tile's entries are visited in the order they were filed, so the sweep stays in cache
however deep the tree is.

An entry is a row of two int32, which hold in turn:

    as filed        its arc                  a node's pixel, or ~(a link's other arc)
    once threaded   its node's last pixel    the next entry below
                    (-1 if the next entry below is of the same node)
    once resolved   its representative       the representative of its parent

Until the flatten, a pixel that must point to a boundary node holds ~(that node's entry).

Numba makes every signed index pay for a test of its sign, hence the casts to `np.uintp`.
"""

from __future__ import annotations

import threading

import numpy as np

from maxtree_gpu.backend import MAX_PIXELS
from maxtree_gpu.cpu.instructions import prefetch, trailing_zeros
from maxtree_gpu.cpu.sort import Map, sort_by_bits
from maxtree_gpu.jit import inline, kernel

GROUND = 0  # the entry below all others: the pixels of key 0, if there are any
ENTRY_BITS = 32  # a sort item is the complemented key, then the entry's number
ENTRY_MASK = 2**ENTRY_BITS - 1
LOOKAHEAD = 32  # items: on a large image, more tiles take turns than the hardware can follow


class Boundary:
    """The entries of all tiles, filed from any thread."""

    def __init__(self, capacity: int) -> None:
        # Room for the worst case costs nothing: pages that are never written are never mapped.
        capacity = min(capacity + 1, MAX_PIXELS)
        self.entries = np.empty((capacity, 2), np.int32)
        self.items = np.empty(capacity, np.uint64)
        self.entry_count = GROUND + 1
        self.arc_count = 0
        self._lock = threading.Lock()

    def reserve(self, entries: int, arcs: int = 0) -> tuple[int, int]:
        """The first numbers of that many new entries and arcs."""
        with self._lock:
            first = self.entry_count, self.arc_count
            self.entry_count += entries
            self.arc_count += arcs
            if self.entry_count > len(self.entries):
                raise ValueError("the tree has too many nodes on its tiles' borders to index")
        return first

    def resolve(self, key_bits: int, ground_pixel: int, each: Map, threads: int) -> None:
        filed = self.items[GROUND + 1 : self.entry_count]
        items = sort_by_bits(filed, ENTRY_BITS, key_bits, each, threads)
        sets = np.arange(self.arc_count, dtype=np.uint32)
        lowest = np.full(self.arc_count, GROUND, np.uint32)
        lowest_key = np.zeros(self.arc_count, np.uint32)
        _thread_entries(items, self.entries, sets, lowest, lowest_key)
        self.entries[GROUND] = ground_pixel, -1
        _resolve_entries(items, self.entries)
        self.entries[GROUND] = -1


@inline
def find_root(sets: np.ndarray, member: np.unsignedinteger) -> np.unsignedinteger:
    """Union-find with path halving. The first two steps are unconditional, and mostly enough."""
    root = sets[sets[member]]
    while sets[root] != root:
        sets[root] = sets[sets[root]]
        root = sets[root]
    sets[member] = root
    return root


@inline
def file_entry(
    entries: np.ndarray, items: np.ndarray, entry: int, key: np.uint32, arc: int, other: int
) -> None:
    at = np.uintp(entry)
    entries[at, 0] = arc
    entries[at, 1] = other
    items[at] = np.uint64(np.uint32(~key)) << np.uint64(ENTRY_BITS) | np.uint64(entry)


@kernel
def file_links(
    keys: np.ndarray,
    edges: np.ndarray,
    pointers: np.ndarray,
    offsets: np.ndarray,
    entry: int,
    entries: np.ndarray,
    items: np.ndarray,
) -> None:
    """File a link for each of the `edges` in a block that straddles a border."""
    for p in range(len(keys)):
        slots = np.int64(edges[p])
        while slots:
            q = p + offsets[trailing_zeros(slots)]
            arc, other_arc = entries[~pointers[p], 0], entries[~pointers[q], 0]
            file_entry(entries, items, entry, keys[p], arc, ~other_arc)
            entry += 1
            slots &= slots - 1


@kernel
def _thread_entries(
    items: np.ndarray,
    entries: np.ndarray,
    sets: np.ndarray,
    lowest: np.ndarray,
    lowest_key: np.ndarray,
) -> None:
    """Highest first, hang each entry below the lowest entry so far of the arcs that it touches."""
    for i in range(len(items)):
        _prefetch_entry(entries, items[np.uintp(min(i + LOOKAHEAD, len(items) - 1))])
        item = items[i]
        entry, key = np.uint32(item & ENTRY_MASK), np.uint32(~item >> ENTRY_BITS)
        root = find_root(sets, np.uint32(entries[entry, 0]))
        last_pixel = entries[entry, 1]
        if last_pixel < 0:
            other = find_root(sets, np.uint32(~last_pixel))
            last_pixel = np.int32(-1)  # a link has no pixel of its own
            if other != root:
                root, other = min(root, other), max(root, other)
                sets[other] = root
                last_pixel = _hang(entries, lowest[other], lowest_key[other] == key, entry)
        last_above = _hang(entries, lowest[root], lowest_key[root] == key, entry)
        entries[entry, 0] = max(last_pixel, last_above)
        entries[entry, 1] = GROUND
        lowest[root], lowest_key[root] = entry, key


@inline
def _hang(entries: np.ndarray, above: np.uint32, same_key: bool, entry: np.uint32) -> np.int32:
    """Put `entry` below `above`. If they are one node, hand down its last pixel so far."""
    last_pixel = entries[above, 0]
    same_node = -np.int32(same_key)  # a mask, because ties are too erratic to branch on
    entries[above, 0] = last_pixel | same_node
    entries[above, 1] = entry
    return np.int32(last_pixel | ~same_node)


@inline
def _prefetch_entry(entries: np.ndarray, item: np.uint64) -> None:
    prefetch(entries, 2 * np.int64(item & ENTRY_MASK))


@kernel
def _resolve_entries(items: np.ndarray, entries: np.ndarray) -> None:
    """Lowest first, so that the entry below is resolved already."""
    for i in range(len(items) - 1, -1, -1):
        _prefetch_entry(entries, items[np.uintp(max(i - LOOKAHEAD, 0))])
        entry = np.uint32(items[np.uintp(i)] & ENTRY_MASK)
        same_node, below = entries[entry, 0] < 0, np.uint32(entries[entry, 1])
        entries[entry, 0] = entries[below if same_node else entry, 0]
        entries[entry, 1] = entries[below, np.uintp(same_node)]


@kernel
def flatten(parent: np.ndarray, row_starts: np.ndarray, width: int, entries: np.ndarray) -> None:
    """In the rows of one tile, replace each reference to an entry by the pixel that it means."""
    for start in row_starts:
        row = parent[start : start + width]
        lowest = np.int32(0)
        for x in range(len(row)):
            lowest = min(lowest, row[x])
        if lowest == 0:  # as most rows are, above a floor
            continue
        for x in range(len(row)):
            # A finished pointer looks up GROUND, whose -1 loses to it: no branch to mispredict.
            entry = np.uint32(max(~row[x], np.int32(GROUND)))
            is_representative = entries[entry, 0] == start + x
            row[x] = max(row[x], entries[entry, np.uintp(is_representative)])
