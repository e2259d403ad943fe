"""Tables as CSV text: fast, exact, and never a spreadsheet formula."""

from __future__ import annotations

import itertools
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import orjson

FORMULA_STARTS = ("=", "+", "-", "@")
# Semicolons and tabs too, since many spreadsheets split on them.
NEEDS_QUOTES = frozenset(',;\t"\r\n')
ROWS_AT_A_TIME = 8192
COPY_BYTES = 1 << 20


def text_cell(text: str) -> bytes:
    """A cell that a spreadsheet shows as text."""
    if text.lstrip().startswith(FORMULA_STARTS) or text.startswith(("\t", "\r")):
        text = "'" + text
    if not NEEDS_QUOTES.isdisjoint(text) or text != text.strip():
        text = '"' + text.replace('"', '""') + '"'
    return text.encode(errors="backslashreplace")


def header_line(names: Iterable[str]) -> bytes:
    return b",".join(map(text_cell, names)) + b"\n"


def lines(columns: Sequence[np.ndarray]) -> Iterator[bytes]:
    """The rows of these columns, some thousands at a time. NaN is an empty cell."""
    for start in range(0, len(columns[0]), ROWS_AT_A_TIME):
        block = (column[start : start + ROWS_AT_A_TIME] for column in columns)
        pieces = []
        for dtype, alike in itertools.groupby(block, lambda column: column.dtype):
            if dtype.kind in "fiu":
                pieces.append(_numbers(np.column_stack(list(alike))))
            else:
                pieces.extend(map(_words, alike))
        yield b"\n".join(map(b",".join, zip(*pieces, strict=True))) + b"\n"


def write(path: Path, columns: Mapping[str, np.ndarray]) -> None:
    with path.open("wb") as file:
        file.write(header_line(columns))
        file.writelines(lines(list(columns.values())))


def join(path: Path, names: Iterable[str], pieces: Iterable[Path]) -> None:
    """Write a table from files of its `lines`, each of which is deleted once it is copied."""
    with path.open("wb") as whole:
        whole.write(header_line(names))
        for piece in pieces:
            with piece.open("rb") as file:
                shutil.copyfileobj(file, whole, COPY_BYTES)
            piece.unlink()


def _numbers(matrix: np.ndarray) -> list[bytes]:
    # A JSON matrix is nearly CSV, and orjson prints the shortest digits that read back exactly
    # far faster than Python formats floats.
    text = orjson.dumps(matrix, option=orjson.OPT_SERIALIZE_NUMPY)
    return text[2:-2].translate(None, b"nul").split(b"],[")


def _words(column: np.ndarray) -> list[bytes]:
    values = column.tolist()
    cells = {value: text_cell(str(value)) for value in set(values)}
    return [cells[value] for value in values]
