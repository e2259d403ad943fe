"""A whole run: do the tiles not yet done, link their rows into objects, and write the tables."""

from __future__ import annotations

import importlib.metadata
import json
import platform
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from skytree.config import Config, to_mapping
from skytree.io.stamps import stamps_of
from skytree.io.tables.catalog import require_parquet
from skytree.io.tables.positions import read_positions
from skytree.io.tile import FailedTile, Tile
from skytree.io.write.owned import OwnedFolder
from skytree.survey import folder
from skytree.survey.calibrate.offsets import between_epochs
from skytree.survey.cluster import pool, tasks
from skytree.survey.cluster.launcher import Launcher
from skytree.survey.cluster.progress import Progress
from skytree.survey.job import Effort, Findings, Finished, code_version
from skytree.survey.objects import files, light_curves, table
from skytree.survey.objects.combine import zeropoints_of
from skytree.survey.objects.link import link_tiles
from skytree.survey.products import layout, merge
from skytree.survey.session import Means, Session, open_session, require_some
from skytree.survey.tile.store import stored_tile

if TYPE_CHECKING:
    from maxtree_gpu.backend import Device
    from skytree.survey.cluster.pool import Client

Outcome = Finished | FailedTile
Record = dict[str, Any]  # run.json
# Takes the report's path, the catalog's, the record, and each finished tile with its rows' file.
ReportWriter = Callable[[Path, Path, Record, Mapping[str, tuple[Tile, Path]]], None]

OPTIONAL_FILES = (
    *(folder.FORCED_FITS, folder.FORCED_CSV, folder.CATALOG_PARQUET, folder.REPORT),
    *(files.OBJECTS_FITS, files.OBJECTS_CSV, files.LIGHT_CURVES),
)
LIBRARIES = ("astropy", "distributed", "numpy", "photutils", "scipy")


def run_survey(
    config: Config,
    client: Client | None,
    launcher: Launcher,
    device: Device,
    progress: Progress,
    load_report: Callable[[], ReportWriter],
) -> Record:
    """Fill the run's folder, and return its record. `load_report` is called if one is wanted."""
    started, clock = time.perf_counter(), Effort()
    directory, owned = config.output.directory, OwnedFolder(config.output.directory)
    objects = [] if config.cube else [files.OBJECTS_CSV, files.OBJECTS_FITS]
    outputs = [*objects, *merge.catalog_names(config), folder.RUN_RECORD]
    if config.output.parquet:
        require_parquet()
    layout.require_room(config)
    positions = read_positions(path) if (path := config.photometry.positions) else None
    claimed = [*outputs, folder.REPORT] if config.output.report else outputs
    means = Means(client, launcher, device, progress)

    with open_session(config, means, claimed, stored_tile, clock) as session:
        scratch, jobs = session.scratch, session.jobs
        if positions:
            positions.save(scratch / folder.POSITIONS)
        # Now, while the workers are still loading.
        write_report = load_report() if config.output.report else None
        with clock.timing("tiles"):
            outcomes = _process_tiles(session, progress)
        with clock.timing("merge"):
            counts = _write_tables(config, session, outcomes, progress)
        session.dismiss_workers()

        clock.seconds["total"] = time.perf_counter() - started
        in_order = [outcomes[tile.name] for tile in session.tiles]
        record = _record(config, in_order, len(session.stored), session.pool, clock) | counts
        record["inputs"] = {job.tile.name: stamps_of(job.tile) for job in jobs}
        (scratch / folder.RUN_RECORD).write_text(json.dumps(record, indent=1))
        outputs = [files.LIGHT_CURVES, *outputs] if "points" in counts else outputs
        owned.check_free(outputs)
        owned.remove(name for name in OPTIONAL_FILES if name not in outputs)
        owned.adopt({name: scratch / name for name in outputs})
        if write_report:
            draft = scratch / folder.REPORT
            write_report(draft, directory / folder.CATALOG_FITS, record, _done(session, record))
            owned.adopt({folder.REPORT: draft})
        return record


