"""Converts to and from the bits of bfloat16 and the float8 types, in NumPy's own operations."""

from functools import cache

import numpy as np

from .conversion import FLOAT_FORMATS, POWER_OF_TWO
from .view import NDArray


def widened(bits: NDArray, name: str) -> NDArray:
    """The values as float32."""
    if name == "bfloat16":
        return np.left_shift(bits, 16, dtype=np.uint32).view(np.float32)
    return _values(name).take(bits)


def narrowed(values: NDArray, name: str) -> NDArray:
    """The bits nearest to float32 values, ties to even. Overflow gives infinity, or else NaN."""
    bits = values.view(np.uint32)
    high = bits >> 16
    if name != "bfloat16":  # Rounded to odd, the high half has all that decides a float8.
        odd: NDArray = high | (bits & 0xFFFF != 0)
        return _codes(name).take(odd)
    return np.where(np.isnan(values), high & 0x8000 | 0x7FC0, bits + 0x7FFF + (high & 1) >> 16)


def rounded_to_odd(values: NDArray) -> NDArray:
    """Float32 values from which a second rounding, to a narrower float, is correctly rounded."""
    nearest = values.astype(np.float32)
    if not np.can_cast(values.dtype, np.float32):
        back, bits = nearest.astype(values.dtype), nearest.view(np.uint32)
        is_inexact = back != values
        bits -= is_inexact & ((back > values) ^ np.signbit(nearest))
        bits |= is_inexact
    return nearest


def nearest_places(ladder: NDArray, sizes: NDArray) -> NDArray:
    """The index of the nearest of some rising numbers. A tie goes to the even one."""
    middles = (ladder[:-1] + ladder[1:]) / 2
    below, above = middles.searchsorted(sizes, "left"), middles.searchsorted(sizes, "right")
    places: NDArray = np.where(below & 1, above, below)
    return places


def _ladder(name: str) -> NDArray:
    """A float8's finite sizes in the order of their codes, and then the first that overflows."""
    exponent_bits, fraction_bits, largest, _, bias = FLOAT_FORMATS[name]
    exponent, fraction = np.divmod(np.arange(256), 1 << fraction_bits)
    if name != POWER_OF_TWO:
        fraction, exponent = fraction - ((exponent == 0) << fraction_bits), exponent.clip(1)
    bias = bias or (1 << exponent_bits - 1) - 1
    sizes: NDArray = np.ldexp(1 + fraction / (1 << fraction_bits), exponent - bias)
    return sizes[: sizes.searchsorted(largest) + 2]


@cache
def _values(name: str) -> NDArray:
    """The value of each code of a float8."""
    form, finite = FLOAT_FORMATS[name], _ladder(name)[:-1]
    values = np.full(256, np.nan, np.float32)
    values[: len(finite)] = finite
    if form.has_infinity:
        values[len(finite)] = np.inf
    if len(finite) <= 128:
        values[128:] = -values[:128]
    if form.bias:
        values[128] = np.nan
    return values


@cache
def _codes(name: str) -> NDArray:
    """The code of a float8 for each bfloat16."""
    form, ladder = FLOAT_FORMATS[name], _ladder(name)
    sizes, overflow = widened(np.arange(0x7F81, dtype=np.uint16), "bfloat16"), len(ladder) - 1
    nan = overflow | form.has_infinity << form.fraction_bits >> 1
    codes = np.full((2, 1 << 15), nan, np.uint8)
    if name == POWER_OF_TWO:  # It has no zero, and its ties go up.
        codes[0, 1 : len(sizes)] = (1.5 * ladder[:-1]).searchsorted(sizes[1:], "right")
    else:
        codes[0, : len(sizes)] = nearest_places(ladder, sizes)
    if overflow <= 128:
        codes[1] = np.where(codes[0] == 0, 0 if form.bias else 128, codes[0] | 128)
    else:  # Without a sign, every negative number is NaN.
        codes[1, 0] = codes[0, 0]
    return codes.ravel()
