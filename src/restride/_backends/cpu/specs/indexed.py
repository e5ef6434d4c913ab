"""The specs and the words of the functions that run an indexed move.

The words are the fields of `Job`, then the lookup's digits, and then the loops from the innermost
outwards. The first three loops are the run, the *inner* loop, along which indices change, and the
*middle* one. A block has a range of each of those, and one position on every further loop.
"""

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
INLINE_PASSES = emitter("indexed.inline")


class Job:
    # The first element of each operand. Threads only read this line of the words.
    DST, SRC, INDEX = range(3)
    BLOCKS, CHUNK, LOOP_COUNT = range(3, 6)
    EXTENT = 6  # How many entries an index chooses from.
    ITEMSIZE = 7
    SEGMENT = 8
    AHEAD = 9  # How many indices ahead a row is prefetched.
    LAST_WORD = 10  # The greatest offset from which a row of the source has four bytes.
    SWEEP_START, SWEEP_BYTES, SWEEP_STEP = range(11, 14)  # The coming row, and a segment's share.
    SHUFFLED_ROWS, UNSHUFFLED_ROWS = range(14, 16)  # In one shuffle, and at the end of a block.
    CLAIMED = 24  # Threads write these two, so no other field shares their cache line.
    FAILED = 25
    DIGITS = 33


class Footer:
    """Follows an inline call's passes: each one's function, or 0, and its words' distance."""

    CHECK, CHECK_WORDS, MOVE, MOVE_WORDS, ADDRESSES = range(5)


class Indices(NamedTuple):
    """How the indices lie along the inner loop."""

    dtype: DType
    lanes: int  # 1 unless they are contiguous.
    prefetch: int  # How many bytes ahead, or 0.


class CheckKernel(NamedTuple):
    """Sets `Job.FAILED` if an index is out of range. It writes nothing else."""

    indices: Indices

    def describe(self) -> str:
        return f"a check of the indices, {self.indices.lanes} at a time"

    def emit(self, cpu: Processor) -> str:
        return emitter("indexed.offsets", self).emit(cpu)


class Offsets(NamedTuple):
    """Makes the table of source offsets for a range of the inner loop.

    In raise mode it clamps an index that is out of range, and sets `Job.FAILED`.
    """

    indices: Indices
    mode: str
    digit_count: int
    itemsize: int  # Of an offset: 4 if a gather instruction will take it, and else 8.
    has_slope: bool  # The source also moves along the inner loop, which the offsets include.

    @property
    def kind(self) -> str:
        return f"i{8 * self.itemsize}"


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


class IndexedKernel(NamedTuple):
    offsets: Offsets
    mover: Mover
    shares_indices: bool  # A block has the whole inner loop, and one table for all its rows.
    shuffles: int  # The bytes that one shuffle rearranges, or 0 if it uses none.
    panels: Panels | None
    sweeps: bool  # It prefetches all of a coming row of the middle loop.
    staged: int  # The bytes that are collected before they are streamed, or 0 for direct stores.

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
        return emitter("indexed.kernel", self).emit(cpu)
