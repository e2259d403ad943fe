"""Sixteen float32 numbers as one value, inside kernels.

A source covers a few dozen pixels in a row, and over so short a loop the compiler's own
vectoriser spends more on its checks and remainders than on the work. Here the vectors are
explicit: `+ - * /`, `<`, `>`, `min` and `max` take them, mixed freely with numbers. LLVM maps them
onto whatever the processor has, from one AVX-512 register to four of NEON.

A place in an array is an index for each axis; the last must be contiguous. Nothing checks bounds,
but a lane that a mask leaves out is not touched, so it may lie outside the array.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model

LANES = 16
_FLOATS, _BITS, _INTS = (
    ir.VectorType(item, LANES) for item in (ir.FloatType(), ir.IntType(1), cgutils.int32_t)
)
_FLOAT_BYTES = 4  # also all the alignment that a load or a store may count on


class _Vector(types.Type):
    def __init__(self, name: str) -> None:
        super().__init__(name)


_lanes, _mask = _Vector("lanes"), _Vector("mask")


@register_model(_Vector)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Vector) -> None:
        super().__init__(manager, kind, _FLOATS if kind == _lanes else _BITS)


def aligned_zeros(rows: int, columns: int) -> np.ndarray:
    """float32, starting on a whole vector: a load that straddles two cache lines costs double."""
    spare = np.zeros(rows * columns + LANES, np.float32)
    start = -spare.ctypes.data // spare.itemsize % LANES
    return spare[start : start + rows * columns].reshape(rows, columns)


def _shuffled(builder: Any, first: Any, second: Any, order: range | list[int]) -> Any:
    return builder.shuffle_vector(first, second, _INTS(list(order)))


def _repeated(builder: Any, value: Any) -> Any:
    vector = ir.VectorType(value.type, LANES)(None)
    return _shuffled(
        builder, builder.insert_element(vector, value, _INTS.element(0)), vector, [0] * LANES
    )


def _as_lanes(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if kind == _lanes:
        return value
    return _repeated(builder, context.cast(builder, value, kind, types.float32))


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _address(context: Any, builder: Any, kind: Any, array: Any, index: Any, place: Any) -> Any:
    array = context.make_array(kind)(context, builder, array)
    *outer, last = (
        context.cast(builder, value, item, types.intp)
        for value, item in zip(cgutils.unpack_tuple(builder, place), index, strict=True)
    )
    offset = builder.mul(last, last.type(_FLOAT_BYTES))
    for along, stride in zip(outer, cgutils.unpack_tuple(builder, array.strides), strict=False):
        offset = builder.add(offset, builder.mul(along, stride))
    start = builder.bitcast(array.data, cgutils.voidptr_t)
    return builder.bitcast(builder.gep(start, [offset]), _FLOATS.as_pointer())


def _holds_lanes(array: Any, place: Any) -> bool:
    return bool(array.dtype == types.float32 and array.layout == "C" and len(place) == array.ndim)


def _define(operation: Any, result: _Vector, build: Callable[[Any, Any, Any], Any]) -> None:
    """Let a binary operation take two vectors, or one and a number."""

    @infer_global(operation)
    class Typing(AbstractTemplate):
        def generic(self, kinds: Any, keywords: Any) -> Any:
            fit = all(kind == _lanes or isinstance(kind, types.Number) for kind in kinds)
            return result(*kinds) if len(kinds) == 2 and _lanes in kinds and fit else None

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        return build(builder, *(_as_lanes(context, builder, *pair) for pair in pairs))

    for kinds in ((_Vector, _Vector), (_Vector, types.Number), (types.Number, _Vector)):
        lower_builtin(operation, *kinds)(generate)


def _arithmetic(instruction: str) -> Callable[[Any, Any, Any], Any]:
    return lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"])


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define(getattr(operator, _name), _lanes, _arithmetic(_instruction))
    _define(getattr(operator, f"i{_name}"), _lanes, _arithmetic(_instruction))
_define(operator.lt, _mask, lambda builder, a, b: builder.fcmp_ordered("<", a, b))
_define(operator.gt, _mask, lambda builder, a, b: builder.fcmp_ordered(">", a, b))
_define(min, _lanes, lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
_define(max, _lanes, lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))


def _instruction_of(function: Callable[..., Any]) -> Any:
    """Numba's `intrinsic`, untyped: callers leave out the first argument, which mypy would want."""
    return intrinsic(function)


