"""Packs a matrix into panels of W columns, the right operand of a matrix product."""

from collections.abc import Callable, Sequence
from typing import Any, SupportsIndex

from restride._ir.arguments import as_integer, require_rank
from restride._ir.move import Move
from restride._ir.view import Shape, View
from restride._support.integers import ceil_div

from .operation import Operation

_DEFAULT_PANEL_BYTES = 16


def panel_moves(src: View, dst: View, width: int) -> list[Move]:
    """Moves `(..., K, N)` to `(..., ceil(N / width), K * width)`, with zeros past column N."""
    rows, columns = src.shape[-2:]
    whole, rest = divmod(columns, width)
    panels = dst.split(-1, (rows, width))
    moves = []
    if whole:
        body = src.split(-1, (whole, width)).move_axis(-2, -3)
        moves.append(Move.between(panels.narrow(-3, 0, whole), body))
    if rest:
        last = panels.select(-3, whole)
        moves.append(Move.between(last.narrow(-1, 0, rest), src.narrow(-1, whole * width, rest)))
        moves.append(Move.filling(last.narrow(-1, rest, width - rest), bytes(dst.dtype.itemsize)))
    return moves


class Transpose1xW(Operation):
    def __init__(self, width: SupportsIndex | None = None) -> None:
        self.width = None if width is None else as_integer(width, "width", 1)

    def _width_for(self, itemsize: int) -> int:
        return self.width or max(1, _DEFAULT_PANEL_BYTES // (itemsize or 1))

    def on_positions(self, itemsize: int, position_of: Callable[[Any], int]) -> Operation:
        return Transpose1xW(self._width_for(itemsize))

    def result_shape(self, sources: Sequence[View]) -> Shape:
        require_rank(sources[0].shape, 2, "b")
        *batch, rows, columns = sources[0].shape
        width = self._width_for(sources[0].dtype.itemsize)
        return (*batch, ceil_div(columns, width), rows * width)

    def moves(self, sources: Sequence[View], dst: View) -> list[Move]:
        return panel_moves(sources[0], dst, self._width_for(sources[0].dtype.itemsize))

    def follow_axis(self, axis: int, shape: Shape) -> int | None:
        if axis < len(shape) - 2:
            return axis
        return 2 * len(shape) - 3 - axis if self.width == 1 else None
