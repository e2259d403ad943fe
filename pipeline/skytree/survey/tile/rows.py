"""From what the science measured in pixels to the catalog's rows: ids, the sky, magnitudes."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from skytree.catalog.columns import Column
from skytree.catalog.sources import catalog_columns
from skytree.io.tile import Tile
from skytree.survey.job import Job

if TYPE_CHECKING:
    from skytree.io.wcs.celestial import SkyWcs

Columns = Mapping[str, np.ndarray]

MAG_PER_LOG = 2.5 / math.log(10)


def catalog_rows(job: Job, sources: Columns) -> dict[str, np.ndarray]:
    """Every declared column but `tile`, in its declared type. `sources` are in order of key."""
    tile, count = job.tile, len(sources["key"])
    segments = np.arange(1, count + 1)
    parents = segments_of(sources["parent_key"], sources["key"])
    values: dict[str, Any] = {
        **sources,
        "id": job.id_base + segments,
        "parent_id": np.where(parents > 0, job.id_base + parents, 0),
        "segment": segments,
        "mjd": tile.mjd,
        "zeropoint": tile.zeropoint,
    }
    if tile.wcs and count:
        values |= on_the_sky(tile.wcs, sources)
    if tile.zeropoint is not None:
        values |= magnitudes(sources, tile.zeropoint)
    return {
        column.name: typed(column, values.get(column.name), count)
        for column in catalog_columns(job.config.photometry.apertures)
        if column.name != "tile"
    }


def segments_of(wanted: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """One more than the place of each wanted key among the sorted `keys`; 0 where it is absent."""
    if not len(keys):
        return np.zeros(len(wanted), np.int64)
    places = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
    return np.where(keys[places] == wanted, places + 1, 0)


def on_the_sky(wcs: SkyWcs, sources: Columns) -> dict[str, np.ndarray]:
    """Positions, and errors and angles carried through the WCS's derivative at each source."""
    x, y, theta = sources["x"], sources["y"], np.radians(sources["theta"])
    ra, dec = wcs.to_icrs(x, y)
    to_sky = wcs.jacobian(x, y)
    errors = np.linalg.norm(to_sky * np.c_[sources["xerr"], sources["yerr"]][:, None], axis=2)
    east, north = (to_sky * np.c_[np.cos(theta), np.sin(theta)][:, None]).sum(axis=2).T
    return {
        "ra": ra,
        "dec": dec,
        "raerr": errors[:, 0],
        "decerr": errors[:, 1],
        "position_angle": np.degrees(np.arctan2(east, north)) % 180,
    }


def magnitudes(sources: Columns, zeropoint: float) -> dict[str, np.ndarray]:
    """`mag_K` and `magerr_K` for each `flux_K` with an error; NaN unless the flux is positive."""
    columns = {}
    for kind in (name.removeprefix("fluxerr_") for name in sources if name.startswith("fluxerr_")):
        flux = np.where(sources[f"flux_{kind}"] > 0, sources[f"flux_{kind}"], np.nan)
        columns[f"mag_{kind}"] = zeropoint - 2.5 * np.log10(flux)
        columns[f"magerr_{kind}"] = MAG_PER_LOG * sources[f"fluxerr_{kind}"] / flux
    return columns


def typed(column: Column, values: Any, count: int) -> np.ndarray:
    """An array, one value for all rows, or None for nulls, in the column's type."""
    with np.errstate(over="ignore"):
        array = np.asarray(column.null if values is None else values, column.dtype)
    if array.dtype.kind == "f" and np.isinf(array).any():
        array = np.where(np.isinf(array), np.nan, array)
    return np.broadcast_to(array, count)


def why_null(tile: Tile) -> Iterator[str]:
    if tile.wcs is None:
        yield "no celestial WCS, so ra and dec are null"
    if tile.zeropoint is None:
        yield "the header gives no usable zero point, so magnitudes are null; set input.zeropoint"


def tile_summary(tile: Tile, measured: Mapping[str, float]) -> dict[str, Any]:
    """The known values of the tile's row in TILES."""
    height, width = tile.shape
    numbers: dict[str, Any] = {
        **measured,
        "hdu": tile.image.hdu,
        "width": width,
        "height": height,
        "mjd": tile.mjd,
        "zeropoint": tile.zeropoint,
        "gain": tile.gain or measured.get("gain"),
    }
    if tile.wcs:
        scale = tile.wcs.pixel_scale
        (ra,), (dec,) = tile.wcs.to_icrs(np.array([(width - 1) / 2]), np.array([(height - 1) / 2]))
        numbers |= {"ra": ra, "dec": dec, "pixel_scale": scale, "seeing": measured["fwhm"] * scale}
        numbers["usable_area"] = measured["usable_pixels"] * (scale / 60) ** 2
    if tile.zeropoint is not None and measured["depth"] > 0:
        numbers["depth_mag"] = tile.zeropoint - 2.5 * math.log10(measured["depth"])
    known = {name: float(v) for name, v in numbers.items() if v is not None and math.isfinite(v)}
    words = {"unit": tile.unit or "", "mag_system": tile.mag_system or ""}
    return {"file": str(tile.image.path), **words, **known}
