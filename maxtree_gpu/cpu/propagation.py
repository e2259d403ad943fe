"""The front that turns a tree of shapes into a max-tree.

It moves on the grid of *faces*: pixels, the edges between them and the corners between those. A
face spans the levels of the pixels that it touches, so the image is continuous and level lines
never cross (Géraud, Carlinet, Crozet and Najman, "A Quasi-linear Algorithm to Compute the Tree of
Shapes of n-D Images", 2013).
"""

from __future__ import annotations

import numpy as np

from maxtree_gpu.jit import inline, kernel

END, UNSEEN = -1, -2


def propagate(ranks: np.ndarray) -> np.ndarray:
    """For each face, as uint32, how often the front had changed level when it got there.

    `ranks` is a uint32 image whose outermost pixels all hold one value, where the front starts.
    """
    height, width = ranks.shape
    faces = np.zeros((2 * height - 1, 2 * width - 1), np.int32)
    faces[1:-1, 1:-1] = UNSEEN
    queues = np.full(int(ranks.max()) + 1, END, np.int32)
    higher, lower = np.empty((2, len(queues) + 1), np.int64)
    _propagate(ranks, faces.reshape(-1), queues, higher, lower)
    return faces.view(np.uint32)


@kernel
def _propagate(
    ranks: np.ndarray, faces: np.ndarray, queues: np.ndarray, higher: np.ndarray, lower: np.ndarray
) -> None:
    """Each level has a queue, a list linked through `faces`: a face holds its link until its turn.

    The other levels with faces waiting are in two heaps, those above the front's and, negated,
    those below it.
    """
    stride = 2 * ranks.shape[1] - 1
    level, step = np.int64(ranks[0, 0]), 0
    higher[0] = lower[0] = 0
    queues[level], faces[stride + 1] = stride + 1, END
    while True:
        face = queues[np.uintp(level)]
        if face == END:
            if higher[0] == 0 and lower[0] == 0:
                return
            level = _pop(higher) if higher[0] else -_pop(lower)
            step += 1
            continue
        queues[np.uintp(level)], faces[np.uintp(face)] = faces[np.uintp(face)], step
        y = np.int64(np.uint32(face) // np.uint32(stride))
        x = face - y * stride
        for dy, dx in ((-1, 0), (1, 0), (0, -1), (0, 1)):
            neighbour = np.uintp(face + dy * stride + dx)
            if faces[neighbour] == UNSEEN:
                nearest = _nearest_level(ranks, y + dy, x + dx, level)
                waiting = queues[np.uintp(nearest)]
                faces[neighbour], queues[np.uintp(nearest)] = waiting, neighbour
                if (waiting == END) & (nearest != level):
                    heap, value = (higher, nearest) if nearest > level else (lower, -nearest)
                    _push(heap, value)


@inline
def _nearest_level(ranks: np.ndarray, y: int, x: int, level: int) -> int:
    """The level nearest to `level` among those that the face spans."""
    top, bottom = np.uintp(y >> 1), np.uintp((y + 1) >> 1)
    left, right = np.uintp(x >> 1), np.uintp((x + 1) >> 1)
    a, b, c, d = ranks[top, left], ranks[top, right], ranks[bottom, left], ranks[bottom, right]
    return min(max(level, min(a, b, c, d)), max(a, b, c, d))


@inline
def _push(heap: np.ndarray, value: int) -> None:
    """A binary min-heap that starts at index 1; `heap[0]` is its size."""
    heap[0] += 1
    at = heap[0]
    while at > 1 and heap[at >> 1] > value:
        heap[at] = heap[at >> 1]
        at >>= 1
    heap[at] = value


@inline
def _pop(heap: np.ndarray) -> int:
    least, last = heap[1], heap[heap[0]]
    heap[0] -= 1
    at = 1
    while 2 * at <= heap[0]:
        child = 2 * at + (heap[2 * at + 1] < heap[2 * at])  # at worst `last`, in its old place
        if heap[child] >= last:
            break
        heap[at], at = heap[child], child
    heap[at] = last
    return least
