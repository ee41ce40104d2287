"""Vectors of sixteen numbers for Numba's compiled functions, which LLVM turns into each processor's SIMD code.

A pixel has only 32 to 128 disparities. Over so few, a loop that LLVM vectorises by itself spends most of its time on
checks and remainders.

These functions exist only inside compiled code. A position counts elements from the start of a C-contiguous array of
any shape. Positions are checked only under NUMBA_BOUNDSCHECK=1, as Numba's own indices are.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

LANES = 16
# Such a function is written with one more argument than it is called with, and returns the code that makes its result.
intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = extending.intrinsic


class _Vector(types.Type):
    """Numba's type for `LANES` numbers of one type."""

    def __init__(self, element: Any) -> None:
        self.element = element
        self.is_float = isinstance(element, types.Float)
        super().__init__(f"Vector({element})")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.element).get_value_type(), LANES))


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Returns the pointer to a vector, from the array and the position that are a call's first arguments."""
    array_type, position_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, arguments[0])
    position = context.cast(builder, arguments[1], position_type, types.intp)
    if context.enable_boundscheck:
        for end in (position, builder.add(position, position.type(LANES - 1))):
            cgutils.do_boundscheck(context, builder, end, array.nitems)
    vector_type = context.get_value_type(_Vector(array_type.dtype))
    return builder.bitcast(builder.gep(array.data, [position]), vector_type.as_pointer())


@intrinsic
def load(_: Any, array: Any, position: Any) -> Any:
    """Returns the vector that begins at a position."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=1)

    return (_Vector(array.dtype)(array, position), generate) if array.layout == "C" else None


@intrinsic
def store(_: Any, array: Any, position: Any, vector: Any) -> Any:
    """Writes a vector of the array's type at a position."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=1)

    fits = array.layout == "C" and vector == _Vector(array.dtype)
    return (types.none(array, position, vector), generate) if fits else None


@intrinsic
def repeated(_: Any, number: Any) -> Any:
    """Returns the vector that has this number in every lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        undefined = context.get_value_type(signature.return_type)(ir.Undefined)
        in_first_lane = builder.insert_element(undefined, arguments[0], cgutils.int32_t(0))
        return builder.shuffle_vector(in_first_lane, undefined, ir.VectorType(cgutils.int32_t, LANES)(None))

    return _Vector(number)(number), generate


@intrinsic
def converted(_: Any, vector: Any, number_type: Any) -> Any:
    """Returns a vector in another type, such as `np.int16`, that holds its values. Fractions are cut off."""
    source = vector.element
    target = number_type.instance_type

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        result_type = context.get_value_type(signature.return_type)
        if vector.is_float:
            return builder.trunc(builder.fptosi(arguments[0], ir.VectorType(cgutils.int32_t, LANES)), result_type)
        if target.bitwidth < source.bitwidth:
            return builder.trunc(arguments[0], result_type)
        return (builder.sext if source.signed else builder.zext)(arguments[0], result_type)

    return _Vector(target)(vector, number_type), generate


def _is_less(builder: Any, vector: _Vector, first: Any, second: Any) -> Any:
    return builder.fcmp_ordered("<", first, second) if vector.is_float else builder.icmp_signed("<", first, second)


@intrinsic
def where_less(_: Any, first: Any, second: Any, then: Any, otherwise: Any) -> Any:
    """Returns `then` in the lanes where `first` is less than `second`, and `otherwise` in the rest, NaNs included."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(_is_less(builder, first, *arguments[:2]), *arguments[2:])

    return then(first, first, then, then), generate


def _across_lanes(keeps_lesser: bool) -> Any:
    """Returns the function that gives the least or the greatest number of a vector."""

    @intrinsic
    def extreme(_: Any, vector: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            name = ("f" if vector.is_float else "s") + ("min" if keeps_lesser else "max")
            suffix = f"v{LANES}{'f' if vector.is_float else 'i'}{vector.element.bitwidth}"
            function_type = ir.FunctionType(arguments[0].type.element, [arguments[0].type])
            function = cgutils.get_or_insert_function(
                builder.module, function_type, f"llvm.vector.reduce.{name}.{suffix}"
            )
            return builder.call(function, arguments, fastmath=("nnan",) if vector.is_float else ())

        return vector.element(vector), generate

    return extreme


least = _across_lanes(keeps_lesser=True)
greatest = _across_lanes(keeps_lesser=False)


def _add_operator(python_operator: Callable[[Any, Any], Any], instruction: str) -> None:
    """Lets an operator work on two vectors of one type, lane by lane. Integers wrap around."""

    @intrinsic
    def apply(_: Any, first: Any, second: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            if first.is_float:
                return getattr(builder, f"f{instruction}")(*arguments, flags=["contract"])
            return getattr(builder, instruction)(*arguments)

        return first(first, first), generate

    @overload(python_operator)
    def on_vectors(first, second):  # type: ignore[no-untyped-def]  # Numba compares annotations too.
        if isinstance(first, _Vector) and first == second:
            return lambda first, second: apply(first, second)


_add_operator(operator.add, "add")
_add_operator(operator.sub, "sub")
_add_operator(operator.mul, "mul")
