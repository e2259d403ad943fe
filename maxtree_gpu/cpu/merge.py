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
    once resolved   its representative       the representative of its parent

Until the flatten, a pixel that must point to a boundary node holds ~(that node's entry).

Numba makes every signed index pay for a test of its sign, hence the casts to `np.uintp`.
"""

from __future__ import annotations

import threading

import numpy as np

from maxtree_gpu.backend import MAX_PIXELS
from maxtree_gpu.jit import inline, kernel, trailing_zeros

GROUND = 0  # the entry below all others: the pixels of key 0, if there are any
SAME_NODE = -2  # in place of a last pixel: the next entry below has the same key
ENTRY_BITS = 32  # a sort item is the complemented key, then the entry's number
ENTRY_MASK = 2**ENTRY_BITS - 1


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

    @property
    def filed(self) -> np.ndarray:
        """The sort items, to be sorted in place before `resolve`."""
        return self.items[GROUND + 1 : self.entry_count]

    def resolve(self, ground_pixel: int) -> None:
        sets = np.arange(self.arc_count, dtype=np.uint32)
        lowest = np.full(self.arc_count, GROUND, np.uint32)
        lowest_key = np.zeros(self.arc_count, np.uint32)
        _thread_entries(self.filed, self.entries, sets, lowest, lowest_key)
        self.entries[GROUND] = ground_pixel, -1
        _resolve_entries(self.filed, self.entries)


@inline
def find_root(sets: np.ndarray, member: np.unsignedinteger) -> np.unsignedinteger:
    """Union-find with path splitting. A root and its children take the same, predictable, path."""
    root = sets[member]
    while sets[root] != root:
        sets[member] = sets[root]
        member, root = root, sets[root]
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
    for item in items:
        entry, key = np.uint32(item & ENTRY_MASK), np.uint32(~item >> ENTRY_BITS)
        root = find_root(sets, np.uint32(entries[entry, 0]))
        last_pixel = entries[entry, 1]
        if last_pixel < 0:
            other = find_root(sets, np.uint32(~last_pixel))
            last_pixel = np.int32(-1)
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
    entries[above, 0] = np.int32(SAME_NODE) if same_key else last_pixel
    entries[above, 1] = entry
    return last_pixel if same_key else np.int32(-1)


@kernel
def _resolve_entries(items: np.ndarray, entries: np.ndarray) -> None:
    """Lowest first, so that the entry below is resolved already."""
    for i in range(len(items) - 1, -1, -1):
        entry = np.uint32(items[np.uintp(i)] & ENTRY_MASK)
        last_pixel, below = entries[entry, 0], np.uint32(entries[entry, 1])
        same_node = last_pixel == SAME_NODE
        representative_below = entries[below, 0]
        entries[entry, 0] = representative_below if same_node else last_pixel
        entries[entry, 1] = entries[below, np.uintp(same_node)]


@kernel
def flatten(parent: np.ndarray, row_starts: np.ndarray, width: int, entries: np.ndarray) -> None:
    """In the rows of one tile, replace each reference to an entry by the pixel that it means."""
    for start in row_starts:
        row = parent[start : start + width]
        for x in range(len(row)):
            pointer = row[x]
            pending = pointer >> 31  # all ones or all zeros: a branch would be mispredicted
            entry = np.uintp(~pointer & pending)
            is_representative = entries[entry, 0] == start + x
            row[x] = entries[entry, np.uintp(is_representative)] & pending | pointer & ~pending
