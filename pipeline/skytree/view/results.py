"""What the plots and images need of a run, or of one image's extraction."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from skytree.core.errors import SkytreeError

if TYPE_CHECKING:
    from astropy.table import Table


class Results(Protocol):
    """Its tables, which may be made on first use."""

    @property
    def catalog(self) -> Table: ...

    @property
    def tiles(self) -> Table: ...


class StoredResults(Results, Protocol):
    """A run's folder, with its run.json."""

    record: dict[str, Any]


class Columns(Mapping[str, np.ndarray]):
    """An astropy table's columns as plain arrays, with NaN for null."""

    def __init__(self, table: Table) -> None:
        if not hasattr(table, "colnames"):
            raise SkytreeError(
                "rows: must be a selection of the catalog, such as `catalog[catalog['snr'] > 10]`, "
                f"not this {type(table).__name__}"
            )
        is_one_row = hasattr(table, "table")
        self._table = table.table[[table.index]] if is_one_row else table

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._table.colnames:
            raise SkytreeError(f"the table has no column {name!r}")
        column = self._table[name]
        null: Any = {"f": np.nan, "U": ""}.get(column.dtype.kind, 0)
        return np.asarray(np.ma.filled(column, null))

    def __contains__(self, name: object) -> bool:
        return name in self._table.colnames

    def __iter__(self) -> Iterator[str]:
        return iter(self._table.colnames)

    def __len__(self) -> int:
        return len(self._table.colnames)

    def where(self, chosen: np.ndarray) -> Columns:
        return Columns(self._table[chosen])
