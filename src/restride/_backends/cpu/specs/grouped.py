"""The specs of the microkernels that pack, unpack and calibrate.

Each turn of their loops is one row of a block. Their constants begin with that row's extent and
each array's stride along it.
"""

from restride._backends.cpu.code.processor import Processor
from restride._ir.conversion import Conversion
from restride._support.named_tuple import NamedTuple

from . import emitter
from .converting import Access

# A row has at most this many blocks to calibrate, so that their peaks stay in the nearest cache.
MAX_SEARCHED_BLOCKS = 2048


class AlongKernel(NamedTuple):
    """Further constants are the distance to prefetch, and each operand's stride in a step."""

    conversion: Conversion
    fields: tuple[int, ...]  # The field of each element of a step, among the step's words.
    turns: int  # The groups in a step.
    accesses: tuple[Access, ...]
    streamed: int = 0

    @property
    def unresolved(self) -> tuple[bool, ...]:
        return (False,) * len(self.accesses)

    def describe(self) -> str:
        notes = f", {len(self.fields)} at a time along the packed axis"
        return self.conversion.describe() + notes + ", streaming stores" * bool(self.streamed)

    def emit(self, cpu: Processor) -> str:
        return emitter("grouped.along", self).emit(cpu)


class AcrossKernel(NamedTuple):
    conversion: Conversion
    turns: int  # The lanes of a step.
    accesses: tuple[Access, ...]
    streamed: int = 0

    @property
    def unresolved(self) -> tuple[bool, ...]:
        return (False,) * len(self.accesses)

    def describe(self) -> str:
        notes = f", {self.turns} at a time across the packed axis"
        return self.conversion.describe() + notes + ", streaming stores" * bool(self.streamed)

    def emit(self, cpu: Processor) -> str:
        return emitter("grouped.across", self).emit(cpu)


class SearchKernel(NamedTuple):
    conversion: Conversion
    run_lanes: int  # Vectors lie along a block's run, or if this is 0, from block to block.
    turns: int  # The blocks in a vector.
    accesses: tuple[Access, Access]
    unresolved: tuple[bool, ...] = (False, False)

    def describe(self) -> str:
        way = "within a block" if self.run_lanes else "across blocks"
        return f"{self.conversion.describe()}, {self.run_lanes or self.turns} at a time {way}"

    def emit(self, cpu: Processor) -> str:
        return emitter("grouped.search", self).emit(cpu)
