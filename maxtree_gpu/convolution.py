"""The smoothing that often comes before a tree, done where the tree will be built."""

from __future__ import annotations

import numpy as np

from maxtree_gpu.backend import Array, Device, to_host
from maxtree_gpu.placement import Placement, check_size, checked_image


def convolve(image: Array, taps: Array, *, device: Device = "auto") -> Array:
    """Filter a 2-D image along both axes with an odd number of symmetric `taps`, in float32.

    The image is 0 beyond its edges. The result stays on the device, and has the same bits on all.
    """
    image = checked_image(image, ndims=(2,))
    check_size(image.size)
    taps = to_host(taps).astype(np.float32)
    if taps.ndim != 1 or len(taps) % 2 == 0 or not np.allclose(taps, taps[::-1], atol=0):
        raise ValueError("taps must be an odd number of weights, symmetric about the middle one")
    taps[: len(taps) // 2] = taps[: len(taps) // 2 : -1]  # to the bit
    placement = Placement.of(image, device)
    return placement.backend.convolve(placement.take(image).astype(np.float32, copy=False), taps)
