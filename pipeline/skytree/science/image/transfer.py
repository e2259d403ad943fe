"""Raw pixels on their way to a device."""

from __future__ import annotations

from typing import Any

from maxtree_gpu.backend import Array, Backend, resolve
from skytree.core.pixels import Pixels

HOST = resolve("cpu")


def to_device(pixels: Pixels, backend: Backend) -> Pixels:
    """The same pixels on a device. Their windows are then cut there, and never sent again."""
    planes = pixels.weight, pixels.saturated
    return Pixels(
        backend.asarray(pixels.data), *(p if p is None else backend.asarray(p) for p in planes)
    )


def or_empty(plane: Array | None, dtype: Any, backend: Backend) -> Array:
    """Kernels take an empty plane for one that is absent."""
    return backend.xp.empty((0, 0), dtype) if plane is None else plane
