"""The spec of the microkernel that converts or sums elements."""

from enum import Enum

from restride._backends.cpu.code.processor import Processor
from restride._ir.conversion import Conversion
from restride._support.named_tuple import NamedTuple

from . import emitter


class Access(Enum):
    """How an operand's elements lie along the run."""

    CONTIGUOUS, REVERSED, UNIFORM, STRIDED = range(4)

    @staticmethod
    def of(stride: int, size: int) -> "Access":
        known = {size: Access.CONTIGUOUS, -size: Access.REVERSED, 0: Access.UNIFORM}
        return known.get(stride, Access.STRIDED)


class ConvertKernel(NamedTuple):
    """Converts one run on each turn of its loops.

    Its run-time constants are the length of the run, each operand's stride along it, the number of
    terms in the sum, and the source offset of each term.
    """

    conversion: Conversion
    lanes: int  # Elements per vector, at most the run's length. To stream, they must fill a line.
    accesses: tuple[Access, ...]
    has_sum: bool
    unrolled_terms: int  # The number of terms in the sum, or 0 if there are too many to unroll.
    stream: bool
    prefetch: bool
    unresolved: tuple[bool, ...]

    def describe(self) -> str:
        notes = ", streaming stores" * self.stream + ", prefetch" * self.prefetch
        return f"{self.conversion.describe()}, {self.lanes} at a time{notes}"

    def emit(self, cpu: Processor) -> str:
        return emitter("convert_kernel", self).emit(cpu)
