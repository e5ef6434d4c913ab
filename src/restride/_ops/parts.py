"""What the operations that give several arrays share."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Self

from restride._ir.view import DType, Shape, View

from .operation import UnaryOperation

MAX_PARTS = 1 << 24


class PartsOperation(UnaryOperation):
    """Its result is a tuple of *parts*, which may differ in shape and strides.

    `infer` gives the number of parts and then the shape of an average one.
    `lower` writes to the views that `parts` gives.
    """

    gives_list = True
    outputs: tuple[View, ...] | None = None  # The caller's, as the `views` of an `Arrays`.

    @abstractmethod
    def part_shapes(self, shape: Shape) -> Sequence[tuple[int, Shape]]:
        """Each run of parts that have one shape, as their number and that shape."""

    def parts(self, shape: Shape, dtype: DType) -> tuple[View, ...]:
        """One listed view for each run of like parts."""
        if self.outputs is not None:
            return self.outputs
        runs, first = [], 0
        for count, own in self.part_shapes(shape):
            runs.append(View.dense(own, dtype).listed(count).in_buffer(first))
            first += count
        return tuple(runs)

    def into(self, outputs: tuple[View, ...] | None) -> Self:
        """The operation that writes to these views, or with None to new arrays."""
        bound = object.__new__(type(self))
        vars(bound).update(vars(self), outputs=outputs)
        return bound

    def on_positions(self, itemsize: int, position_of: Callable[[Any], int]) -> Self:
        return self.into(None)
