"""Rows as the astropy table that reading them from catalog.fits would give."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np
from astropy import table, units

from skytree.catalog.columns import FLUX, Column, Rows
from skytree.io.fits.units import fits_unit


def table_of(
    columns: Sequence[Column], rows: Rows, flux_unit: units.UnitBase | str | None
) -> table.Table:
    """With units and descriptions, and with nulls masked."""
    # Plain arrays first: astropy is twice as slow at a table of its own columns.
    made = table.Table({column.name: _masked(rows[column.name]) for column in columns}, copy=False)
    for column, values in zip(columns, made.itercols(), strict=True):
        values.description = column.meaning
        values.unit = _unit(flux_unit if column.unit == FLUX else column.unit)
    return made


def _masked(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind == "f" and (null := np.isnan(values)).any():
        return np.ma.array(values, mask=null, fill_value=np.nan, copy=True)
    return np.array(values)


@functools.lru_cache(maxsize=64)
def _unit(given: units.UnitBase | str | None) -> units.UnitBase | None:
    """Text, as from BUNIT, gives the unit that it would in a FITS file."""
    if not isinstance(given, str):
        return given
    return units.Unit(spelt) if (spelt := fits_unit(given)) else None
