"""light_curves.fits: every object in every exposure, corrected by the steady stars.

Its points come object by object, in the order of objects.fits, whose `n_points` so gives their
place.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from skytree.catalog.objects import POINT_COLUMNS, SPOILT
from skytree.catalog.sources import LIMIT_SIGMAS
from skytree.config import Config
from skytree.core.sphere import gaps_between
from skytree.io.tables import catalog
from skytree.io.tables.rows import read_rows, write_rows
from skytree.io.tile import Tile
from skytree.survey.calibrate.partners import footprint
from skytree.survey.cluster.tasks import on_each_tile
from skytree.survey.job import Findings, Finished, Job
from skytree.survey.objects import files
from skytree.survey.objects.link import Part
from skytree.survey.objects.remeasure import Visit, light_cache, visit_tile
from skytree.survey.objects.table import Piece, write_piece
from skytree.survey.products import layout
from skytree.survey.tile.rows import MAG_PER_LOG, typed

if TYPE_CHECKING:
    from skytree.science.ensemble import Correction
    from skytree.survey.cluster.pool import Pool, Task
    from skytree.survey.cluster.progress import Progress

Columns = dict[str, np.ndarray]

POINTS_AT_A_TIME = 1_000_000
SAME_FIELD = 0.5  # the most that two centres differ, in a tile's radii
VARIABLE, MOST_LISTED = 3.0, 10  # in sigma; and how many of those run.json and the report list
LISTED = "object_id", "ra", "dec", "class", "n_points", "rms", "reduced_chi2", "variability"
SECONDS_PER_DAY = 86400


@dataclass(frozen=True)
class Exposure:
    """A visit without its candidates, with the name of its tile and the survey's zero point."""

    visit: Visit
    name: str
    zeropoint: float
    correction: Correction


class Written(NamedTuple):
    """The objects' pieces with their variability, entries of run.json, and notes by tile."""

    pieces: list[Piece]
    record: dict[str, Any]
    findings: dict[str, Findings]


def are_wanted(config: Config, overlapping: Sequence[Finished]) -> bool:
    """Unless the config says: whether one of these tiles repeats another at another time."""
    if config.output.light_curves is not None:
        return config.output.light_curves
    caps = np.array([tile.cap for tile in overlapping])
    dates = np.array([tile.summary.get("mjd", np.nan) for tile in overlapping])
    for cap, date in zip(caps, dates, strict=True):
        near = np.linalg.norm(caps[:, :3] - cap[:3], axis=1) < SAME_FIELD * cap[3]
        if (abs(dates[near] - date) > 0).any():
            return True
    return False


def write_light_curves(
    jobs: Sequence[Job],
    parts: Mapping[str, Part],
    pieces: Sequence[Piece],
    zeropoints: Mapping[str, float],
    pool: Pool,
    progress: Progress,
) -> Written:
    """Write the file into the scratch folder."""
    config, scratch = jobs[0].config, jobs[0].run_scratch
    firsts = [*itertools.accumulate((piece.count for piece in pieces), initial=0)]
    caps = np.array([piece.cap() for piece in pieces])
    reached = {job.tile.name: _reached(caps, job.tile) for job in jobs}

    def visit(job: Job) -> Task[list[Visit]]:
        near = [(firsts[index], pieces[index]) for index in reached[job.tile.name]]
        return partial(visit_tile, job, parts[job.tile.name], near, zeropoints)

    visits, failed = on_each_tile([j for j in jobs if reached[j.tile.name]], visit, pool, progress)
    light_cache(config.output.directory).keep_only({bands[0].entry for bands in visits.values()})
    exposures = pool.result(pool.submit(partial(_with_ensembles, visits, zeropoints)))

    covering: list[list[Exposure]] = [[] for _ in pieces]
    for exposure in exposures:
        for index in reached[exposure.name]:
            covering[index].append(exposure)
    tasks = (
        partial(_curves, config, *given) for given in zip(pieces, firsts, covering, strict=False)
    )
    done = [pool.result(future) for future in pool.in_turn(tasks)]
    summaries = [part.summary for part in parts.values()]
    _write(config, exposures, [path for _, paths in done for path in paths], summaries, scratch)

    notes = _notes(exposures, parts)
    notes |= {name: [f"left out of the light curves: {t.cause}"] for name, t in failed.items()}
    notes |= {
        j.tile.name: ["it has no WCS, so it is in no light curve"] for j in jobs if not j.tile.wcs
    }
    pieces = [piece for piece, _ in done]
    points = sum(int(piece.rows()["n_points"].sum()) for piece in pieces)
    record = {"points": points, "most_variable": _most_variable(pieces)}
    return Written(pieces, record, {name: Findings(notes=its) for name, its in notes.items()})


def _reached(caps: np.ndarray, tile: Tile) -> list[int]:
    gaps = np.min([gaps_between(caps, footprint(band)) for band in tile.bands], axis=0)
    return np.flatnonzero(gaps <= 0).tolist()


def _most_variable(pieces: Sequence[Piece]) -> list[dict[str, Any]]:
    found = []
    for rows in map(Piece.rows, pieces):
        for row in np.argsort(-rows["variability"], stable=True)[:MOST_LISTED]:
            if rows["variability"][row] > VARIABLE:
                found.append({name: rows[name][row].item() for name in LISTED})
    return sorted(found, key=lambda row: -row["variability"])[:MOST_LISTED]


