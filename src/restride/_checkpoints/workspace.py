"""One thread's working memory, and the operations that it runs there."""

from collections.abc import Sequence
from math import prod

import numpy as np

from restride._arrays.numpy.memory import LINE, aligned_bytes
from restride._dispatch.mode import get_jit
from restride._dispatch.run import run_now
from restride._ir.view import DType, NDArray
from restride._ops.operation import Operation
from restride._ops.transpose import Copy
from restride._support.integers import round_up
from restride._support.narrow_types import RAW_TYPES, raw_dtype


class Workspace:
    """Lends arrays from one buffer, so that each block reuses the pages of the one before.

    An array of a narrow float has its `raw_dtype`.
    """

    def __init__(self, size: int) -> None:
        self._buffer, self._used = aligned_bytes(size), 0

    def clear(self) -> None:
        self._used = 0

    def bytes(self, count: int) -> NDArray:
        start, self._used = self._used, self._used + round_up(count, LINE)
        fits = self._used <= len(self._buffer)
        return self._buffer[start : start + count] if fits else aligned_bytes(count)

    def empty(self, shape: Sequence[int], dtype: DType) -> NDArray:
        return np.ndarray(shape, raw_dtype(dtype), self.bytes(prod(shape) * dtype.itemsize))

    def dense(self, values: NDArray, dtype: DType) -> NDArray:
        """`values` itself, if it is dense and has that dtype."""
        if values.flags.c_contiguous and values.dtype == raw_dtype(dtype):
            return values
        return copy(values, self.empty(values.shape, dtype))


def apply(op: Operation, x: NDArray, out: NDArray, *parameters: NDArray | int | None) -> NDArray:
    dtype = RAW_TYPES.get(out.dtype, out.dtype)
    run_now(op, x, out, dtype, parameters, jit=get_jit() != "never")
    return out


def copy(values: NDArray, out: NDArray) -> NDArray:
    return apply(Copy(), values, out)
