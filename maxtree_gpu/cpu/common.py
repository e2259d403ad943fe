"""The caller's side of common.h."""

from __future__ import annotations

import numpy as np

VECTOR = 8  # items: an array that is read or written a vector at a time needs this many to spare


def untyped(array: np.ndarray) -> tuple[np.ndarray, int]:
    """A contiguous array's bytes, and how many make an item: one kernel then serves all types."""
    return array.reshape(-1).view(np.uint8), array.itemsize
