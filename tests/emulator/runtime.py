"""The product's `Runtime`, with NumPy arrays for device memory and fibers for threads."""

import ctypes
import math
import threading
from functools import cache
from typing import NamedTuple

import numpy as np

from emulator import compiler
from maxtree_gpu.cuda.runtime import BLOCK_THREADS, Runtime
from maxtree_gpu.kernels.compiler import text_of
from maxtree_gpu.kernels.signature import kernels_in

# The most memory accesses that a thread makes before another has a turn.
PATIENCE = {"coarse": 200, "fine": 3, "lock step": 0}
FAULTS = (
    None,
    "an access outside its arrays",
    "a misaligned access",
    "a barrier or an exchange that not all of its threads reach",
    "an endless loop",
)
MAX_THREADS, MAX_SHARED_BYTES = 1024, 48 * 1024

# Sorts and scans are CuPy's and cannot be counted, so they are charged. A scan reads each item
# twice, in three launches of one load each; a radix sort is a scan per byte.
SCAN_LOADS, SCAN_LAUNCHES = 2, 3

_one_launch_at_a_time = threading.Lock()


class KernelFault(RuntimeError):
    """A kernel did what would crash or hang a GPU."""


class Work(NamedTuple):
    """What one step cost in loads from global memory, then shared. An atomic is a load."""

    name: str
    loads: int
    chain: int  # the busiest thread's loads, each taken to depend on the one before
    shared_loads: int = 0
    shared_chain: int = 0
    launches: int = 1


class Launch(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("kernel", "arguments", "arrays")),
        *((name, ctypes.c_long) for name in ("array_count", "blocks", "threads", "shared_bytes")),
        *((name, ctypes.c_long) for name in ("in_teams", "patience", "seed")),
        *((name, ctypes.c_long * 2) for name in ("loads", "chain")),
    )


def by_value(argument):
    """An argument's bytes as the kernel gets them, and its type as `Parameter` has it."""
    if isinstance(argument, np.ndarray):
        if not (argument.flags.c_contiguous and argument.dtype.isnative):
            raise TypeError("a kernel was given a strided or byte-swapped array")
        return np.array(argument.ctypes.data), (True, argument.dtype.kind, argument.itemsize)
    if isinstance(argument, tuple):
        return np.array(argument, np.int32), (False, "V", 4 * len(argument))
    value = np.array(argument, np.int32 if isinstance(argument, int) else None)
    return value, (False, value.dtype.kind, value.itemsize)


signatures_of = cache(kernels_in)


def extent(parameter, struct):
    """The address and the bytes of the array in a Span, a Plane or a RealPlane."""
    address, *sides = struct[0].tolist()
    itemsize = 4 << sides.pop() if parameter.dtype is None else parameter.dtype.itemsize
    return address, math.prod(sides) * itemsize


class EmulatedRuntime(Runtime):
    xp = np

    def __init__(self, seed=0, schedule="coarse", edit=None):
        self.seed, self.patience, self.edit = seed, PATIENCE[schedule], edit
        self.work = []

    def __reduce__(self):
        schedule = next(name for name, value in PATIENCE.items() if value == self.patience)
        return type(self), (self.seed, schedule, self.edit)

    def launch(self, kernel, blocks, threads, shared_bytes, *args):
        with _one_launch_at_a_time:
            compiled = compiler.kernel(kernel, self.edit)
            self.call(kernel, compiled, blocks, threads, shared_bytes, *args)

    def launch_teams(self, kernel, blocks, values):
        self.launch_text(text_of(kernel.path), kernel.name, blocks, BLOCK_THREADS, values)

    def launch_text(self, text, name, blocks, threads, values):
        """Run a kernel that the host shares. Its arrays come inside structs."""
        signatures = signatures_of(text)
        given = [(False, value.dtype.kind, value.itemsize) for value in values]
        arrays = [extent(p, v) for p, v in zip(signatures[name], values, strict=True) if p.kind]
        with _one_launch_at_a_time:
            text = text.replace(*self.edit) if self.edit else text
            compiled = compiler.load(text, tuple(signatures))[name]
            self.execute(name, compiled, (blocks, threads, 0, True), values, given, arrays)

    def address(self, array):
        return array.ctypes.data

    def call(self, name, kernel, blocks, threads, shared_bytes, *args):
        values, given = zip(*map(by_value, args), strict=True)
        arrays = [(a.ctypes.data, a.nbytes) for a in args if isinstance(a, np.ndarray)]
        self.execute(name, kernel, (blocks, threads, shared_bytes, False), values, given, arrays)

    def execute(self, name, kernel, grid, values, given, arrays):
        blocks, threads, shared_bytes, _ = grid
        if blocks < 1 or not 1 <= threads <= MAX_THREADS or shared_bytes > MAX_SHARED_BYTES:
            raise KernelFault(f"{name}: no GPU launches {blocks} × {threads}, {shared_bytes} B")
        taken = [
            (p.is_pointer, p.kind.decode(), p.bytes) for p in kernel.parameters[: kernel.count]
        ]
        if list(given) != taken:
            raise TypeError(f"{name} takes {taken}, not {list(given)}")

        arguments = np.array([value.ctypes.data for value in values])
        arrays = np.array(arrays, np.int64)
        launch = Launch(
            *(kernel.call, arguments.ctypes.data, arrays.ctypes.data, len(arrays)),
            *(*grid, self.patience, hash((self.seed, len(self.work)))),
        )
        if fault := FAULTS[compiler.scheduler().emulator_launch(ctypes.byref(launch))]:
            raise KernelFault(f"{name}: {fault}")
        (loads, shared_loads), (chain, shared_chain) = launch.loads, launch.chain
        self.work.append(Work(name, loads, chain, shared_loads, shared_chain))

    def empty(self, shape, dtype):
        """Never zeros, so that a kernel that counts on them fails."""
        array = np.empty(shape, dtype)
        array.reshape(-1).view(np.uint8)[:] = 0x5A
        return array

    def full(self, shape, value, dtype):
        self.work.append(Work("fill", 0, 0))
        return super().full(shape, value, dtype)

    def sort(self, values):
        self.charge("sort", values.size, scans=values.itemsize)
        super().sort(values)

    def scan(self, values):
        self.charge("scan", values.size)
        return super().scan(values)

    def indices_of(self, flags):
        self.charge("scan", flags.size)
        return super().indices_of(flags)

    def last(self, values):
        self.work.append(Work("read back", 1, 1, launches=0))
        return super().last(values)

    def charge(self, name, items, scans=1):
        launches = scans * SCAN_LAUNCHES
        self.work.append(Work(name, scans * SCAN_LOADS * items, launches, launches=launches))

    def to_device(self, array):
        return np.asarray(array, order="C")

    def to_host(self, array):
        return np.asarray(array)

    def start_upload(self, array):
        pinned = np.array(array, array.dtype.newbyteorder("="), order="C")
        return lambda: pinned

    def start_download(self, array):
        """The copy is made as late as a GPU might make it."""

        def finish():
            self.work.append(Work("download", 0, 0, launches=0))
            return array.copy()

        return finish
