"""The spec and the words of the function that runs a ragged move."""

from typing import Any

from restride._backends.cpu.code.processor import Processor
from restride._ir.conversion import Conversion
from restride._support.named_tuple import NamedTuple

from . import emitter


class Stores:
    """Ordinary stores; runs that are streamed; or blocks that are streamed from the scratch."""

    DIRECT, STREAMED, STAGED = range(3)


class Header(NamedTuple):
    """The first words of a job. They are integers in the runtime, and IR values in the kernel.

    After them come the destination's extents and its strides, without those of the inputs' axis,
    and then the move's rows, the pattern, the destination's address and those of the inputs.
    """

    claimed: Any  # The number of elements that threads have claimed so far.
    chunk: Any  # A multiple of `block`.
    block: Any  # The elements that are staged at a time. It is a multiple of 64.
    elements: Any
    stores: Any
    prefetch_bytes: Any
    rank: Any
    runs_per_input: Any
    input_pitch: Any
    origin: Any
    pattern: Any  # This and `addresses` are indices of words.
    addresses: Any


class RaggedKernel(NamedTuple):
    itemsize: int
    conversion: Conversion | None
    has_starts: bool

    def emit(self, cpu: Processor) -> str:
        return emitter("ragged", self).emit(cpu)
