"""Picks entries by an array of indices, which is a parameter: its values are read at run time."""

from collections.abc import Sequence
from math import prod
from typing import Any, Self, SupportsIndex

from numpy import ndarray

from restride._ir.move import Digit, Lookup, Loop, Move
from restride._ir.simplify import fuse
from restride._ir.view import DType, Shape, View
from restride._support.arguments import as_integer, resolve_axis, shown
from restride._support.errors import BadIndexError, mismatch

from .indices import as_integer_array, require_index_dtype
from .namespace import DeclinedError, Namespace
from .operation import INDICES, Call, UnaryOperation

_LARGEST_METERED = 1 << 61


class Take(UnaryOperation):
    name = "take"
    has_indices = has_index_array = True
    indices: Any = None  # `bind` sets it.

    def __init__(self, axis: SupportsIndex | None, mode: str) -> None:
        if not isinstance(mode, str) or mode not in ("raise", "wrap", "clip"):
            raise mismatch("mode", shown(mode), "'raise', 'wrap' or 'clip'")
        self.axis, self.mode = None if axis is None else as_integer(axis, "axis"), mode

    def bind(self, values: Sequence[Any]) -> Self:
        (indices,) = values
        bound = object.__new__(type(self))
        bound.axis, bound.mode, bound.indices = self.axis, self.mode, indices
        if type(indices) is not ndarray:
            bound.indices = as_integer_array(indices)
            bound.has_index_array = bound.indices is indices
        return bound

    def parameters(self) -> dict[str, Any]:
        return {INDICES: self.indices}

    def with_parameters(self, values: Sequence[Any]) -> Self:
        bound = object.__new__(type(self))
        vars(bound).update(vars(self), indices=values[0])
        return bound

    def weigh(self, nbytes: int, x: Any, parameters: Sequence[Any]) -> int:
        if nbytes > _LARGEST_METERED:
            return nbytes
        (indices,), axis = parameters, self.axis
        count = indices.size if type(indices) is ndarray else _count(indices)
        return _metered((x.itemsize if axis is None else nbytes // x.shape[axis]) * count)

    def check_dtypes(self, src: DType, dst: DType) -> None:
        super().check_dtypes(src, dst)
        require_index_dtype(self.indices.dtype)

    def _axes(self, rank: int) -> tuple[int, int]:
        """The axes that an index counts through, as a start and a stop. As in NumPy, a 0-d input
        is a vector of one element.
        """
        if self.axis is None:
            return 0, rank
        axis = resolve_axis(self.axis, rank or 1)
        return axis, axis + 1

    def extent(self, shape: Shape) -> int:
        """How many entries there are to choose from."""
        return prod(shape[slice(*self._axes(len(shape)))])

    def _picked_shape(self, shape: Shape, indices: Shape) -> Shape:
        start, stop = self._axes(len(shape))
        return (*shape[:start], *indices, *shape[stop:])

    def infer(self, shape: Shape) -> Shape:
        result = self._picked_shape(shape, self.indices.shape)
        if not self.extent(shape) and 0 not in result:
            raise BadIndexError("indices picks from an axis of extent 0, expected no indices")
        return result

    def _spread(self, src: View, rank: int) -> tuple[Shape, Shape]:
        """The strides of the source and of the indices along each axis of the result."""
        start, stop = self._axes(len(src.shape))
        before, own, after = src.strides[:start], self.indices.strides, src.strides[stop:]
        return (*before, *[0] * len(own), *after), (*[0] * start, *own, *[0] * len(after))

    def lower(self, src: View, dst: View) -> list[Move]:
        src_strides, index_strides = self._spread(src, len(dst.shape))
        indices = View(dst.shape, index_strides, self.indices.dtype, self.indices.origin)
        move = Move.between(dst, src._replace(shape=dst.shape, strides=src_strides), indices)
        axes = list(zip(src.shape, src.strides, strict=True))[slice(*self._axes(len(src.shape)))]
        wheels = fuse(Loop(extent, (stride,)) for extent, stride in axes if extent != 1)
        digits = tuple([Digit(extent, stride) for extent, (stride,) in wheels]) or (Digit(1, 0),)
        return [move._replace(read=Lookup(indices.dtype, self.mode, digits))]

    def eager(self, xp: Namespace, x: Any, dtype: Any, out: Any) -> Any:
        axis = self.axis
        if axis is not None and -x.ndim <= axis < x.ndim:
            return xp.take(x, self.indices, axis, self.mode, dtype, out)
        if axis is not None and (x.ndim or axis not in (0, -1)):
            raise DeclinedError
        return xp.take_flat(x, self.indices, self.mode, dtype, out)

    def adjoint(self, xp: Namespace, call: Call, gradient: Any, shape: Shape) -> Any:
        start, stop = self._axes(len(shape))
        merged = (*shape[:start], self.extent(shape), *shape[stop:])
        return xp.add_at(merged, self.indices, start, self.mode, gradient).reshape(shape)

    def follow_axis(self, axis: int, shape: Shape) -> int | None:
        start, stop = self._axes(len(shape))
        if axis < start:
            return axis
        return None if axis < stop else axis - (stop - start) + len(self.indices.shape)


class TakeAlongAxis(Take):
    name = "take_along_axis"

    def __init__(self, axis: SupportsIndex | None) -> None:
        super().__init__(axis, "raise")

    def weigh(self, nbytes: int, x: Any, parameters: Sequence[Any]) -> int:
        (indices,), axis = parameters, self.axis
        if nbytes > _LARGEST_METERED or axis is None or not hasattr(indices, "shape"):
            return super().weigh(nbytes, x, parameters)
        return _metered(nbytes // x.shape[axis] * indices.shape[axis])

    def _picked_shape(self, shape: Shape, indices: Shape) -> Shape:
        if self.axis is None:
            if len(indices) != 1:
                raise mismatch("the shape of indices", indices, "one axis, as axis is None")
            return indices
        axis = resolve_axis(self.axis, len(shape))
        pairs = list(enumerate(zip(shape, indices, strict=False)))
        if len(shape) != len(indices) or any(
            at != axis and own != other and 1 not in (own, other) for at, (own, other) in pairs
        ):
            expected = f"one that broadcasts against {tuple(shape)} on all but axis {axis}"
            raise mismatch("the shape of indices", indices, expected)
        return tuple([other if at == axis or own == 1 else own for at, (own, other) in pairs])

    def _spread(self, src: View, rank: int) -> tuple[Shape, Shape]:
        if self.axis is None:
            return super()._spread(src, rank)

        def broadcast(view: View) -> Shape:
            return tuple([s * (n != 1) for n, s in zip(view.shape, view.strides, strict=True)])

        return broadcast(src.narrow(self.axis, 0, 1)), broadcast(self.indices)

    def eager(self, xp: Namespace, x: Any, dtype: Any, out: Any) -> Any:
        if self.axis is None:
            if getattr(self.indices, "ndim", 1) != 1:
                raise DeclinedError
            return xp.take_flat(x, self.indices, self.mode, dtype, out)
        return xp.take_along(x, self.indices, resolve_axis(self.axis, x.ndim), dtype, out)

    def adjoint(self, xp: Namespace, call: Call, gradient: Any, shape: Shape) -> Any:
        if self.axis is None:
            return super().adjoint(xp, call, gradient, shape)
        axis = self.axis % len(shape)
        spread = (*gradient.shape[:axis], shape[axis], *gradient.shape[axis + 1 :])
        total = xp.add_along(spread, self.indices, axis, gradient)
        repeated = tuple([at for at, extent in enumerate(shape) if extent != spread[at]])
        return total.sum(repeated).reshape(shape) if repeated else total


def _metered(nbytes: Any) -> int:
    """A tracer's extents are tensors or symbols, and a request must not keep one as its count."""
    return nbytes if type(nbytes) is int else 2 * _LARGEST_METERED


def _count(indices: Any) -> int:
    """Roughly, for nested lists."""
    if hasattr(indices, "shape"):
        return prod(indices.shape)
    return 1 if isinstance(indices, int) else len(indices)
