"""Permutes axes. A plain copy is the identity permutation."""

from typing import Any

from restride._ir.move import Move
from restride._ir.view import Shape, View
from restride._support.arguments import (
    MAX_RANK,
    Integers,
    as_integers,
    require_rank,
    resolve_axes,
    shown,
)
from restride._support.errors import BadAxisError, mismatch

from .namespace import DeclinedError, Namespace
from .operation import Call, UnaryOperation

_REVERSED = [tuple(reversed(range(rank))) for rank in range(MAX_RANK + 1)]


def inverse(permutation: Shape) -> Shape:
    return tuple(sorted(range(len(permutation)), key=permutation.__getitem__))


def permutation_of(axes: Shape, shape: Shape) -> Shape:
    if len(axes) != len(shape):
        raise BadAxisError(f"axes is {axes}, expected one for each axis of {shape}")
    return resolve_axes(axes, len(shape))


class Transpose(UnaryOperation):
    name = "transpose"

    def __init__(self, axes: Integers | None = None) -> None:
        self.axes = None if axes is None else as_integers(axes, "axes")
        # NumPy would take only the low 32 bits of a huge axis.
        self._has_huge_axis = any(abs(axis) > MAX_RANK for axis in self.axes or ())

    def permutation(self, shape: Shape) -> Shape:
        return _REVERSED[len(shape)] if self.axes is None else permutation_of(self.axes, shape)

    def infer(self, shape: Shape) -> Shape:
        return tuple([shape[axis] for axis in self.permutation(shape)])

    def lower(self, src: View, dst: View) -> list[Move]:
        return [Move.between(dst, src.permute(self.permutation(src.shape)))]

    def viewed(self, xp: Namespace, x: Any) -> Any:
        return xp.permute(x, self.permutation(x.shape))

    def eager(self, xp: Namespace, x: Any, dtype: Any, out: Any) -> Any:
        if self._has_huge_axis:
            raise DeclinedError
        return xp.transposed(x, _REVERSED[x.ndim] if self.axes is None else self.axes, dtype, out)

    def adjoint(self, xp: Namespace, call: Call, gradient: Any, shape: Shape) -> Any:
        return call(Transpose, (inverse(self.permutation(shape)),), gradient)

    def follow_axis(self, axis: int, shape: Shape) -> int:
        return self.permutation(shape).index(axis)


class MatrixTranspose(Transpose):
    name = "matrix_transpose"

    def permutation(self, shape: Shape) -> Shape:
        require_rank(shape, 2, "x")
        return last_two_swapped(len(shape))

    def eager(self, xp: Namespace, x: Any, dtype: Any, out: Any) -> Any:
        return xp.transposed(x, last_two_swapped(x.ndim), dtype, out)


def last_two_swapped(rank: int) -> Shape:
    return (*range(rank - 2), rank - 1, rank - 2)


class Copy(Transpose):
    name = "copy"

    def __init__(self, order: str = "C") -> None:
        if not isinstance(order, str) or order not in ("C", "F"):
            raise mismatch("order", shown(order), "'C' or 'F'")
        self.in_fortran_order = order == "F"

    def permutation(self, shape: Shape) -> Shape:
        return tuple(range(len(shape)))

    def eager(self, xp: Namespace, x: Any, dtype: Any, out: Any) -> Any:
        if self.in_fortran_order and out is None:
            axes = _REVERSED[x.ndim]
            return xp.permute(xp.transposed(x, axes, dtype, None), axes)
        return xp.dense(x, dtype, out)

    def adjoint(self, xp: Namespace, call: Call, gradient: Any, shape: Shape) -> Any:
        return gradient
