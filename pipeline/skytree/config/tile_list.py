"""Lists of tiles: one image a line, or a table whose columns are the keys of a tile's entry."""

from __future__ import annotations

import re
from pathlib import Path

from skytree.config.document import Node
from skytree.config.table import TextTable, column_key, parse_table
from skytree.config.text import nearest, quoted, read_text
from skytree.errors import SkytreeError

MAX_LIST_BYTES = 16 << 20
MAX_LIST_LINES = 200_000
LIST_SUFFIXES = (".csv", ".tsv", ".txt", ".lst", ".list", ".lis")
SYNONYMS = {
    "tile": "name",
    "file": "image",
    "filename": "image",
    "path": "image",
    "zp": "zeropoint",
}
REMARKS = {"comment", "comments", "note", "notes"}
EMPTY_CELLS = {"", "-", "--", "na", "n/a", "#n/a", "nan", "null"}
DECIMAL_KEYS = {"gain", "saturation", "zeropoint", "mjd"}


def is_tile_list(path: str) -> bool:
    return path.startswith("@") or path.strip().lower().endswith(LIST_SUFFIXES)


def read_tile_list(path: Path, keys: list[str]) -> list[Node]:
    """The list's entries, as if they stood in the config. Paths start at the list's folder."""
    text = read_text(path, MAX_LIST_BYTES)
    if text.count("\n") > MAX_LIST_LINES:
        raise SkytreeError(f"{path}: longer than the limit of {MAX_LIST_LINES:,} lines")

    def is_header(headings: set[str]) -> bool:
        named = {SYNONYMS.get(heading, heading) for heading in headings} - {""}
        return bool(named & {"image", "name"}) and (len(named) == 1 or len(named & {*keys}) > 1)

    table = parse_table(text, path, is_header)
    entries = _table_entries(table, path, keys) if table else _line_entries(text, path)
    if not entries:
        raise SkytreeError(f"{path}: the list is empty")
    return entries


def _line_entries(text: str, path: Path) -> list[Node]:
    words = (re.sub(r"(^|\s)#.*", "", line).strip().strip('"') for line in text.split("\n"))
    return [
        Node(word, f"{path}, line {number}", path.parent)
        for number, word in enumerate(words, 1)
        if word
    ]


def _table_entries(table: TextTable, path: Path, keys: list[str]) -> list[Node]:
    columns = [SYNONYMS.get(key, key) for key in map(column_key, table.columns)]
    for heading, key in zip(table.columns, columns, strict=True):
        if key in keys and columns.count(key) > 1:
            raise SkytreeError(f"{path}: two columns give `{key}`")
        if key and key not in keys and key not in REMARKS:
            close = nearest(key, keys)
            cure = f"did you mean `{close}`?" if close else "head remarks with `comment`"
            raise SkytreeError(f"{path}: unknown column {quoted(heading)}; {cure}")
    entries = []
    for line, cells in table.rows:
        row = Node(None, f"{path}, line {line}", path.parent)
        values = {
            key: row.holding(cell)
            for key, cell in zip(columns, cells, strict=True)
            if key in keys and cell and (key == "name" or cell.lower() not in EMPTY_CELLS)
        }
        entries.append(row.holding(values))
    return entries
