"""NumPy's own ways to pick, shift and repeat, held to restride's rules.

Left alone, `take` accepts masks, reads a large uint64 as a negative index, wraps by repeated
subtraction, fills `out` through a temporary, and first copies the whole of a strided input.
"""

from collections.abc import Sequence
from itertools import product
from math import prod
from typing import Any

import numpy as np
from numpy import ndarray

from restride._ir.indexed import positions
from restride._ir.view import NDArray, Shape, dense_strides
from restride._ops.namespace import DeclinedError, Namespace, has_few_copies

from .chunks import chunks
from .memory import ALIGNED_OUTPUT

_INTP = np.dtype(np.intp)
_ALL = slice(None)
_CHUNK = 1 << 14  # Indices that are worked out at a time, so that they stay in the cache.
_MAX_TURNS = 4  # Up to this many subtractions wrap an index sooner than a division.
_MIN_ELEMENTS_AN_INDEX = 8  # With fewer, copying a strided input whole is faster.
_MIN_BROADCAST_RUN = 16  # NumPy's assignment is slow on shorter inner loops.
_MAX_BOXED_AXES = 4  # Each rolled axis doubles the number of boxes.


def _as_intp(indices: Any, extent: int, mode: str) -> NDArray:
    """Indices that NumPy's `mode` treats as ours does the given ones."""
    if type(indices) is not ndarray or indices.dtype.kind not in "iu" or not extent:
        raise DeclinedError
    if not np.can_cast(indices.dtype, _INTP):
        if mode != "raise":
            return positions(indices, extent, mode)
        if indices.size and int(indices.max()) >= extent:
            raise DeclinedError
    places = indices.astype(_INTP, copy=False)
    if mode == "wrap" and _signs_within(places, extent * _MAX_TURNS) is None:
        return positions(places, extent, mode)
    return places


def _signs_within(places: NDArray, extent: int) -> str | None:
    """None unless all lie from `-extent` up to `extent`. Most often one pass shows that."""
    if not places.size or int(np.maximum.reduce(places.view(np.uintp), None)) < extent:
        return "+"
    return "+-" if -extent <= int(places.min()) and int(places.max()) < extent else None


def _apart(places: NDArray, out: Any) -> NDArray:
    return places.copy() if out is not None and np.may_share_memory(places, out) else places


def _is_dense(x: NDArray) -> bool:
    """Whether `take` reads it where it lies."""
    flags = x.flags
    return flags.c_contiguous and flags.aligned


class IndexingNamespace(Namespace):
    def _finished(self, y: Any, dtype: Any, out: Any) -> Any:
        """The result, from a new array in any order."""
        if dtype is None and out is None and y.flags.c_contiguous:
            return y
        return self.dense(y, dtype, out)

    def take(self, x: NDArray, indices: Any, axis: int, mode: Any, dtype: Any, out: Any) -> Any:
        extent = x.shape[axis]
        if mode != "raise" or type(indices) is not ndarray or indices.dtype is not _INTP:
            indices = _as_intp(indices, extent, mode)
        is_dense = _is_dense(x) and indices.ndim
        if is_dense and out is None:
            y = x.take(indices, axis, None, mode)
            return y if dtype is None else self.dense(y, dtype, None)
        axis %= x.ndim
        shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
        if is_dense and (dtype is None or dtype == x.dtype) and not x.dtype.hasobject:
            if mode == "raise":  # Only the other modes write straight to `out`.
                if (signs := _signs_within(indices, extent)) is None:
                    raise DeclinedError
                mode = "wrap" if "-" in signs else "clip"
            return x.take(_apart(indices, out), axis, self.empty(x, shape, out), mode)
        places = indices.reshape(-1)
        places = places if mode == "raise" else positions(places, extent, mode)
        y = x.take(places, axis) if is_dense else x[(_ALL,) * axis + (places,)]
        if dtype is None and out is None and y.flags.c_contiguous:
            return y if y.shape == shape else y.reshape(shape)
        return self.dense(y, dtype, out, shape)

    def take_flat(self, x: NDArray, indices: Any, mode: str, dtype: Any, out: Any) -> Any:
        if (
            x.flags.c_contiguous
            or type(indices) is not ndarray
            or indices.size * _MIN_ELEMENTS_AN_INDEX > x.size
            or x.dtype.kind == "T"  # Older releases misread long strings through `flat`.
        ):
            return self.take(x.reshape(-1), indices, 0, mode, dtype, out)
        places = _as_intp(indices, x.size, mode).reshape(-1)
        places = places if mode == "raise" else positions(places, x.size, mode)
        return self._finished(x.squeeze().flat[places].reshape(indices.shape), dtype, out)

    def take_along(self, x: NDArray, indices: Any, axis: int, dtype: Any, out: Any) -> Any:
        if type(indices) is not ndarray or indices.dtype is not _INTP:
            indices = _as_intp(indices, x.shape[axis], "raise")
        if x.size >= _CHUNK and indices.ndim == x.ndim and _is_dense(x) and not x.dtype.hasobject:
            pairs = enumerate(zip(x.shape, indices.shape, strict=True))
            shape = tuple([n if at == axis or own == 1 else own for at, (own, n) in pairs])
            if prod(shape) >= _CHUNK:
                if dtype is None:
                    return _gather(x, _apart(indices, out), axis, self.empty(x, shape, out))
                return self.dense(_gather(x, indices, axis, self.empty(x, shape, None)), dtype, out)
        return self._finished(np.take_along_axis(x, indices, axis), dtype, out)

    def repeated(self, x: NDArray, count: int, axis: int, dtype: Any, out: Any) -> Any:
        if not (nbytes := x.nbytes):  # NumPy would still count through the copies.
            return super().repeated(x, count, axis, dtype, out)
        if nbytes >= ALIGNED_OUTPUT and dtype is None and has_few_copies(x.shape, count, axis):
            return self.interleaved(x, count, axis, out)
        if dtype is None and out is None:
            return x.repeat(count, axis)
        row = prod(x.shape[axis + 1 :])
        if (count if row == 1 else row) >= _MIN_BROADCAST_RUN:
            return super().repeated(x, count, axis, dtype, out)
        if dtype is not None:  # There are fewer elements to convert before they are repeated.
            return self.repeated(self.dense(x, dtype, None), count, axis, None, out)
        return self.dense(x.repeat(count, axis), None, out)

    def repeated_each(self, x: NDArray, counts: NDArray, axis: int, dtype: Any, out: Any) -> Any:
        return self._finished(x.repeat(counts, axis), dtype, out)

    def rolled(self, x: NDArray, shifts: Shape, axes: Shape, dtype: Any, out: Any) -> Any:
        y = self.empty(x, x.shape, out if dtype is None else None)
        if len(axes) > _MAX_BOXED_AXES and x.size and _is_dense(x) and x.shape[-1] <= _CHUNK:
            by_axis = dict(zip(axes, shifts, strict=True))
            _roll_by_tables(y, x, [by_axis.get(axis, 0) for axis in range(x.ndim)])
        else:
            for to, source in _rolled_boxes(x.shape, shifts, axes):
                y[to] = x[source]
        return y if dtype is None else self.dense(y, dtype, out)


