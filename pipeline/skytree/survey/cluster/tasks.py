"""Feeding tiles to a pool, a few at a time, and turning their failures into messages."""

from __future__ import annotations

import errno
import math
import shutil
import traceback
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import Any

from skytree.config.text import os_cause
from skytree.core.errors import SkytreeError
from skytree.io.source import discard_unpacked
from skytree.io.tile import FailedTile
from skytree.io.write.owned import ForeignFileError
from skytree.survey.cluster.devices import on_a_working_device
from skytree.survey.cluster.pool import Pool, T, Task
from skytree.survey.cluster.progress import Progress
from skytree.survey.job import Finished, Job

DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

# Tasks that may run side by side, each with the pixels that it counts for.
Step = list[tuple[Task[Any], int]]


@dataclass(frozen=True)
class Crashed(FailedTile):
    """A tile that failed for a reason that skytree did not foresee."""

    traceback: str


def steps_of(job: Job) -> list[Step]:
    """The tile's tasks. Each step waits for the one before, and the last gives its `Finished`."""
    if not job.is_shared:
        return [[(partial(tile_task, "process_whole", job), job.pixels)]]
    bands: Step = [(partial(tile_task, "remeasure", job, i), 0) for i in job.remeasured_bands]
    return [
        [(partial(tile_task, "calibrate", job), 0)],
        [(partial(tile_task, "extract", job, core), math.prod(core.shape)) for core in job.cores],
        *([bands] if bands else []),
        [(partial(tile_task, "finish", job), 0)],
    ]


def tile_task(name: str, job: Job, *arguments: Any) -> Any:
    """Call a function of `survey.tile.process` by name, so that only workers load the science."""
    from skytree.survey.tile import process

    return on_a_working_device(lambda job: getattr(process, name)(job, *arguments), job)


def process_tiles(
    jobs: Sequence[Job], pool: Pool, progress: Progress
) -> Iterator[Finished | FailedTile]:
    """Each tile as it ends. One that fails stops no other, unless it cannot write its files."""
    waiting = deque(enumerate(jobs))
    active: set[_Underway] = set()
    running: dict[Future[Any], tuple[_Underway, int]] = {}

    def submit_some(tile: _Underway) -> None:
        while tile.step and tile.running < pool.tasks_at_once:
            task, pixels = tile.step.pop(0)
            running[pool.submit(task, tile.rank)] = tile, pixels
            tile.running += 1

    while waiting or active:
        while waiting and len(active) < pool.tiles_at_once():
            tile = _Underway(*waiting.popleft())
            active.add(tile)
            submit_some(tile)
        for future in pool.wait(running):
            tile, pixels = running.pop(future)
            tile.take(future, pixels, progress)
            submit_some(tile)
            if not tile.running:
                active.remove(tile)
                yield tile.close(progress)


class _Underway:
    """How far one tile has got."""

    def __init__(self, rank: int, job: Job) -> None:
        self.rank, self.job = rank, job
        self.step, *self._later = steps_of(job)
        self.running = 0
        self._pixels_left = job.pixels
        self._result: Any = None
        self._error: BaseException | None = None

    def take(self, future: Future[Any], pixels: int, progress: Progress) -> None:
        """Account for a task that has ended, and move on if it was its step's last."""
        self.running -= 1
        self._pixels_left -= pixels
        progress.advance(pixels)
        if error := future.exception():
            _raise_if_fatal(error)
            self._error, self.step, self._later = self._error or error, [], []
            return
        self._result = future.result()
        if not self.running and not self.step and self._later:
            self.step = self._later.pop(0)

    def close(self, progress: Progress) -> Finished | FailedTile:
        progress.advance(self._pixels_left)
        shutil.rmtree(self.job.scratch, ignore_errors=True)
        discard_unpacked(self.job.tile, self.job.run_scratch)
        return _failure(self.job, self._error) if self._error else self._result


def on_each_tile(
    jobs: Sequence[Job], task_for: Callable[[Job], Task[T]], pool: Pool, progress: Progress
) -> tuple[dict[str, T], dict[str, FailedTile]]:
    """One more pass over the tiles' pixels: the results by name, and the failures."""
    results, failures = {}, {}
    tasks = (partial(_then_tidy, task_for(job), job) for job in jobs)
    with progress.counting(sum(job.pixels for job in jobs)):
        for job, future in zip(jobs, pool.in_turn(tasks), strict=True):
            pool.wait([future])
            if error := future.exception():
                _raise_if_fatal(error)
                failures[job.tile.name] = _failure(job, error)
            else:
                results[job.tile.name] = future.result()
            progress.advance(job.pixels)
    return results, failures


def _then_tidy(task: Task[T], job: Job) -> T:
    try:
        return task()
    finally:
        discard_unpacked(job.tile, job.run_scratch)


def _raise_if_fatal(error: BaseException) -> None:
    if isinstance(error, OSError) and error.errno in DISK_FULL:
        raise error
    if isinstance(error, ForeignFileError):  # or a good catalog would lose this tile
        raise error


def _failure(job: Job, error: BaseException) -> FailedTile:
    name, image = job.tile.name, job.tile.image
    if isinstance(error, SkytreeError):
        return FailedTile(name, image.path, str(error))
    if isinstance(error, OSError):
        return FailedTile(name, image.path, f"{error.filename or image}: {os_cause(error)}")
    if isinstance(error, MemoryError) or type(error).__name__ == "KilledWorker":
        what = "ran out of memory" if isinstance(error, MemoryError) else "its workers kept dying"
        return FailedTile(name, image.path, f"{image}: {what}; lower compute.workers")
    first_line = str(error).partition("\n")[0]
    cause = f"{image}: unexpected {type(error).__name__}: {first_line}"
    return Crashed(name, image.path, cause, "".join(traceback.format_exception(error)))
