"""A window of a tile as the science sees it: sky-subtracted, in units of the noise, on a device."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from skytree.core.pixels import Window

if TYPE_CHECKING:
    from maxtree_gpu.backend import Array, Backend

BLANK, SATURATED, COSMIC = 1, 2, 4  # the bits of a mask; science/image/mask.h has them too


@dataclass(frozen=True)
class Exposure:
    """Three planes of the window's shape, which are `backend`'s arrays.

    image: float32. A masked pixel holds a value interpolated from the light around it, or zero.
    weight: float32, the inverse variance of the sky alone; zero on a masked pixel.
    mask: uint8.
    inverse_gain: the variance that one unit of a source's light adds.
    """

    window: Window
    backend: Backend
    image: Array
    weight: Array
    mask: Array
    inverse_gain: float

    def mask_at(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return nearest(self.mask, x, y, self.backend)


def nearest(plane: Array, x: np.ndarray, y: np.ndarray, backend: Backend) -> np.ndarray:
    """A device's plane at the pixels nearest to these places, on the host."""
    places = np.floor(np.array([y, x]) + 0.5).astype(int)
    pixels = np.ravel_multi_index(tuple(places), plane.shape, mode="clip")
    return backend.to_host(plane.reshape(-1).take(backend.asarray(pixels)))
