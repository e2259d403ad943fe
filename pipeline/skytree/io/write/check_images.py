"""Images of a whole tile with its WCS, written piece by piece."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
from astropy.io import fits

from skytree import __version__
from skytree.core.pixels import Window
from skytree.io.tables.catalog import FITS_BLOCK, printable


def write_image(
    path: Path,
    shape: tuple[int, int],
    dtype: np.dtype,
    pieces: Iterable[tuple[Window, np.ndarray]],
    wcs: fits.Header | None,
    cards: Mapping[str, str],
) -> None:
    """Write the pieces, which partition the image, holding only one of them at a time."""
    header = fits.PrimaryHDU(np.zeros((1, 1), dtype)).header
    header["NAXIS2"], header["NAXIS1"] = shape
    header.extend(wcs or ())
    header["CREATOR"] = f"skytree {__version__}"
    header.update({key: printable(text) for key, text in cards.items() if text})

    stored = dtype.newbyteorder(">")
    with path.open("wb") as file:
        start = file.write(header.tostring().encode())
        for window, pixels in pieces:
            pixels = pixels.astype(stored, order="C")
            runs = pixels.reshape(1, -1) if window.shape[1] == shape[1] else pixels
            for y, run in enumerate(runs, start=window.y0):
                file.seek(start + (y * shape[1] + window.x0) * stored.itemsize)
                file.write(run.data)
        end = start + shape[0] * shape[1] * stored.itemsize
        file.seek(end)
        file.write(bytes(-end % FITS_BLOCK))