def _process_tiles(session: Session, progress: Progress) -> dict[str, Outcome]:
    outcomes = {t.name: t for t in session.tiles if isinstance(t, FailedTile)} | session.stored
    to_do = [job for job in session.jobs if job.tile.name not in outcomes]
    with progress.counting(sum(job.pixels for job in to_do)):
        for outcome in tasks.process_tiles(to_do, session.pool, progress):
            outcomes[outcome.name] = outcome
            if isinstance(outcome, FailedTile) and len(session.tiles) > 1:
                progress.say(f"Tile {outcome.name} failed: {outcome.cause}")
    require_some([outcomes[tile.name] for tile in session.tiles])
    return outcomes


def _write_tables(
    config: Config, session: Session, outcomes: dict[str, Outcome], progress: Progress
) -> Record:
    """Write them into the scratch folder, and count their rows. `outcomes` gain what is found."""
    workers, scratch = session.pool, session.scratch
    tiles = {
        job.tile.name: tile.with_findings(session.findings.get(tile.name, Findings()))
        for job in session.jobs
        if isinstance(tile := outcomes[job.tile.name], Finished)
    }
    jobs = [job for job in session.jobs if job.tile.name in tiles]
    summaries = [tile.summary for tile in tiles.values()]
    zeropoints = zeropoints_of(summaries, config.bands)

    parts, homes = link_tiles(config.output.directory, list(tiles.values()), workers, scratch)
    pending = [] if config.cube else table.start_pieces(config, homes, zeropoints, workers, scratch)
    shared = [job for job in jobs if parts[job.tile.name].links]
    findings = [between_epochs(shared, tiles, workers)]
    counts: Record = {}
    pieces: Iterable[table.Piece] = map(workers.result, pending)
    if light_curves.are_wanted(config, [tiles[job.tile.name] for job in shared]):
        curves = light_curves.write_light_curves(
            jobs, parts, list(pieces), zeropoints, workers, progress
        )
        pieces, counts = curves.pieces, curves.record
        findings.append(curves.findings)
    for found in findings:
        tiles |= {name: tiles[name].with_findings(its) for name, its in found.items()}
    outcomes |= tiles

    in_order = [outcomes[tile.name] for tile in session.tiles]
    counts |= merge.write_catalogs(config, in_order, parts, workers, scratch)
    if not config.cube:
        counts |= table.write_objects(config, list(pieces), summaries, scratch)
    return counts


def _done(session: Session, record: Record) -> dict[str, tuple[Tile, Path]]:
    jobs = {job.tile.name: job for job in session.jobs}
    return {
        tile.name: (jobs[tile.name].tile, jobs[tile.name].folder / folder.TILE_ROWS)
        for tile in session.tiles
        if tile.name not in record["failed"]
    }


def _record(
    config: Config, outcomes: Sequence[Outcome], reused: int, workers: pool.Pool, clock: Effort
) -> Record:
    """What run.json holds."""
    effort = Effort()
    notes: dict[str, list[str]] = {}
    for tile in outcomes:
        if isinstance(tile, Finished):
            effort.add(replace(tile.effort, notes=[]))
            for note in tile.effort.notes:
                notes.setdefault(note, []).append(tile.name)
    versions = {name: importlib.metadata.version(name) for name in LIBRARIES}
    return {
        "format": folder.FOLDER_FORMAT,
        "versions": {"skytree": code_version(), "python": platform.python_version(), **versions},
        "workers": workers.description,
        "devices": sorted(effort.devices),
        "tiles": len(outcomes),
        "reused": reused,
        "failed": {t.name: t.cause for t in outcomes if isinstance(t, FailedTile)},
        "tracebacks": {t.name: t.traceback for t in outcomes if isinstance(t, tasks.Crashed)},
        "notes": notes,
        "wall_seconds": clock.seconds,
        "stage_seconds": effort.seconds,
        "config": to_mapping(config),
    }
