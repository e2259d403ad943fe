"""A PSF that is given as an array, or as a model of photutils."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from maxtree_gpu.backend import to_host
from skytree.core.errors import SkytreeError
from skytree.core.psf import PsfPictures
from skytree.io.memory.containers import unpack
from skytree.io.psf.pictures import check_size, pictures_from

MODEL_OVERSAMPLING = 4
MODEL_REACH, MOST_REACH = 25, 128  # pixels: of a model that holds no picture, and of any


def pictures_of(psf: Any, oversampling: float | None, shape: tuple[int, int]) -> PsfPictures:
    """For a tile of this shape."""
    if {"x_0", "y_0"} <= {*getattr(psf, "param_names", ())}:
        if oversampling:
            raise SkytreeError("settings: `psf.oversampling` is for a picture; a model has its own")
        return _drawn(psf.copy(), shape)
    pixels = to_host(unpack(psf, "psf").array)
    if pixels.ndim != 2:
        raise SkytreeError(f"psf: must be a width or a 2-D image, not of shape {pixels.shape}")
    check_size(pixels.shape, "psf")
    return pictures_from(pixels, oversampling or 1, "psf")


def _drawn(model: Any, shape: tuple[int, int]) -> PsfPictures:
    """At the nodes of its grid, or else in the middle of the tile."""
    nodes = np.array(getattr(model, "grid_xypos", [(shape[1] // 2, shape[0] // 2)]))
    x, y = (np.unique(axis) for axis in nodes.T)
    reach = MODEL_REACH
    if hasattr(model, "oversampling"):
        sides = np.divide(model.data.shape[-2:], model.oversampling)
        reach = min(math.ceil(sides.max() / 2), MOST_REACH)
    steps = np.linspace(-reach, reach, 2 * reach * MODEL_OVERSAMPLING + 1)
    check_size((len(nodes), len(steps), len(steps)), "psf")
    pixels = []
    for model.y_0 in y:
        for model.x_0 in x:
            pixels.append(model(*np.meshgrid(model.x_0.value + steps, model.y_0.value + steps)))
    return pictures_from(np.array(pixels), MODEL_OVERSAMPLING, "psf", x, y)
