"""Splits an array into one array for each index of an axis."""

from typing import SupportsIndex

from restride._ir.arguments import as_integer, resolve_axis
from restride._ir.view import Shape

from .transpose import Transpose


class Unstack(Transpose):
    gives_list = True

    def __init__(self, axis: SupportsIndex = 0) -> None:
        self.axis = as_integer(axis, "axis")

    def permutation(self, shape: Shape) -> Shape:
        axis = resolve_axis(self.axis, len(shape))
        return (axis, *range(axis), *range(axis + 1, len(shape)))
