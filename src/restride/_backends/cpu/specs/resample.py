"""The spec and the words of the microkernel that reads a `Resample` into the scratch buffer."""

from typing import Any

from restride._backends.cpu.code.processor import Processor
from restride._ir.view import DType
from restride._support.named_tuple import NamedTuple

from . import emitter

# The microkernel works on this many vectors of a row at a time, and may write as far past its end.
ROW_VECTORS = 4


class Header(NamedTuple):
    """A pass's first constants. They are integers in a schedule, and IR values in the kernel.

    After them come the box's extent along each coordinate but the image's number, the fill's words,
    and each image's `Axis` records.
    """

    filter: Any  # Its place in `FILTERS`.
    planes: Any  # The box is read at this many places, each `plane_stride` after the last.
    plane_stride: Any
    pitch: Any  # Of the box's rows in the scratch buffer.
    fill_words: Any
    spare_start: Any  # From here on, the scratch buffer is free. Beyond that, it allocates.
    allocate: Any
    release: Any


class ResampleKernel(NamedTuple):
    """Its operands are the box, the source, and the coordinates of the box's first element."""

    dtype: DType
    axes: int
    is_nearest: bool

    @property
    def unresolved(self) -> tuple[bool, ...]:
        return False, False, *[True] * (self.axes + 2)

    def __repr__(self) -> str:
        return f"ResampleKernel({self.dtype.name}, {self.dtype.isnative}, {self[1:]})"

    def describe(self) -> str:
        return (
            f"{'nearest elements' if self.is_nearest else 'weighted sums'} along {self.axes} axes"
        )

    def emit(self, cpu: Processor) -> str:
        return emitter("resample.kernel", self).emit(cpu)
