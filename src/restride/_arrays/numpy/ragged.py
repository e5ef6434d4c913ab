"""`pad_stack` in NumPy's own operations: one allocation, and an assignment for each array."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
from numpy import ndarray

from restride._ir.conversion import require_castable
from restride._ir.evaluate import convert_into
from restride._ir.ragged import box
from restride._ir.view import NDArray, Shape
from restride._ops.fill_value import FillValue
from restride._ops.namespace import DeclinedError, Namespace
from restride._support.quiet import quietly

from .memory import ALIGNED_OUTPUT

# Filling a smaller row whole takes less time than a second assignment for its padding.
_MIN_BORDERED_ROW = 32 << 10


def pad_stack(
    xp: Namespace,
    arrays: Sequence[Any],
    shapes: Sequence[Shape],
    starts: Sequence[Shape],
    row: Shape,
    fill: FillValue,
    dtype: Any,
    out: Any,
) -> NDArray:
    like = arrays[0]
    own, is_alike = like.dtype, True
    for item in arrays:
        if type(item) is not ndarray:
            raise DeclinedError
        if item.dtype is not own and item.dtype != own:
            is_alike = False
    if dtype is not None:
        for src in {item.dtype for item in arrays}:
            require_castable(src, dtype)
        like = np.empty(0, dtype)
    if own.hasobject or (dtype is None and not is_alike):
        raise DeclinedError

    shape, row_bytes = (len(arrays), *row), prod(row) * like.itemsize
    if out is None and fill.is_zero and row_bytes * len(arrays) < ALIGNED_OUTPUT:
        y = np.zeros(shape, like.dtype)
    else:
        value, y = xp.constant(fill, like), xp.empty(like, shape, out)
        if row_bytes < _MIN_BORDERED_ROW:
            y[...] = value
        else:
            _fill_borders(y, shapes, starts, value)

    if dtype is not None and not (is_alike and dtype == own):
        quietly(_convert_all, y, arrays, starts)
        return y
    rest = row[1:]
    for at, item in enumerate(arrays):
        if row and shapes[at][1:] == rest:  # NumPy reads this index twice as fast.
            start = starts[at][0]
            y[at, start : start + len(item)] = item
        else:
            _part(y, at, starts[at], shapes[at])[...] = item
    return y


def _part(y: NDArray, at: int, start: Shape, shape: Shape) -> NDArray:
    index: Any = (at, *box(start, shape), ...)
    return y[index]  # type: ignore[no-any-return]


def _fill_borders(
    y: NDArray, shapes: Sequence[Shape], starts: Sequence[Shape], value: NDArray
) -> None:
    row = y.shape[1:]
    for at, shape in enumerate(shapes):
        inside: tuple[Any, ...] = (at,)
        for start, extent, whole in zip(starts[at], shape, row, strict=True):
            if start:
                y[(*inside, slice(start))] = value
            if start + extent < whole:
                y[(*inside, slice(start + extent, None))] = value
            inside += (slice(start, start + extent),)


def _convert_all(y: NDArray, arrays: Sequence[NDArray], starts: Sequence[Shape]) -> None:
    for at, item in enumerate(arrays):
        part = _part(y, at, starts[at], item.shape)
        if item.dtype == y.dtype:
            part[...] = item
        else:
            convert_into(part, item)
