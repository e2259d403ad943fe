"""The runtime on a real card. This is the only module that imports CuPy."""

from __future__ import annotations

import weakref
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import cupy
import cupyx
import numpy as np

from maxtree_gpu.backend import Array, DeviceError
from maxtree_gpu.cuda import sources
from maxtree_gpu.cuda.runtime import BLOCK_THREADS, Runtime, Transfer
from maxtree_gpu.kernels import Kernel, compiler

OUT_OF_MEMORY = 2  # cudaErrorMemoryAllocation, and CUDA_ERROR_OUT_OF_MEMORY too


def card_names() -> list[str]:
    count = cupy.cuda.runtime.getDeviceCount()
    return [cupy.cuda.runtime.getDeviceProperties(card)["name"].decode() for card in range(count)]


def card_bytes(card: int) -> int:
    return cupy.cuda.runtime.getDeviceProperties(card)["totalGlobalMem"]


def current_card() -> int:
    with _PlainErrors():
        return cupy.cuda.runtime.getDevice()


class _PlainErrors:
    """CuPy's own pool raises a MemoryError; the driver's failures come as status codes.

    A class, because a generator would add microseconds to every launch.
    """

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None:
            return
        if isinstance(error, cupy.cuda.runtime.CUDARuntimeError | cupy.cuda.driver.CUDADriverError):
            if error.status == OUT_OF_MEMORY:
                raise MemoryError(f"the GPU is out of memory ({error})") from error
            raise DeviceError(f"the GPU failed: {error}") from error


@cache
def _kernel(card: int, name: str) -> cupy.RawKernel:
    return _module(card, sources.file_of(name)).get_function(sources.expression(name))


@cache
def _module(card: int, file: str) -> cupy.RawModule:
    names = [sources.expression(name) for name in sources.kernels()[file]]
    return cupy.RawModule(code=sources.text(file), options=sources.OPTIONS, name_expressions=names)


@cache
def _shared_kernel(card: int, path: Path, name: str) -> cupy.RawKernel:
    return _shared_module(card, path).get_function(name)


@cache
def _shared_module(card: int, path: Path) -> cupy.RawModule:
    return cupy.RawModule(code=compiler.text_of(path), options=sources.OPTIONS)


def _argument(value: Any) -> Any:
    """CuPy would pass an int as 64 bits. It passes a host array of one item by value."""
    if isinstance(value, tuple):
        return _struct(value)
    return np.int32(value) if isinstance(value, int) else value


@lru_cache(maxsize=64)
def _struct(fields: tuple[int, ...]) -> np.ndarray:
    return np.array([tuple(fields)], [(f"f{i}", np.int32) for i in range(len(fields))])


class _Copy:
    """Keeps both ends of a copy out of CuPy's pools until it is over, even if it is abandoned."""

    def __init__(self, source: Array, destination: Array, done: cupy.cuda.Event) -> None:
        self._destination = destination
        # Not __del__: in a cycle of garbage, the event may be destroyed before that runs.
        self._wait = weakref.finalize(self, _outlast, done, source, destination)

    def __call__(self) -> Array:
        self._wait()
        return self._destination


def _outlast(done: cupy.cuda.Event, *arrays: Array) -> None:
    done.synchronize()


class CupyRuntime(Runtime):
    """Kernels run on CuPy's current stream, so they are ordered with the caller's own work."""

    xp = cupy

    def __init__(self, card: int) -> None:
        self._card = card
        with _PlainErrors(), cupy.cuda.Device(card):
            self._uploads = cupy.cuda.Stream(non_blocking=True)
            self._downloads = cupy.cuda.Stream(non_blocking=True)

    def launch(self, kernel: str, blocks: int, threads: int, shared_bytes: int, *args: Any) -> None:
        with _PlainErrors():
            function = _kernel(self._card, kernel)
            function((blocks,), (threads,), tuple(map(_argument, args)), shared_mem=shared_bytes)

    def launch_teams(self, kernel: Kernel, blocks: int, values: list[np.ndarray]) -> None:
        arguments = tuple(value if value.dtype.names else value[0] for value in values)
        with _PlainErrors():
            function = _shared_kernel(self._card, kernel.path, kernel.name)
            function((blocks,), (BLOCK_THREADS,), arguments)

    def address(self, array: Array) -> int:
        if not isinstance(array, cupy.ndarray):
            raise TypeError("a kernel on the card was given a host array")
        return array.data.ptr

    def to_device(self, array: Array) -> Array:
        with _PlainErrors():
            if isinstance(array, cupy.ndarray) and array.device.id != self._card:
                raise DeviceError(
                    f"the array is on GPU {array.device.id}, but GPU {self._card} is current: "
                    "make the call inside `with array.device:`"
                )
            return cupy.asarray(array, order="C")

    def to_host(self, array: Array) -> np.ndarray:
        with _PlainErrors():
            return cupy.asnumpy(array)

    def start_upload(self, array: np.ndarray) -> Transfer:
        # CuPy pools memory by stream, so no kernel still in flight can be using `uploaded`.
        with _PlainErrors(), cupy.cuda.Device(self._card), self._uploads:
            pinned = cupyx.empty_pinned(array.shape, array.dtype.newbyteorder("="))
            pinned[...] = array
            uploaded = cupy.empty(pinned.shape, pinned.dtype)
            uploaded.set(pinned, stream=self._uploads)
            return _Copy(pinned, uploaded, self._uploads.record())

    def start_download(self, array: Array) -> Transfer:
        with _PlainErrors():
            array = self.to_device(array)
            pinned = cupyx.empty_pinned(array.shape, array.dtype)
            self._downloads.wait_event(cupy.cuda.get_current_stream().record())
            array.get(stream=self._downloads, out=pinned, blocking=False)
            return _Copy(array, pinned, self._downloads.record())
