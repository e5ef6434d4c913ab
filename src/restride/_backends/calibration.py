"""Emits a calibration for any device: the search for a block's extremes, and what they give.

The search keeps *peaks*, which are floats that start at 0 and only grow. A symmetric calibration
has one, the greatest size. Any other has two: the greatest negated value, and the greatest value.
"""

from collections.abc import Sequence

import numpy as np

from restride._ir.calibration import (
    FLOAT32_MAX,
    LARGEST_POWER,
    NAN_SCALES,
    scale_limits,
    top_exponent,
)
from restride._ir.conversion import POWER_OF_TWO, Conversion
from restride._support.arguments import as_dtype

from .convert import as_float32, convert, rint, saturated
from .number import Number

_FLOAT32 = np.dtype(np.float32)
_SIGN = 1 << 31


def peak_count(conversion: Conversion) -> int:
    assert conversion.calibration is not None
    return 1 if conversion.calibration.is_symmetric else 2


def candidates(conversion: Conversion, bits: Number) -> list[Number]:
    """Emits what one element offers to each peak."""
    value = as_float32(bits, conversion.src)
    if peak_count(conversion) == 1:
        return [(value.viewed("i32") & _SIGN - 1).viewed("float")]
    return [(value.viewed("i32") ^ _SIGN).viewed("float"), value]


def raised(
    conversion: Conversion, peaks: Sequence[Number], offered: Sequence[Number]
) -> list[Number]:
    assert conversion.calibration is not None
    pairs = zip(peaks, offered, strict=True)
    if not conversion.calibration.keeps_nan:
        return [value.at_least(peak) for peak, value in pairs]
    # As signed integers, the bits of peaks are in order, with a positive NaN above them all. Of the
    # candidates from a NaN, one is positive.
    bits = [(peak.viewed("i32"), value.viewed("i32")) for peak, value in pairs]
    return [peak.unless(value.test("sgt", peak), value).viewed("float") for peak, value in bits]


def finish(conversion: Conversion, peaks: Sequence[Number]) -> Number:
    """Emits the bits of a block's result."""
    calibration = conversion.calibration
    assert calibration is not None
    if calibration.gives == "extremes":
        low, high = (peak.viewed("i32").resized(64) for peak in peaks)
        return low | _SIGN | high << 32
    span = peaks[0] if calibration.is_symmetric else peaks[1] + peaks[0]
    bits = _parameter(conversion, span, peaks[0])
    if not calibration.keeps_nan:
        return bits
    is_scale = calibration.gives == "scale"
    for_nan = NAN_SCALES[calibration.scale_dtype] if is_scale else calibration.lowest
    return bits.unless(span.test("uno", span), for_nan)


def _parameter(conversion: Conversion, span: Number, depth: Number) -> Number:
    """Emits a scale or a zero point. `depth` is how far below 0 the block reaches."""
    calibration = conversion.calibration
    assert calibration is not None
    gives, _, top, lowest, scale_dtype, _ = calibration
    has_values, is_infinite = span.test("ogt", 0), span.test("ogt", FLOAT32_MAX)
    if scale_dtype == POWER_OF_TWO:
        code = (span.viewed("i32") >> 23) - top_exponent(calibration)
        code = code.unless(code.test("slt", 0), 0).unless(is_infinite, LARGEST_POWER)
        return code.like(127).unless(has_values, code).resized(8)
    least, largest, has_infinity = scale_limits(scale_dtype)
    scale = span.apply("fdiv", float(np.float32(top))).at_least(least).at_most(largest)
    scale = scale.like(1).unless(has_values, scale)
    if has_infinity:
        scale = scale.unless(is_infinite, span)
    dtype = as_dtype(scale_dtype)
    bits = convert(Conversion(_FLOAT32, dtype), scale.viewed("i32"))
    if gives == "scale":
        return bits
    zero_point = rint(depth.apply("fdiv", as_float32(bits, dtype)) + lowest)
    if top < 255:  # The type is narrower than the dtype that holds it.
        zero_point = zero_point.at_least(lowest).at_most(lowest + top)
    return saturated(zero_point, conversion.dst)
