"""The catalog's columns, each declared once with its unit and meaning."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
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


IDENTITY = (
    Column("id", "", "Unique in the survey, and the same from run to run", "i8"),
    Column("parent_id", "", "The source that this one lies inside; 0 for none", "i8"),
    Column("segment", "", "The source's value in its tile's segmentation map", "i4"),
    Column("tile", "", "The tile's name in the TILES table", "str"),
    Column("mjd", "d", "Start of the tile's exposure, as a modified Julian date"),
)

SKY = (
    Column("ra", "deg", "Right ascension, ICRS"),
    Column("dec", "deg", "Declination, ICRS"),
    Column("raerr", "arcsec", "Error of the position to the east, on the sky", "f4"),
    Column("decerr", "arcsec", "Error of the position to the north", "f4"),
    Column("position_angle", "deg", "Angle of the major axis, east of north, 0 to 180", "f4"),
)

ZEROPOINT = Column("zeropoint", "mag", "AB magnitude of one unit of flux")

TILE_COLUMNS = (
    Column("tile", "", "The tile's name, and that of its folder under tiles/", "str"),
    Column("status", "", "done or failed", "str"),
    Column("file", "", "The image's file", "str"),
    Column("hdu", "", "The image's HDU; the first is 0", "i4"),
    Column("width", "pix", "Size along x", "i4"),
    Column("height", "pix", "Size along y", "i4"),
    Column("ra", "deg", "Right ascension of the centre, ICRS"),
    Column("dec", "deg", "Declination of the centre, ICRS"),
    Column("pixel_scale", "arcsec", "Side of a pixel on the sky"),
    Column("mjd", "d", "Start of the exposure, as a modified Julian date"),
    Column("unit", "", "Unit of the pixels, and so of the tile's fluxes", "str"),
    ZEROPOINT,
    Column("gain", "", "Electrons per unit of flux"),
    Column("fwhm", "pix", "Width of the PSF"),
    Column("seeing", "arcsec", "Width of the PSF on the sky"),
    Column("sky", FLUX, "Typical level of the sky, per pixel"),
    Column("noise", FLUX, "Typical standard deviation of the sky, per pixel"),
    Column("depth", FLUX, "Flux of a point source measured at 5 sigma"),
    Column("depth_mag", "mag", "AB magnitude of a point source measured at 5 sigma"),
    Column("threshold", "", "Significance that a peak must reach, in sigma"),
    Column("usable_pixels", "", "Pixels that are neither blank nor masked", "i8"),
    Column("usable_area", "arcmin2", "Area of the usable pixels"),
    Column("psf_stars", "", "Stars from which the PSF was measured", "i4"),
    Column("rows", "", "The tile's rows in the catalog", "i4"),
    Column("primary", "", "Its primary rows", "i4"),
    Column("stars", "", "Its primary rows classed as stars", "i4"),
    Column("galaxies", "", "Its primary rows classed as galaxies", "i4"),
    Column("notes", "", "Why the tile failed, or what to know about it", "str"),
)


def flux_columns(kind: str, meaning: str) -> tuple[Column, ...]:
    """One kind of flux, its magnitude, and their errors."""
    return (
        Column(f"flux_{kind}", FLUX, meaning),
        Column(f"fluxerr_{kind}", FLUX, f"Error of flux_{kind}"),
        Column(f"mag_{kind}", "mag", f"AB magnitude of flux_{kind}", "f4"),
        Column(f"magerr_{kind}", "mag", f"Error of mag_{kind}", "f4"),
    )


def aperture_columns(apertures: Sequence[object]) -> list[Column]:
    columns: list[Column] = []
    for n, radius in enumerate(apertures, start=1):
        columns += flux_columns(f"aper{n}", f"Flux in a circle of radius {radius}")
        correction = f"Factor from a star's flux_aper{n} to its whole flux"
        columns.append(Column(f"apcor{n}", "", correction, "f4"))
    return columns


def catalog_columns(apertures: Sequence[object]) -> tuple[Column, ...]:
    """Every column of a catalog with apertures of these radii, in order."""
    from skytree import science  # which declares its own columns with the class above

    photometry = [column for item in science.FLUXES.items() for column in flux_columns(*item)]
    return (*IDENTITY, *SKY, *science.COLUMNS, *photometry, *aperture_columns(apertures), ZEROPOINT)
