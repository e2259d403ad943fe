"""The user's reference stars: positions, and perhaps magnitudes and proper motions."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from skytree.config.table import column_key
from skytree.config.text import quoted
from skytree.core.errors import SkytreeError
from skytree.core.sphere import angles_of, directions_of, east_and_north
from skytree.io.tables.positions import read_positions_with_table
from skytree.io.tables.rows import read_rows, write_rows
from skytree.io.tables.user_table import UserColumn, UserTable

MAG_KEYS = ("mag", "magnitude", "mag_total", "mag_psf")
BAND_KEYS = ("mag_{}", "{}_mag", "mag_total_{}", "mag_psf_{}")
GAIA_HEADINGS = ("phot_g_mean_mag", "PHOT_G_MEAN_MAG", "Gmag")
MOTION_KEYS = (("pmra", "pm_ra", "pm_ra_cosdec"), ("pmdec", "pmde", "pm_dec"))
EPOCH_KEYS = ("ref_epoch", "epoch")
NULLS = {"", "-", "--", "---", "null", "none", "na", "n/a", "#n/a", "indef", "..."}
GAIA = "gaia"  # in place of a band, for Gaia's G
GAIA_EPOCH = 2016.0
PLACEHOLDER_MAG = 50  # catalogs write 99 or -99 for none
MAS = math.radians(1 / 3.6e6)
J2000_MJD, DAYS_PER_YEAR = 51544.5, 365.25


@dataclass(frozen=True)
class Reference:
    """columns: by rising `dec`. `ra`; `mag_BAND`, with "" for the band of a survey that has none;
        and, if the stars move, `pmra` and `pmdec` in mas a year from `epoch`.

    origin: the file, and the headings that were used.
    """

    columns: dict[str, np.ndarray]
    origin: str = ""
    notes: tuple[str, ...] = ()

    def save(self, path: Path) -> None:
        write_rows(path, self.columns)

    @classmethod
    def load(cls, path: Path) -> Reference:
        return cls(read_rows(path))

    def describe(self) -> list[str]:
        return [self.origin, *(f"  note: {note}" for note in self.notes)]

    def within(self, centre: np.ndarray, radius: float, mjd: float | None) -> dict[str, np.ndarray]:
        """The stars within a chord of a unit vector, each where it was at that date."""
        _, dec = angles_of(centre)
        reach = math.degrees(2 * math.asin(min(radius / 2, 1)))
        strip = slice(*np.searchsorted(self.columns["dec"], [dec - reach, dec + reach]))
        directions = directions_of(self.columns["ra"][strip], self.columns["dec"][strip])
        near = np.linalg.norm(directions - centre, axis=1) <= radius
        stars = {name: values[strip][near] for name, values in self.columns.items()}
        if mjd is not None and "epoch" in stars:
            years = 2000 + (mjd - J2000_MJD) / DAYS_PER_YEAR - stars["epoch"]
            east, north = east_and_north(stars["ra"], stars["dec"])
            motion = stars["pmra"][:, None] * east + stars["pmdec"][:, None] * north
            stars["ra"], stars["dec"] = angles_of(directions[near] + MAS * years[:, None] * motion)
        return stars


def read_reference(path: Path, bands: Sequence[str]) -> Reference:
    positions, table, rows = read_positions_with_table(path)
    if positions.ra is None or positions.dec is None:
        raise SkytreeError(f"{path}: a reference needs columns headed `ra` and `dec`")
    columns, used, notes = {"ra": positions.ra, "dec": positions.dec}, [positions.origin], []

    def numbers(column: UserColumn) -> np.ndarray:
        used.append(column.heading)
        return _numbers(path, table, column, rows)

    for band, column in _magnitudes(table, bands).items():
        values = numbers(column)
        columns[f"mag_{band}"] = np.where(abs(values) < PLACEHOLDER_MAG, values, np.nan)
    missing = [band for band in bands or [""] if f"mag_{band}" not in columns]
    if missing and (unused := [c.heading for c in table.columns if "mag" in c.key]):
        wanted = ", ".join(f"`mag_{band}`" if band else "`mag`" for band in missing)
        notes.append(
            f"the reference has {quoted(unused[0])} but no {wanted}, so such zero points are kept"
        )

    east, north = (_named(table, keys) for keys in MOTION_KEYS)
    if east and north:
        for name, column in (("pmra", east), ("pmdec", north)):
            columns[name] = np.nan_to_num(numbers(column), posinf=0, neginf=0) * _mas_per_year(
                path, column
            )
        if epoch := _named(table, EPOCH_KEYS):
            columns["epoch"] = numbers(epoch)
            if not (abs(columns["epoch"] - 2000) <= 200).all():
                raise SkytreeError(f"{path}: `{epoch.key}` must be a year in every row, as 2016.0")
        else:
            columns["epoch"] = np.full(len(rows), _epoch(table, positions.origin, notes))
    order = np.argsort(positions.dec, stable=True)
    origin = f"{path}: {len(rows):,} reference stars, from {', '.join(used)}"
    return Reference({name: v[order] for name, v in columns.items()}, origin, tuple(notes))


def _named(table: UserTable, keys: Sequence[str]) -> UserColumn | None:
    return next((column for key in keys for column in table.columns if column.key == key), None)


def _magnitudes(table: UserTable, bands: Sequence[str]) -> dict[str, UserColumn]:
    """VizieR's headings keep their case, since its `gmag` and `Gmag` are different bands."""
    by_heading = {column.heading.strip(): column for column in table.columns}
    plain = _named(table, MAG_KEYS) if len(bands) < 2 else None
    found = {GAIA: next(filter(None, map(by_heading.get, GAIA_HEADINGS)), None)}
    for band in bands:
        keys = [key.format(column_key(band)) for key in BAND_KEYS]
        found[band] = _named(table, keys) or by_heading.get(f"{band}mag") or plain
    if not bands:
        found[""] = plain
    return {band: column for band, column in found.items() if column}


