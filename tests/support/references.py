"""The operations that NumPy lacks, written from their definitions."""

from itertools import product
from math import prod

import ml_dtypes
import numpy as np

from .arrays import raw


def transpose_1xw(b, width):
    *batch, rows, columns = b.shape
    packed = np.zeros((*batch, -(-columns // width), rows * width), raw(b).dtype)
    for column in range(columns):
        packed[..., column // width, column % width :: width] = raw(b)[..., column]
    return packed.view(b.dtype)


def col2im(x, size, groups=1):
    batch = x.shape[: -3 if groups > 1 else -2]
    return raw(x).swapaxes(-1, -2).reshape(*batch, groups * x.shape[-1], *size).view(x.dtype)


def stack(arrays, axis):
    return np.stack([raw(array) for array in arrays], axis).view(arrays[0].dtype)


def _windows(spatial, kernel, stride, padding, dilation):
    """The positions along each axis, and for each kernel offset its slices of the padded image."""
    sides = zip(spatial, kernel, stride, padding, dilation, strict=True)
    counts = [(n + sum(p) - (k - 1) * d - 1) // s + 1 for n, k, s, p, d in sides]
    per_axis = [
        [slice(at * d, at * d + (count - 1) * s + 1, s) for at in range(k)]
        for count, k, s, d in zip(counts, kernel, stride, dilation, strict=True)
    ]
    return counts, list(product(*per_axis))


def unfold(x, kernel_size, stride, padding, dilation, fill=None):
    padded = np.zeros(
        (*x.shape[:2], *(n + sum(p) for n, p in zip(x.shape[2:], padding, strict=True))), x.dtype
    )
    if fill is not None:
        padded[...] = fill
    raw(padded)[(..., *_interior(x.shape[2:], padding))] = raw(x)
    counts, windows = _windows(x.shape[2:], kernel_size, stride, padding, dilation)
    patches = np.stack([raw(padded)[(..., *window)] for window in windows], 2)
    return patches.reshape(len(x), -1, prod(counts)).view(x.dtype)


def fold(x, output_size, kernel_size, stride, padding, dilation):
    counts, windows = _windows(output_size, kernel_size, stride, padding, dilation)
    patches = x.reshape(len(x), -1, len(windows), *counts)
    padded = [n + sum(p) for n, p in zip(output_size, padding, strict=True)]
    total = np.zeros((*patches.shape[:2], *padded), x.dtype)
    for at, window in enumerate(windows):
        total[(..., *window)] += patches[:, :, at]
    return total[(..., *_interior(output_size, padding))]


def _interior(spatial, padding):
    return [slice(before, before + n) for n, (before, _) in zip(spatial, padding, strict=True)]


def _rounded(x, info):
    """Rounds to a narrow float's precision. Before 0.7, ml_dtypes would round twice."""
    x = x.astype(np.longdouble)
    last = np.maximum(np.frexp(x)[1] - 1, info.minexp) - info.nmant
    return np.asarray(np.ldexp(np.rint(np.ldexp(x, -last)), last), "f4")


def cast(x, dtype, nan=0):
    """As `astype`, but floats saturate on their way to integers. Python's integers are exact."""
    dtype = np.dtype(dtype)
    x = np.asarray(x.view("u1") != 0) if x.dtype == bool else x
    with np.errstate(all="ignore"):
        if dtype.name in ("bfloat16", "float8_e4m3fn", "float8_e5m2") and x.dtype.kind in "iuf":
            x = _rounded(x, ml_dtypes.finfo(dtype)) if x.itemsize > 2 and x.dtype != "f4" else x
        if dtype.kind not in "iu" or x.dtype.kind in "biu":
            return (x if np.can_cast(x.dtype, dtype, "unsafe") else x.astype("f8")).astype(dtype)
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        numbers = x.astype(np.longdouble if x.itemsize > 8 else "f8").ravel().tolist()
    values = [nan if n != n else int(min(max(n, low), high)) for n in numbers]
    return np.array(values, dtype).reshape(x.shape)


def quantize(x, scale, zero_point, dtype):
    with np.errstate(all="ignore"):
        scaled = x.astype("f4") / np.asarray(scale).astype("f4")
        if np.dtype(dtype).kind in "iu":
            shifted = np.rint(scaled) + np.asarray(zero_point).astype("f4")
            return cast(shifted, dtype, nan=np.iinfo(dtype).min)
        largest = np.float32(ml_dtypes.finfo(dtype).max)
        return np.clip(scaled, -largest, largest).astype(dtype)
