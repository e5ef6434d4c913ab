"""Splits an array into one array for each index of an axis."""

from typing import Any, SupportsIndex

from restride._ir.view import Shape
from restride._support.arguments import as_integer, resolve_axis

from .namespace import Namespace
from .operation import Call
from .stack import Stack
from .transpose import Transpose


class Unstack(Transpose):
    name = "unstack"
    gives_list = True

    def __init__(self, axis: SupportsIndex = 0) -> None:
        self.axis = as_integer(axis, "axis")

    def permutation(self, shape: Shape) -> Shape:
        axis = resolve_axis(self.axis, len(shape))
        return (axis, *range(axis), *range(axis + 1, len(shape)))

    def eager(self, xp: Namespace, x: Any, dtype: Any, out: Any) -> Any:
        layers = xp.unbind(xp.permute(x, self.permutation(x.shape)))
        return tuple([xp.dense(layer, dtype, None) for layer in layers])

    def adjoint(self, xp: Namespace, call: Call, gradient: Any, shape: Shape) -> Any:
        return call(Stack, (self.axis,), gradient)
