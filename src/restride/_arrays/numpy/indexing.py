"""NumPy's own ways to pick, shift and repeat, held to restride's rules.

Left alone, `take` accepts masks, reads a large uint64 as a negative index, wraps by repeated
subtraction, and first copies the whole of an input that is not dense.
"""

from itertools import product
from typing import Any

import numpy as np
from numpy import ndarray

from restride._ir.indexed import positions
from restride._ir.view import NDArray, Shape
from restride._ops.namespace import DeclinedError, Namespace

_INTP = np.dtype(np.intp)
_ALL = slice(None)


def _as_intp(indices: Any, extent: int, mode: str) -> NDArray:
    """Indices that NumPy's raise mode treats as `mode` does the given ones."""
    if type(indices) is not ndarray or indices.dtype.kind not in "iu" or not extent:
        raise DeclinedError
    if mode != "raise":
        return positions(indices, extent, mode)
    if indices.dtype.kind == "u" and indices.size and int(indices.max()) >= extent:
        raise DeclinedError
    return indices.astype(_INTP, copy=False)


class IndexingNamespace(Namespace):
    def _finished(self, y: Any, dtype: Any, out: Any) -> Any:
        """The result, from a new array in any order."""
        if dtype is None and out is None and y.flags.c_contiguous and not y.dtype.names:
            return y
        return self.dense(y, dtype, out)

    def take(self, x: NDArray, indices: Any, axis: int, mode: str, dtype: Any, out: Any) -> Any:
        if mode != "raise" or type(indices) is not ndarray or indices.dtype is not _INTP:
            indices = _as_intp(indices, x.shape[axis], mode)
        flags = x.flags
        if flags.c_contiguous and flags.aligned and indices.ndim:
            y = x.take(indices, axis)
            if dtype is None and out is None and not y.dtype.names:
                return y
            return self.dense(y, dtype, out)
        axis %= x.ndim
        y = self._finished(x[(_ALL,) * axis + (indices.reshape(-1),)], None, None)
        shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
        return self._finished(y.reshape(shape), dtype, out)

    def take_along(self, x: NDArray, indices: Any, axis: int, dtype: Any, out: Any) -> Any:
        if type(indices) is not ndarray or indices.dtype is not _INTP:
            indices = _as_intp(indices, x.shape[axis], "raise")
        return self._finished(np.take_along_axis(x, indices, axis), dtype, out)

    def repeated(self, x: NDArray, count: int, axis: int, dtype: Any, out: Any) -> Any:
        if dtype is None and out is None and not x.dtype.names:
            return x.repeat(count, axis)
        return super().repeated(x, count, axis, dtype, out)

    def repeated_each(self, x: NDArray, counts: Any, axis: int, dtype: Any, out: Any) -> Any:
        if type(counts) is not ndarray or counts.dtype is not _INTP or counts.ndim != 1:
            return None
        # NumPy 2.0 does not notice a sum of counts that overflows.
        if not counts.size or np.maximum.reduce(counts) >> 32:
            return None
        return self._finished(x.repeat(counts, axis), dtype, out)

    def rolled(self, x: NDArray, shifts: Shape, axes: Shape, dtype: Any, out: Any) -> Any:
        y = self.empty(x, x.shape, out if dtype is None else None)
        for to, source in _rolled_boxes(x.shape, shifts, axes):
            y[to] = x[source]
        return y if dtype is None else self.dense(y, dtype, out)


def _rolled_boxes(shape: Shape, shifts: Shape, axes: Shape) -> Any:
    """The index into the result and into the input of each box that moves as a whole."""
    choices = [[(_ALL, _ALL)]] * len(shape)
    for shift, axis in zip(shifts, axes, strict=True):
        if moved := shift % (shape[axis] or 1):
            front = slice(moved), slice(-moved, None)
            choices[axis] = [front, (slice(moved, None), slice(-moved))]
    return (zip(*box, (..., ...), strict=True) for box in product(*choices))
