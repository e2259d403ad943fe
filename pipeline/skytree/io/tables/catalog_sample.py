"""Evenly spaced rows of a catalog, read in a time and memory that do not grow with it."""

from __future__ import annotations

import math
from collections.abc import Collection
from pathlib import Path

import numpy as np
from astropy.io import fits


def sample_rows(
    path: Path, table: str, names: Collection[str], most: int | None = None
) -> tuple[dict[str, np.ndarray], int]:
    """These columns of every nth row, NaN where null, and n: the least that gives `most` rows."""
    with fits.open(path) as hdus:
        hdu = hdus[table]
        layout, count = hdu.columns.dtype.newbyteorder(">"), hdu.header["NAXIS2"]
        start = hdu.fileinfo()["datLoc"]
    step = max(math.ceil(count / most), 1) if most else 1
    records = np.empty(math.ceil(count / step), layout)
    runs = records.view(np.uint8).reshape(len(records) if step > 1 else 1, -1)
    with path.open("rb") as file:
        for number, run in enumerate(runs):
            file.seek(start + number * step * layout.itemsize)
            file.readinto(run.data)
    return {name: _decoded(records[name]) for name in names}, step


def _decoded(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind == "S":
        return np.strings.rstrip(values).astype(str)
    if values.itemsize == 1:
        return values.view(np.uint8) == ord("T")
    return values.astype(values.dtype.newbyteorder("="))
