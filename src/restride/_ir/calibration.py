"""What a block's extremes give, in NumPy's own operations. Generated code gives the same."""

from functools import cache
from typing import Any

import numpy as np

from restride._support.arguments import as_dtype
from restride._support.narrow_types import raw_dtype
from restride._support.quiet import quietly

from .conversion import FLOAT32, NARROW_FLOATS, POWER_OF_TWO, Arithmetic, Calibration, Cast
from .evaluate import calculate_into, converted
from .move import SRC, Move, advance
from .simplify import fuse, simplify
from .view import DType, NDArray, Shape

SCALE_DTYPES = ("float32", "float64", *NARROW_FLOATS, POWER_OF_TWO)
FLOAT32_MAX = float(np.finfo(FLOAT32).max)
LARGEST_POWER = 254  # The code of 2^127.
# The one NaN that a scale can be, since conversions differ in the NaN that they give.
NAN_SCALES = {
    "float64": 0x7FF8 << 48,
    "float32": 0x7FC0 << 16,
    "float16": 0x7E00,
    "bfloat16": 0x7FC0,
    "float8_e5m2": 0x7F,
    "float8_e4m3fn": 0x7F,
    POWER_OF_TWO: 0xFF,
}


@cache
def scale_limits(name: str) -> tuple[float, float, bool]:
    """The least and the greatest scale of a dtype, and whether an infinite one stays so."""
    if name not in NARROW_FLOATS:  # Every scale passes through float32.
        return 2.0**-149, FLOAT32_MAX, True
    exponent_bits, fraction_bits, largest, has_infinity, _ = NARROW_FLOATS[name]
    return 2.0 ** (2 - (1 << exponent_bits - 1) - fraction_bits), largest, has_infinity


def top_exponent(calibration: Calibration) -> int:
    """That of the type's largest power of two, which the OCP MX specification calls emax."""
    return int(calibration.top).bit_length() - 1


def simplify_search(move: Move) -> Move:
    """Simplifies a calibration's reduce loops too, as neither order nor repeats matter to it."""
    origin, loops = move.origin, []
    for loop in move.reduce_loops:
        if loop.strides[SRC] < 0:
            origin, loop = advance(origin, loop, loop.extent - 1), loop.scaled(loop.extent, -1)
        if loop.extent > 1 and loop.strides[SRC]:
            loops.append(loop)
    loops.sort(key=lambda loop: -loop.strides[SRC])
    simple = simplify(move._replace(origin=origin, reduce_loops=()))
    return simple._replace(reduce_loops=fuse(loops))


def extremes(x: NDArray, axes: Shape, keeps_nan: bool) -> tuple[NDArray, NDArray]:
    """The least and the greatest of 0 and the values along `axes`, as float32."""
    if x.dtype != FLOAT32:
        x = quietly(converted, x, FLOAT32)
    high = np.asarray(quietly(lambda: x.max(axes, initial=0)))
    if not keeps_nan and np.isnan(high).any():
        return extremes(np.where(np.isnan(x), FLOAT32.type(0), x), axes, True)
    return np.asarray(quietly(lambda: x.min(axes, initial=0))), high


def calibrated(calibration: Calibration, low: NDArray, high: NDArray, dtype: DType) -> NDArray:
    """A dense array with the shape of `low` and `high`."""
    result: NDArray = quietly(_calibrated, calibration, low.ravel(), high.ravel(), dtype)
    if calibration.gives == "scale":
        result.view(f"u{dtype.itemsize}")[np.isnan(high).ravel()] = NAN_SCALES[dtype.name]
    return result.reshape(low.shape)


def _calibrated(calibration: Calibration, low: NDArray, high: NDArray, dtype: DType) -> Any:
    gives, is_symmetric, top, lowest, scale_dtype, _ = calibration
    if gives == "extremes":
        return np.stack([low, high], -1).view(dtype)
    span = np.maximum(-low, high) if is_symmetric else high - low
    if scale_dtype == POWER_OF_TWO:
        codes = np.maximum((span.view(np.int32) >> 23) - top_exponent(calibration), 0)
        codes[span > FLOAT32_MAX], codes[span == 0] = LARGEST_POWER, 127
        return codes.astype(np.uint8).view(raw_dtype(dtype))
    least, largest, has_infinity = scale_limits(scale_dtype)
    scale = np.minimum(np.maximum(span / np.float32(top), least), largest)
    scale[span == 0] = 1
    if has_infinity:
        scale[span > FLOAT32_MAX] = np.inf
    if gives == "scale":
        return converted(scale, dtype)
    scale = converted(converted(scale, as_dtype(scale_dtype)), FLOAT32)
    zero_point, start = np.empty(low.shape, dtype), np.float32(lowest)
    calculate_into(zero_point, start - low / scale, [Arithmetic("rint"), Cast(dtype, True)], ())
    return np.clip(zero_point, dtype.type(lowest), dtype.type(lowest + int(top)))
