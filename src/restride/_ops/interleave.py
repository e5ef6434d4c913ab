"""Packs a matrix into panels of a few rows, the left operand of a matrix product."""

from typing import Any, SupportsIndex

from restride._ir.move import Move
from restride._ir.view import Shape, View
from restride._support.arguments import as_integer, require_rank
from restride._support.integers import ceil_div

from .namespace import Namespace
from .operation import Call, UnaryOperation
from .transpose import last_two_swapped
from .transpose_1xw import panel_moves, panels, unpacked


class Interleave(UnaryOperation):
    name = "interleave_4x4"
    input_name = "a"

    def __init__(self, height: SupportsIndex = 4) -> None:
        self.height = as_integer(height, "height", 1)

    def infer(self, shape: Shape) -> Shape:
        require_rank(shape, 2, "a")
        *batch, rows, columns = shape
        return (*batch, ceil_div(rows, self.height), columns * self.height)

    def lower(self, src: View, dst: View) -> list[Move]:
        return panel_moves(src.move_axis(-1, -2), dst, self.height)

    def eager(self, xp: Namespace, x: Any, dtype: Any, out: Any) -> Any:
        return panels(xp, xp.permute(x, last_two_swapped(x.ndim)), self.height, out)

    def adjoint(self, xp: Namespace, call: Call, gradient: Any, shape: Shape) -> Any:
        turned = unpacked(xp, gradient, shape[-1], shape[-2], self.height)
        return xp.permute(turned, last_two_swapped(len(shape)))

    def follow_axis(self, axis: int, shape: Shape) -> int | None:
        return axis if axis < len(shape) - 2 or self.height == 1 else None
