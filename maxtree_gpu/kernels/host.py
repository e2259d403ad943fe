"""Call kernels on the CPU, through ctypes, which releases the GIL."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from maxtree_gpu.backend import DeviceError
from maxtree_gpu.kernels import compiler
from maxtree_gpu.kernels.signature import Parameter, kernels_in

LIMIT = "MAXTREE_GPU_ISA"


@cache
def instruction_set() -> str:
    """The widest that the processor has and the variable `MAXTREE_GPU_ISA` allows."""
    known = compiler.INSTRUCTION_SETS
    limit = os.environ.get(LIMIT) or known[-1]
    if limit not in known:
        raise DeviceError(f"{LIMIT} must be one of {', '.join(known)}, not {limit!r}")
    if not compiler.IS_X86:
        return limit
    path, level = Path(__file__).with_name("isa.cpp"), np.zeros(1, np.int32)
    bind(path, "x86_64_level", kernels_in(compiler.text_of(path))["x86_64_level"], known[0])(level)
    return min(limit, f"x86-64-v{level[0]}")


def bind(
    path: Path, name: str, parameters: Sequence[Parameter], instructions: str
) -> Callable[..., None]:
    """One kernel of a file, as a function of NumPy arrays, numbers and tuples."""
    function = _library(path, instructions)[name]
    function.argtypes, function.restype = [_c_type(p.layout) for p in parameters], None
    packers = [_packer(parameter) for parameter in parameters]
    return lambda *args: function(*[pack(arg) for pack, arg in zip(packers, args, strict=True)])


@cache
def _library(path: Path, instructions: str) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(str(compiler.build(path, instructions)))
    except compiler.CompileError as error:
        raise DeviceError(str(error)) from error


@cache
def _c_type(dtype: np.dtype) -> Any:
    return np.ctypeslib.as_ctypes_type(dtype)


def _address(array: Any) -> int:
    """`array.ctypes.data`, which alone would be most of the cost of an argument."""
    try:
        return ctypes.addressof(ctypes.c_char.from_buffer(array))
    except (TypeError, ValueError):  # it is read-only, strided or empty
        return array.ctypes.data


def _packer(parameter: Parameter) -> Callable[[Any], Any]:
    c_type = _c_type(parameter.layout)
    if parameter.kind:
        return lambda array: c_type(*parameter.fields(array, _address(array)))
    return (lambda fields: c_type(*fields)) if parameter.layout.names else c_type