def _with_ensembles(
    visits: Mapping[str, Sequence[Visit]], zeropoints: Mapping[str, float]
) -> list[Exposure]:
    from skytree.science.ensemble import fit_ensemble

    exposures = []
    for in_band in zip(*visits.values(), strict=True):
        known = {
            n: np.concatenate([v.candidates[n] for v in in_band]) for n in in_band[0].candidates
        }
        index = np.repeat(np.arange(len(in_band)), [len(v.candidates["flux"]) for v in in_band])
        given = (known[name] for name in ("flux", "fluxerr", "extent", "doubt"))
        corrections = fit_ensemble(len(in_band), known["number"], index, *given)
        band = in_band[0].tile.band
        zeropoint = zeropoints[f"_{band}" if band else ""]
        exposures += [
            Exposure(replace(visit, candidates={}), name, zeropoint, correction)
            for name, visit, correction in zip(visits, in_band, corrections, strict=True)
        ]
    return sorted(exposures, key=lambda e: np.nan_to_num(_middle(e.visit.tile), nan=math.inf))


def _middle(tile: Tile) -> float:
    return math.nan if tile.mjd is None else tile.mjd + (tile.exposure or 0) / SECONDS_PER_DAY / 2


def _curves(
    config: Config, piece: Piece, first: int, exposures: Sequence[Exposure]
) -> tuple[Piece, list[Path]]:
    """One piece's points, in files of a bounded size; and the piece with their statistics."""
    from skytree.science.ensemble import variability

    if not exposures or not piece.count:
        return piece, []
    step, paths, statistics = max(POINTS_AT_A_TIME // len(exposures), 1), [], []
    for start in range(first, first + piece.count, step):
        count = min(step, first + piece.count - start)
        found = [_corrected(exposure, start, start + count) for exposure in exposures]
        order = np.argsort(np.concatenate([part["number"] for part in found]), stable=True)
        points = {n: np.concatenate([part.pop(n) for part in found])[order] for n in list(found[0])}
        source, good = points["number"] - start, points["flags"] & SPOILT == 0
        band = np.unique(points["band"], return_inverse=True)[1]
        given = (
            v[good] for v in (source, band, *(points[n] for n in ("seeing", "flux", "fluxerr")))
        )
        statistics.append(
            variability(count, *given) | {"n_points": np.bincount(source, minlength=count)}
        )
        paths.append(piece.path.with_name(f"points-{start}"))
        write_rows(paths[-1], {c.name: typed(c, points[c.name], len(order)) for c in POINT_COLUMNS})
    joined = {name: np.concatenate([part[name] for part in statistics]) for name in statistics[0]}
    return write_piece(config, piece.rows() | joined, piece.path), paths


def _corrected(exposure: Exposure, start: int, stop: int) -> Columns:
    points, correction = exposure.visit.points(start, stop), exposure.correction
    factor = correction.factor(points["number"], points["extent"])
    flux = factor * points["flux"]
    error = correction.widened(factor * points["fluxerr"], flux, points["doubt"])
    limit = np.maximum(flux, 0) + LIMIT_SIGMAS * error

    # The ensemble brings an image with no zero point onto the others' scale.
    tile = exposure.visit.tile
    zeropoint = exposure.zeropoint if tile.zeropoint is not None or correction.steady else math.nan
    mag = zeropoint - 2.5 * np.log10(np.where(flux > LIMIT_SIGMAS * error, flux, np.nan))
    labels = {"tile": exposure.name, "band": tile.band or "", "mjd_mid": _middle(tile)}
    points |= {name: np.full(len(flux), value) for name, value in labels.items()}
    return points | {
        "flux": flux,
        "fluxerr": error,
        "mag": mag,
        "magerr": MAG_PER_LOG * error / np.where(np.isnan(mag), np.nan, flux),
        "flux_limit": limit,
        "mag_limit": zeropoint - 2.5 * np.log10(limit),
        "correction": factor,
    }


def _write(
    config: Config,
    exposures: Sequence[Exposure],
    paths: Sequence[Path],
    summaries: Sequence[Mapping[str, Any]],
    scratch: Path,
) -> None:
    units = [{"unit": s[f"unit_{band}"]} for s in summaries for band in config.bands]
    columns = layout.in_units(POINT_COLUMNS, units or summaries)
    words = {"tile": [e.name for e in exposures], "band": list(config.bands)}
    widths = catalog.text_widths({name: np.array(texts, str) for name, texts in words.items()})
    scale = exposures[0].visit.tile.time_scale if exposures else "UTC"
    cards: catalog.Cards = [("EXTNAME", "POINTS"), ("TIMESYS", catalog.printable(scale))]
    with catalog.new_fits(scratch / files.LIGHT_CURVES) as file:
        catalog.write_table(file, columns, map(read_rows, paths), widths, cards)


def _notes(exposures: Sequence[Exposure], parts: Mapping[str, Part]) -> dict[str, list[str]]:
    def doubts(exposure: Exposure) -> Iterator[str]:
        tile = exposure.visit.tile
        if parts[exposure.name].links and not exposure.correction.steady:
            yield "too few steady stars, so its light-curve points rest on its zero point alone"
        if tile.mjd is None:
            yield "it has no date, so its light-curve points have no time; set input.mjd"
        elif tile.exposure is None:
            yield "its exposure time is unknown, so its light-curve points are at its start"
        if tile.time_scale != (first := exposures[0].visit.tile.time_scale):
            yield f"its date is in {tile.time_scale}, but light curves take it for {first}"

    notes: dict[str, list[str]] = {}
    for exposure in exposures:
        band = f"band {exposure.visit.tile.band}: " if exposure.visit.tile.band else ""
        notes.setdefault(exposure.name, []).extend(band + doubt for doubt in doubts(exposure))
    return notes