def _gather(x: NDArray, indices: NDArray, axis: int, y: NDArray) -> NDArray:
    """`take_along_axis` as `take` of whole rows, which is several times faster than indexing."""
    extent, rank = x.shape[axis], x.ndim
    while rank > axis + 1 and indices.shape[rank - 1] == 1:
        rank -= 1
    rows, shape = x.reshape(-1, prod(x.shape[rank:])), y.shape[:rank]
    places = np.broadcast_to(indices.reshape(indices.shape[:rank]), shape)
    if (signs := _signs_within(indices, extent)) is None:
        raise DeclinedError
    steps, into = dense_strides(x.shape[:rank], 1), y.reshape(*shape, -1)
    others = [at for at in range(rank) if at != axis and x.shape[at] > 1]
    for chunk in chunks(shape, _CHUNK):
        own = places[chunk]
        numbers = (np.where(own < 0, own + extent, own) if "-" in signs else own) * steps[axis]
        for at in others:
            first, step = chunk[at].start if at < len(chunk) else 0, steps[at]
            starts = np.arange(first * step, (first + own.shape[at]) * step, step)
            numbers += starts.reshape(-1, *[1] * (rank - at - 1))
        rows.take(numbers, 0, into[chunk], "clip")
    return y


def _rolled_boxes(shape: Shape, shifts: Shape, axes: Shape) -> Any:
    """The index into the result and into the input of each box that moves as a whole."""
    choices = [[(_ALL, _ALL)]] * len(shape)
    for shift, axis in zip(shifts, axes, strict=True):
        if moved := shift % (shape[axis] or 1):
            front = slice(moved), slice(-moved, None)
            choices[axis] = [front, (slice(moved, None), slice(-moved))]
    return (zip(*box, (..., ...), strict=True) for box in product(*choices))


def _roll_by_tables(y: NDArray, x: NDArray, shifts: Sequence[int]) -> None:
    """Treats `x` as a matrix, and permutes its rows and its columns."""
    cut = next(at for at in range(x.ndim) if prod(x.shape[at:]) <= _CHUNK)
    rows, columns = _origins(x.shape[:cut], shifts[:cut]), _origins(x.shape[cut:], shifts[cut:])
    x, y, step = x.reshape(len(rows), -1), y.reshape(len(rows), -1), _CHUNK // len(columns)
    for start in range(0, len(rows), step):
        x.take(rows[start : start + step], 0).take(columns, 1, y[start : start + step], "clip")


def _origins(shape: Shape, shifts: Sequence[int]) -> NDArray:
    """For each element of a roll in C order, the number of the one that it comes from."""
    numbers = np.zeros(1, _INTP)
    for extent, shift in zip(shape, shifts, strict=True):
        own = (np.arange(extent) - shift % extent) % extent
        numbers = np.add.outer(numbers * extent, own).reshape(-1)
    return numbers
