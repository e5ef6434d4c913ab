"""The low-bit functions written plainly, a block at a time where that is clearer."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np

WIDTHS = {"bool": 1, "uint1": 1, "float4_e2m1fn": 4}
WIDTHS |= {f"{sign}int{width}": width for width in range(2, 7) for sign in ("", "u")}
FLOAT4 = ml_dtypes.float4_e2m1fn


def least_group(name, word):
    return next(n for n in range(1, 65) if n * WIDTHS[name] % (8 * np.dtype(word).itemsize) == 0)


def order_of(bits):
    return bits.order or tuple(range(least_group(bits.dtype, bits.word)))


def pack(codes, bits):
    """Spells each code as binary digits, and lets `np.packbits` make bytes of those."""
    order, codes = order_of(bits), np.moveaxis(codes, bits.axis, -1).astype(np.uint8)
    codes = np.pad(codes, [(0, 0)] * (codes.ndim - 1) + [(0, -codes.shape[-1] % len(order))])
    places = np.arange(codes.shape[-1]).reshape(-1, len(order))[:, order].ravel()
    digits = np.unpackbits(codes[..., places, None], -1, WIDTHS[bits.dtype], "little")
    digits = digits.reshape(*codes.shape[:-1], codes.shape[-1] * WIDTHS[bits.dtype])
    words = np.ascontiguousarray(np.packbits(digits, -1, "little")).view(bits.word)
    return np.ascontiguousarray(np.moveaxis(words, -1, bits.axis))


def unpack(words, bits, count=None):
    """The codes, with no sign."""
    order, width = order_of(bits), WIDTHS[bits.dtype]
    words = np.ascontiguousarray(np.moveaxis(words, bits.axis, -1))
    digits = np.unpackbits(words.view(np.uint8), -1, bitorder="little")
    fields = sum(digits[..., at::width] << at for at in range(width))
    codes = np.empty_like(fields)
    codes[..., np.arange(fields.shape[-1]).reshape(-1, len(order))[:, order].ravel()] = fields
    return np.ascontiguousarray(np.moveaxis(codes[..., :count], -1, bits.axis))


def is_float(bits):
    return "float" in bits.dtype or bits.values is not None


def values(codes, bits):
    if bits.values:
        return np.array(bits.values, "f4")[codes]
    if "float" in bits.dtype:
        return codes.view(FLOAT4).astype("f4")
    numbers = codes.astype("f4")
    return np.where(codes > limits(bits.dtype)[1], numbers - 2 ** WIDTHS[bits.dtype], numbers)


def nearest(x, table):
    """The code of the nearest value, by exact distances. `min` keeps the first of equals."""
    exact = [Fraction(value) for value in table]

    def code(number):
        number = min(table) if math.isnan(number) else min(max(number, min(table)), max(table))
        number = Fraction(number)
        return min(range(len(table)), key=lambda at: abs(exact[at] - number))

    numbers, places = np.unique(x, return_inverse=True)
    return np.array([code(number) for number in numbers.tolist()], "u1")[places].reshape(x.shape)


def rounded(x, rounding="even", **_):
    if rounding == "even":
        return np.rint(x)
    return np.copysign(np.floor(np.abs(x.astype("f8")) + 0.5), x).astype("f4")


def limits(name):
    if name in WIDTHS and "float" not in name:
        count = 2 ** WIDTHS[name]
        return (-count // 2, count // 2 - 1) if name.startswith("int") else (0, count - 1)
    info = (ml_dtypes.finfo if "float" in name else ml_dtypes.iinfo)(getattr(ml_dtypes, name, name))
    return (float(info.min), float(info.max)) if "float" in name else (int(info.min), int(info.max))


def rearranged(x, flip=None, axes=None, **_):
    x = x if flip is None else np.flip(x, flip)
    return x if axes is None else x.transpose(axes)


def blocks_of(shape, axis=None, block_size=None, **_):
    """None for parameters that are not in blocks."""
    if block_size is None:
        return None
    if not isinstance(block_size, tuple):
        block_size = [block_size if at == axis % len(shape) else 1 for at in range(len(shape))]
    return tuple(n if size == -1 else size for n, size in zip(shape, block_size, strict=True))


def spread(parameter, shape, **where):
    parameter, blocks = np.asarray(parameter).astype("f4"), blocks_of(shape, **where)
    if parameter.ndim == 0:
        return parameter
    if blocks is None:
        return np.expand_dims(
            parameter, [n for n in range(len(shape)) if n != where["axis"] % len(shape)]
        )
    return parameter[
        np.ix_(*[np.arange(n) // block for n, block in zip(shape, blocks, strict=True)])
    ]


@np.errstate(all="ignore")
def quantize(x, scale, zero_point, bits, **where):
    x = rearranged(x, **where).astype("f4")
    scaled, (low, high) = x / spread(scale, x.shape, **where), limits(bits.dtype)
    if bits.values:
        return pack(nearest(scaled, bits.values), bits)
    if "float" in bits.dtype:
        return pack(
            np.where(np.isnan(scaled), 8, scaled.clip(low, high).astype(FLOAT4).view("u1")), bits
        )
    whole = rounded(scaled, **where) + spread(zero_point, x.shape, **where)
    return pack(np.where(np.isnan(whole), low, whole.clip(low, high)).astype("i1"), bits)


@np.errstate(all="ignore")
def dequantize(words, scale, zero_point, bits, count=None, offset=None, dtype="f4", **where):
    x = rearranged(values(unpack(words, bits, count), bits), **where)
    y = (x - spread(zero_point, x.shape, **where)) * spread(scale, x.shape, **where)
    y = y if offset is None else y + spread(offset, x.shape, **where)
    return y.astype(dtype, order="C")


def _parameters(block, name, symmetric, scale_dtype, nan):
    keeps_nan = nan == "propagate" and np.isnan(block).any()
    block, (low, high) = np.append(block[~np.isnan(block)], np.float32(0)), limits(name)
    middle = (high + 1) // 2 if low == 0 else 0
    if keeps_nan:
        return np.nan, middle if symmetric else low
    span = np.abs(block).max() if symmetric else block.max() - block.min()
    if scale_dtype.name == "float8_e8m0fnu":
        power = 999 if span == np.inf else math.frexp(span)[1] - math.frexp(high - middle)[1]
        return (2.0 ** min(max(power, -127), 127) if span else 1), middle
    scale = span / np.float32(high - middle if symmetric else high - low) if span else np.float32(1)
    info = ml_dtypes.finfo(scale_dtype if scale_dtype.itemsize < 4 else "f4")
    if scale < np.inf or scale_dtype.name == "float8_e4m3fn":
        scale = min(scale, np.float32(info.max))
    scale = np.float32(max(scale, np.float32(info.smallest_subnormal)).astype(scale_dtype))
    if symmetric:
        return scale, middle
    zero_point = np.rint(np.float32(low) - block.min() / scale)
    return scale, low if np.isnan(zero_point) else int(min(max(float(zero_point), low), high))


@np.errstate(all="ignore")
def calibrate(x, name, symmetric=True, scale_dtype="float32", nan="propagate", **where):
    x, scale_dtype = rearranged(x, **where).astype("f4"), np.dtype(scale_dtype)
    blocks, axis = blocks_of(x.shape, **where), where.get("axis")
    if blocks is not None:
        shape = tuple(-(-n // block) for n, block in zip(x.shape, blocks, strict=True))
        boxes = [
            x[tuple(slice(at * n, (at + 1) * n) for at, n in zip(index, blocks, strict=True))]
            for index in np.ndindex(shape)
        ]
    else:
        shape, boxes = ((), [x]) if axis is None else ((x.shape[axis],), np.moveaxis(x, axis, 0))
    found = [_parameters(np.ravel(box), name, symmetric, scale_dtype, nan) for box in boxes]
    own = name if name not in WIDTHS and "int" in name else "u1" if limits(name)[0] == 0 else "i1"
    scale = np.array([scale for scale, _ in found], "f4").astype(scale_dtype)
    if scale_dtype.name == "float8_e5m2":  # A NaN scale of one byte has all the bits but the sign.
        scale.view("u1")[np.isnan(scale)] = 0x7F
    return scale.reshape(shape), np.array([point for _, point in found], own).reshape(shape)
