"""The files of a run's objects and light curves, and how they are read back."""

from __future__ import annotations

import numbers
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

from skytree.core.errors import SkytreeError

if TYPE_CHECKING:
    from astropy.table import Table
    from astropy.timeseries import TimeSeries

OBJECTS_FITS, OBJECTS_CSV = "objects.fits", "objects.csv"
LIGHT_CURVES = "light_curves.fits"
SCALE_SYNONYMS = {"ut": "utc", "gmt": "utc", "tdt": "tt", "et": "tt", "iat": "tai"}


def read_objects(directory: Path, record: dict[str, Any]) -> Table:
    from skytree.io.tables.catalog import read_table

    if "objects" not in record:
        cure = "a cube has none" if record["config"]["cube"] else "run the survey again"
        raise SkytreeError(f"{directory}: holds no table of objects; {cure}")
    return read_table(directory / OBJECTS_FITS, "OBJECTS")


def read_light_curve(directory: Path, record: dict[str, Any], object_id: int) -> TimeSeries:
    """One object's points, in order of time. Only they are read from the file."""
    import numpy as np
    from astropy.time import Time
    from astropy.timeseries import TimeSeries

    from skytree.io.tables.catalog import read_table
    from skytree.io.write.reopen import reopened

    if "points" not in record:
        raise SkytreeError(
            f"{directory}: has no light curves; run it again with output.light_curves: true"
        )
    is_id = isinstance(object_id, numbers.Integral) and 0 < object_id < 2**63
    with reopened(directory / OBJECTS_FITS, "OBJECTS", memmap=True) as hdu:
        (rows,) = np.nonzero(hdu.data["object_id"] == (object_id if is_id else -1))
        counts = np.array(hdu.data["n_points"][: rows[0] + 1 if len(rows) else 0], int)
    if not len(counts):
        raise SkytreeError(f"object_id: no object has {object_id!r}; `objects` lists them")
    place = slice(counts[:-1].sum(), counts.sum())
    points = read_table(directory / LIGHT_CURVES, "POINTS", place)
    if (points["object_id"] != object_id).any() or len(points) < counts[-1]:
        raise SkytreeError(f"{directory / LIGHT_CURVES}: is not of this run; run the survey again")
    if (undated := np.ma.getmaskarray(points["mjd_mid"])).any():
        cause = f"{points['tile'][undated][0]} has no date; set input.mjd"
        if undated.all():
            raise SkytreeError(f"{directory}: the light curve has no times: {cause}")
        warnings.warn(f"{undated.sum()} points are left out: {cause}", stacklevel=3)
        points = points[~undated]
    scale = points.meta["TIMESYS"].lower()
    if (scale := SCALE_SYNONYMS.get(scale, scale)) not in Time.SCALES:
        warnings.warn(f"the time scale {scale.upper()} is taken for UTC", stacklevel=3)
        scale = "utc"
    time = Time(np.asarray(points["mjd_mid"], float), format="mjd", scale=scale)
    points.remove_columns(["object_id", "mjd_mid"])
    points.meta = {"object_id": int(object_id)}
    series = TimeSeries(points, time=time)
    series.meta = points.meta
    return series
