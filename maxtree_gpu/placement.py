"""Check a caller's image, put it on the device, and hand results back in the caller's kind."""

from __future__ import annotations

import importlib
import operator
from dataclasses import dataclass

import numpy as np

from maxtree_gpu.backend import MAX_PIXELS, Array, Backend, Device, is_on_gpu, resolve, to_device

CONNECTIVITIES = {2: (4, 8), 3: (6, 26)}  # by dimension, the default first
MIN_GPU_PIXELS = 512 * 512  # on a smaller host image, a card's launches cost more than it saves


@dataclass(frozen=True)
class Placement:
    """Where a tree is computed, and where its caller keeps arrays."""

    backend: Backend
    caller_on_gpu: bool

    @classmethod
    def of(cls, image: Array, device: Device) -> Placement:
        on_gpu = is_on_gpu(image)
        too_small = device == "auto" and not on_gpu and image.size < MIN_GPU_PIXELS
        return cls(resolve("cpu" if too_small else device), on_gpu)

    def take(self, array: Array) -> Array:
        return to_device(array, self.backend)

    def give(self, array: Array) -> Array:
        if self.caller_on_gpu:
            return importlib.import_module("cupy").asarray(array)
        return self.backend.to_host(array)


def checked_image(image: Array, ndims: tuple[int, ...]) -> Array:
    """`image` as an array of real numbers that can be indexed. Its pixels are not read."""
    if np.ma.is_masked(image):
        raise ValueError("the image has masked pixels; fill them, with NaN or its lowest value")
    if not is_on_gpu(image):
        image = np.asarray(image)
    elif not isinstance(image.dtype, np.dtype):
        image = importlib.import_module("cupy").asarray(image)
    if image.dtype.kind not in "buif":
        raise TypeError(f"the image must hold real numbers, not {image.dtype}")
    if image.ndim not in ndims:
        wanted = " or ".join(f"{ndim}-D" for ndim in ndims)
        raise ValueError(f"the image must be {wanted}, not of shape {image.shape}")
    if image.size == 0:
        raise ValueError(f"the image is empty: its shape is {image.shape}")
    return image


def check_size(pixels: int, what: str = "the image") -> None:
    if pixels > MAX_PIXELS:
        raise ValueError(
            f"{what} has {pixels:,} pixels, and a tree can index at most {MAX_PIXELS:,}; "
            "cut the image into smaller ones"
        )


def checked_connectivity(connectivity: int | None, ndim: int) -> int:
    faces, corners = CONNECTIVITIES[ndim]
    if connectivity not in (None, faces, corners):
        raise ValueError(
            f"connectivity must be {faces} or {corners} in {ndim}-D, not {connectivity!r}"
        )
    return int(connectivity or faces)


def check_threads(threads: int | None) -> None:
    if threads is not None and operator.index(threads) < 1:
        raise ValueError(f"threads must be at least 1, or None for all, not {threads}")
