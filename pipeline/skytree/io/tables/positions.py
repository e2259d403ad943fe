"""The user's table of positions, for forced photometry."""

from __future__ import annotations

import math
import re
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from skytree.config.table import column_key, parse_table
from skytree.config.text import quoted, read_text
from skytree.core.errors import SkytreeError
from skytree.io.fits.structure import PACKINGS, reading, scan
from skytree.io.tables.rows import read_rows, write_rows

MAX_TEXT_BYTES = 64 << 20
MAX_FITS_BYTES = 1 << 30
SKY_COLUMNS = (
    *(("ra", "dec"), ("ra_deg", "dec_deg"), ("radeg", "decdeg"), ("ra_icrs", "de_icrs")),
    *(("raj2000", "dej2000"), ("raj2000", "decj2000"), ("ra_j2000", "dec_j2000")),
    *(("alphawin_j2000", "deltawin_j2000"), ("alpha_j2000", "delta_j2000")),
)
FIRST_PIXEL = {("x", "y"): 0, ("xwin_image", "ywin_image"): 1, ("x_image", "y_image"): 1}
ID_COLUMNS = ("id", "name", "source_id", "objid", "object", "number")
SEXAGESIMAL = re.compile(r"([+-]?)(\d+)[:hd° ] *(\d+)[:m'′ ] *(\d+\.?\d*)[s\"″]?")


@dataclass(frozen=True)
class Positions:
    """ICRS degrees or else pixels, with the table's own ids as text (or row numbers from 1)."""

    ids: np.ndarray
    origin: str = ""
    ra: np.ndarray | None = None
    dec: np.ndarray | None = None
    x: np.ndarray | None = None
    y: np.ndarray | None = None

    def save(self, path: Path) -> None:
        write_rows(path, {k: v for k, v in vars(self).items() if isinstance(v, np.ndarray)})

    @classmethod
    def load(cls, path: Path) -> Positions:
        columns: dict[str, Any] = {name: values.copy() for name, values in read_rows(path).items()}
        return cls(**columns)


@dataclass(frozen=True)
class _Table:
    columns: dict[str, Any]
    places: list[str] | None = None  # for messages; a FITS table's are its row numbers
    decimal_comma: bool = False


def read_positions(path: Path) -> Positions:
    """Read a CSV or FITS table that has `ra` and `dec`, or `x` and `y`."""
    with reading(path) as stream:
        is_fits = stream.read(8).startswith((b"SIMPLE", *(mark for mark, _ in PACKINGS.values())))
    table = _fits_table(path) if is_fits else _text_table(path)
    if table is None:
        raise SkytreeError(f"{path}: has no columns headed `ra` and `dec`, or `x` and `y`")
    sky, pixels = _pair(SKY_COLUMNS, table.columns), _pair(FIRST_PIXEL, table.columns)
    values: dict[str, Any] = {}
    if sky:
        values["ra"] = _numbers(path, table, sky[0], limit=360, sexagesimal=15) % 360
        values["dec"] = _numbers(path, table, sky[1], limit=90, sexagesimal=1)
    if pixels:
        values["x"], values["y"] = (_numbers(path, table, k) - FIRST_PIXEL[pixels] for k in pixels)
    if not (count := len(next(iter(values.values())))):
        raise SkytreeError(f"{path}: the table has no rows")
    ids = next((table.columns[k] for k in ID_COLUMNS if k in table.columns), range(1, count + 1))
    return Positions(np.array([_id(i) for i in ids]), " and ".join(sky or pixels or ()), **values)


def _id(value: Any) -> str:
    return value.decode("latin-1").strip() if isinstance(value, bytes) else str(value)


def _pair(pairs: Iterable[tuple[str, str]], names: Iterable[str]) -> tuple[str, str] | None:
    return next((pair for pair in pairs if set(pair) <= set(names)), None)


