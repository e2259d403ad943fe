"""A whole run: find the tiles, do those not yet done, and merge."""

from __future__ import annotations

import importlib.metadata
import json
import platform
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from skytree.config import Config, to_mapping
from skytree.config.text import os_cause
from skytree.core.errors import SkytreeError
from skytree.io.discover import describe_tiles
from skytree.io.stamps import stamps_of
from skytree.io.tables.catalog import require_parquet
from skytree.io.tables.positions import read_positions
from skytree.io.tile import FailedTile, Tile
from skytree.io.write.owned import OwnedFolder
from skytree.survey import folder
from skytree.survey.cluster import pool, tasks
from skytree.survey.cluster.devices import backend_for, gpu_slots, worthwhile
from skytree.survey.cluster.launcher import Launcher
from skytree.survey.cluster.progress import COMPILING, Progress
from skytree.survey.job import Effort, Finished, Job, code_version
from skytree.survey.products import layout, merge
from skytree.survey.register import enrol
from skytree.survey.tile.store import stored_tile

if TYPE_CHECKING:
    from maxtree_gpu.backend import Device
    from skytree.survey.cluster.pool import Client

Outcome = Finished | FailedTile
Record = dict[str, Any]  # run.json
# Takes the report's path, the catalog's, the record, and each finished tile with its rows' file.
ReportWriter = Callable[[Path, Path, Record, Mapping[str, tuple[Tile, Path]]], None]

# Less work than this is over before local workers would have started.
FEW_PIXELS = 3_000_000
# Merging a finished tile costs about this share of processing it.
MERGE_SHARE = 0.05
LIBRARIES = ("astropy", "distributed", "numba", "numpy", "photutils", "scipy")


def run_survey(
    config: Config,
    client: Client | None,
    launcher: Launcher,
    device: Device,
    progress: Progress,
    load_report: Callable[[], ReportWriter],
) -> Record:
    """Fill the run's folder, and return its record. `load_report` is called if one is wanted."""
    try:
        return _run(config, client, launcher, device, progress, load_report)
    except OSError as error:
        full = error.errno in tasks.DISK_FULL
        place = config.output.directory if full or not error.filename else error.filename
        advice = "; make room, and the same command resumes the run" if full else ""
        raise SkytreeError(f"{place}: {os_cause(error)}{advice}") from error


def _run(
    config: Config,
    client: Client | None,
    launcher: Launcher,
    device: Device,
    progress: Progress,
    load_report: Callable[[], ReportWriter],
) -> Record:
    started, clock = time.perf_counter(), Effort()
    directory, outputs = config.output.directory, [*merge.catalog_names(config), folder.RUN_RECORD]
    owned = OwnedFolder(directory)
    if config.output.parquet:
        require_parquet()
    layout.require_room(config)
    positions = read_positions(path) if (path := config.photometry.positions) else None
    with clock.timing("find tiles"):
        tiles = describe_tiles(config)
    _require_some(tiles)

    with folder.occupied(directory) as scratch:
        owned.check_free([*outputs, folder.REPORT] if config.output.report else outputs)
        if positions:
            positions.save(scratch / folder.POSITIONS)
        tiles, id_bases = enrol(directory, tiles)
        jobs = _jobs(config, tiles, id_bases, device, scratch)
        outcomes: dict[str, Outcome] = {t.name: t for t in tiles if isinstance(t, FailedTile)}
        outcomes |= {done.name: done for done in map(stored_tile, jobs) if done}
        to_do = [job for job in jobs if job.tile.name not in outcomes]
        if not (client or config.compute.scheduler):
            to_do = _on_worthwhile_device(to_do)

        with _pool_for(jobs, to_do, client, launcher, progress) as workers:
            # Now, while the workers are still loading.
            write_report = load_report() if config.output.report else None
            with clock.timing("tiles"), progress.counting(sum(job.pixels for job in to_do)):
                for outcome in tasks.process_tiles(to_do, workers, progress):
                    outcomes[outcome.name] = outcome
                    if isinstance(outcome, FailedTile) and len(tiles) > 1:
                        progress.say(f"Tile {outcome.name} failed: {outcome.cause}")
            in_order = [outcomes[tile.name] for tile in tiles]
            _require_some(in_order)
            with clock.timing("merge"):
                counts = merge.write_catalogs(config, in_order, workers, scratch)

        clock.seconds["total"] = time.perf_counter() - started
        record = _record(config, in_order, len(jobs) - len(to_do), workers, clock) | counts
        record["inputs"] = {job.tile.name: stamps_of(job.tile) for job in jobs}
        (scratch / folder.RUN_RECORD).write_text(json.dumps(record, indent=1))
        owned.remove([folder.FORCED_FITS, folder.FORCED_CSV, folder.CATALOG_PARQUET, folder.REPORT])
        owned.adopt({name: scratch / name for name in outputs})
        if write_report:
            draft = scratch / folder.REPORT
            write_report(draft, directory / folder.CATALOG_FITS, record, _done(jobs, record))
            owned.adopt({folder.REPORT: draft})
        return record


