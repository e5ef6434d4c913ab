"""Emits a conversion, from the bits that were loaded to the bits to store, for any device."""

from collections.abc import Sequence

import numpy as np

from restride._ir.conversion import FLOAT_FORMATS, NARROW_FLOATS, Conversion, Formula
from restride._ir.view import DType

from . import narrow_floats
from .number import Number

_OPCODES = {"divide": "fdiv", "subtract": "fsub", "multiply": "fmul", "add": "fadd"}
_FLOATS = {"float32": "float", "float64": "double"}


def convert(conversion: Conversion, bits: Number, parameters: Sequence[Number] = ()) -> Number:
    src, dst, formula, scalar_ops = conversion[:4]
    if formula is Formula.SUM:
        return add_term(dst, bits.like(0), bits)
    if conversion.only_swaps_bytes:
        return _swapped(bits)
    value = calculated(conversion, bits, parameters) if scalar_ops else _value(bits, src)
    return _in_memory_order(_bits(value, src, dst, formula is Formula.QUANTIZE), dst)


def as_float32(bits: Number, dtype: DType) -> Number:
    return _as_float(_value(bits, dtype), dtype, "float")


def calculated(conversion: Conversion, bits: Number, parameters: Sequence[Number]) -> Number:
    """Emits the float that a conversion's steps give."""
    value, remaining = as_float32(bits, conversion.src), iter(parameters)
    for operation, dtype in conversion.scalar_ops:
        if dtype is None:
            value = rint(value)
        else:
            value = value.apply(_OPCODES[operation], as_float32(next(remaining), dtype))
    return value


def add_term(dtype: DType, total: Number, term: Number) -> Number:
    """Emits the bits of `total + term`, rounded to the dtype."""
    result = _value(total, dtype).apply(
        "or" if dtype.kind == "b" else "add" if dtype.kind in "iu" else "fadd", _value(term, dtype)
    )
    return _in_memory_order(_bits(result, dtype, dtype, False), dtype)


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


def rint(value: Number) -> Number:
    if done := value.by_instruction("rint", "float"):
        return done
    # Every float from 2^23 up is a whole number, so adding 2^23 rounds a smaller one.
    bits = value.viewed("i32")
    size = (bits & 0x7FFF_FFFF).viewed("float")
    whole = (size + 2.0**23 - 2.0**23).viewed("i32") | bits & 1 << 31
    return value.unless(size.test("olt", 2.0**23), whole.viewed("float"))
