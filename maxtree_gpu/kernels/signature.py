"""Kernels' parameters and records, read from their source so that each is declared once."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from maxtree_gpu.backend import Array

NUMBERS = {
    **{name: np.dtype(name) for name in ("uint8", "uint16", "uint32", "uint64", "int64", "bool")},
    "int": np.dtype(np.int32),
    "float": np.dtype(np.float32),
    "double": np.dtype(np.float64),
}
# The structs of arrays.h.
LAYOUTS = {
    "Span": np.dtype([("data", "u8"), ("size", "i8")]),
    "Plane": np.dtype([("data", "u8"), ("height", "i4"), ("width", "i4")]),
    "RealPlane": np.dtype([("data", "u8"), ("height", "i4"), ("width", "i4"), ("is_double", "i8")]),
}

_COMMENT = re.compile(r"//.*")
_KERNEL = re.compile(r"^KERNEL (\w+)\((.*?)\)", re.MULTILINE | re.DOTALL)
_RECORD = re.compile(r"^RECORD (\w+) \{(.*?)\};", re.MULTILINE | re.DOTALL)
_PARAMETER = re.compile(r"(\w+)(?:<(?:const )?(\w+)>)?\s+(\w+)")


@dataclass(frozen=True)
class Parameter:
    """kind: a key of `LAYOUTS`, or "" for a number or a record that is passed by value.

    dtype: of that value, or of the array's items; None for either kind of float.
    """

    name: str
    kind: str
    dtype: np.dtype | None

    @property
    def layout(self) -> np.dtype:
        """Of the bytes that the kernel receives."""
        return LAYOUTS[self.kind] if self.kind else np.dtype(self.dtype)

    def fields(self, array: Array, address: int) -> tuple[int, ...]:
        """Those of `layout`, for an array that must be what the kernel takes."""
        shape, dtype = array.shape, array.dtype
        if self.dtype is None:
            fits = dtype in (np.float32, np.float64)
        elif self.dtype.names:  # CuPy has no records, so they travel as rows of 32-bit words
            fits = dtype == np.int32 and 4 * shape[-1] == self.dtype.itemsize
            shape = shape[:-1]
        else:
            fits = dtype == self.dtype
        if not (fits and array.flags.c_contiguous and len(shape) == 1 + (self.kind != "Span")):
            raise TypeError(
                f"{self.name} must be a contiguous {self.kind} of {self.dtype or 'floats'}, "
                f"not {dtype} of shape {array.shape}"
            )
        return address, *shape, *[dtype == np.float64] * (self.dtype is None)

    def value(self, given: Any) -> np.ndarray:
        """A number, or a struct given as a tuple, as an array of one `layout`."""
        return np.array([given], self.layout)


def records_in(text: str) -> dict[str, np.dtype]:
    def fields(body: str) -> list[tuple[str, np.dtype]]:
        lines = (line.replace(",", " ").split() for line in body.split(";")[:-1])
        return [(name, NUMBERS[kind]) for kind, *names in lines for name in names]

    return {name: np.dtype(fields(body)) for name, body in _RECORD.findall(_COMMENT.sub("", text))}


def kernels_in(text: str) -> dict[str, tuple[Parameter, ...]]:
    types = NUMBERS | records_in(text)

    def parameter(outer: str, inner: str, name: str) -> Parameter:
        if outer in LAYOUTS:
            return Parameter(name, outer, types[inner] if inner else None)
        return Parameter(name, "", types[outer])

    return {
        name: tuple(parameter(*words) for words in _PARAMETER.findall(listed))
        for name, listed in _KERNEL.findall(_COMMENT.sub("", text))
    }
