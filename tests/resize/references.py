"""Resizing by Pillow itself, and by plain loops for the dtypes that Pillow lacks."""

import math
from fractions import Fraction

import numpy as np
from PIL import Image

METHODS = ["nearest", "box", "bilinear", "hamming", "bicubic", "lanczos"]


def by_pillow(x, height, width, method="bilinear"):
    """Any number of channels, each on its own unless there are three."""
    if x.ndim == 3 and x.shape[2] != 3:
        return np.stack([by_pillow(x[..., c], height, width, method) for c in range(x.shape[2])], 2)
    image = Image.fromarray(np.ascontiguousarray(x))
    return np.asarray(image.resize((width, height), Image.Resampling[method.upper()]))


def _sinc(x):
    return math.sin(math.pi * x) / (math.pi * x) if x else 1.0


def _keys(x):
    x = Fraction(abs(x))
    near, far = (3 * x**3 - 5 * x**2 + 2) / 2, (-(x**3) + 5 * x**2 - 8 * x + 4) / 2
    return float(near if x < 1 else far if x < 2 else 0)


def _hamming(x):
    window = float(np.float32(0.54)) + float(np.float32(0.46)) * math.cos(math.pi * x)
    return (_sinc(x) * window if x else 1.0) * (abs(x) < 1)


_FILTERS = {
    "box": (0.5, lambda x: float(-0.5 < x <= 0.5)),
    "bilinear": (1, lambda x: max(1 - abs(x), 0)),
    "hamming": (1, _hamming),
    "bicubic": (2, _keys),
    "lanczos": (3, lambda x: _sinc(x) * _sinc(x / 3) * (abs(x) < 3)),
}


def _along_first(x, extent, method):
    (radius, weigh), scale = _FILTERS[method], len(x) / extent
    width, rows = max(scale, 1), []
    for center in (np.arange(extent) + 0.5) * scale:
        low, high = (int(center + way * radius * width + 0.5) for way in (-1, 1))
        places = range(max(low, 0), min(high, len(x)))
        weights = [weigh((place - center + 0.5) * (1 / width)) for place in places]
        factors = np.array(weights) / sum(weights)
        terms = [x[at] * factor for at, factor in zip(places, factors.astype(x.dtype), strict=True)]
        rows.append(sum(terms[1:], terms[0]))
    return np.array(rows)


def order_of(before, after):
    axes = [axis for axis in range(len(before)) if before[axis] != after[axis]]
    cuts = [before[axis] - after[axis] for axis in axes]
    return axes if len(axes) == 2 and cuts[0] > max(0, 2 * cuts[1]) else axes[::-1]


def by_loops(x, shape, method="bilinear"):
    """Any axes of any real dtype. uint8 and the nearest element go through Pillow, axis by axis."""
    if not (order := order_of(x.shape, shape)):
        return x.copy()
    is_pillow = method == "nearest" or x.dtype == np.uint8
    y = x if is_pillow else x.astype("f8" if x.dtype.name == "float64" else "f4")
    for axis in order:
        y = np.moveaxis(y, axis, 0)
        if method == "nearest":
            y = y[by_pillow(np.arange(len(y), dtype="i4")[:, None], shape[axis], 1, method)[:, 0]]
        elif is_pillow:
            flat = by_pillow(y.reshape(len(y), -1), shape[axis], y[0].size, method)
            y = flat.reshape(-1, *y.shape[1:])
        else:
            with np.errstate(all="ignore"):
                y = _along_first(y, shape[axis], method)
        y = np.moveaxis(y, 0, axis)
    if x.dtype.kind in "iu" and not is_pillow:
        limits = np.iinfo(x.dtype)
        levels = [min(max(int(n), limits.min), limits.max) for n in np.rint(y).ravel()]
        return np.array(levels, x.dtype).reshape(y.shape)
    with np.errstate(all="ignore"):
        return y.astype(x.dtype)
