"""Packs a matrix into panels of W columns, the right operand of a matrix product."""

from collections.abc import Callable, Sequence
from typing import Any, SupportsIndex

from restride._ir.move import Move
from restride._ir.view import Shape, View
from restride._support.arguments import as_integer, require_rank
from restride._support.integers import ceil_div

from .borders import padded
from .fill_value import ZERO
from .namespace import Namespace
from .operation import Call, Operation

_DEFAULT_PANEL_BYTES = 16


def panel_moves(src: View, dst: View, width: int) -> list[Move]:
    """Moves `(..., K, N)` to `(..., ceil(N / width), K * width)`, with zeros past column N."""
    rows, columns = src.shape[-2:]
    whole, rest = divmod(columns, width)
    by_panel = dst.split(-1, (rows, width))
    moves = []
    if whole:
        body = src.split(-1, (whole, width)).move_axis(-2, -3)
        moves.append(Move.between(by_panel.narrow(-3, 0, whole), body))
    if rest:
        last = by_panel.select(-3, whole)
        moves.append(Move.between(last.narrow(-1, 0, rest), src.narrow(-1, whole * width, rest)))
        moves.append(Move.filling(last.narrow(-1, rest, width - rest), bytes(dst.dtype.itemsize)))
    return moves


def panels(xp: Namespace, x: Any, width: int, out: Any) -> Any:
    """What `panel_moves` writes, in a library's own operations."""
    *batch, rows, columns = x.shape
    count, rank = ceil_div(columns, width), x.ndim
    if columns % width:
        x = padded(xp, x, [(0, 0)] * (rank - 1) + [(0, count * width - columns)], ZERO)
    by_panel = xp.permute(
        x.reshape((*batch, rows, count, width)), (*range(rank - 2), rank - 1, rank - 2, rank)
    )
    return xp.dense(by_panel, None, out, (*batch, count, rows * width))


def unpacked(xp: Namespace, packed: Any, rows: int, columns: int, width: int) -> Any:
    """The matrix whose panels these are."""
    *batch, count, _ = packed.shape
    rank = packed.ndim
    by_row = xp.permute(
        packed.reshape((*batch, count, rows, width)), (*range(rank - 2), rank - 1, rank - 2, rank)
    )
    return by_row.reshape((*batch, rows, count * width))[..., :columns]


class Transpose1xW(Operation):
    name = "transpose_1xw"
    input_name = "b"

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

    def eager(self, xp: Namespace, x: Any, dtype: Any, out: Any) -> Any:
        return panels(xp, x, self._width_for(x.dtype.itemsize), out)

    def adjoint(self, xp: Namespace, call: Call, gradient: Any, shape: Shape) -> Any:
        return unpacked(
            xp, gradient, shape[-2], shape[-1], self._width_for(gradient.dtype.itemsize)
        )

    def follow_axis(self, axis: int, shape: Shape) -> int | None:
        if axis < len(shape) - 2:
            return axis
        return 2 * len(shape) - 3 - axis if self.width == 1 else None
