"""A stand-in for CuPy on top of the emulator, so that the code that calls CuPy runs without a GPU.

Its arrays are as strict as CuPy's: they do not mix with host arrays nor turn into them, and what
NumPy returns as a scalar stays on the device. Arithmetic and casts flush float32 denormals to zero.
An asynchronous copy is made only when it is waited for. In all else it takes CuPy to be NumPy.

`traffic` counts what a card would have been asked to do.
"""

import sys
import time
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from types import ModuleType, SimpleNamespace
from unittest import mock

import numpy as np

from emulator.runtime import EmulatedRuntime
from maxtree_gpu import cuda
from maxtree_gpu.cuda import sources

CARD, CARD_BYTES = "Emulated GPU", 8 * 10**9
# CuPy must wait for the card to learn how large these functions' results are.
SIZED_BY_DATA = (np.flatnonzero, np.nonzero, np.unique, np.bincount)
FREE = ("empty", "reshape", "view", "ravel")  # these launch nothing


@dataclass
class Traffic:
    """An array operation counts as one launch. `seconds` were spent standing in for the card."""

    launches: int = 0
    waits: int = 0
    uploads: list[int] = field(default_factory=list)  # the bytes of each
    downloads: list[int] = field(default_factory=list)
    seconds: float = 0.0

    def reset(self):
        self.__init__()

    @contextmanager
    def working(self, launches=1):
        before, start = self.seconds, time.perf_counter()
        self.launches += launches
        yield
        self.seconds = before + time.perf_counter() - start

    def download(self, memory):
        self.waits += 1
        self.downloads.append(memory.nbytes)
        return memory


traffic = Traffic()


def _unwrap(value, allow_host=False):
    if isinstance(value, Array):
        return value.memory
    if isinstance(value, np.ndarray) and not allow_host:
        raise TypeError("a host array was given to a device operation")
    if type(value) in (tuple, list):
        return type(value)(_unwrap(item, allow_host) for item in value)
    return value


def _wrap(value):
    if isinstance(value, np.ndarray | np.generic):
        return Array(np.asarray(value))
    return tuple(map(_wrap, value)) if isinstance(value, tuple | list) else value


def _on_device(function, *args, **keywords):
    traffic.waits += function in SIZED_BY_DATA
    with traffic.working(function.__name__ not in FREE):
        return _wrap(function(*_unwrap(args), **{k: _unwrap(v) for k, v in keywords.items()}))


def _flushed(value):
    if not (isinstance(value, Array) and value.dtype == np.float32):
        return value
    with traffic.working(0):
        tiny = np.abs(value.memory) < np.finfo(np.float32).smallest_normal
        return Array(np.where(tiny, np.copysign(0, value.memory), value.memory))


def _indices(index):
    """As NumPy takes them, and whether they make a copy. A mask makes the host wait."""
    index = _unwrap(index, allow_host=True)
    arrays = [i for i in (index if type(index) is tuple else [index]) if isinstance(i, np.ndarray)]
    traffic.waits += any(array.dtype == bool for array in arrays)
    return index, bool(arrays)


class Array(np.lib.mixins.NDArrayOperatorsMixin):
    __cuda_array_interface__ = None
    device = SimpleNamespace(id=0)

    def __init__(self, memory):
        self.memory = memory

    def __array__(self, *args, **keywords):
        raise TypeError("a device array was taken for a host array")

    def __array_ufunc__(self, ufunc, method, *args, **keywords):
        return _on_device(getattr(ufunc, method), *map(_flushed, args), **keywords)

    @property
    def data(self):
        return SimpleNamespace(ptr=self.memory.ctypes.data)

    def astype(self, dtype, **keywords):
        if self.dtype == dtype:
            return _on_device(self.memory.astype, dtype, **keywords)
        return _flushed(_on_device(_flushed(self).memory.astype, dtype, **keywords))

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        found = getattr(self.memory, name)
        if name in ("item", "tolist"):
            traffic.download(self.memory)
        if name in ("item", "tolist") or not (callable(found) or name == "T"):
            return found
        return Array(found) if name == "T" else partial(_on_device, found)

    def __getitem__(self, index):
        index, copies = _indices(index)
        with traffic.working(copies):
            return _wrap(self.memory[index])

    def __setitem__(self, index, value):
        with traffic.working():
            self.memory[_indices(index)[0]] = _unwrap(value)

    def __len__(self):
        return len(self.memory)

    def __bool__(self):
        return bool(traffic.download(self.memory))

    def __int__(self):
        return int(traffic.download(self.memory))

    def __float__(self):
        return float(traffic.download(self.memory))

    def set(self, arr, stream):
        traffic.uploads.append(arr.nbytes)
        stream.queued.append(partial(np.copyto, self.memory, arr, casting="no"))

    def get(self, stream, out, blocking):
        stream.queued.append(partial(np.copyto, out, traffic.download(self.memory), casting="no"))


