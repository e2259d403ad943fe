"""Every band, measured at the places and with the shapes of the sources that were detected."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from skytree import science
from skytree.catalog.sources import band_columns
from skytree.core.pixels import Window
from skytree.io.source import open_tile
from skytree.io.tile import Tile
from skytree.science.image.stack import mapped
from skytree.science.shapes import carry_shapes
from skytree.science.targets import Segments, Targets, no_segments
from skytree.survey.job import Job
from skytree.survey.products.layout import TILE_BAND_COLUMNS
from skytree.survey.tile import rows
from skytree.survey.tile.chunks import Chunk
from skytree.survey.tile.images import carry_points

Columns = dict[str, np.ndarray]


def targets_in(job: Job, band: Tile, sources: Columns, pieces: Sequence[Chunk]) -> Targets:
    """The sources that were detected on the tile, on a band's pixels."""
    origin, keys = job.tile, sources["key"]
    x, y = carry_points(origin, band, sources["x"], sources["y"])
    shapes = science.method_named(job.config.method).shapes_of(sources)
    if band is not origin and origin.wcs and band.wcs:
        (moved,) = np.nonzero(np.isfinite(shapes[:, 0] + x + y))
        if len(moved):
            to_sky = origin.wcs.jacobian(sources["x"][moved], sources["y"][moved])
            to_band = np.linalg.solve(band.wcs.jacobian(x[moved], y[moved]), to_sky)
            shapes[moved] = carry_shapes(shapes[moved], to_band)
    parents = rows.segments_of(sources["parent_key"], keys) - 1
    return Targets(x, y, shapes, parents, partial(_segments_in, band, origin, pieces, keys))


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
        for core in job.cores_of(band):
            owned = core.holds(targets.x, targets.y) & wanted
            if not (owned.any() and calibration.summary["usable_pixels"]):
                continue
            window = calibration.window_around(core)
            near = _widened(window, round(calibration.psf.fwhm)).holds(targets.x, targets.y)
            given = source.read(window), window, calibration, targets.only(near)
            measured = science.photometer(*given, apertures=apertures, device=job.device)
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


def _segments_in(
    band: Tile, origin: Tile, pieces: Sequence[Chunk], keys: np.ndarray, window: Window
) -> Segments:
    """The detection's segments on a window of a band: each pixel has those of the nearest."""
    if band is origin:
        y, x = np.mgrid[window.slices]
    else:
        x, y = (np.floor(p + 0.5) for p in mapped(partial(carry_points, band, origin), window))
    owner, scale = no_segments(window)
    for runs in (piece.runs for piece in pieces if piece.runs):
        if (inside := runs.core.holds(x, y)).any():
            at = (y[inside] - runs.core.y0).astype(int), (x[inside] - runs.core.x0).astype(int)
            run = runs.image(np.arange(len(runs.lengths), dtype=np.int32))[at]
            owner[inside] = (rows.segments_of(runs.source, keys) - 1)[run]
            scale[inside] = runs.scale[run]
    return Segments(owner, scale)


def _widened(window: Window, margin: int) -> Window:
    """A source just outside a window still shines into it."""
    return Window(window.y0 - margin, window.y1 + margin, window.x0 - margin, window.x1 + margin)
