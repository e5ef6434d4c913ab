"""Emits the conversion between one element and its code of under a byte, for any device."""

from collections.abc import Sequence

import numpy as np

from restride._ir.codebook import nearest_ranges
from restride._ir.codes import FLOAT4_NAN, Code
from restride._ir.conversion import Conversion
from restride._support.quiet import quietly

from .convert import calculated, convert
from .number import Number

_BOOL, _BYTE, _FLOAT32 = np.dtype(bool), np.dtype(np.uint8), np.dtype(np.float32)
_HALF = 0x3F00_0000  # The bits of 0.5.


def encode(conversion: Conversion, bits: Number, parameters: Sequence[Number]) -> Number:
    """Emits an element's code, in the low bits of an integer whose other bits are zero."""
    code = conversion.code
    assert code is not None
    if not conversion.arithmetic:
        is_flag = code.name == "bool" or conversion.src.kind == "b"
        src = _BYTE if conversion.src.kind == "b" else conversion.src
        byte = convert(Conversion(src, _BOOL if is_flag else _BYTE), bits)
        return byte if is_flag else byte & code.mask
    value = calculated(conversion, bits, parameters)
    if code.codebook:
        return _to_codebook(value, code)
    if code.is_float:
        return _to_float4(value)
    whole = value.at_least(code.lowest).at_most(code.highest).cast("fptosi", "i32")
    return whole & code.mask


def field_width(conversion: Conversion) -> int:
    """The width of the integer from which `decode` takes a code: a byte, if it makes a byte."""
    dst = conversion.dst
    return 8 if dst.itemsize == 1 and dst.kind in "biu" and not conversion.arithmetic else 32


def decode(conversion: Conversion, field: Number, parameters: Sequence[Number]) -> Number:
    """Emits the bits of an element. Its code is the low bits of `field`, whatever the others."""
    code = conversion.code
    assert code is not None
    if code.codebook:
        value, dtype = field.entry_of(np.frombuffer(code.codebook, "<u4").tolist()), _FLOAT32
    elif code.is_float:
        value, dtype = _from_float4(field).viewed("i32"), _FLOAT32
    else:
        value, dtype = field & code.mask, np.dtype(f"int{field.kind[1:]}")
        if code.lowest:
            value = (value ^ -code.lowest) + code.lowest
    rest = Conversion(dtype, conversion.dst, tuple(conversion.arithmetic))
    return convert(rest, value, parameters)


def _to_codebook(value: Number, code: Code) -> Number:
    """Counts the borders that the value has passed by a binary search, one bit in each round."""
    borders, codes = nearest_ranges(code)
    rounds = len(borders).bit_length()
    spare = (1 << rounds) - len(codes)
    table = quietly(np.array, [*borders, *[np.inf] * spare], _FLOAT32).view(np.uint32).tolist()
    passed = value.viewed("i32").like(0)
    for bit in reversed(range(rounds)):
        border = passed.entry_of(table[(1 << bit) - 1 :: 2 << bit]).viewed("float")
        passed = (passed << 1).unless(value.test("ogt", border), passed << 1 | 1)
    is_sorted = codes == tuple(range(len(codes)))
    return passed if is_sorted else passed.entry_of([*codes, *[0] * spare])


def _from_float4(field: Number) -> Number:
    if done := field.by_instruction("from float4", "float"):
        return done
    size = field & 7
    bits = ((size << 22) + _HALF).unless(size.test("slt", 2), size * _HALF)
    return (bits | field >> 3 << 31).viewed("float")


def _to_float4(value: Number) -> Number:
    """Adds a float whose last bit is worth the step between codes, so that the hardware rounds."""
    bits = value.viewed("i32")
    size = (bits & 0x7FFF_FFFF).viewed("float").at_most(6)
    power = size.at_least(1).viewed("i32") & 0x7F80_0000
    steps = (size + (power + (22 << 23)).viewed("float")).viewed("i32")
    code = steps + (power >> 22) + 2 & 7 | bits >> 28 & 8
    return code.unless(value.test("uno", value), FLOAT4_NAN)
