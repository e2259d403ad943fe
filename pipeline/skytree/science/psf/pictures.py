"""From a `Psf` to pictures of a star."""

from __future__ import annotations

import math

import numpy as np

from skytree.core.psf import PsfPictures
from skytree.science.image.stack import Layer, Recipe
from skytree.science.psf.lookup import node_places, sample_offsets
from skytree.science.psf.profile import Psf, core_sampling

WIDTHS, LEAST_REACH = 12, 24  # how far a picture goes: in PSF widths, and in pixels


def pictures_of(psf: Psf) -> PsfPictures:
    """On a grid that spans the tile, if it varies. The light beyond their edge is left out."""
    count = max(*psf.core.values.shape[:2], 3 if psf.drift[1:].any() else 1)
    x, y = node_places(count, count, psf.tile_shape)
    offsets, oversampling = _sampling(psf.fwhm, psf.reach_at(*psf.middle))
    values = [[psf.light(at, up, offsets, offsets[:, None]) for at in x[0]] for up in y[:, 0]]
    centre = (len(offsets) // 2,) * 2
    return PsfPictures(np.array(values), oversampling, centre, tuple(x[0]), tuple(y[:, 0]))


def pictures_of_sum(recipe: Recipe, shape: tuple[int, int]) -> PsfPictures:
    """A star of no colour in the middle of a sum of bands, which has this shape."""
    offsets, oversampling = _sampling(recipe.fwhm or 1, math.inf)
    x, y = np.meshgrid(shape[1] / 2 + offsets, shape[0] / 2 + offsets)
    values = np.tensordot(recipe.shares, [_star_in(layer, x, y) for layer in recipe.layers], 1)
    return PsfPictures(values[None, None], oversampling, (len(offsets) // 2,) * 2)


def _sampling(fwhm: float, most_reach: float) -> tuple[np.ndarray, int]:
    """The offsets of a picture's samples, and its oversampling."""
    reach, oversampling = min(max(WIDTHS * fwhm, LEAST_REACH), most_reach), core_sampling(fwhm)[1]
    return sample_offsets(math.ceil(reach), oversampling), oversampling


def _star_in(layer: Layer, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """A band's PSF at these places of the first band, for a star at the middle one."""
    if layer.from_first:
        x, y = np.reshape(layer.from_first(x.ravel(), y.ravel()), (2, *x.shape))
    x0, y0 = x.flat[x.size // 2], y.flat[y.size // 2]
    return layer.calibration.psf.light(x0, y0, x - x0, y - y0) * layer.pixel_ratio**2
