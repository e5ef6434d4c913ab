"""Stacks arrays of different shapes, and pads each to one row of the batch."""

from collections.abc import Callable, Sequence
from copy import copy
from typing import Any, Literal

from restride._ir.move import Move
from restride._ir.ragged import RaggedList, as_ragged, box, ragged_move, start_of
from restride._ir.view import DType, Shape, View
from restride._support.arguments import Integers, as_integers, shown
from restride._support.errors import mismatch

from .borders import padded
from .fill_value import FillValue
from .namespace import DeclinedError, Namespace
from .operation import Call, Operation, Takes

Side = Literal["right", "left", "both"]
_HALVES_BEFORE = {"right": 0, "both": 1, "left": 2}


def _as_sides(side: Any) -> str | tuple[str, ...]:
    words = tuple(side) if isinstance(side, (list, tuple)) else (side,)
    if not all(isinstance(word, str) and word in _HALVES_BEFORE for word in words):
        raise mismatch("side", shown(side), "'right', 'left' or 'both', or one for each axis")
    return side if isinstance(side, str) else words


class PadStack(Operation):
    name = "pad_stack"
    input_name = "arrays"
    takes = Takes.LIST
    is_ragged = True

    def __init__(self, shape: Integers | None = None, fill: Any = 0, side: Any = "right") -> None:
        self.shape = None if shape is None else as_integers(shape, "shape", 0)
        self.fill = FillValue(fill, "fill")
        self.side = _as_sides(side)

    def _halves(self, rank: int) -> Shape:
        """For each axis, how many halves of the padding lie before an input."""
        if isinstance(self.side, str):
            return (_HALVES_BEFORE[self.side],) * rank
        return tuple([_HALVES_BEFORE[word] for word in self.side])

    def _starts(self, shapes: Sequence[Shape], row: Shape) -> Sequence[Shape]:
        """Where each input begins in its row."""
        halves = self._halves(len(row))
        if not any(halves):
            return [halves] * len(shapes)
        return [tuple(map(start_of, shape, row, halves)) for shape in shapes]

    def row_shape(self, shapes: Sequence[Shape], largest: Callable[..., int] = max) -> Shape:
        """Checks the inputs' shapes, and gives that of one row of the batch."""
        try:
            needed = tuple(map(largest, zip(*shapes, strict=True)))
        except ValueError:
            rank = len(shapes[0])
            at = next(at for at, shape in enumerate(shapes) if len(shape) != rank)
            raise mismatch(
                f"the rank of input {at}", len(shapes[at]), f"{rank}, as input 0"
            ) from None
        if not isinstance(self.side, str) and len(self.side) != len(needed):
            raise mismatch("side", self.side, f"one word, or one for each of {len(needed)} axes")
        if self.shape is None:
            return needed
        if len(self.shape) != len(needed):
            raise mismatch("shape", self.shape, f"one of rank {len(needed)}, as the inputs have")
        for axis, extent in enumerate(self.shape):
            if needed[axis] > extent:
                at = next(at for at, shape in enumerate(shapes) if shape[axis] > extent)
                expected = f"one that fits in shape {self.shape}"
                raise mismatch(f"the shape of input {at}", tuple(shapes[at]), expected)
        return self.shape

    def result_shape(self, sources: Sequence[View]) -> Shape:
        shapes = [shape for run in as_ragged(sources) for shape in run.shapes]
        return (len(shapes), *self.row_shape(shapes))

    def check_dtypes(self, src: DType, dst: DType) -> None:
        super().check_dtypes(src, dst)
        if not dst.hasobject:
            self.fill.as_bytes(dst)

    def on_positions(self, itemsize: int, position_of: Callable[[Any], int]) -> Operation:
        twin = copy(self)
        twin.fill = FillValue(position_of(self.fill.value), "")
        return twin

    def ragged_moves(self, sources: Sequence[RaggedList], dst: View) -> list[Move]:
        fill, halves = self.fill.as_bytes(dst.dtype), self._halves(len(dst.shape) - 1)
        return [ragged_move(src, dst, fill, halves) for src in sources]

    def moves(self, sources: Sequence[View], dst: View) -> list[Move]:
        """The same work as boxes, which NumPy can run where `eager` declines."""
        fill, start, moves = self.fill.as_bytes(dst.dtype), 0, []
        for run in sources:
            part = dst.narrow(0, start, run.shape[0])
            (starts,) = self._starts([run.shape[1:]], dst.shape[1:])
            for axis, (before, extent) in enumerate(zip(starts, run.shape[1:], strict=True), 1):
                stop = before + extent
                if before:
                    moves.append(Move.filling(part.narrow(axis, 0, before), fill))
                moves.append(Move.filling(part.narrow(axis, stop, part.shape[axis] - stop), fill))
                part = part.narrow(axis, before, extent)
            moves.append(Move.between(part, run))
            start += run.shape[0]
        return moves

    def eager(self, xp: Namespace, x: Any, dtype: Any, out: Any) -> Any:
        shapes = [item.shape for item in x]
        row = self.row_shape(shapes, xp.largest)
        starts = self._starts(shapes, row)
        if (y := xp.pad_stack(x, shapes, starts, row, self.fill, dtype, out)) is not None:
            return y
        if dtype is not None:  # The fill is a value of the result's dtype.
            x = [item if item.dtype == dtype else xp.dense(item, dtype, None) for item in x]
        elif any(item.dtype != x[0].dtype for item in x):
            raise DeclinedError
        rows = [
            padded(xp, item, list(map(_widths, start, shape, row)), self.fill)
            for item, start, shape in zip(x, starts, shapes, strict=True)
        ]
        return xp.stack(rows, 0, None, out)

    def adjoint(self, xp: Namespace, call: Call, gradient: Any, shape: list[Shape]) -> Any:
        starts = self._starts(shape, tuple(gradient.shape[1:]))
        places = zip(xp.unbind(gradient), starts, shape, strict=True)
        return [row[(*box(start, own), ...)] for row, start, own in places]


def _widths(start: int, extent: int, length: int) -> tuple[int, int]:
    return start, length - extent - start
