"""A table of the user's, in any of the field's formats, with what it says of units and frames."""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from skytree.config.table import column_key, parse_table
from skytree.config.text import read_text
from skytree.core.errors import SkytreeError
from skytree.io.fits.structure import PACKINGS, reading, scan

if TYPE_CHECKING:
    from astropy.table import Table

MAX_TEXT_BYTES = 64 << 20
MAX_FITS_BYTES = 1 << 30
# How each text format that describes its own columns begins, by astropy's name for it.
DESCRIBED_FORMATS = {
    "ecsv": r"# %ECSV",
    "votable": r"<\?xml|<VOTABLE",
    "ipac": r"(\\.*\n\s*)*(\|.*\n){1,4}\s*[^|\s][^|]*\Z",
    "sextractor": r"# +1 [A-Z]\w+ .*\n# +\d+ [A-Z]\w+ ",
}
UNITS_LINE = re.compile(r"\D*\b(deg|rad|hour|h:m:s|pix)\D*")


@dataclass(frozen=True)
class UserColumn:
    """The cells of a plain text file are a list, and any other file's a masked array."""

    heading: str
    cells: np.ndarray | list[str]
    unit: str = ""
    description: str = ""

    @property
    def key(self) -> str:
        return column_key(self.heading)

    def texts(self) -> list[str]:
        """The cells as text; a null is empty."""
        if isinstance(self.cells, list):
            return self.cells
        cells = np.ma.getdata(self.cells)
        texts = (
            np.strings.decode(cells, "latin-1") if cells.dtype.kind == "S" else cells.astype(str)
        )
        return np.where(np.ma.getmaskarray(self.cells), "", np.strings.strip(texts)).tolist()


@dataclass(frozen=True)
class UserTable:
    """Columns, and what the file says of them all.

    frame: such as "FK4 1950".
    lines: each row's line in a plain text file.
    hashed: the rows of such a file that begin with `#`, and so may be comments.
    """

    columns: list[UserColumn]
    frame: str = ""
    lines: list[int] = field(default_factory=list)
    hashed: list[int] = field(default_factory=list)
    decimal_comma: bool = False

    def place(self, row: int) -> str:
        return f"line {self.lines[row]}" if self.lines else f"row {row + 1}"


def read_user_table(path: Path, suits: Callable[[list[str]], bool]) -> UserTable | None:
    """The file's first table whose columns' keys suit. Its format is known by its content."""
    with reading(path) as stream:
        is_fits = stream.read(8).startswith((b"SIMPLE", *(mark for mark, _ in PACKINGS.values())))
    if is_fits:
        if scan(path).stored.end > MAX_FITS_BYTES:
            raise SkytreeError(f"{path}: larger than the limit of {MAX_FITS_BYTES >> 30} GiB")
        tables = _fits_tables(path)
    else:
        text = read_text(path, MAX_TEXT_BYTES)
        start = text.lstrip("\n")
        kind = next((k for k, mark in DESCRIBED_FORMATS.items() if re.match(mark, start)), None)
        if kind is None:
            return _plain_table(text, path, suits)
        tables = _vo_tables(path) if kind == "votable" else _text_tables(start, kind)
    try:
        with warnings.catch_warnings(action="ignore"):
            return next((t for t in tables if suits([column.key for column in t.columns])), None)
    except Exception as error:  # astropy raises anything from KeyError to TypeError on bad files
        cause = str(error).strip().partition("\n")[0][:200]
        raise SkytreeError(f"{path}: the table cannot be read ({cause})") from None


def _plain_table(text: str, path: Path, suits: Callable[[list[str]], bool]) -> UserTable | None:
    """astropy would turn an id of `007` into 7, and knows no titles and no decimal commas."""
    table = parse_table(text, path, lambda headings, _: suits([*map(column_key, headings)]))
    if table is None:
        return None
    rows, hashed = sorted(table.rows + table.hashed), {line for line, _ in table.hashed}
    units = [""] * len(table.columns)
    # VizieR puts a line of units and a line of dashes under the headings.
    if rows and UNITS_LINE.fullmatch(" ".join(rows[0][1])):
        units = rows.pop(0)[1]
    if rows and not "".join(rows[0][1]).strip("-="):
        rows.pop(0)
    columns = [
        UserColumn(heading, [cells[index] for _, cells in rows], units[index])
        for index, heading in enumerate(table.columns)
    ]
    lines = [line for line, _ in rows]
    may_be_comments = [row for row, line in enumerate(lines) if line in hashed]
    return UserTable(columns, "", lines, may_be_comments, table.delimiter != ",")


def _fits_tables(path: Path) -> Iterator[UserTable]:
    from astropy.io import fits
    from astropy.table import Table

    with fits.open(path) as hdus:
        for hdu in hdus:
            if isinstance(hdu, fits.BinTableHDU | fits.TableHDU):
                table = Table.read(hdu, unit_parse_strict="silent", mask_invalid=False)
                for number, name in enumerate(hdu.columns.names, 1):
                    if name in table.colnames and not table[name].info.description:
                        table[name].info.description = hdu.header.get(f"TCOMM{number}")
                yield _of_astropy(table)


def _vo_tables(path: Path) -> Iterator[UserTable]:
    from astropy.io import votable

    file = votable.parse(path, verify="ignore")
    frames = {system.ID: f"{system.system} {system.equinox or ''}" for system in file.iter_coosys()}
    for table in file.iter_tables():
        converted = table.to_table(use_names_over_ids=True)
        converted.meta["RADESYS"] = next(iter(frames.values())) if len(frames) == 1 else ""
        for declared, column in zip(table.fields, converted.itercols(), strict=True):
            column.description = frames.get(declared.ref, column.description)
        yield _of_astropy(converted)


def _text_tables(text: str, kind: str) -> Iterator[UserTable]:
    from astropy.io import ascii

    classes = {"ecsv": ascii.Ecsv, "ipac": ascii.Ipac, "sextractor": ascii.SExtractor}
    reader = ascii.get_reader(classes[kind], fill_values=[("", "0")])
    if kind == "ecsv":  # astropy writes an id of `#1` bare, and would read it back as a comment
        reader.data.comment = r"\s*#(\s|#|$)"
    yield _of_astropy(reader.read(text.split("\n")))


def _of_astropy(table: Table) -> UserTable:
    meta = {str(key).upper(): value for key, value in table.meta.items()}
    meta |= {k.upper(): v["value"] for k, v in table.meta.get("keywords", {}).items()}  # IPAC's
    frame = " ".join(str(meta.get(key) or "") for key in ("RADESYS", "RADECSYS", "EQUINOX"))
    return UserTable([c for column in table.itercols() for c in _columns(column)], frame)


def _columns(column: Any) -> Iterator[UserColumn]:
    if hasattr(column, "icrs"):  # a SkyCoord, which astropy stores with its frame
        icrs = column.icrs.spherical
        yield UserColumn("ra_icrs", icrs.lon.deg)
        yield UserColumn("de_icrs", icrs.lat.deg)
    elif hasattr(column, "dtype") and column.size == len(column):
        cells = np.ma.array(np.asarray(column), mask=getattr(column, "mask", np.ma.nomask)).ravel()
        unit = str(getattr(column, "unit", None) or "")
        yield UserColumn(column.info.name, cells, unit, column.info.description or "")
