"""Lists of tiles: one image a line, or a table whose columns are the keys of a tile's entry."""

from __future__ import annotations

import os
import re
from dataclasses import fields
from pathlib import Path

from skytree.config.document import Node
from skytree.config.schema import ImageSettings
from skytree.config.table import Row, TextTable, column_key, parse_table
from skytree.config.text import nearest, quoted, read_text
from skytree.core.errors import SkytreeError

KEYS = [key.name for key in fields(ImageSettings)]
MAX_LIST_BYTES = 16 << 20
MAX_LIST_LINES = 200_000
LIST_SUFFIXES = (".csv", ".tsv", ".txt", ".lst", ".list", ".lis")
SYNONYMS = {"tile": "name", "saturate": "saturation", "satur_level": "saturation"}
SYNONYMS |= dict.fromkeys(("zp", "zero_point", "magzero", "magzp", "mag_zeropoint"), "zeropoint")
SYNONYMS |= dict.fromkeys(("file", "filename", "file_name", "path"), "image")
REMARKS = {"comment", "comments", "note", "notes"}
EMPTY_CELLS = {"-", "--", "na", "n/a", "#n/a", "nan", "null"}
DECIMAL_KEYS = {"gain", "saturation", "zeropoint", "mjd"}
LIKENESS = 0.75  # from 0 to 1: a heading this like a key is taken for a slip
FITS_NAME = re.compile(r"\.(fits?|fts)\b", re.IGNORECASE)
SEVERAL_CELLS = re.compile(r"\.(fits?|fts|fz|gz|bz2)\"?[,;\t ]", re.IGNORECASE)


def is_tile_list(path: str) -> bool:
    return path.startswith("@") or path.strip().lower().endswith(LIST_SUFFIXES)


def read_tile_list(path: Path) -> list[Node]:
    """The list's entries, as if they stood in the config. Paths start at the list's folder."""
    text = read_text(path, MAX_LIST_BYTES)
    if text.count("\n") > MAX_LIST_LINES:
        raise SkytreeError(f"{path}: longer than the limit of {MAX_LIST_LINES:,} lines")
    table = parse_table(text, path, _is_header)
    entries = _table_entries(table, path) if table else _line_entries(text, path)
    if not entries:
        raise SkytreeError(f"{path}: the list is empty")
    return entries


def _is_header(headings: list[str], delimiter: str) -> bool:
    named = [SYNONYMS.get(key, key) for key in map(column_key, headings) if key]
    if not {"image", "name"} & {*named} or any("." in heading for heading in headings):
        return False
    # Words with only spaces between them may be a title, unless they are all keys.
    return delimiter != " " or {*named} <= {*KEYS, *REMARKS}


def _line_entries(text: str, path: Path) -> list[Node]:
    entries = []
    for number, line in enumerate(text.split("\n"), 1):
        if word := re.split(r"(?:^|\s)#", line, maxsplit=1)[0].strip().strip('"'):
            entries.append(Node(word, f"{path}, line {number}", path.parent))
            if SEVERAL_CELLS.search(word) and not os.path.lexists(path.parent / word):
                raise entries[-1].error(
                    "a list of several columns needs a first line of headings, such as image,weight"
                )
    return entries


def _table_entries(table: TextTable, path: Path) -> list[Node]:
    columns = [SYNONYMS.get(key, key) for key in map(column_key, table.columns)]
    for index, (heading, key) in enumerate(zip(table.columns, columns, strict=True)):
        if key in KEYS and columns.count(key) > 1:
            raise SkytreeError(f"{path}: two columns give `{key}`")
        if key in KEYS or key in REMARKS:
            continue
        # The user's other columns are ignored, unless one looks meant for us.
        close = nearest(key, {*KEYS} - {*columns}, LIKENESS)
        if close or any(FITS_NAME.search(cells[index]) for _, cells in table.rows):
            cure = f"did you mean `{close}`?" if close else "head it `weight`, `mask` or `comment`"
            raise SkytreeError(f"{path}: unknown column {quoted(heading)}; {cure}")
    entries = []
    for line, cells in sorted(table.rows + _numbered_rows(table, columns[0])):
        row, values = Node(None, f"{path}, line {line}", path.parent), {}
        for key, cell in zip(columns, cells, strict=True):
            if _has_decimal_comma(key, cell, table.delimiter):
                values[key] = row.holding(cell.replace(",", "."))
            elif key in KEYS and cell and (key == "name" or cell.lower() not in EMPTY_CELLS):
                values[key] = row.holding(cell)
        entries.append(row.holding(values))
    return entries


def _numbered_rows(table: TextTable, first_column: str) -> list[Row]:
    """Tiles named like `#1`. Where others are named like `2`, those are commented out instead."""
    if first_column != "name" or any(cells[0].isdecimal() for _, cells in table.rows):
        return []
    return [(line, cells) for line, cells in table.hashed if cells[0][1:].isdecimal()]


def _has_decimal_comma(key: str, cell: str, delimiter: str) -> bool:
    if key not in DECIMAL_KEYS or not re.fullmatch(r"-?\d+,\d+([eE][+-]?\d+)?", cell):
        return False
    may_be_thousands = re.fullmatch(r"\d{1,3},\d{3}", cell) and key != "zeropoint"
    return not may_be_thousands or (delimiter == ";" and key == "gain")
