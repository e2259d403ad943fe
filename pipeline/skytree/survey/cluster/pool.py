"""Where tasks run: in this process, on local workers, or on the user's Dask cluster."""

from __future__ import annotations

import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent import futures
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from skytree.core.errors import SkytreeError
from skytree.survey.cluster import launcher
from skytree.survey.job import code_version

if TYPE_CHECKING:
    from distributed import Client

    from maxtree_gpu.backend import Device

T = TypeVar("T")
Task = Callable[[], T]

CONNECT_SECONDS = 15
POLL_SECONDS = 1.0
BYTES_PER_WORKER = 2 * 10**9
# One tile at work and one waiting, so that no worker idles while the next is sent.
TILES_PER_THREAD = 2
# Enough waiting work for a cluster that scales with its queue to see the need.
LEAST_TILES_ON_A_CLUSTER = 32
OFFLOAD_THREAD = "Dask-Offload"


class Pool:
    """Runs each task at once, in this thread."""

    description = "this process"
    tasks_at_once: float = 1  # of one tile

    def tiles_at_once(self) -> int:
        return 1

    def submit(self, task: Task[T], rank: int = 0) -> futures.Future[T]:
        """Start a task. Those of lower rank go first."""
        future: futures.Future[T] = futures.Future()
        try:
            future.set_result(task())
        except Exception as error:
            future.set_exception(error)
        return future

    def wait(self, pending: Collection[futures.Future[Any]]) -> set[futures.Future[Any]]:
        """Those of these that are done, once any is."""
        return set(pending)

    def result(self, future: futures.Future[T]) -> T:
        self.wait([future])
        return future.result()

    def in_turn(self, tasks: Iterable[Task[T]]) -> Iterator[futures.Future[T]]:
        """Their futures in order, with only enough submitted ahead to keep the workers busy."""
        ahead: deque[futures.Future[T]] = deque()
        for rank, task in enumerate(tasks):
            ahead.append(self.submit(task, rank))
            if len(ahead) >= self.tiles_at_once():
                yield ahead.popleft()
        yield from ahead


class DaskPool(Pool):
    """Runs tasks through a Dask client. A task whose worker dies is given to another."""

    tasks_at_once = math.inf

    def __init__(
        self,
        client: Client,
        description: str,
        least_tiles: int = LEAST_TILES_ON_A_CLUSTER,
        workers_alive: Callable[[], bool] = lambda: True,
    ) -> None:
        _revive_offload_thread()
        self.description = description
        self._client, self._least_tiles, self._workers_alive = client, least_tiles, workers_alive
        self._executor = client.get_executor(pure=False)
        self._threads, self._counted = 0, -math.inf

    def tiles_at_once(self) -> int:
        if time.monotonic() - self._counted > POLL_SECONDS:  # workers come and go
            self._threads, self._counted = sum(self._client.nthreads().values()), time.monotonic()
        return max(self._least_tiles, TILES_PER_THREAD * self._threads)

    def submit(self, task: Task[T], rank: int = 0) -> futures.Future[T]:
        return self._executor.submit(task, priority=-rank)

    def wait(self, pending: Collection[futures.Future[Any]]) -> set[futures.Future[Any]]:
        while self._workers_alive():
            done = futures.wait(pending, POLL_SECONDS, futures.FIRST_COMPLETED).done
            if any(future.cancelled() for future in done):
                break
            if done:
                return done
        raise SkytreeError(f"lost {self.description}; the same command resumes the run")

    def cancel(self) -> None:
        """Withdraw this run's tasks, and leave the client as it was."""
        if self._client.status == "running":
            self._executor.shutdown(wait=False)


@contextmanager
def in_this_process() -> Iterator[Pool]:
    from threadpoolctl import threadpool_limits

    from skytree import science  # noqa: F401  (loads the BLAS libraries that are limited below)

    # Workers have one BLAS thread, and a sum split among more would round differently.
    with threadpool_limits(1, "blas"):
        yield Pool()


@contextmanager
def on_local_workers(
    workers: launcher.Launcher, count: int | None, most: int, slots: list[str], scratch: Path
) -> Iterator[Pool]:
    """A Dask cluster on loopback: `count` workers, or what the machine suits, up to `most`."""
    with ExitStack() as stack:
        workers.load()  # first, so that the workers load their code while this process loads Dask
        import dask
        from dask.system import CPU_COUNT
        from distributed import Client, LocalCluster
        from distributed.system import MEMORY_LIMIT

        count = min(most, count or suitable_workers(CPU_COUNT, MEMORY_LIMIT))
        stack.enter_context(dask.config.set(launcher.DASK_SETTINGS))
        cluster = LocalCluster(
            n_workers=0,
            host=launcher.LOOPBACK,
            dashboard_address=f"{launcher.LOOPBACK}:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.CRITICAL,
        )
        stack.enter_context(cluster)
        client = stack.enter_context(Client(cluster, set_as_default=False))
        stack.callback(workers.stop)
        environments = launcher.environments(count, CPU_COUNT, slots)
        workers.start(cluster.scheduler_address, scratch, environments)
        description = f"{count} local worker{'s' * (count > 1)}"
        yield DaskPool(client, description, TILES_PER_THREAD * count, workers.alive)


@contextmanager
def on_cluster(
    cluster: Client | str, method: str, device: Device, scratch: Path, say: Callable[[str], None]
) -> Iterator[Pool]:
    """The user's own client, or a new one for the scheduler at this address."""
    with ExitStack() as stack:
        client = stack.enter_context(_connect(cluster)) if isinstance(cluster, str) else cluster
        pool = DaskPool(client, f"the Dask cluster at {client.scheduler.address}")
        stack.callback(pool.cancel)
        if not client.nthreads():
            say(f"Waiting for workers to join {pool.description}.")
        try:
            pool.result(pool.submit(partial(_try_worker, code_version(), method, device, scratch)))
        except (ImportError, RuntimeError) as error:
            cause = str(error).partition("\n")[0]
            raise SkytreeError(f"{pool.description} cannot run skytree: {cause}") from error
        yield pool


def cores() -> int:
    """Those that this process may use."""
    from dask.system import CPU_COUNT

    return CPU_COUNT


def memory() -> int:
    """The bytes that this process may use."""
    from distributed.system import MEMORY_LIMIT

    return MEMORY_LIMIT


def suitable_workers(cores: int, memory: int) -> int:
    """A worker per core, as far as the memory allows."""
    return max(1, min(cores, memory // BYTES_PER_WORKER))


def _revive_offload_thread() -> None:
    """Dask keeps one thread for the life of a process, to unpack graphs and large messages.

    A fork inherits the executor but not its thread, and would wait on it for ever.
    """
    from distributed import utils

    if not any(thread.name.startswith(OFFLOAD_THREAD) for thread in threading.enumerate()):
        utils._offload_executor = futures.ThreadPoolExecutor(1, OFFLOAD_THREAD)


@contextmanager
def _connect(address: str) -> Iterator[Client]:
    from distributed import Client
    from distributed.utils import silence_logging_cmgr

    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise SkytreeError(f"compute.scheduler: no Dask scheduler answers at {address}") from error
    with silence_logging_cmgr(logging.CRITICAL), client:  # a lost scheduler is told in one line
        yield client


def _try_worker(version: str, method: str, device: Device, scratch: Path) -> None:
    """Fail early on a cluster that cannot do the work."""
    if version != code_version():
        raise SkytreeError(f"the workers have skytree {code_version()}, and this is {version}")
    if not scratch.is_dir():
        raise SkytreeError(f"{scratch.parents[1]}: the workers do not see this folder")
    launcher.warm_up(method, device)
