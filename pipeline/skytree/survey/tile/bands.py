"""Every band, measured at the places and with the shapes of the sources that were detected."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from skytree import science
from skytree.catalog.sources import band_columns
from skytree.core.pixels import Window
from skytree.io.source import open_tile
from skytree.io.tile import Tile
from skytree.science.fit.forced import SHAPE_COLUMNS, carry_shapes
from skytree.survey.job import Job, cores_of
from skytree.survey.products.layout import TILE_BAND_COLUMNS
from skytree.survey.tile import rows
from skytree.survey.tile.images import carry_points

Columns = dict[str, np.ndarray]


@dataclass(frozen=True)
class Targets:
    """What is fitted together in one band, in its pixels; see `science.photometer`."""

    x: np.ndarray
    y: np.ndarray
    shapes: np.ndarray
    parents: np.ndarray

    def __len__(self) -> int:
        return len(self.x)

    def only(self, chosen: np.ndarray) -> Targets:
        """Those under a mask. A part whose parent is left out stands alone."""
        places = np.append(np.where(chosen, np.cumsum(chosen) - 1, -1), -1)
        parents = places[self.parents[chosen]]
        return Targets(self.x[chosen], self.y[chosen], self.shapes[chosen], parents)

    def followed_by(self, others: Targets) -> Targets:
        names = (field.name for field in fields(self))
        return Targets(*(np.concatenate([getattr(self, n), getattr(others, n)]) for n in names))


def targets_in(band: Tile, origin: Tile, sources: Mapping[str, np.ndarray]) -> Targets:
    """The sources that were detected on `origin`, on a band's pixels. Likely stars are points."""
    x, y = carry_points(origin, band, sources["x"], sources["y"])
    shapes = np.column_stack([sources[name] for name in SHAPE_COLUMNS])
    shapes[sources["p_star"] > 0.5] = np.nan
    if band is not origin and origin.wcs and band.wcs:
        (moved,) = np.nonzero(np.isfinite(shapes[:, 0] + x + y))
        if len(moved):
            to_sky = origin.wcs.jacobian(sources["x"][moved], sources["y"][moved])
            to_band = np.linalg.solve(band.wcs.jacobian(x[moved], y[moved]), to_sky)
            shapes[moved] = carry_shapes(shapes[moved], to_band)
    return Targets(x, y, shapes, rows.segments_of(sources["parent_key"], sources["key"]) - 1)


def measure(
    job: Job,
    band: Tile,
    calibration: science.Calibration,
    targets: Targets,
    wanted: np.ndarray | bool = True,
) -> Columns:
    """The targets' columns, a chunk at a time; null off the image, and where not `wanted`."""
    apertures = tuple(map(band.in_pixels, job.config.photometry.apertures))
    columns: Columns = {}
    with open_tile(band, job.run_scratch) as source:
        for core in cores_of(band.shape, job.config.compute.chunk_size):
            owned = core.holds(targets.x, targets.y) & wanted
            if not (owned.any() and calibration.summary["usable_pixels"]):
                continue
            window = calibration.window_around(core)
            near = _widened(window, round(calibration.psf.fwhm)).holds(targets.x, targets.y)
            fitted = targets.only(near)
            measured = science.photometer(
                source.read(window),
                window,
                calibration,
                fitted.x,
                fitted.y,
                shapes=fitted.shapes,
                parents=fitted.parents,
                apertures=apertures,
            )
            for name, values in measured.items():
                if name not in columns:
                    null = np.nan if values.dtype.kind == "f" else 0
                    columns[name] = np.full(len(targets), null, values.dtype)
                columns[name][owned] = values[owned[near]]
    if band.zeropoint is not None:
        columns |= rows.magnitudes(columns, band.zeropoint)
        columns["zeropoint"] = np.full(len(targets), band.zeropoint)
    return columns


def band_rows(job: Job, band: Tile, calibration: science.Calibration, targets: Targets) -> Columns:
    """The catalog's columns for one band."""
    measured = measure(job, band, calibration, targets)
    return {
        f"{column.name}_{band.band}": rows.typed(column, measured.get(column.name), len(targets))
        for column in band_columns(job.config.photometry.apertures)
    }


def band_summary(band: Tile, calibration: science.Calibration) -> dict[str, Any]:
    """The known values of the TILES table's columns for one band."""
    known = rows.tile_summary(band, calibration.summary)
    return {f"{c.name}_{band.band}": known[c.name] for c in TILE_BAND_COLUMNS if c.name in known}


def _widened(window: Window, margin: int) -> Window:
    """A source just outside a window still shines into it."""
    return Window(window.y0 - margin, window.y1 + margin, window.x0 - margin, window.x1 + margin)
