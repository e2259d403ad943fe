"""The columns of an object on the sky, and of a point of its light curve."""

from __future__ import annotations

from skytree.catalog.columns import FLUX, ZEROPOINT, Column, flux_columns, named
from skytree.catalog.flags import Flag
from skytree.catalog.sources import IDENTITY, MEASURED, SKY, forced_columns

# A point of a light curve with one of these counts in no ensemble and no statistic.
SPOILT = Flag.SATURATED | Flag.MASKED | Flag.EDGE

OBJECT_ID = Column(
    "object_id", "", "The object on the sky: the `id` of its first detection; 0 for none", "i8"
)

_TOTAL = flux_columns("total", "Weighted mean of its detections' flux_total; flux_psf for a star")
_PSF = flux_columns("psf", "Weighted mean of its detections' flux_psf")
OBJECT_FLUX_COLUMNS = (*_TOTAL[:2], *_PSF[:2], ZEROPOINT, *_TOTAL[2:], *_PSF[2:])

# Columns of one type stand together, since the CSV is formatted a run of them at a time.
OBJECT_COLUMNS = (
    OBJECT_ID,
    Column("source_id", "", "The `id` of its primary row in the catalog", "i8"),
    Column("flags", "", "Those of that row", "i4"),
    Column("n_epochs", "", "Tiles in which it was detected", "i4"),
    Column("n_points", "", "Points in its light curve", "i4"),
    *named((*MEASURED, *SKY), "class ra dec"),
    *OBJECT_FLUX_COLUMNS,
    *named((*MEASURED, *SKY), "raerr decerr blendedness"),
    Column("p_star", "", "Probability that it is a star, from all its detections", "f4"),
    Column("reduced_chi2", "", "Of its sound points about each band's weighted mean", "f4"),
    Column("rms", "", "Their weighted scatter about that mean, as a share of it", "f4"),
    Column(
        "variability", "", "In sigma: the scatter that neither seeing nor one point explains", "f4"
    ),
)

POINT_COLUMNS = (
    OBJECT_ID,
    *named(IDENTITY, "tile"),
    *named(forced_columns(()), "band"),
    Column("mjd_mid", "d", "Middle of the exposure, as a modified Julian date"),
    Column("flux", FLUX, "Flux of a point at the object's place, relative to the steady stars"),
    Column("fluxerr", FLUX, "Error of flux, with the scatter that steady sources like it show"),
    Column("mag", "mag", "Magnitude of flux; null unless that is over 3 errors", "f4"),
    Column("magerr", "mag", "Error of mag", "f4"),
    *named(forced_columns(()), "flux_limit mag_limit flags x y"),
    Column("source_id", "", "The `id` of its detection in this tile; 0 for none", "i8"),
    Column("seeing", "arcsec", "Width of the exposure's PSF", "f4"),
    Column("correction", "", "The factor that the steady stars put on flux", "f4"),
)
