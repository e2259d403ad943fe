"""The user's table of positions, for forced photometry."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from skytree.config.text import quoted
from skytree.core.errors import SkytreeError
from skytree.io.tables.coordinates import ICRS, degrees_per_unit, frame_of, to_icrs
from skytree.io.tables.rows import read_rows, write_rows
from skytree.io.tables.user_table import UserColumn, UserTable, read_user_table

SKY_COLUMNS = (
    *(("ra", "dec"), ("ra_deg", "dec_deg"), ("radeg", "decdeg"), ("ra_icrs", "de_icrs")),
    *(("raj2000", "dej2000"), ("raj2000", "decj2000"), ("ra_j2000", "dec_j2000")),
    *(("alphawin_j2000", "deltawin_j2000"), ("alpha_j2000", "delta_j2000")),
    *(("ra_icrs", "dec_icrs"), ("radeg", "dedeg"), ("ra2000", "dec2000"), ("ra_rad", "dec_rad")),
    *(("rab1950", "deb1950"), ("ra_b1950", "dec_b1950"), ("alpha_b1950", "delta_b1950")),
    *(("ra1950", "de1950"), ("ra1950", "dec1950")),
)
FIRST_PIXEL = {("x", "y"): 0, ("xwin_image", "ywin_image"): 1, ("x_image", "y_image"): 1}
ID_COLUMNS = ("id", "name", "source_id", "objid", "object", "number")
SEXAGESIMAL = re.compile(r"([+-]?)(\d+)([:hd° ]) *(\d+)[:m'′ ] *(\d+\.?\d*)[s\"″]?")
MOST_PIXELS = 1e9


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


def read_positions(path: Path) -> Positions:
    """Read a table that has `ra` and `dec`, or `x` and `y`."""
    return read_positions_with_table(path)[0]


def read_positions_with_table(path: Path) -> tuple[Positions, UserTable, np.ndarray]:
    """Also the table itself, and the row of it that gave each position."""
    table = read_user_table(path, lambda keys: bool(_pair((*SKY_COLUMNS, *FIRST_PIXEL), keys)))
    if table is None:
        raise SkytreeError(f"{path}: has no columns headed `ra` and `dec`, or `x` and `y`")
    columns = {column.key: column for column in table.columns}
    sky, pixels = _pair(SKY_COLUMNS, columns), _pair(FIRST_PIXEL, columns)
    if pixels and degrees_per_unit(columns[pixels[0]]):
        if not sky:
            raise SkytreeError(f"{path}: `{pixels[0]}` and `{pixels[1]}` must be in pixels")
        pixels = None  # offsets on the sky
    axes = dict(zip(("ra", "dec"), sky or (), strict=False))
    axes |= zip(("x", "y"), pixels or (), strict=False)
    for key in axes.values():
        if sum(column.key == key for column in table.columns) > 1:
            raise SkytreeError(f"{path}: two columns are headed `{key}`")
    values = {axis: _numbers(columns[key], axis, table.decimal_comma) for axis, key in axes.items()}
    if not len(rows := _data_rows(table, values.values())):
        raise SkytreeError(f"{path}: the table has no rows")
    for axis, key in axes.items():
        values[axis] = values[axis][rows]
        _require_in_range(path, table, columns[key], axis, values[axis], rows)

    origin = " and ".join(sky or pixels or ())
    if sky:
        frame = _frame(path, table, columns, sky, rows)
        values["ra"], values["dec"] = to_icrs(values["ra"], values["dec"], frame)
        origin += "" if frame == ICRS else f" in {frame}"
    if pixels:
        values |= {axis: values[axis] - FIRST_PIXEL[pixels] for axis in "xy"}
    if named := next((columns[key] for key in ID_COLUMNS if key in columns), None):
        ids = np.array(named.texts())[rows]
    else:
        ids = np.array([str(row + 1) for row in range(len(rows))])
    return Positions(ids, origin, **values), table, rows


def _pair(pairs: Iterable[tuple[str, str]], keys: Collection[str]) -> tuple[str, str] | None:
    return next((pair for pair in pairs if set(pair) <= set(keys)), None)


def _data_rows(table: UserTable, coordinates: Collection[np.ndarray]) -> np.ndarray:
    """All but the comments. A line that begins with `#` is a row if it has a whole position."""
    kept = np.ones(len(table.columns[0].cells), bool)
    kept[table.hashed] = np.isfinite([values[table.hashed] for values in coordinates]).all(axis=0)
    return np.flatnonzero(kept)


def _frame(
    path: Path,
    table: UserTable,
    columns: dict[str, UserColumn],
    sky: tuple[str, str],
    rows: np.ndarray,
) -> str:
    """The one frame of all rows. Observing lists give it in a column."""
    equinoxes = set(np.array(columns["equinox"].texts())[rows]) if "equinox" in columns else {""}
    try:
        ra, dec = (columns[key] for key in sky)
        frames = {frame_of(ra, dec, f"{table.frame} {equinox}") for equinox in equinoxes}
    except ValueError as error:
        raise SkytreeError(f"{path}: {error}") from None
    if len(frames) > 1:
        raise SkytreeError(f"{path}: the rows differ in `equinox`; bring them to one")
    return frames.pop()


def _require_in_range(
    path: Path,
    table: UserTable,
    column: UserColumn,
    axis: str,
    values: np.ndarray,
    rows: np.ndarray,
) -> None:
    limit = {"ra": 360, "dec": 90}.get(axis, MOST_PIXELS)
    if (bad := rows[~(np.abs(values) <= limit)]).size:
        what = f"degrees within ±{limit:g}" if limit < MOST_PIXELS else "a number"
        if (degrees_per_unit(column) or 1) != 1:
            what = f"within ±{limit:g} degrees, in the unit that the table gives it"
        given = quoted(column.texts()[bad[0]])
        raise SkytreeError(
            f"{path}, {table.place(bad[0])}: `{column.key}` must be {what}, not {given}"
        )


def _numbers(column: UserColumn, axis: str, decimal_comma: bool) -> np.ndarray:
    """Degrees or pixels, and NaN for a cell that holds no number."""
    unit = degrees_per_unit(column) or 1.0
    if isinstance(column.cells, np.ndarray) and column.cells.dtype.kind in "fiu":
        return np.ma.filled(column.cells.astype(float), np.nan) * unit
    return np.array([_number(text, axis, unit, decimal_comma) for text in column.texts()], float)


def _number(text: str, axis: str, unit: float, decimal_comma: bool) -> float:
    """astropy's `Angle` parses these forms too, but takes a minute over a long table."""
    text = text.replace("\N{MINUS SIGN}", "-").removesuffix("°")
    if decimal_comma:
        text = text.replace(",", ".")
    try:
        return float(text) * unit
    except ValueError:
        parts = SEXAGESIMAL.fullmatch(text) if axis in ("ra", "dec") else None
    if not parts or max(int(parts[4]), float(parts[5])) > 60:
        return math.nan
    size = int(parts[2]) + int(parts[4]) / 60 + float(parts[5]) / 3600
    in_hours = axis == "ra" and parts[3] not in "d°"
    return (15 if in_hours else 1) * (-size if parts[1] == "-" else size)
