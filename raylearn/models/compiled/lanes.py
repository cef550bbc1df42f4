"""Sixteen floats as one value in numba, which LLVM maps to whatever vector registers the CPU has.

A plain loop vectorizes only if it is long, and keeps no block of sums in registers. Lanes take +, -, * and / with each
other and with a float32. An `index` counts the entries of a contiguous array, whatever its shape.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.cgutils import get_or_insert_function
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from raylearn.models.spec import LANES

VECTOR = ir.VectorType(ir.FloatType(), LANES)


class _LanesType(types.Type):
    pass


_LANES = _LanesType("Lanes")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, VECTOR)


def spread(builder: Any, value: Any) -> Any:
    """Puts a number into every lane, in the code that is being generated."""
    if value.type == VECTOR:
        return value
    first = builder.insert_element(ir.VectorType(value.type, LANES)(None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))


def _address(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.gep(data, [index], inbounds=True)


def _define(function: Callable[..., Any], instruction: str) -> None:
    operands = [(_LANES, _LANES), (_LANES, types.float32), (types.float32, _LANES)]

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return getattr(builder, instruction)(*(spread(builder, each) for each in arguments), flags=["contract"])

    def result_type(left: Any, right: Any) -> Any:
        if (left, right) in operands:
            return _LANES
        return None

    type_callable(function)(lambda context: result_type)
    for pair in operands:
        lower_builtin(function, *pair)(lower)


_define(operator.add, "fadd")
_define(operator.iadd, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")


def _holds_floats(array: Any) -> bool:
    """For any other array an intrinsic returns None, which tells numba that it does not apply."""
    return array.dtype == types.float32 and array.layout == "C"


@intrinsic
def zeros(typing: Any) -> Any:
    return _LANES(), lambda context, builder, signature, arguments: VECTOR(None)


@intrinsic
def entry(typing: Any, array: Any, index: Any) -> Any:
    """One float, without the test for a negative index that `array[index]` has."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, array, *arguments))

    if not _holds_floats(array):
        return None
    return types.float32(array, types.intp), lower


@intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, array, *arguments)
        return builder.load(builder.bitcast(address, VECTOR.as_pointer()), align=4)

    if not _holds_floats(array):
        return None
    return _LANES(array, types.intp), lower


@intrinsic
def store(typing: Any, array: Any, index: Any, value: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, array, *arguments[:2])
        builder.store(arguments[2], builder.bitcast(address, VECTOR.as_pointer()), align=4)
        return context.get_dummy_value()

    if not _holds_floats(array):
        return None
    return types.none(array, types.intp, _LANES), lower


@intrinsic
def clip(typing: Any, value: Any, lowest: Any, highest: Any) -> Any:
    """Clips each number, and leaves NaN as it is."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes, low, high = (spread(builder, each) for each in arguments)
        lanes = builder.select(builder.fcmp_ordered("<", lanes, low), low, lanes)
        return builder.select(builder.fcmp_ordered(">", lanes, high), high, lanes)

    return _LANES(_LANES, types.float32, types.float32), lower


@intrinsic
def where_positive(typing: Any, tested: Any, value: Any) -> Any:
    """`value`, but 0 where `tested` is at most 0."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<=", arguments[0], VECTOR(None)), VECTOR(None), arguments[1])

    return _LANES(_LANES, _LANES), lower


@intrinsic
def square_root(typing: Any, value: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(VECTOR, [VECTOR])
        return builder.call(get_or_insert_function(builder.module, kind, f"llvm.sqrt.v{LANES}f32"), arguments)

    return _LANES(_LANES), lower


@intrinsic
def total(typing: Any, value: Any) -> Any:
    """The sum of the lanes."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(ir.FloatType(), [ir.FloatType(), VECTOR])
        function = get_or_insert_function(builder.module, kind, f"llvm.vector.reduce.fadd.v{LANES}f32")
        return builder.call(function, [ir.FloatType()(0), *arguments], fastmath=["reassoc"])

    return types.float32(_LANES), lower
