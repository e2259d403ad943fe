"""Text tables, as people type them and spreadsheets save them."""

from __future__ import annotations

import csv
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from skytree.core.errors import SkytreeError

DELIMITERS = "\t;,| "  # the first that the headings hold
# A spreadsheet puts quotes round a comment that holds its delimiter.
COMMENT = re.compile(r'\s*"?#(\s|$)')
LONGEST_HEADER = 100_000
MAX_TITLE_LINES = 100

Row = tuple[int, list[str]]


@dataclass(frozen=True)
class TextTable:
    """Columns as they are headed, and each row's line number and cells.

    hashed: the lines like `#1,2,3`. Each may be a row or a comment, and is not among `rows`.
    """

    columns: list[str]
    rows: list[Row]
    hashed: list[Row]
    delimiter: str


def column_key(heading: str) -> str:
    """A heading without its case, spacing or unit: `Weight type` and `RA (deg)` become keys."""
    heading = re.sub(r"[(\[].*", "", unicodedata.normalize("NFKC", heading).lower())
    return re.sub(r"[\W_]+", "_", heading).strip("_")


def parse_table(
    text: str, path: Path, is_header: Callable[[list[str], str], bool]
) -> TextTable | None:
    """The table under the first line whose cells and delimiter satisfy `is_header`, if any."""
    lines = enumerate(text.split("\n"), 1)
    try:
        for _, line in itertools.islice(lines, MAX_TITLE_LINES):
            heading = line.lstrip("# ")[:LONGEST_HEADER]
            delimiter = next((mark for mark in DELIMITERS if mark in heading.strip(" ")), ",")
            columns = _cells([heading], delimiter)
            if is_header(columns, delimiter):
                return _table(lines, columns, delimiter, path)
    except csv.Error as error:
        raise SkytreeError(f"{path}: not a readable table ({error})") from None
    return None


def _cells(lines: Iterable[str], delimiter: str) -> list[str]:
    """The first row. It takes more than one line only where a quoted cell does."""
    row = next(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
    return [cell.strip() for cell in row]


def _table(
    lines: Iterator[tuple[int, str]], columns: list[str], delimiter: str, path: Path
) -> TextTable:
    def starting_with(line: str, number: int) -> Iterator[str]:
        yield line + "\n"
        for _, more in lines:
            yield more + "\n"
        raise SkytreeError(f"{path}, line {number}: a double quote is never closed")

    table = TextTable(columns, [], [], delimiter)
    for number, line in lines:
        hashed = line.lstrip().startswith("#")
        cells = _cells([line] if hashed else starting_with(line, number), delimiter)
        too_many = any(cells[len(columns) :])
        if not any(cells) or cells == columns or (hashed and too_many) or COMMENT.match(line):
            continue
        if too_many:
            raise SkytreeError(
                f"{path}, line {number}: {len(cells)} values under {len(columns)} headings "
                f"(put a value that holds {delimiter!r} in double quotes)"
            )
        row = number, (cells + [""] * len(columns))[: len(columns)]
        (table.hashed if hashed else table.rows).append(row)
    return table
