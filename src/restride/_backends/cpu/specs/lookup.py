"""The specs of the microkernels that read indices.

Their constants are `Words`, and then the lookup's digits, innermost first.
"""

from typing import Any

from restride._backends.cpu.code.processor import Processor
from restride._backends.cpu.sizes import LANE, SCRATCH_BYTES
from restride._ir.conversion import Conversion
from restride._ir.view import DType
from restride._support.named_tuple import NamedTuple

from . import emitter

# The table comes first in the scratch buffer. The stage is set off from it by half a page, so that
# loads from one are not mistaken for stores to the other.
TABLE_BYTES = SCRATCH_BYTES // 2 + 2048
STAGE_BYTES = SCRATCH_BYTES - TABLE_BYTES

INDEX = -1  # The address of an index is a move's last operand.


class Words(NamedTuple):
    """They are integers in a schedule, and IR values in a microkernel."""

    extent: Any  # How many entries an index chooses from.
    itemsize: Any = 0
    segment: Any = 0
    ahead: Any = 0  # How many indices ahead a row is prefetched.
    last_word: Any = 0  # The greatest offset from which a row of the source has four bytes.
    sweep_start: Any = 0  # These three are the coming row, and a segment's share of it.
    sweep_bytes: Any = 0
    sweep_step: Any = 0
    shuffled_rows: Any = 0  # In one shuffle.
    unshuffled_rows: Any = 0  # At the end of a block.


class Indices(NamedTuple):
    """How the indices lie along the inner loop."""

    dtype: DType
    lanes: int  # 1 unless they are contiguous.
    prefetch: int  # How many bytes ahead, or 0.


class CheckKernel(NamedTuple):
    """Fails the job if an index is out of range. A run's length and stride follow its `Words`."""

    indices: Indices
    unresolved: tuple[bool, ...] = (False, False)

    def describe(self) -> str:
        return f"a check of the indices, {self.indices.lanes} at a time"

    def emit(self, cpu: Processor) -> str:
        return emitter("lookup.offsets", self, function="emit_check").emit(cpu)


class Offsets(NamedTuple):
    """Makes the table of source offsets for a range of the inner loop.

    In raise mode it clamps an index that is out of range, and fails the job.
    """

    indices: Indices
    mode: str
    digit_count: int
    itemsize: int  # Of an offset: 4 if a gather instruction will take it, and else 8.
    has_slope: bool  # The source also moves along the inner loop, which the offsets include.

    @property
    def kind(self) -> str:
        return f"i{8 * self.itemsize}"


class AddressKernel(NamedTuple):
    """Sets `PICKED`, in this block and the next. Its operands are the source and the one index."""

    offsets: Offsets
    unresolved: tuple[bool, ...] = (False, False)

    def describe(self) -> str:
        return "the address that the block's index picks"

    def emit(self, cpu: Processor) -> str:
        return emitter("lookup.offsets", self, function="emit_address").emit(cpu)


class Gather(NamedTuple):
    """Reads a vector of single elements with one instruction, for a dense output."""

    itemsize: int  # Of the source.
    conversion: Conversion | None
    lanes: int

    def describe(self) -> str:
        return f"gathers of {self.lanes} elements"


class ShortRows(NamedTuple):
    """Copies rows of under two cache lines, each with one move of `width` bytes or two."""

    width: int
    is_exact: bool
    prefetch: bool

    def describe(self) -> str:
        return f"rows, {self.width} bytes at a time" + ", prefetch" * self.prefetch


class LongRows(NamedTuple):
    """Copies rows in whole lines of the output. The run counts their bytes."""

    stream: bool
    prefetch: bool

    def describe(self) -> str:
        return (
            "rows, a line at a time"
            + ", streaming stores" * self.stream
            + ", prefetch" * self.prefetch
        )


class Runs(NamedTuple):
    """Moves a run with any strides for each index, and converts it if need be."""

    itemsize: int  # Of the source, or 0 for a size that is not a small power of two.
    conversion: Conversion | None
    lanes: int  # 1 unless the run is contiguous on both sides.
    prefetch: bool

    def describe(self) -> str:
        return f"runs, {self.lanes} at a time" + ", prefetch" * self.prefetch


Mover = Gather | ShortRows | LongRows | Runs


class Panels(NamedTuple):
    itemsize: int
    prefetch: int  # How many panels ahead, or 0.

    @property
    def rows(self) -> int:
        return LANE // self.itemsize


class PickKernel(NamedTuple):
    """Picks over three loops: the run, the *inner* loop along the indices, and the *middle* one.

    Its operands are the destination, the source, the index, the table, and the block's position on
    each loop. Its constants end with each loop's extent, its extent in a block, and its strides.
    """

    offsets: Offsets
    mover: Mover
    shares_indices: bool  # A block has the whole inner loop, and one table for all its rows.
    shuffles: int  # The bytes that one shuffle rearranges, or 0 if it uses none.
    panels: Panels | None
    sweeps: bool  # It prefetches all of a coming row of the middle loop.
    staged: int  # The bytes that are collected before they are streamed, or 0 for direct stores.
    unresolved: tuple[bool, ...] = (False,) * 4 + (True,) * 3

    def describe(self) -> str:
        return (
            "byte shuffles, and " * bool(self.shuffles)
            + (f"panels of {self.panels.rows} rows, and " if self.panels else "")
            + self.mover.describe()
            + ", one table of offsets a block" * self.shares_indices
            + ", prefetch of coming rows" * self.sweeps
            + ", staged for streaming stores" * bool(self.staged)
        )

    def emit(self, cpu: Processor) -> str:
        return emitter("lookup.kernel", self).emit(cpu)
