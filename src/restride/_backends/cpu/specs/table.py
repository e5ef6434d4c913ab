"""The spec and the words of the microkernel that runs a move whose read is a `Table`."""

from typing import Any

from restride._backends.cpu.code.processor import Processor
from restride._ir.conversion import Conversion
from restride._support.named_tuple import NamedTuple

from . import emitter


class Stores:
    """Ordinary stores; runs that are streamed; or pieces that are streamed from the scratch."""

    DIRECT, STREAMED, STAGED = range(3)


class Header(NamedTuple):
    """The first words of a table. They are integers in a schedule, and IR values in the kernel.

    After them come the destination's extents and its strides, without those of the inputs' axis,
    then each input's extents, strides and any starts, and last the pattern.
    """

    block: Any  # The elements of a block. It is a multiple of `piece`.
    piece: Any  # The elements that are staged at a time. It is a multiple of 64.
    elements: Any
    stores: Any
    prefetch_bytes: Any
    rank: Any
    runs_per_input: Any
    input_pitch: Any
    origin: Any
    first_input: Any  # Its buffer.
    pattern: Any  # The index of its first word.


class TableKernel(NamedTuple):
    """Its operands are the table and the block's number."""

    itemsize: int
    conversion: Conversion | None
    has_starts: bool
    unresolved: tuple[bool, ...] = (False, True)

    def describe(self) -> str:
        return "runs and their padding, by a table of the arrays"

    def emit(self, cpu: Processor) -> str:
        return emitter("table_kernel", self).emit(cpu)
