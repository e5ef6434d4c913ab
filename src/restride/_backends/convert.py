"""Emits a conversion, from the bits that were loaded to the bits to store, for any device."""

from collections.abc import Sequence

import numpy as np

from restride._ir.conversion import (
    FLOAT32,
    FLOAT_FORMATS,
    NARROW_FLOATS,
    Arithmetic,
    Cast,
    Conversion,
)
from restride._ir.view import DType

from . import narrow_floats
from .number import Number

_OPCODES = {"add": "add", "subtract": "sub", "multiply": "mul", "divide": "div"}
_OPCODES |= {"subtract from": "sub", "divide into": "div", "sum": "add"}
_LOGIC = {"add": "or", "sum": "or", "maximum": "or", "multiply": "and", "minimum": "and"}
_FLOATS = {"float32": "float", "float64": "double"}


def convert(conversion: Conversion, bits: Number, parameters: Sequence[Number] = ()) -> Number:
    if conversion.only_swaps_bytes:
        return _swapped(bits)
    if not conversion.steps:
        return _cast(bits, conversion.src, conversion.dst)
    bits, dtype = _stepped(conversion, bits, parameters)
    return bits if dtype == conversion.dst else _cast(bits, dtype, conversion.dst)


def as_float32(bits: Number, dtype: DType) -> Number:
    return _as_float(_value(bits, dtype), dtype, "float")


def calculated(conversion: Conversion, bits: Number, parameters: Sequence[Number]) -> Number:
    """Emits the float that a conversion's arithmetic gives."""
    return as_float32(*_stepped(conversion, bits, parameters))


def add_term(dtype: DType, total: Number, term: Number) -> Number:
    """Emits the bits of `total + term`, rounded to the dtype."""
    return _arithmetic(Arithmetic("sum", dtype), total, term)


def _stepped(
    conversion: Conversion, bits: Number, parameters: Sequence[Number]
) -> tuple[Number, DType]:
    """Emits the bits that the last step gives, and returns them with their dtype."""
    dtype, remaining = conversion.src, iter(parameters)
    for step in conversion.arithmetic:
        if isinstance(step, Cast):
            bits = _cast(bits, dtype, step.dtype, step.saturates)
        else:
            bits = bits if dtype == step.dtype else _cast(bits, dtype, step.dtype)
            other = bits.like(0) if step.parameter is None else next(remaining)
            if step.parameter is not None and step.parameter != step.dtype:
                other = _cast(other, step.parameter, step.dtype)
            bits = _arithmetic(step, bits, other)
        dtype = step.dtype
    return bits, dtype


def _cast(bits: Number, src: DType, dst: DType, saturates: bool = False) -> Number:
    return _in_memory_order(_bits(_value(bits, src), src, dst, saturates), dst)


def _arithmetic(step: Arithmetic, bits: Number, other: Number) -> Number:
    """Both numbers and the result are bits of the step's dtype. Narrow floats go by float32."""
    operation, dtype = step.operation, step.dtype
    value = _value(bits, dtype)
    if operation == "negative":
        return bits ^ 1 << 8 * dtype.itemsize - 1 if value.is_float else other - bits
    if operation == "rint":
        result = rint(value)
    elif operation == "round_away":
        result = _round_away(value)
    elif dtype.kind == "b":
        result = value.apply(_LOGIC[operation], _value(other, dtype))
    elif operation in ("minimum", "maximum"):
        return _extreme(step, bits, other)
    else:
        left, right = (value, _value(other, dtype))[:: -1 if " " in operation else 1]
        result = left.apply("f" * value.is_float + _OPCODES[operation], right)
    return _in_memory_order(
        _bits(result, FLOAT32 if value.is_float else dtype, dtype, False), dtype
    )


def _extreme(step: Arithmetic, bits: Number, other: Number) -> Number:
    """Emits the lesser or the greater of two numbers, or NaN if either is."""
    value, rival = _value(bits, step.dtype), _value(other, step.dtype)
    wins = "l" if step.operation == "minimum" else "g"
    if not value.is_float:
        return other.unless(
            value.test(f"{'s' if step.dtype.kind == 'i' else 'u'}{wins}t", rival), bits
        )
    keeps = value.test(f"o{wins}{'e' if step.tie == 'value' else 't'}", rival)
    result = other.unless(keeps | value.test("uno", value), bits)
    if step.tie != "sign":
        return result
    return result.unless(value.test("oeq", rival), bits | other if wins == "l" else bits & other)


