"""Catalogs as FITS and Parquet, written a tile at a time so that none is ever whole in memory."""

from __future__ import annotations

import importlib.util
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import numpy as np
from astropy.io import fits

from skytree import __version__
from skytree.catalog.columns import Column, Rows
from skytree.catalog.flags import Flag
from skytree.core.errors import SkytreeError
from skytree.io.fits.units import fits_unit
from skytree.io.write.reopen import reopened

if TYPE_CHECKING:
    from astropy.table import Table

Cards = list[tuple[str, str | float]]

CATALOG_FORMAT = 1
FITS_BLOCK = 2880
FITS_TYPES = {
    "f8": ("D", ">f8"),
    "f4": ("E", ">f4"),
    "i8": ("K", ">i8"),
    "i4": ("J", ">i4"),
    "i2": ("I", ">i2"),
    "bool": ("L", "i1"),
}
ROWS_AT_A_TIME = 2048  # few enough to stay in the cache while columns are interleaved


def write_fits(
    path: Path,
    columns: Sequence[Column],
    parts: Iterable[Rows],
    widths: Mapping[str, int],
    tile_columns: Sequence[Column],
    tiles: Rows,
) -> None:
    """Write the CATALOG table from its parts, then the TILES table.

    widths: the greatest `text_widths` of the parts.
    """
    cards: Cards = [("EXTNAME", "CATALOG"), ("RADESYS", "ICRS")]
    for flag in Flag:
        bit = flag.bit_length() - 1
        cards += [(f"FLAG{bit}", str(flag.name)), (f"FLAGD{bit}", flag.meaning)]
    with new_fits(path) as file:
        write_table(file, columns, parts, widths, cards)
        write_table(file, tile_columns, [tiles], text_widths(tiles), [("EXTNAME", "TILES")])


@contextmanager
def new_fits(path: Path) -> Iterator[BinaryIO]:
    """A file with its primary header, for `write_table` to add to."""
    primary = fits.PrimaryHDU().header
    primary["EXTEND"] = True
    primary["CREATOR"] = f"skytree {__version__}"
    primary["SKYTFMT"] = CATALOG_FORMAT, "version of the catalog's layout"
    with path.open("wb") as file:
        file.write(primary.tostring().encode())
        yield file


def read_table(path: Path, name: str, rows: slice | None = None) -> Table:
    """One table or some of its rows, with text as `str`, nulls masked and columns described."""
    from astropy.table import Table

    with reopened(path, name, memmap=rows is not None) as hdu:
        if rows is not None:
            hdu = fits.BinTableHDU(hdu.data[rows].copy(), hdu.header)
        table = Table.read(hdu, unit_parse_strict="silent")
    for number, column in enumerate(table.itercols(), start=1):
        column.description = table.meta.pop(f"TCOMM{number}", None)
    return table


def first_ids(path: Path, counts: Sequence[int]) -> list[int]:
    """The id of each tile's first row, given how many rows each has; 0 for one that has none."""
    starts = itertools.accumulate(counts, initial=0)
    with reopened(path, "CATALOG", memmap=True) as hdu:
        ids = hdu.data["id"]
        return [int(ids[at]) if count else 0 for at, count in zip(starts, counts, strict=False)]


def require_parquet() -> None:
    if importlib.util.find_spec("pyarrow") is None:
        raise SkytreeError("output.parquet: needs pyarrow; install it with `pip install pyarrow`")


def write_parquet(path: Path, columns: Sequence[Column], parts: Iterable[Rows]) -> None:
    """Write one row group per part, with each field's unit and meaning as its metadata."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    schema = pa.schema(
        pa.field(
            column.name,
            pa.from_numpy_dtype(np.dtype(column.dtype)),
            metadata={"unit": column.unit, "description": column.meaning},
        )
        for column in columns
    )
    with pq.ParquetWriter(path, schema) as writer:
        for part in parts:
            arrays = [pa.array(part[field.name], field.type, from_pandas=True) for field in schema]
            writer.write_table(pa.Table.from_arrays(arrays, schema=schema))


def text_widths(rows: Rows) -> dict[str, int]:
    """The characters that FITS needs for each column of text."""
    return {name: _encode(v).itemsize for name, v in rows.items() if v.dtype.kind == "U"}


def printable(text: str) -> str:
    """Text as FITS allows it: anything but printable ASCII becomes a backslash escape."""
    return "".join(c if " " <= c <= "~" else c.encode("unicode_escape").decode() for c in text)


def write_table(
    file: BinaryIO,
    columns: Sequence[Column],
    parts: Iterable[Rows],
    widths: Mapping[str, int],
    cards: Cards,
) -> None:
    header, layout = _describe(columns, widths)
    header.extend(cards)
    start = file.tell()
    file.write(header.tostring().encode())
    for part in parts:
        encoded = {column.name: _encode(part[column.name]) for column in columns}
        count = len(encoded[columns[0].name])
        for first in range(0, count, ROWS_AT_A_TIME):
            rows = np.empty(min(ROWS_AT_A_TIME, count - first), layout)
            for name, values in encoded.items():
                rows[name] = values[first : first + ROWS_AT_A_TIME]
            file.write(rows.data)
        header["NAXIS2"] += count
    file.write(bytes(-file.tell() % FITS_BLOCK))
    end = file.tell()
    file.seek(start)
    file.write(header.tostring().encode())
    file.seek(end)


def _describe(columns: Sequence[Column], widths: Mapping[str, int]) -> tuple[fits.Header, np.dtype]:
    """The header of an empty table, and the bytes of a row as they lie in the file."""
    texts = {name: (f"{width}A", f"S{width}") for name, width in widths.items()}
    formats = [texts[c.name] if c.dtype == "str" else FITS_TYPES[c.dtype] for c in columns]
    layout = np.dtype([(c.name, stored) for c, (_, stored) in zip(columns, formats, strict=True)])
    cards = [("XTENSION", "BINTABLE"), ("BITPIX", 8), ("NAXIS", 2), ("NAXIS1", layout.itemsize)]
    cards += [("NAXIS2", 0), ("PCOUNT", 0), ("GCOUNT", 1), ("TFIELDS", len(columns))]
    for number, (column, (form, _)) in enumerate(zip(columns, formats, strict=True), start=1):
        unit, meaning = fits_unit(column.unit), column.meaning
        if column.unit and not unit:
            meaning += f" [{column.unit}]"
        words = {"TTYPE": column.name, "TFORM": form, "TUNIT": unit, "TCOMM": meaning}
        cards += [(f"{key}{number}", printable(text)) for key, text in words.items() if text]
    return fits.Header([*cards, ("LONGSTRN", "OGIP 1.0")]), layout


def _encode(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind == "b":
        return np.where(values, np.int8(ord("T")), np.int8(ord("F")))
    if values.dtype.kind == "U":
        lengths, codes = np.strings.str_len(values), np.ascontiguousarray(values).view(np.uint32)
        if np.count_nonzero(codes - ord(" ") <= ord("~") - ord(" ")) == lengths.sum():
            plain = codes.astype(np.uint8).view(f"S{values.itemsize // 4}")
            return plain.astype(f"S{lengths.max(initial=1)}")
        texts = values.tolist()
        encoded = {text: printable(text).encode() for text in set(texts)}
        return np.array([encoded[text] for text in texts], "S")
    return values