@_instruction_of
def filled(typing: Any, number: Any) -> Any:
    """The same number in every lane."""
    return _lanes(number), lambda context, builder, _, args: _as_lanes(
        context, builder, args[0], number
    )


@_instruction_of
def counting(typing: Any) -> Any:
    """0, 1, ... 15."""
    return _lanes(), lambda *_: _FLOATS([float(lane) for lane in range(LANES)])


@_instruction_of
def between(typing: Any, start: Any, stop: Any) -> Any:
    """The mask of the lanes from `start` up to `stop`; either may be out of range."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        start, stop, lane = *(_repeated(builder, end) for end in args), _INTS(list(range(LANES)))
        return builder.and_(
            builder.icmp_signed(">=", lane, start), builder.icmp_signed("<", lane, stop)
        )

    return _mask(types.int32, types.int32), generate


@_instruction_of
def bits(typing: Any, mask: Any) -> Any:
    """A mask as an integer, the first lane being the lowest bit."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.zext(builder.bitcast(args[0], ir.IntType(LANES)), ir.IntType(64))

    return types.int64(_mask), generate


@_instruction_of
def where(typing: Any, mask: Any, chosen: Any, other: Any) -> Any:
    """As NumPy's."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs = zip(args[1:], (chosen, other), strict=True)
        return builder.select(args[0], *(_as_lanes(context, builder, *pair) for pair in pairs))

    return _lanes(_mask, chosen, other), generate


@_instruction_of
def pair_sums(typing: Any, first: Any, second: Any) -> Any:
    """Of the 32 numbers of two vectors, the sums of neighbours."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.fadd(
            *(_shuffled(builder, args[0], args[1], range(k, 2 * LANES, 2)) for k in (0, 1))
        )

    return _lanes(_lanes, _lanes), generate


@_instruction_of
def total(typing: Any, vector: Any) -> Any:
    """The sum of the lanes, taken in the same order on every processor."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        (sums,) = args
        for half in (8, 4, 2, 1):
            upper = _shuffled(builder, sums, sums, [lane ^ half for lane in range(LANES)])
            sums = builder.fadd(sums, upper)
        return builder.extract_element(sums, _INTS.element(0))

    return types.float32(_lanes), generate


@_instruction_of
def load(typing: Any, array: Any, place: Any, mask: Any = None) -> Any:
    """The numbers from `place` on; zero in the lanes that a mask leaves out."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, array, args[0], place, args[1])
        if mask != _mask:
            return builder.load(address, align=_FLOAT_BYTES)
        rest = _INTS.element(_FLOAT_BYTES), args[2], _FLOATS(None)
        return _call(builder, "llvm.masked.load.v16f32.p0", _FLOATS, address, *rest)

    return (
        (_lanes(array, place, mask or types.none), generate) if _holds_lanes(array, place) else None
    )


@_instruction_of
def fetch(typing: Any, array: Any, place: Any) -> Any:
    """Start bringing a place into the cache. It may lie outside the array."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, array, args[0], place, args[1])
        hints = map(_INTS.element, (0, 3, 1))  # to read, to keep near, and data rather than code
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, *hints)
        return context.get_dummy_value()

    return types.void(array, place), generate


@_instruction_of
def store(typing: Any, array: Any, place: Any, vector: Any, mask: Any = None) -> Any:
    """Write the lanes, or those of a mask, from `place` on."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, array, args[0], place, args[1])
        if mask != _mask:
            builder.store(args[2], address, align=_FLOAT_BYTES)
        else:
            rest = address, _INTS.element(_FLOAT_BYTES), args[3]
            _call(builder, "llvm.masked.store.v16f32.p0", ir.VoidType(), args[2], *rest)
        return context.get_dummy_value()

    signature = types.void(array, place, _lanes, mask or types.none)
    return (signature, generate) if _holds_lanes(array, place) else None