def _has_positions(names: Iterable[str]) -> bool:
    return _pair((*SKY_COLUMNS, *FIRST_PIXEL), names) is not None


def _text_table(path: Path) -> _Table | None:
    def is_header(headings: list[str], _delimiter: str) -> bool:
        return _has_positions([column_key(heading) for heading in headings])

    if not (table := parse_table(read_text(path, MAX_TEXT_BYTES), path, is_header)):
        return None
    keys = [column_key(heading) for heading in table.columns]
    for heading, key in zip(table.columns, keys, strict=True):
        if any(key in pair for pair in (*SKY_COLUMNS, *FIRST_PIXEL)):
            if keys.count(key) > 1:
                raise SkytreeError(f"{path}: two columns are headed `{key}`")
            if re.search(r"[(\[] *(rad|radians?|h|hr|hours?) *[)\]]", heading.lower()):
                raise SkytreeError(f"{path}: {quoted(heading)} must be in degrees")
    columns = {key: [cells[index] for _, cells in table.rows] for index, key in enumerate(keys)}
    return _Table(columns, [f"line {line}" for line, _ in table.rows], table.delimiter != ",")


def _fits_table(path: Path) -> _Table | None:
    from astropy.io import fits

    file = scan(path)
    if file.stored.end > MAX_FITS_BYTES:
        raise SkytreeError(f"{path}: larger than the limit of {MAX_FITS_BYTES >> 30} GiB")
    wanted = {*ID_COLUMNS, *(key for pair in (*SKY_COLUMNS, *FIRST_PIXEL) for key in pair)}
    try:
        with warnings.catch_warnings(action="ignore"), fits.open(path) as hdus:
            for hdu in hdus:
                found = {column_key(c.name): c for c in getattr(hdu, "columns", ())}
                if _has_positions(found):
                    return _Table({k: _column(hdu, c) for k, c in found.items() if k in wanted})
    except Exception as error:  # astropy raises anything from KeyError to TypeError on bad cards
        raise SkytreeError(f"{path}: the table cannot be read ({quoted(error)})") from None
    return None


def _column(hdu: Any, column: Any) -> np.ndarray:
    values = np.array(hdu.data[column.name]).reshape(len(hdu.data))
    unit = (column.unit or "").lower()
    if values.dtype.kind == "f" and unit.startswith(("rad", "h")):
        return np.degrees(values.astype(float)) if unit.startswith("rad") else 15.0 * values
    return values


def _numbers(
    path: Path, table: _Table, key: str, limit: float = 1e9, sexagesimal: float = math.nan
) -> np.ndarray:
    """A column within ±`limit`. `sexagesimal` is the degrees in the first field of `1:02:03`."""
    cells = table.columns[key]
    if isinstance(cells, np.ndarray) and cells.dtype.kind in "fiu":
        values = cells.astype(float)
    else:
        values = np.array([_number(_id(c), table.decimal_comma, sexagesimal) for c in cells], float)
    if (bad := np.flatnonzero(~(np.abs(values) <= limit))).size:
        place = table.places[bad[0]] if table.places else f"row {bad[0] + 1}"
        what = f"degrees within ±{limit:g}" if sexagesimal > 0 else "a number"
        raise SkytreeError(f"{path}, {place}: `{key}` must be {what}, not {quoted(cells[bad[0]])}")
    return values


def _number(text: str, decimal_comma: bool, sexagesimal: float) -> float:
    text = text.replace("\N{MINUS SIGN}", "-").removesuffix("°")
    if decimal_comma:
        text = text.replace(",", ".")
    try:
        return float(text)
    except ValueError:
        if not (parts := SEXAGESIMAL.fullmatch(text)) or max(int(parts[3]), float(parts[4])) > 60:
            return math.nan
    size = int(parts[2]) + int(parts[3]) / 60 + float(parts[4]) / 3600
    return sexagesimal * (-size if parts[1] == "-" else size)
