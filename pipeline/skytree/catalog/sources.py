"""The columns of a source: in the catalog, in each band, and in forced photometry."""

from __future__ import annotations

from collections.abc import Sequence

from skytree.catalog.columns import FLUX, ZEROPOINT, Column, flux_columns, named

LIMIT_SIGMAS = 3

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

FLUXES = {
    "total": "All the light: flux_psf for a star; else a Sérsic fit's or the Kron flux, plus wings",
    "auto": "Flux in the Kron ellipse, corrected for the PSF's light outside it",
    "petro": "Flux in an ellipse of twice the Petrosian radius",
    "iso": "Flux in the segment",
    "psf": "Flux of the PSF that fits best",
}

# What the science measures of every source, besides its fluxes.
MEASURED = (
    Column("is_primary", "", "One real object, once: no knot, spike or second detection", "bool"),
    Column("flags", "", "Named bits", "i4"),
    Column("x", "pix", "Centroid, windowed by the source's size; the first pixel's centre is 0"),
    Column("y", "pix", "Centroid, as x"),
    Column("xerr", "pix", "Error of x", "f4"),
    Column("yerr", "pix", "Error of y", "f4"),
    Column("p_star", "", "Probability that the source is a star", "f4"),
    Column("class", "", "star if p_star is 0.7 or more, galaxy if 0.3 or less, or unknown", "str"),
    Column("snr", "", "Signal-to-noise ratio through a filter of the source's own shape", "f4"),
    Column("area", "pix2", "Pixels in the segment", "i4"),
    Column("a", "pix", "Standard deviation of the segment's light along its major axis", "f4"),
    Column("b", "pix", "The same along its minor axis", "f4"),
    Column("theta", "deg", "Angle of the major axis, anticlockwise from +x", "f4"),
    Column("fwhm", "pix", "Width of the source at half its peak, PSF included", "f4"),
    Column("r50", "pix", "Mean radius of the ellipse that holds half the light", "f4"),
    Column("r90", "pix", "Mean radius of the ellipse that holds nine tenths of it", "f4"),
    Column("kron_radius", "pix", "Mean radius of the ellipse of flux_auto", "f4"),
    Column("petro_radius", "pix", "Mean Petrosian radius, at a ratio of 0.2", "f4"),
    Column("blendedness", "", "The neighbours' share of the light, weighted by the source's", "f4"),
    Column("sersic_radius", "pix", "Mean half-light radius without the PSF; null if a point", "f4"),
    Column("sersic_index", "", "Sérsic index, 0.5 to 6; near 1.4 where the data say little", "f4"),
    Column("sersic_e1", "", "(a/b - b/a)/2 times cos(2 theta), of the Sérsic fit", "f4"),
    Column("sersic_e2", "", "(a/b - b/a)/2 times sin(2 theta), of the Sérsic fit", "f4"),
    Column(
        "spread", "", "PSF-weighted size: 0 for a star, 1 at a radius of half a PSF width", "f4"
    ),
    Column("spread_error", "", "Error of spread", "f4"),
    Column("chi2", "", "Reduced chi-squared of the models within two half-light radii", "f4"),
    Column("sharpness", "", "Central pixel over that of the best PSF, less 1: 0 for a star", "f4"),
    Column("filter_fwhm", "pix", "Width of the filter in whose tree the source was found", "f4"),
    Column("peak", "", "Level of the top of the source's branch, in sigma", "f4"),
    Column("contrast", "", "Height of the peak above the branch's saddle, in sigma", "f4"),
    Column("branch_area", "pix2", "Area of the branch at its saddle", "f4"),
    Column("branch_ellipticity", "", "(a/b - b/a)/2 of the branch, up to 1.4", "f4"),
    Column("area_ratio", "", "Area of the branch at half its peak, over a local star's", "f4"),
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
    photometry = [column for item in FLUXES.items() for column in flux_columns(*item)]
    return (*IDENTITY, *SKY, *MEASURED, *photometry, *aperture_columns(apertures), ZEROPOINT)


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
        *named(IDENTITY, "tile"),
        Column("band", "", "The band; empty in a survey without bands", "str"),
        *named((*IDENTITY, *SKY), "mjd ra dec"),
        Column("x", "pix", "The position on this image; the first pixel's centre is 0"),
        Column("y", "pix", "The position, as x"),
        Column("source_id", "", "The id of the catalog's source at this place; 0 for none", "i8"),
        Column("snr", "", "flux_psf over its error", "f4"),
        Column("flux_limit", FLUX, f"Upper limit: flux_psf or 0, plus {LIMIT_SIGMAS} errors"),
        Column("mag_limit", "mag", "Magnitude of flux_limit; TILES says AB or Vega", "f4"),
        Column("blendedness", "", "The neighbours' share of the light at the position", "f4"),
        *band_columns(apertures),
    ]
