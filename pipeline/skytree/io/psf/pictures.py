"""From the pixels of a given PSF, whatever their source, to `PsfPictures`."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

import numpy as np

from skytree.core.errors import SkytreeError
from skytree.core.psf import PsfPictures

MIN_SIDE, MAX_SIDE, MAX_SAMPLES = 3, 2049, 1 << 25
CORE_LEVEL = 0.2  # of the peak: the light above it gives the centre
OFF_CENTRE = 0.2  # pixels; a smaller offset from the middle is the shape of the PSF


def check_size(shape: Sequence[int], name: str) -> None:
    """Of a picture or a stack of them, in the file or argument with this name."""
    if not (MIN_SIDE <= min(shape[-2:]) <= max(shape[-2:]) <= MAX_SIDE) or (
        not 0 < math.prod(shape) <= MAX_SAMPLES
    ):
        raise SkytreeError(
            f"{name}: a PSF must have {MIN_SIDE} to {MAX_SIDE} pixels a side and at most "
            f"{MAX_SAMPLES:,} in all, not {' x '.join(map(str, shape[::-1]))}"
        )


def pictures_from(
    pixels: np.ndarray,
    oversampling: float,
    name: str,
    x: Iterable[float] = (0.0,),
    y: Iterable[float] = (0.0,),
) -> PsfPictures:
    """Each with a flux of one. `pixels` has a picture for each node, with x the faster."""
    x, y = tuple(x), tuple(y)
    values = np.where(np.isfinite(pixels), pixels, 0).astype(float)
    values = values.reshape(len(y), len(x), *pixels.shape[-2:])
    fluxes = values.sum(axis=(2, 3), keepdims=True) / oversampling**2
    if not (fluxes > 0).all():
        raise SkytreeError(f"{name}: the PSF's pixels do not sum to a positive number")
    values /= fluxes
    centre = _centre(values.mean(axis=(0, 1)), oversampling)
    return PsfPictures(values, oversampling, centre, x, y)


def summed_over_pixels(light: np.ndarray, oversampling: float) -> np.ndarray:
    """An optical model's light in each sample, summed over a pixel around each. Same middle."""
    from scipy.signal import convolve

    side = math.ceil(oversampling)
    box = np.ones(side)
    box[[0, -1]] -= (side - oversampling) / 2
    return convolve(np.nan_to_num(light), np.outer(box, box))


def _centre(picture: np.ndarray, oversampling: float) -> tuple[float, float]:
    """The picture's middle, as in photutils, unless its core is clearly elsewhere."""
    core = np.maximum(picture - CORE_LEVEL * picture.max(), 0)
    centroid = np.tensordot(np.indices(core.shape), core) / core.sum()
    middle = (np.array(core.shape) - 1) / 2
    y, x = centroid if abs(centroid - middle).max() > OFF_CENTRE * oversampling else middle
    return float(x), float(y)
