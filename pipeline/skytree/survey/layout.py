"""Which columns a survey's tables have: that depends on its apertures, its bands and on cubes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from skytree.columns import (
    FLUX,
    IDENTITY,
    SKY,
    TILE_COLUMNS,
    ZEROPOINT,
    Column,
    aperture_columns,
    catalog_columns,
    flux_columns,
)
from skytree.config import Config
from skytree.errors import SkytreeError

MAX_FITS_COLUMNS = 999
LIMIT_SIGMAS = 3


def _named(columns: Iterable[Column], names: str) -> list[Column]:
    by_name = {column.name: column for column in columns}
    return [by_name[name] for name in names.split()]


TILE_BAND_COLUMNS = _named(
    TILE_COLUMNS, "file mjd unit zeropoint fwhm seeing sky noise depth depth_mag psf_stars"
)

# Stand-ins like `FLUX`: the units that a tile's summary has as unit_spectral and unit_integrated.
SPECTRAL, INTEGRATED = f"{FLUX}_spectral", f"{FLUX}_integrated"
CUBE_COLUMNS = (
    *_named((*IDENTITY, *SKY), "id segment tile mjd ra dec"),
    Column("spectral_centre", SPECTRAL, "`channel` on the cube's third axis"),
    Column("spectral_width", SPECTRAL, "Full width of that Gaussian at half its peak"),
    Column("is_primary", "", "Always true: a cube's sources have no parts", "bool"),
    Column("flags", "", "BLENDED, MASKED or EDGE: it touches another, a blank or a face", "i4"),
    Column("x", "pix", "Centroid of the smoothed peak's top; the first pixel's centre is 0"),
    Column("y", "pix", "Centroid, as x"),
    Column("channel", "", "Centre of the Gaussian that fits the line; the first channel is 0"),
    Column("snr", "", "Level of the peak in sigma, through the filter that suits it best", "f4"),
    Column("contrast", "", "Height of that peak above its branch's saddle, in sigma", "f4"),
    Column("voxels", "", "Voxels in the segment", "i8"),
    Column("a", "pix", "Standard deviation of the segment's light along its major axis", "f4"),
    Column("b", "pix", "The same along its minor axis on the sky", "f4"),
    Column("theta", "deg", "Angle of the major axis, anticlockwise from +x", "f4"),
    Column("flux_total", INTEGRATED, "Integrated flux: flux_sum times the width of a channel"),
    Column("fluxerr_total", INTEGRATED, "Error of flux_total"),
    Column("flux_sum", FLUX, "Sum of the segment's voxels, less the baseline"),
    Column("fluxerr_sum", FLUX, "Error of flux_sum"),
    Column("flux_peak", FLUX, "The brightest of those voxels"),
)
TILE_CUBE_COLUMNS = (
    Column("channels", "", "Size along the third axis", "i4"),
    Column("unit_spectral", "", "Unit of the third axis", "str"),
)


def band_columns(apertures: Sequence[object]) -> list[Column]:
    """What is measured in each band, without the band's name."""
    return [
        *flux_columns("total", "Flux of the detected shape through this image's PSF; for colours"),
        *flux_columns("psf", "Flux of this image's PSF"),
        *flux_columns("auto", "Flux in this image's own Kron ellipse, corrected for its PSF"),
        *aperture_columns(apertures),
        Column("flags", "", "The bits BLENDED, SATURATED, MASKED and EDGE in this image", "i4"),
        ZEROPOINT,
    ]


def forced_columns(apertures: Sequence[object]) -> list[Column]:
    """The columns of forced.fits."""
    return [
        Column("id", "", "The position's id in the user's table, or else its row, from 1", "str"),
        *_named(IDENTITY, "tile"),
        Column("band", "", "The band; empty in a survey without bands", "str"),
        *_named((*IDENTITY, *SKY), "mjd ra dec"),
        Column("x", "pix", "The position on this image; the first pixel's centre is 0"),
        Column("y", "pix", "The position, as x"),
        Column("source_id", "", "The id of the catalog's source at this place; 0 for none", "i8"),
        Column("snr", "", "flux_psf over its error", "f4"),
        Column("flux_limit", FLUX, f"Upper limit: flux_psf or 0, plus {LIMIT_SIGMAS} errors"),
        Column("mag_limit", "mag", "AB magnitude of flux_limit", "f4"),
        Column("blendedness", "", "The neighbours' share of the light at the position", "f4"),
        *band_columns(apertures),
    ]


def survey_columns(config: Config) -> list[Column]:
    """The columns of catalog.fits."""
    if config.cube:
        return list(CUBE_COLUMNS)
    apertures = config.photometry.apertures
    return [*catalog_columns(apertures), *_in_bands(band_columns(apertures), config.bands)]


def tile_columns(config: Config) -> list[Column]:
    cube = TILE_CUBE_COLUMNS if config.cube else ()
    return [*TILE_COLUMNS, *cube, *_in_bands(TILE_BAND_COLUMNS, config.bands)]


def require_room(config: Config) -> None:
    """Refuse, before any work, more bands and apertures than a FITS table can hold."""
    if config.bands and (count := len(survey_columns(config))) > MAX_FITS_COLUMNS:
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