def _numbers(path: Path, table: UserTable, column: UserColumn, rows: np.ndarray) -> np.ndarray:
    if isinstance(column.cells, np.ndarray) and column.cells.dtype.kind in "fiu":
        return np.ma.filled(column.cells.astype(float), np.nan)[rows]
    texts, values = column.texts(), np.empty(len(rows))
    for index, row in enumerate(rows.tolist()):
        text = texts[row].replace("\N{MINUS SIGN}", "-").removeprefix("J")  # as in J2016.0
        try:
            text = text.replace(",", ".") if table.decimal_comma else text
            values[index] = math.nan if text.lower() in NULLS else float(text)
        except ValueError:
            raise SkytreeError(
                f"{path}, {table.place(row)}: `{column.key}` must be a number or empty, "
                f"not {quoted(texts[row])}"
            ) from None
    return values


def _mas_per_year(path: Path, column: UserColumn) -> float:
    from astropy import units

    bracket = re.search(r"[(\[](.+)[)\]]", column.heading)
    unit = column.unit.strip() or (bracket[1] if bracket else "mas/yr")
    try:
        return float(units.Unit(unit).to("mas/yr"))
    except ValueError:
        raise SkytreeError(
            f"{path}: `{column.key}` must be in a unit such as mas/yr, not {quoted(unit)}"
        ) from None


def _epoch(table: UserTable, origin: str, notes: list[str]) -> float:
    """That of the positions, by their column's description, as VizieR gives it."""
    ra = _named(table, origin.split()[:1])
    if said := re.search(r"\bEp(?:och)?\W*J?(\d{4}(?:\.\d+)?)", ra.description if ra else "", re.I):
        return float(said[1])
    year = 2000.0 if "2000" in origin else GAIA_EPOCH
    notes.append(f"the reference has no `ref_epoch`, so its proper motions count from {year}")
    return year
