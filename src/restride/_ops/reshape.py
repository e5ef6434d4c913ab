"""Gives the elements, read in C order, a new shape."""

from collections.abc import Hashable
from copy import copy
from math import prod
from typing import Any

from restride._ir.move import Digit, Move, Unravel
from restride._ir.view import Shape, View, dense_strides
from restride._support.arguments import MAX_RANK, Integers, as_integers
from restride._support.errors import mismatch

from .namespace import Namespace
from .operation import Call, UnaryOperation


class Reshape(UnaryOperation):
    name = "reshape"

    def __init__(self, shape: Integers) -> None:
        self.shape = as_integers(shape, "shape", -1)
        if self.shape.count(-1) > 1:
            raise mismatch("shape", self.shape, "at most one -1")
        if len(self.shape) > MAX_RANK:
            raise mismatch("the rank of the result", len(self.shape), f"at most {MAX_RANK}")

    def numbers(self) -> Shape:
        return self.shape

    def with_numbers(self, numbers: Shape) -> "Reshape":
        twin = copy(self)
        twin.shape = numbers
        return twin

    def without_numbers(self) -> Hashable:
        return type(self), len(self.shape)

    def infer(self, shape: Shape) -> Shape:
        size, known = prod(shape), prod([n for n in self.shape if n != -1])
        result = tuple([size // known if n == -1 and known else n for n in self.shape])
        if -1 in result or prod(result) != size:
            raise mismatch("shape", self.shape, f"one that holds the {size} elements of {shape}")
        return result

    def lower(self, src: View, dst: View) -> list[Move]:
        # The simplifier turns the count of elements into strides wherever the two shapes share
        # factors.
        count = View(dst.shape, dense_strides(dst.shape, 1), src.dtype)
        unravel = Unravel(src.origin, tuple(map(Digit, src.shape, src.strides)))
        return [Move.between(dst, count)._replace(read=unravel)]

    def viewed(self, xp: Namespace, x: Any) -> Any:
        return x.reshape(self.shape)

    def eager(self, xp: Namespace, x: Any, dtype: Any, out: Any) -> Any:
        return xp.reshaped(x, self.shape, dtype, out)

    def adjoint(self, xp: Namespace, call: Call, gradient: Any, shape: Shape) -> Any:
        return gradient.reshape(shape)

    def follow_axis(self, axis: int, shape: Shape) -> int | None:
        return kept_axis(axis, shape, self.infer(shape))


def kept_axis(axis: int, shape: Shape, reshaped: Shape) -> int | None:
    """Where a reshape leaves an axis, if it leaves it whole."""
    for place, extent in enumerate(reshaped):
        if extent == shape[axis] and prod(reshaped[:place]) == prod(shape[:axis]):
            return place
    return None
