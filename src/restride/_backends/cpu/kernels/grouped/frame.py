"""The rows of a grouped move's block, and the steps along each."""

from collections.abc import Iterator
from contextlib import contextmanager

from restride._backends.cpu.kernels.frame import LoopFrame
from restride._backends.cpu.llvm.builder import Value, ValueLike


class Frame(LoopFrame):
    def __init__(self, unresolved: tuple[bool, ...]) -> None:
        super().__init__(unresolved)
        self.tile, *self.strides = map(super().constant, range(1 + len(unresolved)))

    def constant(self, index: ValueLike) -> Value:
        """Counts from the first constant after the row's extent and strides."""
        return super().constant(index + (1 + len(self.strides)))

    @contextmanager
    def steps(self, turns: int, extent: Value | None = None) -> Iterator[Value]:
        """Yields the first turn of each step along a row. The last step is moved back too."""
        b, last = self.b, (extent or self.tile) - turns
        position = b.variable(0)
        with b.repeat() as done:
            here = position.get()
            yield here
            b.jump_if(here >= last, done)
            position.set(b.minimum(here + turns, last))
