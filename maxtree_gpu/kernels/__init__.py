"""Kernels with one source for the host and the card. `lanes.h` says how to write one.

Beside `halve.cpp`, a module `halve.py` would say:

    KERNELS = Kernels(__file__)
    backend.run(KERNELS.halve, vectors(half), image, half)  # on either device
    KERNELS.halve(image, half)  # on the host
"""

from __future__ import annotations

from collections.abc import Callable, Sized
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from maxtree_gpu.backend import Array, Backend
from maxtree_gpu.kernels import compiler, host, signature

LANES = 8  # mirrors lanes.h


@dataclass(frozen=True)
class Kernel:
    """One function of a kernel file. Calling it runs it on the host."""

    path: Path
    name: str
    parameters: tuple[signature.Parameter, ...]

    def __call__(self, *args: Any) -> None:
        self._on_host(*args)

    @cached_property
    def _on_host(self) -> Callable[..., None]:
        return host.bind(self.path, self.name, self.parameters, host.instruction_set())


class Kernels:
    """The kernels of one file, as attributes. Nothing is read or loaded until one is used."""

    def __init__(self, module_file: str | Path) -> None:
        self._path = Path(module_file).with_suffix(".cpp")

    def __getattr__(self, name: str) -> Kernel:
        if name.startswith("_") or name not in self._signatures:
            raise AttributeError(name)
        setattr(self, name, kernel := Kernel(self._path, name, self._signatures[name]))
        return kernel

    @cached_property
    def records(self) -> dict[str, np.dtype]:
        """The type of each RECORD in the file and its headers."""
        return signature.records_in(compiler.text_of(self._path))

    @cached_property
    def _signatures(self) -> dict[str, tuple[signature.Parameter, ...]]:
        return signature.kernels_in(compiler.text_of(self._path))


def vectors(plane: Array) -> int:
    """How many items `for_each_vector` makes of a plane."""
    height, width = plane.shape
    return height * -(-width // LANES)


def points(values: Sized) -> int:
    """How many items `for_each_point` makes of these."""
    return -(-len(values) // LANES)


def empty_records(backend: Backend, shape: int | tuple[int, ...], record: np.dtype) -> Array:
    """Room on the device for records, which a kernel is to fill."""
    return backend.xp.empty((*np.atleast_1d(shape).tolist(), record.itemsize // 4), np.int32)


def to_records(backend: Backend, record: np.dtype, **columns: Any) -> Array:
    """A column or a number for each field, as records on the device."""
    records = np.zeros(np.broadcast_shapes(*map(np.shape, columns.values())), record)
    for name, values in columns.items():
        records[name] = values
    return as_words(backend, records)


def as_words(backend: Backend, records: np.ndarray) -> Array:
    """A copy of an array of records, as the rows of 32-bit words in which they travel."""
    words = np.ascontiguousarray(records).view(np.int32).copy()
    return backend.asarray(words.reshape(*records.shape, records.itemsize // 4))


def records_to_host(backend: Backend, words: Array, record: np.dtype) -> np.ndarray:
    return backend.to_host(words).view(record)[..., 0]


def fill_records(
    backend: Backend, kernel: Kernel, items: int, shape: int | tuple[int, ...], *args: Any
) -> np.ndarray:
    """Run a kernel whose last parameter is the records that it fills, and bring them back."""
    record = np.dtype(kernel.parameters[-1].dtype)
    words = empty_records(backend, shape, record)
    backend.run(kernel, items, *args, words)
    return records_to_host(backend, words, record)
