"""Streaming passes over an image. Their inner loops are written so that LLVM vectorises them."""

from __future__ import annotations

import numpy as np

from maxtree_gpu.jit import inline, kernel

SIGN = np.uint32(0x8000_0000)
INFINITY = np.uint32(0x7F80_0000)


def float_keys(image: np.ndarray, floor_key: int) -> np.ndarray:
    keys = np.empty(image.shape, np.uint32)
    _float_keys(image.reshape(-1).view(np.uint32), np.uint32(floor_key), keys.reshape(-1))
    return keys


@kernel
def _float_keys(bits: np.ndarray, floor_key: np.uint32, keys: np.ndarray) -> None:
    for i in range(bits.size):
        key = np.uint32(~bits[i]) if bits[i] > SIGN else np.uint32(bits[i] | SIGN)
        is_nan = np.uint32(bits[i] & ~SIGN) > INFINITY
        keys[i] = np.uint32(0) if is_nan | (key < floor_key) else np.uint32(key - floor_key)


def convolve(image: np.ndarray, taps: np.ndarray) -> np.ndarray:
    radius, width = len(taps) // 2, image.shape[1]
    result = np.empty_like(image)
    padded_row = np.zeros(width + 2 * radius, np.float32)
    recent_rows = np.zeros((len(taps), width), np.float32)
    _convolve(image, taps[radius:].copy(), padded_row, recent_rows, result)
    return result


@kernel
def _convolve(
    image: np.ndarray,
    taps: np.ndarray,
    padded_row: np.ndarray,
    recent_rows: np.ndarray,
    result: np.ndarray,
) -> None:
    """Both passes in one sweep: rows filtered along x wait in a ring that stays in the cache."""
    height, radius, ring = len(image), len(taps) - 1, len(recent_rows)
    for y in range(height + radius):
        newest = recent_rows[y % ring]
        if y < height:
            _scale(padded_row[radius:], np.float32(1), image[y])
            _scale(newest, taps[0], image[y])
            for k in range(1, radius + 1):
                _add_pair(newest, taps[k], padded_row[radius - k :], padded_row[radius + k :])
        else:
            for x in range(len(newest)):
                newest[x] = 0
        centre = y - radius
        if centre >= 0:
            _scale(result[centre], taps[0], recent_rows[centre % ring])
            for k in range(1, radius + 1):
                before, after = recent_rows[(centre - k) % ring], recent_rows[(centre + k) % ring]
                _add_pair(result[centre], taps[k], before, after)


@inline
def _scale(out: np.ndarray, tap: np.float32, values: np.ndarray) -> None:
    for x in range(len(values)):
        out[x] = tap * values[x]


@inline
def _add_pair(out: np.ndarray, tap: np.float32, before: np.ndarray, after: np.ndarray) -> None:
    for x in range(len(out)):
        out[x] += tap * (before[x] + after[x])
