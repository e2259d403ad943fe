"""The user's own image of the PSF."""

from __future__ import annotations

import tempfile
from pathlib import Path

import numpy as np

from skytree.core.errors import SkytreeError
from skytree.core.pixels import Window
from skytree.io.fits.plane import Plane
from skytree.io.fits.structure import scan
from skytree.io.source import open_tile
from skytree.io.tile import Tile

MAX_PSF_SIDE = 1025
MIN_PSF_SIDE = 3
CORE_LEVEL = 0.2  # of the peak: the light above it gives the centre
OFF_CENTRE = 0.2  # pixels; a smaller offset is the shape of the PSF, and not worth resampling
# An oversampled model usually comes with its copy in the detector's own pixels.
PREFERRED_HDUS = ("DET_DIST", "DET_SAMP", "PSF")


def read_psf(path: Path) -> np.ndarray:
    """The PSF with odd sides and a sum of one, its peak on the central pixel."""
    file = scan(path)
    if not file.images:
        raise SkytreeError(f"{path}: `psf.image` must be an image; a PSFEx model is a table")
    named = (hdu for name in PREFERRED_HDUS for hdu in file.images if hdu.name == name)
    hdu = next(named, file.images[0])
    if hdu.planes > 1 or not MIN_PSF_SIDE <= min(hdu.shape) <= max(hdu.shape) <= MAX_PSF_SIDE:
        raise SkytreeError(
            f"{path}: `psf.image` must be one image of {MIN_PSF_SIDE} to {MAX_PSF_SIDE} pixels "
            f"a side, not {' x '.join(map(str, hdu.lengths))}"
        )
    if (factor := hdu.header.optional_number("OVERSAMP") or 1) != 1:
        raise SkytreeError(f"{path}: is oversampled {factor:g} times; bin it to the tile's pixels")
    tile = Tile("psf", Plane.of(file, hdu), zero_is_blank=False)
    with tempfile.TemporaryDirectory() as scratch, open_tile(tile, Path(scratch)) as source:
        return normalised_psf(source.read(Window.whole(tile.shape)).data, str(path))


def normalised_psf(pixels: np.ndarray, name: str) -> np.ndarray:
    """As `read_psf` gives it, from the pixels of the file or argument with this name."""
    psf = np.nan_to_num(pixels.astype(np.float64))
    if not psf.sum() > 0:
        raise SkytreeError(f"{name}: the PSF's pixels do not sum to a positive number")
    psf = _centred(psf)
    return psf / psf.sum()


def _centred(psf: np.ndarray) -> np.ndarray:
    """Pad with zeros to put the peak in the middle; a peak between pixels is shifted onto one."""
    from scipy import ndimage

    peak = np.unravel_index(psf.argmax(), psf.shape)
    reach = [max(at, size - 1 - at) for at, size in zip(peak, psf.shape, strict=True)]
    half = int(max(reach))
    psf = np.pad(
        psf, [(half - at, half - (size - 1 - at)) for at, size in zip(peak, psf.shape, strict=True)]
    )
    core = np.maximum(psf - CORE_LEVEL * psf.max(), 0)
    offset = half - np.array(ndimage.center_of_mass(core))
    return ndimage.shift(psf, offset, order=5) if np.abs(offset).max() > OFF_CENTRE else psf
