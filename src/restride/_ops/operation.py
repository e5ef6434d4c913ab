"""What every operation provides."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence

from restride._core.errors import ValidationError
from restride._core.moves import Move
from restride._core.view import Shape, View


class Operation(ABC):
    """Holds parsed, hashable arguments. It sees views, never arrays or devices."""

    def key(self) -> Hashable:
        """Equal for operations that do the same."""
        return (type(self), *vars(self).values())

    @abstractmethod
    def result_shape(self, sources: Sequence[View]) -> Shape:
        """Checks the arguments against the sources, which are the `views` of an `Arrays`."""

    @abstractmethod
    def moves(self, sources: Sequence[View], dst: View) -> list[Move]:
        """The moves that write a non-empty `dst`. No loop may run across two of its axes."""

    @abstractmethod
    def follow_axis(self, axis: int, shape: Shape) -> int | None:
        """Where an axis of an input with `shape` ends up, or None if it is not kept whole."""

    def for_itemsize(self, itemsize: int) -> "Operation":
        """The operation that moves any elements to where this one moves those of `itemsize`."""
        return self

    def follow_channels(self, axis: int, shape: Shape) -> int:
        place = self.follow_axis(axis, shape)
        if place is None:
            raise ValidationError(
                f"src is quantized along axis {axis}, which this move splits, merges or reorders; "
                "expected an axis that it keeps whole"
            )
        return place


class UnaryOperation(Operation):
    """An operation on one array."""

    @abstractmethod
    def infer(self, shape: Shape) -> Shape: ...

    @abstractmethod
    def lower(self, src: View, dst: View) -> list[Move]: ...

    def result_shape(self, sources: Sequence[View]) -> Shape:
        return self.infer(sources[0].shape)

    def moves(self, sources: Sequence[View], dst: View) -> list[Move]:
        return self.lower(sources[0], dst)
