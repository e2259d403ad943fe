"""The smoothing that often comes before a tree, done where the tree will be built."""

from __future__ import annotations

import numpy as np

from maxtree_gpu.backend import Array, Backend, Device, to_host
from maxtree_gpu.kernels import Kernels
from maxtree_gpu.placement import Placement, check_size, checked_image

KERNELS = Kernels(__file__)

PIECE = 32  # pixels of a row to an item
SPARE_COLUMNS = 16  # between the passes, lest a column's pixels compete for one set of the cache
BAND_PIXELS = 2**17  # a CPU filters this many at a time, so that they stay in its L2 cache


def convolve(image: Array, taps: Array, *, device: Device = "auto") -> Array:
    """Filter a 2-D image along both axes with an odd number of symmetric `taps`, in float32.

    The image is 0 beyond its edges. The result stays on the device, and has the same bits on all.
    With 2r + 1 taps, the pass along x and then the one along y are each exactly

        out = taps[r] * v[i]
        for k in 1, ..., r:  out = out + taps[r + k] * (v[i - k] + v[i + k])

    with every operation rounded to nearest, no fused multiply-add, and denormals kept.
    """
    image = checked_image(image, ndims=(2,))
    check_size(image.size)
    taps = to_host(taps).astype(np.float32)
    if taps.ndim != 1 or len(taps) % 2 == 0 or not np.allclose(taps, taps[::-1], atol=0):
        raise ValueError("taps must be an odd number of weights, symmetric about the middle one")
    placement = Placement.of(image, device)
    image = placement.take(image).astype(np.float32, copy=False)
    return _filter(placement.backend, image, placement.take(taps[len(taps) // 2 :]))


def _filter(backend: Backend, image: Array, half: Array) -> Array:
    (height, width), radius = image.shape, len(half) - 1
    band = max(BAND_PIXELS // width, 8 * radius, 1) if backend.name == "cpu" else height
    result = backend.xp.empty(image.shape, np.float32)
    room = min(band + 2 * radius, height), width + SPARE_COLUMNS * (width >= 8 * SPARE_COLUMNS)
    between, pieces = backend.xp.empty(room, np.float32), -(-width // PIECE)
    for top in range(0, height, band):
        first = max(top - radius, 0)
        rows, filtered = image[first : top + band + radius], result[top : top + band]
        smoothed = between[: len(rows)]
        backend.run(KERNELS.filter_rows, len(rows) * pieces, rows, half, smoothed)
        items = len(filtered) * pieces
        backend.run(KERNELS.filter_columns, items, smoothed, top - first, half, filtered)
    return result
