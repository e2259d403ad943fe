"""A tile's given PSF, from whichever kind of file `psf.image` names."""

from __future__ import annotations

import math
import tempfile
from collections.abc import Sequence
from pathlib import Path

from skytree.core.errors import SkytreeError
from skytree.core.psf import PsfPictures
from skytree.io.archives.layout import Layout
from skytree.io.fits.header import Header, UnreadableCard
from skytree.io.fits.plane import Plane
from skytree.io.fits.structure import FitsFile, Hdu, scan
from skytree.io.patterns import split_hdu
from skytree.io.psf import grids, psfex
from skytree.io.psf.pictures import check_size, pictures_from, summed_over_pixels
from skytree.io.source import read_cube
from skytree.io.tile import Tile

# WebbPSF's, best first: those with the detector's effects, and of each pair the finer.
PREFERRED_HDUS = ("OVERDIST", "DET_DIST", "OVERSAMP", "DET_SAMP", "PSF")
SCALE_CARDS = ("PIXELSCL", "PIXSCL", "PIXSCALE")  # arcseconds a sample
SCALES_DIFFER = 0.05


def given_psf(tile: Tile, oversampling: float | None) -> tuple[PsfPictures | None, list[str]]:
    """None if the tile has none; and notes. `oversampling` overrides the file's own."""
    if tile.psf_image is None:
        unused = oversampling and not tile.psf_pixels
        return tile.psf_pixels, ["psf.oversampling is of no use without a picture"] * bool(unused)
    path, wanted = split_hdu(tile.psf_image)
    file, notes = scan(path), list[str]()
    hdu = _chosen_hdu(file, wanted, tile, notes)
    try:
        if not hdu.is_image:
            return psfex.read_psfex(file, hdu, tile.shape, oversampling), notes
        check_size((hdu.planes, *hdu.shape), str(path))
        pictures = _read_image(file, hdu, tile, oversampling, notes)
    except UnreadableCard as error:
        raise SkytreeError(f"{path}: {error}") from None
    if oversampling is None:
        notes += _doubts_of_scale(hdu.header, pictures, tile)
    return pictures, notes


def _chosen_hdu(file: FitsFile, wanted: int | str | None, tile: Tile, notes: list[str]) -> Hdu:
    usable = [hdu for hdu in file.hdus if hdu.is_image or hdu.name == psfex.TABLE]
    if not usable:
        raise SkytreeError(f"{file.path}: holds no image and no PSFEx model, for `psf.image`")
    if wanted is not None:
        name = str(wanted).upper().replace(" ", "")
        for hdu in usable:
            if name in (str(hdu.index), hdu.name, f"{hdu.name},{hdu.version}"):
                return hdu
        raise SkytreeError(f"{file.path}: has no PSF in an HDU [{wanted}]")
    best = next((n for n in PREFERRED_HDUS if any(h.name == n for h in usable)), usable[0].name)
    alike = [hdu for hdu in usable if hdu.name == best]
    if len(alike) > 1 and (own := _of_same_detector(alike, tile)):
        return own
    cure = f"choose one, as in `{file.path.name}[{alike[0].index}]`"
    if len(alike) > 1 and best == psfex.TABLE:
        raise SkytreeError(f"{file.path}: its {len(alike)} models match no image's HDUs; {cure}")
    if len(alike if best in PREFERRED_HDUS else usable) > 1:
        notes.append(f"{file.path.name} has several images, and the first is used; {cure}")
    return alike[0]


def _of_same_detector(hdus: Sequence[Hdu], tile: Tile) -> Hdu | None:
    """A file of several detectors has their PSFs in the order of their images."""
    if tile.pixels is None:
        layout = Layout(scan(tile.image.path))
        for images in layout.science, layout.file.images:
            indices = [image.index for image in images]
            if len(indices) == len(hdus) and tile.image.hdu in indices:
                return hdus[indices.index(tile.image.hdu)]
    return None


def _read_image(
    file: FitsFile, hdu: Hdu, tile: Tile, oversampling: float | None, notes: list[str]
) -> PsfPictures:
    header, name = hdu.header, str(file.path)
    if grids.is_stsci(header):
        return grids.read_stsci(file.path, hdu.planes, tile, oversampling)
    with tempfile.TemporaryDirectory() as scratch:
        planes = read_cube(Tile("psf", Plane.of(file, hdu), zero_is_blank=False), Path(scratch))
    oversampling = oversampling or _oversampling(header)
    if grids.is_webbpsf(header):
        return grids.read_webbpsf(planes, header, oversampling, name)
    if len(planes) > 1:
        notes.append(
            f"{file.path.name} gives no places for its {len(planes)} PSFs, so their mean is used"
        )
    picture = planes.mean(axis=0)
    # WebbPSF's single pictures are of the optics, before the pixels gather their light.
    if oversampling > 1 and ("DET_SAMP" in header or hdu.name in ("OVERSAMP", "OVERDIST")):
        picture = summed_over_pixels(picture, oversampling)
    return pictures_from(picture, oversampling, name)


def _oversampling(header: Header) -> float:
    """WebbPSF's OVERSAMP is that of its FFTs, and it leaves DET_SAMP as it was when it rebins."""
    factor = header.number("OVERSAMP", 1)
    if factor != 1 and not grids.is_webbpsf(header):
        factor = header.number("DET_SAMP", factor)
    if not 0.1 <= factor <= 100:
        raise UnreadableCard(f"its header's oversampling is {factor:g}; set `psf.oversampling`")
    return factor


def _doubts_of_scale(header: Header, pictures: PsfPictures, tile: Tile) -> list[str]:
    scale = next(filter(None, map(header.positive, SCALE_CARDS)), None)
    if not (scale and tile.wcs):
        return []
    expected = tile.wcs.pixel_scale / scale
    if abs(math.log(expected / pictures.oversampling)) < SCALES_DIFFER:
        return []
    used = tile.wcs.pixel_scale / pictures.oversampling
    return [
        f"psf.image has pixels of {scale:.3g} arcsec, by its header, but is used at "
        f"{used:.3g}; set psf.oversampling to {expected:.3g}"
    ]
