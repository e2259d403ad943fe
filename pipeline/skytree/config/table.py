"""Text tables, as people type them and spreadsheets save them."""

from __future__ import annotations

import csv
import io
import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from skytree.core.errors import SkytreeError

DELIMITERS = "\t;,| "  # the first that the headings hold
LONGEST_HEADER = 100_000
MAX_TITLE_LINES = 100


@dataclass(frozen=True)
class TextTable:
    """Columns as they are headed, and each row's line number and cells."""

    columns: list[str]
    rows: list[tuple[int, list[str]]]
    delimiter: str


def column_key(heading: str) -> str:
    """A heading without its case, spacing or unit: `Weight type` and `RA (deg)` become keys."""
    heading = re.sub(r"[(\[].*", "", unicodedata.normalize("NFKC", heading).lower())
    return re.sub(r"[\W_]+", "_", heading).strip("_")


def parse_table(
    text: str, path: Path, is_header: Callable[[list[str], str], bool]
) -> TextTable | None:
    """The table under the first line whose cells and delimiter satisfy `is_header`, if any."""
    lines = text.split("\n", MAX_TITLE_LINES)
    try:
        for number, line in enumerate(lines[:MAX_TITLE_LINES], 1):
            heading = line.lstrip("# ")[:LONGEST_HEADER]
            delimiter = next((mark for mark in DELIMITERS if mark in heading.strip(" ")), ",")
            columns = _cells(next(_reader(heading, delimiter), []))
            if is_header(columns, delimiter):
                body = "\n".join(lines[number:])
                return TextTable(columns, _rows(body, number, columns, delimiter, path), delimiter)
    except csv.Error as error:
        raise SkytreeError(f"{path}: not a readable table ({error})") from None
    return None


def _reader(text: str, delimiter: str) -> Any:
    return csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)


def _cells(row: list[str]) -> list[str]:
    return [cell.strip() for cell in row]


def _rows(
    body: str, lines_before: int, columns: list[str], delimiter: str, path: Path
) -> list[tuple[int, list[str]]]:
    rows = []
    reader = _reader(body, delimiter)
    for cells in map(_cells, reader):
        line = lines_before + reader.line_num
        if not any(cells) or cells[0].startswith("#") or cells == columns:
            continue
        if any(cells[len(columns) :]):
            raise SkytreeError(
                f"{path}, line {line}: {len(cells)} values under {len(columns)} headings "
                f"(put a value that holds {delimiter!r} in double quotes)"
            )
        rows.append((line, (cells + [""] * len(columns))[: len(columns)]))
    return rows
