"""Forced photometry at the positions of the user's table: a row per position, tile and band."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from skytree import science
from skytree.catalog.sources import LIMIT_SIGMAS, forced_columns
from skytree.io.tables.positions import Positions
from skytree.io.tile import Tile
from skytree.science.targets import Targets
from skytree.survey.folder import POSITIONS
from skytree.survey.job import Job
from skytree.survey.tile import bands, rows
from skytree.survey.tile.bands import Columns
from skytree.survey.tile.positions import PositionIndex

# In PSF widths. Closer than this, a fit could not tell a position's light from a source's.
SAME_SOURCE = 0.5
SAME_POSITION = 0.05
MAX_TURNS = 8  # each costs a fit of the tile


def forced_rows(
    job: Job, band: Tile, calibration: science.Calibration, detected: Targets
) -> Columns:
    """The positions that fall on one band of a tile, with `row`, their place in the table.

    The detected sources are measured beside them, so that the table need not list the neighbours.
    """
    index = _index(job.run_scratch / POSITIONS)
    row, x, y = index.on(band, job.tile)
    values: dict[str, Any] = {"id": index.positions.ids[row], "tile": job.tile.name}
    values |= {"x": x, "y": y, "band": band.band, "mjd": band.mjd}
    if len(row):
        values |= measure_at(job, band, calibration, detected, np.column_stack([x, y]))
        if band.wcs:
            values["ra"], values["dec"] = band.wcs.to_icrs(x, y)
    declared = forced_columns(job.config.photometry.apertures)
    return {"row": row} | {c.name: rows.typed(c, values.get(c.name), len(row)) for c in declared}


def joined(parts: Sequence[Mapping[str, np.ndarray]]) -> Columns:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


@functools.lru_cache(maxsize=1)
def _index(path: Path) -> PositionIndex:
    return PositionIndex(Positions.load(path))


def measure_at(
    job: Job, band: Tile, calibration: science.Calibration, detected: Targets, points: np.ndarray
) -> Columns:
    """Points that would steal each other's light take turns; any left over share a neighbour's."""
    fwhm, waiting = calibration.psf.fwhm, np.arange(len(points))
    columns: Columns = {}
    for _ in range(MAX_TURNS):
        distinct, alias = _distinct(points[waiting], SAME_SOURCE * fwhm)
        fitted = points[waiting[distinct]]
        for name, values in _measured_together(job, band, calibration, detected, fitted).items():
            columns.setdefault(name, np.empty(len(points), values.dtype))[waiting] = values[alias]
        waiting = waiting[np.hypot(*(points[waiting] - fitted[alias]).T) > SAME_POSITION * fwhm]
        if not len(waiting):
            break
    return columns


def _measured_together(
    job: Job, band: Tile, calibration: science.Calibration, detected: Targets, points: np.ndarray
) -> Columns:
    targets, slots = _among(detected, points, SAME_SOURCE * calibration.psf.fwhm)
    wanted = np.isin(np.arange(len(targets)), slots)
    measured = bands.measure(job, band, calibration, targets, wanted)
    columns = {name: values[slots] for name, values in measured.items() if name not in ("x", "y")}
    columns["source_id"] = np.where(slots < len(detected), job.id_base + slots + 1, 0)
    return columns | dict(_limits(columns, band.zeropoint))


def _distinct(points: np.ndarray, reach: float) -> tuple[np.ndarray, np.ndarray]:
    """The points with no such earlier one within reach; and for each point, its own among them."""
    tree, first = KDTree(points), np.arange(len(points))
    taken = np.zeros(len(points), bool)
    gaps, _ = tree.query(points, k=[2], distance_upper_bound=reach)
    for index in np.flatnonzero(np.isfinite(gaps)):
        if not taken[index]:
            near = np.array(tree.query_ball_point(points[index], reach))
            first[near[~taken[near]]], taken[near] = index, True
    return np.unique(first, return_inverse=True)


def _among(detected: Targets, points: np.ndarray, reach: float) -> tuple[Targets, np.ndarray]:
    """The sources and the points as one list, and each point's place in it.

    A point that is a source's nearest, within reach, moves that source onto itself. The others
    come after the sources, as stars.
    """
    places = np.column_stack([detected.x, detected.y])
    (known,) = np.nonzero(np.isfinite(places).all(axis=1))
    gaps, nearest = KDTree(places[known]).query(points, distance_upper_bound=reach)
    by_gap = np.argsort(gaps, stable=True)[: np.isfinite(gaps).sum()]
    matched = by_gap[np.unique(nearest[by_gap], return_index=True)[1]]
    slots = np.full(len(points), -1)
    slots[matched] = known[nearest[matched]]
    places[slots[matched]] = points[matched]
    x, y = points[slots < 0].T
    slots[slots < 0] = len(detected) + np.arange(len(x))
    return replace(detected, x=places[:, 0], y=places[:, 1]).with_points(x, y), slots


def _limits(columns: Columns, zeropoint: float | None) -> Iterator[tuple[str, np.ndarray]]:
    if "flux_psf" in columns:
        flux, error = columns["flux_psf"], columns["fluxerr_psf"]
        limit = np.maximum(flux, 0) + LIMIT_SIGMAS * error
        yield "snr", flux / error
        yield "flux_limit", limit
        if zeropoint is not None:
            yield "mag_limit", zeropoint - 2.5 * np.log10(limit)
