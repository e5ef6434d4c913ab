"""The few array functions in which an operation writes its `eager` and its `adjoint`.

Each array library implements them with its own operations. An implementation accepts only what it
does exactly as generated code would, and raises for everything else. Any exception will do, the
library's own included: the caller then checks the call properly and takes another route.

Beyond these functions, an operation may use an array's `shape`, `ndim`, `dtype`, `reshape` and
slices with positive steps, which all libraries share.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from math import prod
from typing import Any

from restride._ir.conversion import FLOAT32, Arithmetic, Calibration, Cast
from restride._ir.view import DType, Shape

from .fill_value import FillValue

Index = tuple[Any, ...]
Steps = Sequence[Arithmetic | Cast]
Widths = Sequence[tuple[int, int]]

_MAX_STRIDED_COPIES = 4


def has_few_copies(shape: Shape, count: int, axis: int) -> bool:
    """Whether a repeat is fastest as `interleaved`. A library's loop would run over the copies."""
    return 1 < count <= _MAX_STRIDED_COPIES and prod(shape[axis + 1 :]) == 1


class DeclinedError(Exception):
    """The library's own operations might not give the bits, or the error, that restride does."""


class Namespace(ABC):
    """Dtypes are the library's own, and None keeps the input's.

    A function that takes `out` makes an operation's result. It gives a new dense array in C order
    if `out` is None. Otherwise it checks the shape and dtype of `out`, and then writes to it.
    """

    def accept_out(self, out: Any, x: Any) -> None:
        """Raises unless `out` is dense, writable and apart from the input or the list of inputs."""
        raise DeclinedError

    # Views, where the library has them

    @abstractmethod
    def permute(self, x: Any, axes: Shape) -> Any: ...

    @abstractmethod
    def reverse(self, x: Any, axes: Shape) -> Any: ...

    @abstractmethod
    def broadcast(self, x: Any, shape: Shape) -> Any:
        """Repeats the axes of extent 1. The rank stays."""

    def unbind(self, x: Any) -> Sequence[Any]:
        """The entries along the first axis."""
        return [x[at, ...] for at in range(x.shape[0])]

    def slide(self, x: Any, axis: int, size: int, step: int) -> Any:
        """`axis` counts the positions of a sliding patch, and a new last axis runs along it."""
        raise DeclinedError

    def flat(self, x: Any) -> Any:
        """The elements in C order. It is a copy if it cannot be a view."""
        return x.reshape(-1)

    def cut(self, x: Any, axis: int, starts: Sequence[int], sizes: Sequence[int]) -> Sequence[Any]:
        before = (slice(None),) * axis
        return [x[(*before, slice(at, at + n))] for at, n in zip(starts, sizes, strict=True)]

    # Results

    def dense_parts(
        self, x: Any, axis: int, starts: Sequence[int], sizes: Sequence[int], dtype: Any
    ) -> Any:
        return tuple([self.dense(part, dtype, None) for part in self.cut(x, axis, starts, sizes)])

    def dense_layers(self, x: Any, dtype: Any) -> Any:
        """A copy of each entry along the first axis."""
        return tuple([self.dense(layer, dtype, None) for layer in self.unbind(x)])

    def as_shape(self, y: Any, shape: Shape) -> Any:
        """A new dense result in another shape, without a copy."""
        return y.reshape(shape)

    @abstractmethod
    def dense(self, x: Any, dtype: Any, out: Any, shape: Shape | None = None) -> Any:
        """A copy of `x`, converted to `dtype` and then reshaped to `shape`."""

    def transposed(self, x: Any, axes: Shape, dtype: Any, out: Any) -> Any:
        return self.dense(self.permute(x, axes), dtype, out)

    def reshaped(self, x: Any, shape: Shape, dtype: Any, out: Any) -> Any:
        """One extent may be -1."""
        return self.dense(x, dtype, out, shape)

    def flipped(self, x: Any, axes: Shape, out: Any) -> Any:
        return self.dense(self.reverse(x, axes), None, out)

    @abstractmethod
    def concat(self, arrays: Sequence[Any], axis: int | None, dtype: Any, out: Any) -> Any: ...

    @abstractmethod
    def stack(self, arrays: Sequence[Any], axis: int, dtype: Any, out: Any) -> Any: ...

    def repeated(self, x: Any, count: int, axis: int, dtype: Any, out: Any) -> Any:
        before, extent, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
        single = x.reshape((*before, extent, 1, *after))
        copies = self.broadcast(single, (*before, extent, count, *after))
        return self.dense(copies, dtype, out, (*before, extent * count, *after))

    def interleaved(self, x: Any, count: int, axis: int, out: Any) -> Any:
        """`repeated`, as one strided assignment for each copy."""
        y = self.empty(x, (*x.shape[:axis], x.shape[axis] * count, *x.shape[axis + 1 :]), out)
        for copy in range(count):
            y = self.assign(y, (*[slice(None)] * axis, slice(copy, None, count)), x)
        return y

    def rolled(self, x: Any, shifts: Shape, axes: Shape, dtype: Any, out: Any) -> Any:
        """No axis is negative or given twice."""
        for shift, axis in zip(shifts, axes, strict=True):
            extent = x.shape[axis]
            if moved := shift % (extent or 1):
                parts = self.cut(x, axis, (extent - moved, 0), (moved, extent - moved))
                x = self.concat(parts, axis, None, None)
        return self.dense(x, dtype, out)

    def take(self, x: Any, indices: Any, axis: int, mode: str, dtype: Any, out: Any) -> Any:
        """`indices` are as the caller gave them, with Python's integers made a NumPy array."""
        raise DeclinedError

    def take_flat(self, x: Any, indices: Any, mode: str, dtype: Any, out: Any) -> Any:
        """`take` from the elements in C order."""
        return self.take(self.flat(x), indices, 0, mode, dtype, out)

    def take_along(self, x: Any, indices: Any, axis: int, dtype: Any, out: Any) -> Any:
        raise DeclinedError

    def add_at(self, shape: Shape, indices: Any, axis: int, mode: str, values: Any) -> Any:
        """Zeros of `shape`, with each value added where `take` would have read it."""
        raise DeclinedError

    def add_along(self, shape: Shape, indices: Any, axis: int, values: Any) -> Any:
        """The same for `take_along`. Only the indices may need broadcasting."""
        raise DeclinedError

    def calculate(self, x: Any, steps: Steps, values: Sequence[Any], dtype: Any, out: Any) -> Any:
        """Takes `x` through the steps. `values` are their parameters, as `parameter` gives them."""
        raise DeclinedError

    def prefers_apart(self, arrays: Sequence[Any]) -> bool:
        """Whether these arrays are alike, and faster to calculate one by one than stacked."""
        return False

    def calculate_apart(
        self, parts: Sequence[Any], steps: Steps, values: Sequence[Any], dtype: Any, out: Any
    ) -> Any:
        """`calculate` for their stack. Each has a first axis of extent 1."""
        raise DeclinedError

    def finished(self, y: Any, out: Any) -> Any:
        """The result, from an array that shares no memory with an input."""
        return self.dense(y, None, out)

    def full(self, like: Any, shape: Shape, value: int, dtype: Any) -> Any:
        """A constant array on the device of `like`."""
        raise DeclinedError

    def extremes(self, x: Any, axes: Shape, keeps_nan: bool) -> tuple[Any, Any]:
        """The least and the greatest of 0 and the values along `axes`, as float32."""
        raise DeclinedError

    def calibrated(self, calibration: Calibration, low: Any, high: Any, dtype: Any) -> Any:
        raise DeclinedError

    def codes_as(self, codes: Any, dtype: Any) -> Any:
        """Bytes that each hold a code, as booleans or as a type of under a byte."""
        return (
            self.dense(codes, dtype, None) if self.name_of(dtype) == "bool" else codes.view(dtype)
        )

    # Results that are written part by part

    def empty(self, like: Any, shape: Shape, out: Any) -> Any:
        """An unwritten result with the dtype and device of `like`."""
        raise DeclinedError

    def assign(self, y: Any, index: Index, values: Any) -> Any:
        """`y[index] = values`. It returns the array, since some libraries make a new one."""
        y[index] = values
        return y

    def add(self, y: Any, index: Index, values: Any) -> Any:
        """`y[index] += values`, likewise."""
        raise DeclinedError

    # Values

    @abstractmethod
    def dtype(self, given: Any) -> Any:
        """The library's dtype for any spelling that restride takes."""

    def name_of(self, dtype: Any) -> str:
        return str(dtype.type.__name__)

    largest: Any = max  # Of some extents. A tracer's version keeps them symbolic.

    def constant(self, fill: FillValue, like: Any) -> Any:
        """A fill as a value for `assign`."""
        raise DeclinedError

    def parameter(self, value: Any, like: Any, dtype: DType = FLOAT32) -> Any:
        """A Python number, or else an array of `dtype` beside `like`."""
        raise DeclinedError

    def readable(self, value: Any) -> Any:
        """The `read` of `Operation.check_values`. It declines for values that a trace hides."""
        return value

    # Whole operations, which a library may do in one call. None means that it cannot.

    def pad(self, x: Any, widths: Widths, mode: str, fill: FillValue) -> Any:
        return None

    def resized(self, x: Any, extents: dict[int, int], method: str, antialias: bool) -> Any:
        """`extents` has the axes that change."""
        return None

    def repeated_each(self, x: Any, counts: Any, axis: int, dtype: Any, out: Any) -> Any:
        """`counts` are a checked NumPy vector, and `x` is not empty."""
        return None

    def pad_stack(
        self,
        arrays: Any,
        shapes: Any,
        starts: Any,
        row: Shape,
        fill: FillValue,
        dtype: Any,
        out: Any,
    ) -> Any:
        return None

    def packed_flags(self, x: Any, axis: int, bit_order: str) -> Any:
        return None

    def unpacked_flags(self, x: Any, axis: int, bit_order: str) -> Any:
        return None

    def fold(self, x: Any, slides: Sequence[Any]) -> Any:
        return None
