"""A tile summed up in cells of 32×32 pixels, from which its sky and noise are judged."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from maxtree_gpu.backend import Array, Backend
from maxtree_gpu.kernels import Kernels, fill_records
from skytree.core.pixels import Pixels, PixelSource, Window
from skytree.science.image.transfer import or_empty, to_device

KERNELS = Kernels(__file__)
Mend = Callable[[Pixels, Window, Backend], Pixels]  # takes out what is known to be wrong
CELL = 32
STRIP_PIXELS, STRIP_ROWS = 1 << 23, 64  # read at a time, in a multiple of so many rows


def strips(shape: tuple[int, int]) -> Iterator[Window]:
    """A tile in whole rows of cells, as many at a time as are to be read."""
    return Window.whole(shape).split(
        STRIP_ROWS * max(STRIP_PIXELS // (STRIP_ROWS * shape[1]), 1), shape[1]
    )


def summarise(
    source: PixelSource,
    backend: Backend,
    mask_of: Callable[[Pixels, Window], Array] | None = None,
    mend: Mend | None = None,
) -> np.ndarray:
    """A `Cell` of cells.cpp for each cell. Pixels that `mask_of` calls blank are left out."""
    parts = []
    for strip in strips(source.shape):
        pixels = to_device(source.read(strip), backend)
        weight = or_empty(pixels.weight, np.float32, backend)
        mask = or_empty(mask_of and mask_of(pixels, strip), np.uint8, backend)
        rows, columns = (-(-side // CELL) for side in strip.shape)
        given = (mend(pixels, strip, backend) if mend else pixels).data, weight, mask
        parts.append(
            fill_records(backend, KERNELS.summarise, rows * columns, (rows, columns), *given)
        )
    return np.concatenate(parts)
