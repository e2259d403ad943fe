"""The smoothing that often comes before a tree, done where the tree will be built."""

from __future__ import annotations

import numpy as np

from maxtree_gpu.backend import Array, Backend, Device, to_host
from maxtree_gpu.kernels import Kernels
from maxtree_gpu.placement import Placement, check_size, checked_image

KERNELS = Kernels(__file__)

PATCH_ALONG_X, PATCH_ALONG_Y = (1, 32), (2, 32)  # the shapes of the kernels' items
CACHE_LINE = 16  # pixels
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
    result = backend.xp.empty(image.shape, np.float32)
    if backend.name == "cpu":
        band = max(BAND_PIXELS // width, 2 * radius, 1)
        smoothed = _staggered_rows(min(band + 2 * radius, height), width)
    else:
        band, smoothed = height, backend.xp.empty(image.shape, np.float32)

    held = range(0)  # the image's rows that are in `smoothed`
    for top in range(0, height, band):
        needed = range(max(top - radius, 0), min(top + band + radius, height))
        if kept := held.stop - needed.start:
            smoothed[:kept] = smoothed[len(held) - kept : len(held)]
        if len(fresh := image[held.stop : needed.stop]):
            items = _patches(fresh, PATCH_ALONG_X)
            backend.run(KERNELS.filter_rows, items, fresh, half, smoothed[kept : len(needed)])
        held, filtered = needed, result[top : top + band]
        arguments = smoothed[: len(held)], top - held.start, half, filtered
        backend.run(KERNELS.filter_columns, _patches(filtered, PATCH_ALONG_Y), *arguments)
    return result


def _patches(plane: Array, patch: tuple[int, int]) -> int:
    return -(-plane.shape[0] // patch[0]) * -(-plane.shape[1] // patch[1])


def _staggered_rows(height: int, width: int) -> np.ndarray:
    """Rows of an odd number of whole cache lines, so that a column's do not evict each other."""
    pitch = (-(-width // CACHE_LINE) | 1) * CACHE_LINE
    room = np.empty(height * pitch + CACHE_LINE, np.float32)
    first = -room.ctypes.data // room.itemsize % CACHE_LINE
    return room[first : first + height * pitch].reshape(height, pitch)
