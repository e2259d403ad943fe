"""One tile's rows, stored column by column so that any column can be mapped without a copy.

The file is a line of JSON, with the number of rows and each column's name and type, and then the
columns' bytes. Each part is padded to a multiple of 8 bytes.
"""

from __future__ import annotations

import json
import mmap
from collections.abc import Mapping
from pathlib import Path

import numpy as np

ROWS_FORMAT = 1
ALIGNMENT = 8


def write_rows(path: Path, columns: Mapping[str, np.ndarray]) -> None:
    (count,) = {len(values) for values in columns.values()}
    types = {name: values.dtype.str for name, values in columns.items()}
    header = json.dumps({"format": ROWS_FORMAT, "rows": count, "columns": types}).encode() + b"\n"
    with path.open("wb") as file:
        file.write(header)
        for values in columns.values():
            file.write(bytes(-file.tell() % ALIGNMENT))
            file.write(np.ascontiguousarray(values).view(np.uint8).data)


def read_rows(path: Path) -> dict[str, np.ndarray]:
    """The columns, read-only. Only those that are used are read from the disk."""
    with path.open("rb") as file:
        header = json.loads(file.readline())
        offset = file.tell()
        content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    columns = {}
    for name, dtype in header["columns"].items():
        offset += -offset % ALIGNMENT
        columns[name] = np.frombuffer(content, dtype, header["rows"], offset)
        offset += columns[name].nbytes
    return columns
