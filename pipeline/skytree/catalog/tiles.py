"""The columns of the TILES table."""

from skytree.catalog.columns import FLUX, ZEROPOINT, Column, named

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
    Column("mag_system", "", "AB or Vega, for the zero point and every magnitude", "str"),
    Column("gain", "", "Electrons per unit of flux; if none is given, as the sky's noise implies"),
    Column("fwhm", "pix", "Width of the PSF"),
    Column("seeing", "arcsec", "Width of the PSF on the sky"),
    Column("sky", FLUX, "Typical level of the sky, per pixel"),
    Column("noise", FLUX, "Typical standard deviation of the sky, per pixel"),
    Column("depth", FLUX, "Flux of a point source measured at 5 sigma"),
    Column("depth_mag", "mag", "Magnitude of a point source measured at 5 sigma"),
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


TILE_BAND_COLUMNS = named(
    TILE_COLUMNS,
    "file mjd unit zeropoint mag_system fwhm seeing sky noise depth depth_mag psf_stars",
)

TILE_CUBE_COLUMNS = (
    Column("channels", "", "Size along the third axis", "i4"),
    Column("unit_spectral", "", "Unit of the third axis", "str"),
)
