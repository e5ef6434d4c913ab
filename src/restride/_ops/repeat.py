"""Repeats each entry of an axis, the same number of times or each its own."""

from collections.abc import Sequence
from math import prod
from typing import Any, Self, SupportsIndex

import numpy as np

from restride._ir.move import Move
from restride._ir.view import NDArray, Shape, View
from restride._support.arguments import MAX_BYTES, as_integer, resolve_axis, shown
from restride._support.errors import mismatch

from .indices import as_integer_array
from .namespace import DeclinedError, Namespace
from .operation import INDICES, Call, UnaryOperation
from .take import Take

# Generated code needs an index for each entry of the result. Beside this many bytes, that is cheap.
_MIN_BYTES_AN_INDEX = 128


class Repeat(UnaryOperation):
    name = "repeat"

    def __init__(self, repeats: SupportsIndex, axis: SupportsIndex | None) -> None:
        self.repeats = as_integer(repeats, "repeats", 0)
        self.axis = None if axis is None else as_integer(axis, "axis")

    def _around(self, shape: Shape) -> tuple[Shape, int, Shape]:
        """The extents before the axis, its own, and those after it."""
        if self.axis is None:
            return (), prod(shape), ()
        axis = resolve_axis(self.axis, len(shape) or 1)
        return shape[:axis], prod(shape[axis : axis + 1]), shape[axis + 1 :]

    def infer(self, shape: Shape) -> Shape:
        before, extent, after = self._around(shape)
        return (*before, extent * self.repeats, *after)

    def lower(self, src: View, dst: View) -> list[Move]:
        at = len(src.shape) - len(self._around(src.shape)[2])
        shape = (*src.shape[:at], self.repeats, *src.shape[at:])
        strides = (*src.strides[:at], 0, *src.strides[at:])
        return [Move.between(dst.refine(shape), src._replace(shape=shape, strides=strides))]

    def eager(self, xp: Namespace, x: Any, dtype: Any, out: Any) -> Any:
        if self.axis is None or not x.ndim:
            self._around(x.shape)
            return xp.repeated(xp.flat(x), self.repeats, 0, dtype, out)
        return xp.repeated(x, self.repeats, resolve_axis(self.axis, x.ndim), dtype, out)

    def adjoint(self, xp: Namespace, call: Call, gradient: Any, shape: Shape) -> Any:
        before, extent, after = self._around(shape)
        copies = gradient.reshape((*before, extent, self.repeats, *after))
        return copies.sum(len(before) + 1).reshape(shape)

    def follow_axis(self, axis: int, shape: Shape) -> int | None:
        return None if self.axis is None or axis == self.axis % len(shape) else axis


class RepeatEach(Take):
    """Takes each entry as often as its count says. The counts are a parameter on the host."""

    name = "repeat"
    has_index_array = False
    counts: Any = None

    def __init__(self, entries: int, axis: SupportsIndex | None) -> None:
        super().__init__(axis, "clip")
        self.entries = entries

    def bind(self, values: Sequence[Any]) -> Self:
        bound = object.__new__(type(self))
        vars(bound).update(vars(self), counts=as_integer_array(values[0]))
        return bound

    def _checked_counts(self) -> NDArray:
        counts = self.counts
        if type(counts) is not np.ndarray or counts.dtype.kind not in "iub" or counts.ndim != 1:
            raise mismatch("repeats", shown(counts), "an integer, or a vector of integers")
        wide = counts.astype(np.intp, copy=False)
        # One pass clears all usual counts, as a negative one is huge without its sign.
        if int(np.maximum.reduce(wide.view(np.uintp), initial=0)) * wide.size <= MAX_BYTES // 8:
            return wide
        if counts.min() < 0:
            at = int((counts < 0).argmax())
            raise mismatch(f"repeats[{at}]", counts[at], "at least 0")
        if counts.sum(dtype=np.float64) > MAX_BYTES // 8:
            raise mismatch("repeats", shown(counts.tolist()), "counts whose sum does not overflow")
        return wide

    def parameters(self) -> dict[str, Any]:
        if self.indices is None:  # They are listed only for the routes that need them.
            self.indices = np.arange(self.entries).repeat(self._checked_counts())
        return {INDICES: self.indices}

    def with_parameters(self, values: Sequence[Any]) -> Self:
        bound = super().with_parameters(values)
        bound.counts = None
        return bound

    def for_checking(self) -> Self:
        if self.indices is not None:
            return self
        total = int(self._checked_counts().sum())
        return self.with_parameters([np.broadcast_to(np.intp(0), total)])

    def prefers_library(self, nbytes: int) -> bool:
        return nbytes < _MIN_BYTES_AN_INDEX * self.entries

    def weigh(self, nbytes: int, x: Any, parameters: Sequence[Any]) -> int:
        return nbytes

    def infer(self, shape: Shape) -> Shape:
        if self.entries != (extent := self.extent(shape)):
            raise mismatch("the length of repeats", self.entries, f"1 or {extent}, one an entry")
        return super().infer(shape)

    def eager(self, xp: Namespace, x: Any, dtype: Any, out: Any) -> Any:
        if self.entries != self.extent(x.shape):
            raise DeclinedError
        if self.axis is None or not x.ndim:
            x = xp.flat(x)
        axis = (self.axis or 0) % x.ndim
        if self.counts is None:  # The indices have been listed already.
            result = None
        elif 0 in x.shape:
            total = int(self._checked_counts().sum())
            shape = (*x.shape[:axis], total, *x.shape[axis + 1 :])
            result = xp.dense(x.reshape(shape), dtype, out)
        else:
            result = xp.repeated_each(x, self._checked_counts(), axis, dtype, out)
        if result is None:
            return xp.take(x, self.parameters()[INDICES], axis, self.mode, dtype, out)
        return result

    def adjoint(self, xp: Namespace, call: Call, gradient: Any, shape: Shape) -> Any:
        self.parameters()
        return super().adjoint(xp, call, gradient, shape)
