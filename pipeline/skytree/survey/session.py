"""What every pass over a survey begins with: its folder, its calibrated tiles and its workers."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from skytree.config import Config
from skytree.config.text import os_cause
from skytree.core.errors import SkytreeError
from skytree.io.discover import describe_tiles
from skytree.io.names import Named
from skytree.io.tables.reference import read_reference
from skytree.io.tile import FailedTile, Tile
from skytree.io.write.owned import OwnedFolder
from skytree.survey import folder
from skytree.survey.cluster import pool, tasks
from skytree.survey.cluster.devices import backend_for, gpu_slots, worthwhile
from skytree.survey.cluster.launcher import Launcher
from skytree.survey.cluster.progress import Progress
from skytree.survey.job import Effort, Findings, Job
from skytree.survey.register import enrol

if TYPE_CHECKING:
    from maxtree_gpu.backend import Device
    from skytree.survey.cluster.pool import Client

# Less work than this is over before local workers would have started.
FEW_PIXELS = 3_000_000
# Merging a finished tile costs about this share of processing it.
MERGE_SHARE = 0.05


@dataclass(frozen=True)
class Means:
    """Where the user wants the work done, and how to tell of it."""

    client: Client | None
    launcher: Launcher
    device: Device
    progress: Progress


@dataclass(frozen=True)
class Session:
    """tiles: in the config's order.

    jobs: one for each tile that can be read, those that the folder has known longest first.
    stored: by tile, the results that an earlier pass left.
    findings: by tile, what its calibration found.
    """

    tiles: list[Tile | FailedTile]
    jobs: list[Job]
    stored: dict[str, Any]
    findings: dict[str, Findings]
    pool: pool.Pool
    scratch: Path
    dismiss_workers: Callable[[], None]


@contextmanager
def open_session(
    config: Config,
    means: Means,
    outputs: Sequence[str],
    stored: Callable[[Job], Any],
    clock: Effort,
) -> Iterator[Session]:
    """outputs: the files that will be written. stored: gives a job's earlier result, or None."""
    directory, calibration = config.output.directory, config.calibration
    reference = read_reference(path, config.bands) if (path := calibration.reference) else None
    with clock.timing("find tiles"):
        tiles = describe_tiles(config)
    require_some(tiles)

    def results_of(jobs: Sequence[Job]) -> dict[str, Any]:
        return {job.tile.name: result for job in jobs if (result := stored(job))}

    with _naming_os_errors(directory), folder.occupied(directory) as scratch:
        OwnedFolder(directory).check_free(outputs)
        tiles, records = enrol(directory, tiles)
        jobs = _jobs(config, tiles, records, means.device, scratch)
        # What is done cannot be told before the tiles are calibrated.
        done = {} if reference or calibration.align else results_of(jobs)
        to_do = [job for job in jobs if job.tile.name not in done]
        if not (means.client or config.compute.scheduler):
            device = _worthwhile_device(to_do or jobs[:1])
            jobs = [replace(job, device=device) for job in jobs]
        with ExitStack() as hired:
            workers = hired.enter_context(_pool_for(jobs, to_do, means))
            findings: dict[str, Findings] = {}
            if reference or calibration.align:
                from skytree.survey.calibrate.correct import correct_tiles

                with clock.timing("calibration"):
                    jobs, findings = correct_tiles(jobs, reference, workers, means.progress)
                done = results_of(jobs)
            yield Session(tiles, jobs, done, findings, workers, scratch, hired.close)


def require_some(tiles: Sequence[object]) -> None:
    """Raise if all have failed."""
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


@contextmanager
def _naming_os_errors(directory: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        full = error.errno in tasks.DISK_FULL
        place = directory if full or not error.filename else error.filename
        advice = "; make room, and the same command resumes the run" if full else ""
        raise SkytreeError(f"{place}: {os_cause(error)}{advice}") from error


def _jobs(
    config: Config,
    tiles: Sequence[Tile | FailedTile],
    records: Mapping[str, Named],
    device: Device,
    scratch: Path,
) -> list[Job]:
    shared = replace(config, tiles=())
    folder_of = partial(folder.tile_folder, config.output.directory)
    return [
        Job(tile, shared, device, records[tile.name].id_base, folder_of(tile.name), scratch)
        for tile in sorted(tiles, key=lambda tile: records[tile.name].arrival)
        if isinstance(tile, Tile)
    ]


def _worthwhile_device(to_do: Sequence[Job]) -> Device:
    chunks, pixels = sum(job.chunks for job in to_do), sum(job.pixels for job in to_do)
    workers = min(chunks, to_do[0].config.compute.workers or pool.cores()) if chunks > 1 else 1
    return worthwhile(to_do[0].device, pixels, workers)


def _pool_for(
    jobs: Sequence[Job], to_do: Sequence[Job], means: Means
) -> AbstractContextManager[pool.Pool]:
    compute, device, scratch = jobs[0].config.compute, jobs[0].device, jobs[0].run_scratch
    if cluster := means.client or compute.scheduler:
        return pool.on_cluster(cluster, jobs[0].config.method, device, scratch, means.progress.say)
    slots = gpu_slots() if device in ("auto", "cuda") else []
    if device == "cuda" and not slots:
        backend_for(device)  # raises, with the reason
    chunks = sum(job.chunks for job in jobs)
    work = sum(job.pixels for job in to_do) + MERGE_SHARE * sum(job.pixels for job in jobs)
    worth_workers = work > FEW_PIXELS or bool(compute.workers and to_do)
    if worth_workers and chunks > 1 and compute.workers != 1 and isinstance(device, str):
        most = min(chunks, len(slots)) if device == "cuda" else chunks
        return pool.on_local_workers(means.launcher, compute.workers, most, slots, scratch)
    means.launcher.stop()
    return pool.in_this_process()
