"""Splits an array into one array for each index of an axis."""

from typing import Any, SupportsIndex

from restride._ir.move import Move
from restride._ir.view import Shape, View, split_address
from restride._support.arguments import as_integer, resolve_axis

from .namespace import DeclinedError, Namespace
from .operation import Call
from .parts import PartsOperation
from .stack import Stack


class Unstack(PartsOperation):
    name = "unstack"

    def __init__(self, axis: SupportsIndex = 0) -> None:
        self.axis = as_integer(axis, "axis")

    def _permutation(self, rank: int) -> Shape:
        axis = resolve_axis(self.axis, rank)
        return (axis, *range(axis), *range(axis + 1, rank))

    def infer(self, shape: Shape) -> Shape:
        return tuple([shape[axis] for axis in self._permutation(len(shape))])

    def part_shapes(self, shape: Shape) -> list[tuple[int, Shape]]:
        count, *own = self.infer(shape)
        return [(count, tuple(own))]

    def lower(self, src: View, dst: View) -> list[Move]:
        layers = src.move_axis(self.axis, 0)
        return [
            Move.between(run, layers.narrow(0, split_address(run.origin)[0], run.shape[0]))
            for run in self.parts(src.shape, dst.dtype)
        ]

    def eager(self, xp: Namespace, x: Any, dtype: Any, out: Any) -> Any:
        layers = xp.permute(x, self._permutation(x.ndim))
        if out is not None or (dtype is not None and not layers.shape[0]):
            raise DeclinedError
        return xp.dense_layers(layers, dtype)

    def adjoint(self, xp: Namespace, call: Call, gradient: Any, shape: Shape) -> Any:
        return call(Stack, (self.axis,), gradient)

    def follow_axis(self, axis: int, shape: Shape) -> int:
        return self._permutation(len(shape)).index(axis)
