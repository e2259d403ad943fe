"""The columns of the TILES table that tell how an image was matched to others."""

from skytree.catalog.columns import Column, named

MATCH_COLUMNS = (
    Column("matched_to", "", "`reference`, or else the earlier tile that this one overlaps", "str"),
    Column("corrected", "", "Whether the offsets were applied, or only measured", "bool"),
    Column("matches", "", "Sources that were matched and kept in the fit", "i4"),
    Column("offset_ra", "arcsec", "What the header's positions lack to the east, at the centre"),
    Column("offset_dec", "arcsec", "What they lack to the north"),
    Column("offset_angle", "deg", "The rotation that they lack, from north through east"),
    Column("offset_scale", "", "The fitted pixel scale over the header's, less 1"),
    Column("position_scatter", "arcsec", "Robust scatter of the matches about the fit, each way"),
    Column("offset_mag", "mag", "The fitted zero point less the header's"),
    Column("mag_scatter", "mag", "Robust scatter of the matched stars about that zero point"),
)

MATCH_BAND_COLUMNS = named(
    MATCH_COLUMNS, "matches offset_ra offset_dec position_scatter offset_mag mag_scatter"
)
