"""Pixels of any type as unsigned keys that keep their order, and the way back to levels."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from maxtree_gpu.backend import Array, Backend
from maxtree_gpu.kernels import LANES, Kernels

KERNELS = Kernels(__file__)

SIGN = np.uint32(0x8000_0000)
INTEGERS, FLOATS, RANKS = range(3)


class Scale(NamedTuple):
    """How a kernel finds the level of a key."""

    kind: int
    offset: int = 0  # key + offset is an integer's level, or a float's key under no floor
    levels: Array | None = None  # of ranks


class Encoded(NamedTuple):
    """An image's keys, which share no memory with it, so that it may change under a tree."""

    keys: Array  # uint8, uint16 or uint32; 0 at or below the floor, and for NaN
    decode: Callable[[Array], Array]  # keys to levels of the image's type
    scale: Scale | None = None  # of keys that rise with the pixels


def rounded_floor(floor: float | None, dtype: np.dtype) -> float | None:
    """The floor as pixels of this type meet it. NaN is no floor, as in `fmax`."""
    if floor is None or math.isnan(floor):
        return None
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            return (dtype.type(floor) + 0).item()
    highest = 1 if dtype.kind == "b" else np.iinfo(dtype).max
    if isinstance(floor, int | np.integer):
        return min(int(floor), highest)
    return -math.inf if floor == -math.inf else math.floor(min(float(floor), highest))


def encode(backend: Backend, image: Array, floor: float | None = None) -> Encoded:
    """Keys that rise with the pixels. `floor` has been through `rounded_floor`."""
    if image.dtype.itemsize > 4:
        keys, levels = rank(backend, image, floor)
        return Encoded(keys, lambda keys: levels[keys], Scale(RANKS, levels=levels))
    if image.dtype.kind == "f":
        return _encode_floats(backend, image, floor)
    return _encode_integers(backend, image, floor)


def encode_reversed(backend: Backend, image: Array) -> Encoded:
    """Keys that fall as the pixels rise. NaN keeps key 0, so it stays at the root."""
    keys, decode, _ = encode(backend, _reversed(image))
    return Encoded(keys, lambda keys: _reversed(decode(keys)))


def is_floor_of(floor: float | None, dtype: np.dtype) -> bool:
    """Whether key 0 is at the floor, rather than above one that no pixel of this type can reach."""
    return floor is not None and (dtype.kind == "f" or floor >= _lowest(dtype))


def float_keys(backend: Backend, image: Array, floor_key: int) -> Array:
    """The uint32 keys of a float32 array of any shape, from its bits alone.

    key = 0                    for NaN
          0x80000000           for -0.0
          bits | 0x80000000    if the sign bit is clear
          ~bits                otherwise

    and the result is max(key, floor_key) - floor_key.
    """
    keys, items = backend.xp.empty(image.size, np.uint32), -(-image.size // LANES)
    backend.run(KERNELS.float_keys, items, image.reshape(-1).view(np.uint32), floor_key, keys)
    return keys.reshape(image.shape)


def rank(backend: Backend, image: Array, floor: float | None = None) -> tuple[Array, Array]:
    """Keys that count the distinct values from 1 up, and the level of each key."""
    xp, is_float = backend.xp, image.dtype.kind == "f"
    if floor is None or not is_floor_of(floor, image.dtype):
        ranked, ground = image == image, math.nan if is_float else _lowest(image.dtype)
    else:
        ranked, ground = image > image.dtype.type(floor), floor
    levels, ranks = xp.unique(image[ranked], return_inverse=True)
    if is_float:
        levels[levels == 0] = 0  # not -0.0, whichever the sort put first
    keys = xp.zeros(image.shape, np.uint32)
    keys[ranked] = ranks.reshape(-1) + 1
    return keys, xp.concatenate([backend.asarray(np.array([ground], image.dtype)), levels])


def _lowest(dtype: np.dtype) -> int:
    return 0 if dtype.kind == "b" else int(np.iinfo(dtype).min)


def _encode_integers(backend: Backend, image: Array, floor: float | None) -> Encoded:
    dtype, unsigned = image.dtype, np.dtype(f"u{image.dtype.itemsize}")
    ground = _lowest(dtype) if floor is None else int(max(floor, _lowest(dtype)))
    if ground > _lowest(dtype):
        image = backend.xp.maximum(image, dtype.type(ground))
    offset = np.array(ground, dtype).view(unsigned)[()]  # both ways, the arithmetic wraps around
    keys = image.view(unsigned) - offset
    return Encoded(keys, lambda keys: (keys + offset).view(dtype), Scale(INTEGERS, ground))


def _encode_floats(backend: Backend, image: Array, floor: float | None) -> Encoded:
    dtype, floor_key = image.dtype, 0
    if floor is not None:
        bits = np.float32(floor).view(np.uint32)
        floor_key = int(~bits if bits > SIGN else bits | SIGN)

    def decode(keys: Array) -> Array:
        bits = keys + np.uint32(floor_key)
        flips = bits >> np.uint32(31)  # in place from here on, as fresh pages cost the most
        flips -= np.uint32(1)
        flips |= SIGN  # the sign alone for a positive value, and every bit for a negative one
        bits ^= flips
        return bits.view(np.float32).astype(dtype, copy=False)

    keys = float_keys(backend, image.astype(np.float32, copy=False), floor_key)
    return Encoded(keys, decode, Scale(FLOATS, floor_key))


def _reversed(image: Array) -> Array:
    """An exact map that reverses the order and is its own inverse."""
    if image.dtype.kind != "f":
        return ~image
    if image.dtype != np.float32:
        return 0 - image
    # On the bits, because CuPy's float32 arithmetic flushes denormals to zero.
    bits = image.view(np.uint32)
    flipped = bits ^ SIGN
    flipped *= bits != 0
    return flipped.view(np.float32)
