"""How a column is declared, with its unit and meaning."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

Rows = Mapping[str, np.ndarray]  # a table, as its columns by name

# In place of a unit: the tile's own units, which the TILES table gives.
FLUX = "flux"


@dataclass(frozen=True)
class Column:
    """One scalar column.

    unit: as astropy spells it, "" for none, or `FLUX`.
    dtype: a NumPy code such as "f8", "f4", "i8", "i4" or "bool", or "str" for text.
    """

    name: str
    unit: str
    meaning: str
    dtype: str = "f8"

    @property
    def null(self) -> float | str:
        """What stands for an unknown value."""
        if self.dtype == "str":
            return ""
        return float("nan") if self.dtype.startswith("f") else 0


ZEROPOINT = Column("zeropoint", "mag", "Magnitude of one unit of flux; TILES says AB or Vega")


def flux_columns(kind: str, meaning: str) -> tuple[Column, ...]:
    """One kind of flux, its magnitude, and their errors."""
    return (
        Column(f"flux_{kind}", FLUX, meaning),
        Column(f"fluxerr_{kind}", FLUX, f"Error of flux_{kind}"),
        Column(f"mag_{kind}", "mag", f"Magnitude of flux_{kind}; TILES says AB or Vega", "f4"),
        Column(f"magerr_{kind}", "mag", f"Error of mag_{kind}", "f4"),
    )


def named(columns: Iterable[Column], names: str) -> list[Column]:
    """The columns with these space-separated names, in that order."""
    by_name = {column.name: column for column in columns}
    return [by_name[name] for name in names.split()]
