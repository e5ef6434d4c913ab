"""Packs and unpacks types of under a byte, and calibrates scales."""

from math import prod
from typing import Any, Literal, SupportsIndex

from restride._arrays.describe import computed
from restride._dispatch.call import call
from restride._ops.low_bits.bits import Bits, codebook_of, spelling_of
from restride._ops.low_bits.calibrate import Calibrate, CalibrateExtremes, Extremes, MiddleCodes
from restride._ops.low_bits.packing import PackBits, UnpackBits
from restride._support.arguments import Integers

# From this many elements on, a whole tensor or channel is shared among threads.
_MIN_SHARED_ELEMENTS = 1 << 18


def pack_bits(x: Any, bits: Bits, *, out: Any = None) -> Any:
    """Packs the low bits of integer codes into words; for bool, whether each is non-zero.

    It also takes ml_dtypes' arrays of one code a byte. A last, partial group is filled with zeros.

    >>> rs.pack_bits(np.array([1, 2, -1]), rs.Bits("int4"))
    array([33, 15], dtype=uint8)
    """
    return call(PackBits, (spelling_of(bits, "pack_bits"),), x, out, bits.word, ())


def unpack_bits(
    x: Any, bits: Bits, *, count: SupportsIndex | None = None, dtype: Any = None, out: Any = None
) -> Any:
    """The codes in packed words. `count` is their number along the axis, by default all that fit.

    The result has `dtype`, else that of `out`, else int8 for signed integers, bool for bool, and
    uint8 for the rest. A float dtype gets the values of float4 or a codebook, and any other the
    codes.

    >>> rs.unpack_bits(np.array([33, 15], "uint8"), rs.Bits("int4"), count=3)
    array([ 1,  2, -1], dtype=int8)
    """
    return call(UnpackBits, (spelling_of(bits, "unpack_bits"), count), x, out, dtype, ())


def calibrate(
    x: Any,
    dtype: Any,
    *,
    axis: SupportsIndex | None = None,
    block_size: Integers | None = None,
    symmetric: bool = True,
    scale_dtype: Any = "float32",
    nan: Literal["propagate", "ignore"] = "propagate",
    axes: Integers | None = None,
    flip: Integers | None = None,
) -> tuple[Any, Any]:
    """`(scale, zero_point)` from the data, as `quantize` takes them with the same arguments.

    Symmetric scales take the greatest size to the type's largest value, and asymmetric ones take
    the range, with 0, to the type's. A block of zeros gets scale 1. One that holds NaN gets a NaN
    scale, unless `nan` is "ignore".

    >>> rs.calibrate(np.array([[1.0, -14.0], [0.0, 0.0]]), rs.Bits("uint4"), axis=0)
    (array([2., 1.], dtype=float32), array([8, 8], dtype=uint8))
    """
    types = (
        _spelled(dtype.dtype if isinstance(dtype, Bits) else dtype),
        symmetric,
        _spelled(scale_dtype),
        nan,
        codebook_of(dtype),
    )
    where, x = (flip, axes, axis, block_size), computed(x, "x")
    # One pass over the data gives the scales, or else the extremes.
    is_long = block_size is None and prod(getattr(x, "shape", ())) >= _MIN_SHARED_ELEMENTS
    if is_extremes := symmetric is not True or is_long:
        found = call(Extremes, (types, *where), x, None, None, ())
    else:
        found = call(Calibrate, ("scale", types, *where), x, None, None, ())
    scale = (
        call(CalibrateExtremes, ("scale", types), found, None, None, ()) if is_extremes else found
    )
    if symmetric:
        return scale, call(MiddleCodes, (types, *where), x, None, None, ())
    return scale, call(CalibrateExtremes, ("zero_point", types), found, None, None, ())


def _spelled(dtype: Any) -> Any:
    """A dtype as text where that is easy, since a cache key and a traced graph can hold text."""
    if isinstance(dtype, type):
        return dtype.__name__
    return str(dtype).removeprefix("torch.") if hasattr(dtype, "itemsize") else dtype
