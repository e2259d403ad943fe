"""All that the launch code asks of a device. CuPy provides it, and so does the tests' emulator."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from maxtree_gpu.backend import Array
from maxtree_gpu.kernels import LANES, Kernel

# A copy under way. Calling it waits for the end and returns the destination.
Transfer: TypeAlias = Callable[[], Array]

NONE = -1
BLOCK_THREADS = 256  # for kernels with a thread per item; enough to fill any multiprocessor


class Runtime(ABC):
    """Allocate, copy, launch, sort and scan, all in the order of the calls."""

    xp: ModuleType

    @abstractmethod
    def launch(self, kernel: str, blocks: int, threads: int, shared_bytes: int, *args: Any) -> None:
        """Run a kernel of `sources.kernels()`.

        An argument is a contiguous device array, a NumPy scalar, an int (an `int` in the kernel)
        or a tuple of ints (a struct of them).
        """

    def for_each(self, kernel: str, count: int, *args: Any) -> None:
        """Run a kernel with a thread for each of `count` items; that is its first argument."""
        if count:
            blocks = -(-count // BLOCK_THREADS)
            self.launch(kernel, blocks, BLOCK_THREADS, 0, np.int64(count), *args)

    def run(self, kernel: Kernel, items: int, *args: Any) -> None:
        """Run a kernel that the host shares, with a team of threads for each of `items`."""
        values = [
            parameter.value(parameter.fields(arg, self.address(arg)) if parameter.kind else arg)
            for parameter, arg in zip(kernel.parameters, args, strict=True)
        ]
        if items:
            self.launch_teams(kernel, -(-items * LANES // BLOCK_THREADS), values)

    @abstractmethod
    def launch_teams(self, kernel: Kernel, blocks: int, values: list[np.ndarray]) -> None:
        """Each value is a host array of one item: the bytes of one of the kernel's parameters."""

    @abstractmethod
    def address(self, array: Array) -> int:
        """Of a device array's first item."""

    def empty(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> Array:
        return self.xp.empty(shape, dtype)

    def full(self, shape: int | tuple[int, ...], value: int, dtype: DTypeLike) -> Array:
        return self.xp.full(shape, value, dtype)

    def sort(self, values: Array) -> None:
        """Sort a 1-D uint64 array in place."""
        if values.size:
            values.sort()

    def scan(self, values: Array) -> Array:
        """The running sums of a 1-D int32 array, each including its own item."""
        return self.xp.cumsum(values, dtype=np.int32)

    def indices_of(self, flags: Array) -> Array:
        """The int32 indices at which a 1-D bool array is true."""
        return self.xp.flatnonzero(flags).astype(np.int32)

    def last(self, values: Array) -> int:
        """Wait for the device, and read the last item of a 1-D integer array."""
        return int(values[-1])

    @abstractmethod
    def to_device(self, array: Array) -> Array:
        """A host or device array as a C-contiguous device array, copied only if need be."""

    @abstractmethod
    def to_host(self, array: Array) -> np.ndarray: ...

    @abstractmethod
    def start_upload(self, array: np.ndarray) -> Transfer:
        """Copy a host array to the device, in native byte order, beside the kernels.

        Any thread may call this, and may reuse the host array at once.
        """

    @abstractmethod
    def start_download(self, array: Array) -> Transfer:
        """Copy a device array to the host once the kernels so far are done, beside later ones."""
