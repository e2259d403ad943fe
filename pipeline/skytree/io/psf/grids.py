"""Grids of PSFs over a detector: STScI's libraries, WebbPSF's, and those that skytree writes."""

from __future__ import annotations

import re
import tempfile
from pathlib import Path

import numpy as np
from astropy.io import fits

from skytree import __version__
from skytree.core.errors import SkytreeError
from skytree.core.psf import PsfPictures
from skytree.io.fits.header import Header, UnreadableCard
from skytree.io.fits.structure import scan
from skytree.io.psf.pictures import pictures_from
from skytree.io.tile import Tile

FORMAT_CARD, FORMAT = "SKYTPSF", 1
NUMBER = re.compile(r"(?<![\w.])-?\d+\.?\d*")  # but not the 64 of `np.float64(0.5)`
# By how many PSFs a library of several detectors has: the card that names an image's detector,
# and its values in the order of photutils' `detector_id`.
TWO_CHIPS = "CCDCHIP", ("2", "1")
DETECTORS = {
    90: TWO_CHIPS,
    56: TWO_CHIPS,
    36: ("DETECTOR", ("1", "2", "3", "4")),
    200: ("DETECTOR", tuple(f"NRC{module}{chip}" for module in "AB" for chip in "1234")),
}


def is_stsci(header: Header) -> bool:
    return "NXPSFS" in header


def is_webbpsf(header: Header) -> bool:
    return "DET_YX0" in header


def read_stsci(path: Path, count: int, tile: Tile, oversampling: float | None) -> PsfPictures:
    """Of a library with so many PSFs, those of the tile's detector."""
    from photutils.psf import GriddedPSFModel

    detector = _detector(path, *DETECTORS[count], tile) if count in DETECTORS else None
    with tempfile.TemporaryDirectory() as folder:
        # photutils parses a file's name, and refuses some that are not STScI's own.
        (link := Path(folder, "library")).symlink_to(path.absolute())
        try:
            model = GriddedPSFModel.read(str(link), format="stdpsf", detector_id=detector)
        except (ValueError, KeyError, TypeError, OSError, fits.VerifyError) as error:
            raise SkytreeError(f"{path}: cannot be read as an STScI grid: {error}") from None
    x, y = (np.unique(axis) for axis in model.grid_xypos.T)
    return pictures_from(model.data, oversampling or float(model.oversampling[0]), str(path), x, y)


def _detector(path: Path, card: str, names: tuple[str, ...], tile: Tile) -> int:
    name = ""
    if tile.pixels is None:
        file = scan(tile.image.path)
        name = file.full_header(file.hdus[tile.image.hdu]).text(card).upper()
    if name not in names:
        raise SkytreeError(
            f"{path}: holds the PSFs of {len(names)} detectors, and no {card} card of "
            f"{tile.image} says which is its own; give one detector's PSF"
        )
    return names.index(name) + 1


def read_webbpsf(planes: np.ndarray, header: Header, oversampling: float, name: str) -> PsfPictures:
    """A file of `psf_grid`, whose pictures are already summed over pixels, or of `write_grid`."""
    pairs = [NUMBER.findall(header.text(f"DET_YX{k}")) for k in range(len(planes))]
    if odd := [k for k, pair in enumerate(pairs) if len(pair) != 2]:
        raise UnreadableCard(f"the header's DET_YX{odd[0]} is not a place on the detector")
    if (version := header.integer(FORMAT_CARD, 0)) > FORMAT:
        raise SkytreeError(f"{name}: is in format {version}, which needs a later skytree")
    places = np.array(pairs, float).T[:: 1 if version else -1]
    x, y = (np.unique(axis) for axis in places)
    if not len(x) * len(y) == len(planes) == np.unique(places, axis=1).shape[1]:
        raise SkytreeError(f"{name}: its DET_YX cards do not make a rectangular grid")
    planes = planes[np.lexsort(places)]
    pictures = pictures_from(planes, oversampling, name, x, y)
    if not version:
        return pictures
    # Its centre is known, and so is the flux that lies beyond its edge.
    middle = (planes.shape[2] - 1) / 2, (planes.shape[1] - 1) / 2
    values = np.nan_to_num(planes).reshape(pictures.values.shape)
    return PsfPictures(values, oversampling, middle, pictures.x, pictures.y)


def write_grid(path: Path, pictures: PsfPictures) -> None:
    """In WebbPSF's form, but with x before y, since photutils reads the DET_YX cards so."""
    hdu = fits.PrimaryHDU(pictures.values.reshape(-1, *pictures.values.shape[2:]).astype("f4"))
    hdu.header["CREATOR"] = f"skytree {__version__}"
    hdu.header[FORMAT_CARD] = FORMAT, "format of this PSF file"
    hdu.header["OVERSAMP"] = round(pictures.oversampling), "samples along a pixel's side"
    places = ((x, y) for y in pictures.y for x in pictures.x)
    for index, (x, y) in enumerate(places):
        hdu.header[f"DET_YX{index}"] = f"({x:.1f}, {y:.1f})", "(x, y), as photutils reads it"
    hdu.writeto(path)