def _swapped(bits: Number) -> Number:
    swapped = bits.by_instruction("swap bytes", bits.kind)
    assert swapped is not None
    return swapped


def _in_memory_order(bits: Number, dtype: DType) -> Number:
    return bits if dtype.isnative or dtype.itemsize == 1 else _swapped(bits)


def _value(bits: Number, dtype: DType) -> Number:
    """Decodes bits as an integer of the dtype's width, or a float or double of the same value."""
    bits = _in_memory_order(bits, dtype)
    if dtype.kind == "b":
        return bits.unless(bits.test("ne", 0), 1)
    if dtype.name in FLOAT_FORMATS:
        return narrow_floats.widen(bits, dtype.name)
    return bits.viewed(_FLOATS.get(dtype.name, bits.kind))


def _as_float(value: Number, dtype: DType, kind: str) -> Number:
    if value.is_float:
        return value.cast("fpext" if kind == "double" else "fptrunc", kind)
    if dtype.itemsize < 4:
        return value.resized(32, dtype.kind == "i").cast("sitofp", kind)
    return value.cast("sitofp" if dtype.kind == "i" else "uitofp", kind)


def _bits(value: Number, src: DType, dst: DType, quantizes: bool) -> Number:
    """Encodes a value as the bits of `dst`. For an integer value, `src` says if it is signed."""
    width = 8 * dst.itemsize
    if dst.kind == "b":
        return value.test("une" if value.is_float else "ne", 0).resized(8)
    if dst.kind in "iu":
        if value.is_float:
            value = value if quantizes else value.unless(value.test("uno", value), 0)
            return saturated(value, dst)
        return value.resized(width, src.kind == "i")
    if dst.name in _FLOATS:
        return _as_float(value, src, _FLOATS[dst.name]).viewed(f"i{width}")
    if value.kind == "double":
        value = narrow_floats.double_to_odd_float(value)
    # The other narrow floats overflow before an integer is large enough to be rounded twice.
    elif value.kind in ("i32", "i64") and dst.name == "bfloat16":
        value = narrow_floats.integer_to_odd_float(value, src.kind == "i")
    value = _as_float(value, src, "float")
    if quantizes:
        if done := value.by_instruction(f"saturate to {dst.name}", "i8"):
            return done
        largest = NARROW_FLOATS[dst.name].largest
        value = value.unless(value.test("ogt", largest), largest)
        value = value.unless(value.test("olt", -largest), -largest)
    return narrow_floats.narrow(value, dst.name)


def saturated(value: Number, dtype: DType) -> Number:
    """Truncates a float towards zero and clamps it to the dtype. NaN gives the lowest integer."""
    limits, width = np.iinfo(dtype), 8 * dtype.itemsize
    # Find the greatest integer of the dtype that this kind of float holds exactly.
    spare = max(limits.max.bit_length() - (24 if value.kind == "float" else 53), 0)
    highest = limits.max >> spare << spare
    inside = value.at_least(limits.min).at_most(highest)
    opcode = "fptoui" if dtype.kind == "u" and width >= 32 else "fptosi"
    result = inside.cast(opcode, f"i{max(width, 32)}")
    if spare:
        result = result.unless(value.test("ogt", highest), limits.max)
    return result.resized(width)


def _round_away(value: Number) -> Number:
    """Only a tie differs from `rint`. It is half a step from the result, with its own sign."""
    even = rint(value)
    half = (value.viewed("i32") & 1 << 31 | value.like(0.5).viewed("i32")).viewed("float")
    return even.unless((value - even).test("oeq", half), value + half)


def rint(value: Number) -> Number:
    if done := value.by_instruction("rint", value.kind):
        return done
    # Every float from `large` up is a whole number, so adding that rounds a smaller one.
    width, large = (32, 2.0**23) if value.kind == "float" else (64, 2.0**52)
    bits, sign = value.viewed(f"i{width}"), 1 << width - 1
    size = (bits & sign - 1).viewed(value.kind)
    whole = (size + large - large).viewed(bits.kind) | bits & sign
    return value.unless(size.test("olt", large), whole.viewed(value.kind))
