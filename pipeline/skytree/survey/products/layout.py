"""Which columns a survey's tables have: that depends on its apertures, its bands and on cubes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from skytree.catalog.calibration import MATCH_BAND_COLUMNS, MATCH_COLUMNS
from skytree.catalog.columns import FLUX, Column
from skytree.catalog.cubes import CUBE_COLUMNS
from skytree.catalog.objects import (
    OBJECT_COLUMNS,
    OBJECT_FLUX_COLUMNS,
    OBJECT_ID,
)
from skytree.catalog.sources import band_columns, catalog_columns
from skytree.catalog.tiles import TILE_BAND_COLUMNS, TILE_COLUMNS, TILE_CUBE_COLUMNS
from skytree.config import Config
from skytree.core.errors import SkytreeError

MAX_FITS_COLUMNS = 999


def survey_columns(config: Config) -> list[Column]:
    """The columns of catalog.fits."""
    if config.cube:
        return list(CUBE_COLUMNS)
    apertures = config.photometry.apertures
    in_bands = _in_bands(band_columns(apertures), config.bands)
    return [*catalog_columns(apertures), *in_bands, OBJECT_ID]


def object_columns(config: Config) -> list[Column]:
    """The columns of objects.fits."""
    return [*OBJECT_COLUMNS, *_in_bands(OBJECT_FLUX_COLUMNS, config.bands)]


def tile_columns(config: Config) -> list[Column]:
    if config.cube:
        return [*TILE_COLUMNS, *TILE_CUBE_COLUMNS]
    matches = *MATCH_COLUMNS, *_in_bands(MATCH_BAND_COLUMNS, config.bands)
    return [*TILE_COLUMNS, *_in_bands(TILE_BAND_COLUMNS, config.bands), *matches]


def require_room(config: Config) -> None:
    """Refuse, before any work, more bands and apertures than a FITS table can hold."""
    count = max(len(survey_columns(config)), len(tile_columns(config)))
    if count > MAX_FITS_COLUMNS:
        raise SkytreeError(
            f"bands: the catalog would have {count} columns, and FITS allows {MAX_FITS_COLUMNS}; "
            "use fewer bands or photometry.apertures"
        )


def in_units(columns: Iterable[Column], summaries: Sequence[Mapping[str, Any]]) -> list[Column]:
    """The columns with each flux in the unit on which the tiles agree, or else in none."""

    def resolved(unit: str) -> str:
        if unit.partition("_")[0] != FLUX:
            return unit
        units = {summary["unit" + unit.removeprefix(FLUX)] for summary in summaries}
        return units.pop() if len(units) == 1 else ""

    return [replace(column, unit=resolved(column.unit)) for column in columns]


def _in_bands(columns: Sequence[Column], bands: Iterable[str]) -> Iterator[Column]:
    for band in bands:
        for column in columns:
            unit = f"{FLUX}_{band}" if column.unit == FLUX else column.unit
            yield Column(f"{column.name}_{band}", unit, f"{band}: {column.meaning}", column.dtype)