def _done(jobs: Sequence[Job], record: Record) -> dict[str, tuple[Tile, Path]]:
    return {
        job.tile.name: (job.tile, job.folder / folder.TILE_ROWS)
        for job in jobs
        if job.tile.name not in record["failed"]
    }


def _require_some(tiles: Sequence[Tile | Outcome]) -> None:
    failures = [tile for tile in tiles if isinstance(tile, FailedTile)]
    if len(failures) < len(tiles):
        return
    first = failures[0]
    error = SkytreeError(
        first.cause if len(tiles) == 1 else f"all {len(tiles)} tiles failed; {first.cause}"
    )
    if isinstance(first, tasks.Crashed):
        error.add_note(first.traceback)
    raise error


def _jobs(
    config: Config,
    tiles: Sequence[Tile | FailedTile],
    id_bases: Mapping[str, int],
    device: Device,
    scratch: Path,
) -> list[Job]:
    shared = replace(config, tiles=())
    folder_of = partial(folder.tile_folder, config.output.directory)
    return [
        Job(tile, shared, device, id_bases[tile.name], folder_of(tile.name), scratch)
        for tile in tiles
        if isinstance(tile, Tile)
    ]


def _on_worthwhile_device(to_do: list[Job]) -> list[Job]:
    if not to_do:
        return to_do
    chunks, pixels = sum(job.chunks for job in to_do), sum(job.pixels for job in to_do)
    workers = min(chunks, to_do[0].config.compute.workers or pool.cores()) if chunks > 1 else 1
    return [replace(job, device=worthwhile(job.device, pixels, workers)) for job in to_do]


def _pool_for(
    jobs: Sequence[Job],
    to_do: Sequence[Job],
    client: Client | None,
    launcher: Launcher,
    progress: Progress,
) -> AbstractContextManager[pool.Pool]:
    compute, device = jobs[0].config.compute, (to_do or jobs)[0].device
    if cluster := client or compute.scheduler:
        return pool.on_cluster(
            cluster, jobs[0].config.method, device, jobs[0].run_scratch, progress.say
        )
    slots = gpu_slots() if device in ("auto", "cuda") else []
    if device == "cuda" and not slots:
        backend_for(device)  # raises, with the reason
    chunks = sum(job.chunks for job in jobs)
    work = sum(job.pixels for job in to_do) + MERGE_SHARE * sum(job.pixels for job in jobs)
    worth_workers = work > FEW_PIXELS or bool(compute.workers and to_do)
    if worth_workers and chunks > 1 and compute.workers != 1 and isinstance(device, str):
        most = min(chunks, len(slots)) if device == "cuda" else chunks
        return pool.on_local_workers(launcher, compute.workers, most, slots, jobs[0].run_scratch)
    launcher.stop()
    return pool.in_this_process(partial(progress.say, COMPILING))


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
