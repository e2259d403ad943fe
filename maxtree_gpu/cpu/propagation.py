"""The front that turns a tree of shapes into a max-tree.

It moves on the grid of *faces*: pixels, the edges between them and the corners between those. A
face spans the levels of the pixels that it touches, so the image is continuous and level lines
never cross (Géraud, Carlinet, Crozet and Najman, "A Quasi-linear Algorithm to Compute the Tree of
Shapes of n-D Images", 2013).
"""

from __future__ import annotations

import numpy as np

from maxtree_gpu.kernels import Kernels

KERNELS = Kernels(__file__)

END, UNSEEN = -1, -2


def propagate(ranks: np.ndarray) -> np.ndarray:
    """For each face, as uint32, how often the front had changed level when it got there.

    `ranks` is a uint32 image whose outermost pixels all hold one value, where the front starts.
    """
    height, width = ranks.shape
    faces = np.zeros((2 * height - 1, 2 * width - 1), np.int32)
    faces[1:-1, 1:-1] = UNSEEN
    queues = np.full(int(ranks.max()) + 1, END, np.int32)
    heaps = np.empty((2, len(queues) + 1), np.int64)
    KERNELS.propagate(np.ascontiguousarray(ranks), faces.reshape(-1), queues, heaps)
    return faces.view(np.uint32)
