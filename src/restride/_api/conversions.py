"""Normalize, quantize and dequantize. Each step is in float32, with no fused multiply-add."""

from typing import Any, Literal, SupportsIndex

from restride._dispatch.call import call
from restride._ops.low_bits.bits import Bits, refuse_count, spelling_of
from restride._ops.low_bits.packing import DequantizePacked, QuantizePacked
from restride._ops.scaling import Dequantize, Normalize, Quantize
from restride._support.arguments import Integers


def normalize(
    x: Any,
    *,
    divisor: Any = 1,
    mean: Any = 0,
    std: Any = 1,
    axis: SupportsIndex = -1,
    dtype: Any = None,
    out: Any = None,
    flip: Integers | None = None,
    axes: Integers | None = None,
) -> Any:
    """`(x / divisor - mean) / std`, with numbers or vectors along `axis` of the result.

    A list of arrays is stacked first. Then the axes in `flip` are reversed, and `axes` permutes.
    The result has `dtype`, else that of `out`, else float32.

    >>> rs.normalize(np.array([[0, 255]], "uint8"), divisor=255, mean=[0.5, 0], std=0.5)
    array([[-1.,  2.]], dtype=float32)
    """
    return call(Normalize, (flip, axes, axis), x, out, dtype, (divisor, mean, std))


def quantize(
    x: Any,
    scale: Any,
    zero_point: Any = 0,
    *,
    axis: SupportsIndex | None = None,
    block_size: Integers | None = None,
    rounding: Literal["even", "away"] = "even",
    dtype: Any = None,
    out: Any = None,
    flip: Integers | None = None,
    axes: Integers | None = None,
) -> Any:
    """`clip(rint(x / scale) + zero_point)`, per tensor, along `axis`, or in blocks.

    Ties go to the even integer, or with `rounding="away"` away from zero. Infinities saturate, and
    NaN gives the lowest integer. To float8 there is no `rint` and no zero point, and NaN stays. The
    result has `dtype`, else that of `out`, else int8. With a `Bits` as `dtype`, it is packed in the
    same pass.

    >>> rs.quantize(np.array([0.26, -100.0]), 0.1, 1)
    array([   4, -128], dtype=int8)
    """
    arguments = flip, axes, axis, block_size, rounding
    if isinstance(dtype, Bits):
        packed = spelling_of(dtype, "quantize"), *arguments
        return call(QuantizePacked, packed, x, out, dtype.word, (scale, zero_point))
    return call(Quantize, arguments, x, out, dtype, (scale, zero_point))


def dequantize(
    x: Any,
    scale: Any,
    zero_point: Any = 0,
    *,
    axis: SupportsIndex | None = None,
    block_size: Integers | None = None,
    offset: Any = None,
    bits: Bits | None = None,
    count: SupportsIndex | None = None,
    dtype: Any = None,
    out: Any = None,
    flip: Integers | None = None,
    axes: Integers | None = None,
) -> Any:
    """`(x - zero_point) * scale`, then `+ offset` if given; per tensor, along `axis`, or in blocks.

    With `bits`, `x` is packed, and has `count` elements along that axis, by default all that fit.
    The result has `dtype`, else that of `out`, else float32.

    >>> rs.dequantize(np.array([1, 2, 3, 4], "int8"), [0.5, 2.0], axis=0, block_size=2)
    array([0.5, 1. , 6. , 8. ], dtype=float32)
    """
    parameters = scale, zero_point, offset
    if bits is not None:
        arguments = spelling_of(bits, "dequantize"), count, flip, axes, axis, block_size
        return call(DequantizePacked, arguments, x, out, dtype, parameters)
    if count is not None:
        refuse_count(count)
    return call(Dequantize, (flip, axes, axis, block_size), x, out, dtype, parameters)
