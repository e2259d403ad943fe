"""The catalog's columns, each declared once with its unit and meaning."""

from __future__ import annotations

from dataclasses import dataclass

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
