"""What every operation provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Any, ClassVar

from restride._ir.clip import clip
from restride._ir.conversion import require_castable
from restride._ir.move import SRC, Move
from restride._ir.view import BUFFER, DType, Shape, View
from restride._support.errors import ValidationError, mismatch


class Operation(ABC):
    """Holds parsed, hashable arguments. It sees views, never arrays or devices."""

    gives_list: ClassVar[bool] = False  # Whether each index of the result's first axis is an array.
    in_fortran_order: ClassVar[bool] = False  # Of a result that is allocated.

    def key(self) -> Hashable:
        """Equal for operations that do the same."""
        return (type(self), *vars(self).values())

    @abstractmethod
    def result_shape(self, sources: Sequence[View]) -> Shape:
        """Checks the arguments against the sources, which are the `views` of an `Arrays`."""

    def check_dtypes(self, src: DType, dst: DType) -> None:
        require_castable(src, dst)

    @abstractmethod
    def moves(self, sources: Sequence[View], dst: View) -> list[Move]:
        """The moves that write a non-empty `dst`. No loop may run across two of its axes."""

    @abstractmethod
    def follow_axis(self, axis: int, shape: Shape) -> int | None:
        """Where an axis of an input with `shape` ends up, or None if it is not kept whole."""

    def on_positions(self, itemsize: int, position_of: Callable[[Any], int]) -> "Operation":
        """The operation that moves numbers to where this one moves elements of `itemsize`.

        `position_of` gives the number that stands for a constant.
        """
        return self

    def follow_channels(self, axis: int, shape: Shape) -> int:
        place = self.follow_axis(axis, shape)
        if place is None or (self.gives_list and place == 0):
            raise ValidationError(
                f"src is quantized along axis {axis}, which this move splits, merges or reorders; "
                "expected an axis that it keeps whole"
            )
        return place - self.gives_list


def stacked_shape(runs: Sequence[View]) -> Shape:
    """The shape of a list of arrays as one array, with the list's axis first."""
    shape, count = runs[0].shape[1:], 0
    for run in runs:
        if run.shape[1:] != shape:
            raise mismatch(f"the shape of input {count}", run.shape[1:], f"{shape}, as input 0")
        count += run.shape[0]
    return (count, *shape)


class UnaryOperation(Operation):
    """An operation on one array. It takes a list as if that had been stacked."""

    @abstractmethod
    def infer(self, shape: Shape) -> Shape: ...

    @abstractmethod
    def lower(self, src: View, dst: View) -> list[Move]: ...

    def result_shape(self, sources: Sequence[View]) -> Shape:
        return self.infer(stacked_shape(sources) if sources[0].is_list else sources[0].shape)

    def moves(self, sources: Sequence[View], dst: View) -> list[Move]:
        if len(sources) == 1:
            return self.lower(sources[0], dst)
        # Each run is lowered as if the whole list were like it, and keeps its own part.
        shape, moves = stacked_shape(sources), []
        for run in sources:
            whole = View(shape, run.strides, run.dtype, sources[0].origin)
            low = run.origin - BUFFER // 2
            moves += clip(self.lower(whole, dst), SRC, low, low + run.shape[0] * BUFFER)
        return moves
