"""Filter an image, and turn floats into keys."""

from __future__ import annotations

import numpy as np

from maxtree_gpu.backend import Array
from maxtree_gpu.cuda.runtime import Runtime


def convolve(runtime: Runtime, image: Array, taps: np.ndarray) -> Array:
    height, width = image.shape
    radius = len(taps) // 2
    half = runtime.to_device(taps[radius:])
    for length, stride in ((width, 1), (height, width)):
        filtered = runtime.empty(image.shape, np.float32)
        runtime.for_each("convolve_axis", image.size, image, length, stride, half, radius, filtered)
        image = filtered
    return image


def float_keys(runtime: Runtime, image: Array, floor_key: int) -> Array:
    keys = runtime.empty(image.shape, np.uint32)
    runtime.for_each("float_keys", image.size, image.view(np.uint32), np.uint32(floor_key), keys)
    return keys
