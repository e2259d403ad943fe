"""The columns of an injection's scores, and of the HEALPix map of a survey."""

from skytree.catalog.columns import Column, named
from skytree.catalog.sources import IDENTITY

SCORE_COLUMNS = (
    Column("injected", "", "How many were added", "i8"),
    Column("recovered", "", "How many were found as primary rows", "i8"),
    Column("completeness", "", "The share that was found"),
    Column("flux_bias", "", "Median of flux_total over the true flux, less 1, of those found"),
    Column("flux_scatter", "", "Standard deviation of that ratio, from its median deviation"),
    Column("as_star", "", "The share of those found whose p_star is over a half"),
    Column("completeness_error", "", "Binomial error of completeness"),
    Column("flux_bias_error", "", "Error of flux_bias"),
    Column("as_star_error", "", "Binomial error of as_star"),
)

MAG = Column(
    "mag", "", "Magnitude of the added sources: the tile's, or -2.5 log10(flux) with no zero point"
)
R50 = Column("r50", "pix", "Their half-light radius before the PSF; 0 for stars")

INJECTION_COLUMNS = (MAG, Column("flux", "", "Their flux, in the tile's units"), *SCORE_COLUMNS)
SURVEY_COLUMNS = (R50, MAG, *SCORE_COLUMNS)
BY_TILE_COLUMNS = (*named(IDENTITY, "tile"), *SURVEY_COLUMNS)

PIXEL = Column("PIXEL", "", "The HEALPix pixel, in the nested order", "i8")
BY_PIXEL_COLUMNS = (PIXEL, *SURVEY_COLUMNS)
MAP_COLUMNS = (
    PIXEL,
    Column("coverage", "", "The share of the pixel that is usable in some tile", "f4"),
    Column("area", "arcmin2", "That share's area", "f4"),
    Column("exposures", "", "Mean number of tiles on that area", "f4"),
    Column("depth_mag", "mag", "Mean magnitude of a point source at 5 sigma", "f4"),
    Column("seeing", "arcsec", "Mean width of the PSF", "f4"),
    Column("mag_50", "mag", "Magnitude at which half of the smallest sources are found", "f4"),
    Column("completeness", "", "Of the smallest sources, at the header's magnitude MAG", "f4"),
    Column("completeness_error", "", "Its binomial error", "f4"),
)
