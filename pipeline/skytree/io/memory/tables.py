"""Rows as the astropy table that reading them from catalog.fits would give."""

from __future__ import annotations

import functools
from collections.abc import Iterable

import numpy as np
from astropy import table, units

from skytree.catalog.columns import FLUX, Column, Rows
from skytree.io.fits.units import fits_unit


def table_of(
    columns: Iterable[Column], rows: Rows, flux_unit: units.UnitBase | str | None
) -> table.Table:
    """With units and descriptions, and with nulls masked."""
    made = []
    for column in columns:
        values = np.array(rows[column.name])
        unit = _unit(flux_unit if column.unit == FLUX else column.unit)
        about = {"name": column.name, "unit": unit, "description": column.meaning, "copy": False}
        if values.dtype.kind == "f" and (null := np.isnan(values)).any():
            made.append(table.MaskedColumn(values, mask=null, fill_value=np.nan, **about))
        else:
            made.append(table.Column(values, **about))
    return table.Table(made, copy=False)


@functools.lru_cache(maxsize=64)
def _unit(given: units.UnitBase | str | None) -> units.UnitBase | None:
    """Text, as from BUNIT, gives the unit that it would in a FITS file."""
    if not isinstance(given, str):
        return given
    return units.Unit(spelt) if (spelt := fits_unit(given)) else None
