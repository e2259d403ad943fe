"""A cube of labels, with the WCS of the cube that it labels."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from astropy.io import fits

from skytree import __version__
from skytree.io.tile import Tile


def write_cube(path: Path, labels: np.ndarray, tile: Tile, name: str) -> None:
    small = labels.max(initial=0) <= np.iinfo(np.int16).max
    hdu = fits.PrimaryHDU(labels.astype(np.int16 if small else np.int32))
    for axes in (tile.wcs, tile.spectral):
        if axes is not None:
            hdu.header.update(axes.header())
    if "WCSAXES" in hdu.header:
        hdu.header["WCSAXES"] = labels.ndim
    hdu.header.update(CREATOR=f"skytree {__version__}", EXTNAME=name.upper(), TILE=tile.name)
    hdu.writeto(path)