class Stream(nullcontext):
    def __init__(self, non_blocking=False):
        super().__init__()
        self.queued = []

    def record(self):
        copies, self.queued = self.queued, []

        def synchronize():
            while copies:
                copies.pop(0)()

        return SimpleNamespace(synchronize=synchronize)

    def wait_event(self, event):
        event.synchronize()


class Device(nullcontext):
    def synchronize(self):
        """Emulated kernels are over when their launch returns."""


class CUDAError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"status {status}")
        self.status = status


class RawModule:
    def __init__(self, runtime, *, code, options, name_expressions=None):
        self.runtime, self.code, self.templates = runtime, code, {}
        if name_expressions:
            (file,) = (file for file in sources.kernels() if sources.text(file) == code)
            self.templates = dict(zip(name_expressions, sources.kernels()[file], strict=True))

    def get_function(self, name):
        if self.templates:
            return partial(self.launch, self.templates[name])
        return partial(self.launch_teams, name)

    def launch(self, kernel, grid, block, args, *, shared_mem):
        with traffic.working():
            self.runtime.launch(kernel, *grid, *block, shared_mem, *map(self.argument, args))

    def launch_teams(self, kernel, grid, block, args):
        with traffic.working():
            self.runtime.launch_text(self.code, kernel, *grid, *block, [*map(np.atleast_1d, args)])

    @staticmethod
    def argument(value):
        if isinstance(value, np.ndarray) and value.dtype.names and value.size == 1:
            return tuple(value.view(np.int32).tolist())
        return np.int64(value) if isinstance(value, int) else _unwrap(value)


def _asarray(array, dtype=None, order=None):
    if isinstance(array, Array):
        with traffic.working(not array.flags.c_contiguous):
            memory = np.asarray(array.memory, dtype, order)
        return array if memory is array.memory else Array(memory)
    with traffic.working(0):
        memory = np.array(array, dtype, order=order)
    traffic.uploads.append(memory.nbytes)
    return Array(memory)


def _asnumpy(array):
    with traffic.working(0):
        return np.array(traffic.download(array.memory) if isinstance(array, Array) else array)


def _module(runtime):
    cupy = ModuleType("cupy")
    cupy.__getattr__ = lambda name: partial(_on_device, getattr(np, name))
    cupy.ndarray, cupy.RawModule, cupy.asarray = Array, partial(RawModule, runtime), _asarray
    cupy.empty = partial(_on_device, runtime.empty)
    cupy.asnumpy = _asnumpy
    cupy.cuda = SimpleNamespace(
        Device=Device,
        Stream=Stream,
        get_current_stream=Stream,
        driver=SimpleNamespace(CUDADriverError=CUDAError),
        runtime=SimpleNamespace(
            CUDARuntimeError=CUDAError,
            getDevice=lambda: 0,
            getDeviceCount=lambda: 1,
            getDeviceProperties=lambda card: {"name": CARD.encode(), "totalGlobalMem": CARD_BYTES},
        ),
    )
    return cupy


def _forget_cards():
    cuda._look_for_cards.cache_clear()
    cuda._checked_backend.cache_clear()
    cuda._fault.cache_clear()
    sys.modules.pop("maxtree_gpu.cuda.cupy_runtime", None)


@contextmanager
def installed(**options):
    """While this lasts, `device="cuda"` finds one card. Yields the `cupy` module."""
    runtime = EmulatedRuntime(**options)
    cupyx = SimpleNamespace(empty_pinned=runtime.empty)
    replaced = {name: sys.modules.get(name) for name in ("cupy", "cupyx")}
    sys.modules.update(cupy=_module(runtime), cupyx=cupyx)
    _forget_cards()
    try:
        with mock.patch.object(cuda, "_DRIVER", None):  # which loads the program itself
            yield sys.modules["cupy"]
    finally:
        _forget_cards()
        for name, module in replaced.items():
            del sys.modules[name]
            if module:
                sys.modules[name] = module
