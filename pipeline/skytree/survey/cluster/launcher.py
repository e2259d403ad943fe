"""Local Dask workers, forked from one process that has loaded everything once.

Dask's nannies would each import it all again, and would import the user's script.
The launcher replaces a worker that dies, and ends them all on an empty line of standard input, or
when that closes because the run was killed.
"""

from __future__ import annotations

import gc
import json
import logging
import multiprocessing
import os
import subprocess
import sys
import threading
from contextlib import suppress
from multiprocessing.connection import wait
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from maxtree_gpu.backend import Device

Environment = dict[str, str]

LOOPBACK = "127.0.0.1"
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
# Have glibc reuse freed images, whichever thread frees them: fresh pages cost a fault each.
REUSE_MEMORY = {
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(512 << 20),
}
DASK_SETTINGS = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    # Nobody watches these, and they would take a twentieth of the time.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "5s",
}
WARM_UP_SHAPE = (160, 160)
COULD_NOT_START = 3


class Launcher:
    """The run's handle on the launcher's process."""

    def __init__(self, method: str) -> None:
        self._method = method
        self._process: subprocess.Popen[bytes] | None = None

    def load(self) -> None:
        """Start the process, if it has not been started."""
        if self._process:
            return
        # No threads before the fork. The workers set their own number.
        settings = {"NUMBA_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, self._method],
            stdin=subprocess.PIPE,
            bufsize=0,
            env=REUSE_MEMORY | os.environ | ONE_THREAD | settings,
            start_new_session=True,  # Ctrl-C is for the run to handle
        )

    def __enter__(self) -> Launcher:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self, scheduler: str, scratch: Path, workers: list[Environment]) -> None:
        self._tell(json.dumps([scheduler, str(scratch), workers]))

    def alive(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def stop(self) -> None:
        if self._process and self._process.stdin and not self._process.stdin.closed:
            self._tell("")  # closing is not enough: a fork of the user's program shares the pipe
            self._process.stdin.close()
            self._process.wait()

    def _tell(self, line: str) -> None:
        assert self._process and self._process.stdin
        with suppress(BrokenPipeError):  # the pool reports a launcher that has died
            self._process.stdin.write(line.encode() + b"\n")


def environments(count: int, cores: int, slots: list[str]) -> list[Environment]:
    """Each worker's share of the cores, and its GPU. Once the slots run out, it sees none."""
    threads = {"NUMBA_NUM_THREADS": str(max(1, cores // count))}
    gpus = (slots + [""] * count)[:count]
    return [threads | ({"CUDA_VISIBLE_DEVICES": gpu} if slots else {}) for gpu in gpus]


def warm_up(method: str, device: Device) -> None:
    """Load the science's kernels by running it on a small image."""
    import numpy as np

    import maxtree_gpu
    from skytree import demo, science
    from skytree.core.pixels import Pixels, Window
    from skytree.survey.cluster.devices import backend_for

    backend = backend_for(device)
    pixels = Pixels(demo.observe(demo.random_sky(WARM_UP_SHAPE)).data)
    whole = Window.whole(pixels.shape)
    calibration = science.calibrate(pixels, method=method, gain=1.0, device=backend)
    extraction = science.extract(pixels, whole, whole, calibration, apertures=(5,), device=backend)
    science.classify(extraction.columns, calibration)
    # So small an image is one tile of a tree, which leaves the kernels that merge tiles.
    maxtree_gpu.max_tree(np.tile(pixels.data, (2, 2)), floor=pixels.data.mean(), device=backend)


class _Supervisor:
    """The launcher's process."""

    def __init__(self) -> None:
        self._workers: dict[multiprocessing.process.BaseProcess, Environment] = {}
        self._orders: tuple[str, str, list[Environment]]
        self._ordered, self._starting = threading.Event(), threading.Lock()
        # Elsewhere fork is missing or unsafe.
        self._linux = sys.platform == "linux"

    def run(self) -> None:
        threading.Thread(target=self._listen, daemon=True).start()
        _load()
        self._ordered.wait()
        for environment in self._orders[-1]:
            self._start(environment)
        while True:
            ended = wait([worker.sentinel for worker in self._workers])
            for worker in [worker for worker in self._workers if worker.sentinel in ended]:
                worker.join()
                if worker.exitcode == COULD_NOT_START:
                    self._end()
                self._start(self._workers.pop(worker))

    def _listen(self) -> None:
        # Unbuffered, since a fork would inherit a buffered reader's lock while it is held.
        with open(0, "rb", buffering=0, closefd=False) as orders:
            if line := orders.readline().strip():
                self._orders = json.loads(line)
                self._ordered.set()
                orders.readline()
        self._end()

    def _start(self, environment: Environment) -> None:
        context = multiprocessing.get_context("fork" if self._linux else "spawn")
        arguments = *self._orders[:-1], environment
        with self._starting:
            worker = context.Process(target=_work, args=arguments)  # type: ignore[attr-defined]
            worker.start()
            self._workers[worker] = environment

    def _end(self) -> None:
        self._starting.acquire()
        for worker in list(self._workers):
            worker.kill()
        for worker in list(self._workers):
            wait([worker.sentinel])
        os._exit(0)


def _load() -> None:
    gc.disable()  # imports make many objects and no garbage
    import distributed  # noqa: F401

    from skytree.survey.objects import table  # noqa: F401
    from skytree.survey.products import merge  # noqa: F401
    from skytree.survey.tile import process  # noqa: F401

    gc.freeze()  # so that the collector neither walks nor copies what the workers share
    gc.enable()
    warm_up(sys.argv[1], "cpu")  # CUDA does not survive a fork
    gc.freeze()


def _work(scheduler: str, scratch: str, environment: Environment) -> None:
    import asyncio

    import dask
    from distributed import Worker

    os.environ.update(environment)
    dask.config.set(DASK_SETTINGS)
    logging.disable(logging.CRITICAL)  # the run reports each failure, once

    async def serve() -> None:
        # Dask's memory limit would pause a worker for good: there is no data for it to spill.
        options: dict[str, Any] = {"nthreads": 1, "memory_limit": 0, "local_directory": scratch}
        worker = Worker(scheduler, host=LOOPBACK, dashboard_address=f"{LOOPBACK}:0", **options)
        try:
            await worker
        except Exception as error:
            print(f"skytree: a worker could not start: {error}", file=sys.stderr, flush=True)
            os._exit(COULD_NOT_START)
        await worker.finished()

    asyncio.run(serve())
    os._exit(0)


if __name__ == "__main__":
    _Supervisor().run()
