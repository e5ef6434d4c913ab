"""The 64-bit words through which Python tells the pool, the driver and microkernels what to do.

A packed schedule is a series of records. A nest's record contains its loops and then its passes. A
pass's record contains its cursors and then a `FrameHeader`. Both begin with their own length, so
the driver can skip to the next. The classes are not enums, which take far longer to create.
"""

from typing import Any

from restride._ir.view import BUFFER
from restride._support.named_tuple import NamedTuple

# The addresses of three extra buffers, numbered below the call's own arrays. They are the values of
# fills, the running thread's scratch buffer, and the place that a block's one index points to.
CONSTANTS = -BUFFER
SCRATCH = -2 * BUFFER
PICKED = -3 * BUFFER

MAX_CURSORS = 15  # An output, a source, twelve parameters and an index.


class PoolWords:
    BUSY, ACQUIRE, RELEASE, BODY, JOB, WORKERS = range(6)


class WorkerWords:
    STATE, POOL, WAKE_LOCK, DONE_LOCK, SCRATCH, WORDS = range(6)


class JobWords:
    """The words of one run. From `ARRAYS` on, they are the addresses of the call's arrays.

    Microkernels read the three words before those through `ArrayWords`. The blocks are divided
    into `SHARES` ranges, whose counters lie just before the first word. A thread starts with its
    own share, and then helps with the others.
    """

    SHARES, CHUNK, BLOCKS, NESTS, FAILED, BUFFER_SHIFT, CONSTANTS, ARRAYS = range(8)


class ArrayWords:
    """Word indices relative to `arrays`, a microkernel's pointer to the call's array addresses.

    A microkernel sets `FAILED` if it meets a bad index or lacks memory.
    The driver then starts no further nest.
    """

    FAILED, BUFFER_SHIFT, CONSTANTS, FIRST = range(-3, 1)


class NestWords:
    WORDS, BLOCKS, LOOP_COUNT, PASS_COUNT, LOOPS = range(5)


class LoopWords:
    VISITS, STEP, LAST, WORDS = range(4)


class PassWords:
    WORDS, MICROKERNEL, ONCE, CURSOR_COUNT, CURSORS = range(5)


class CursorWords:
    UNRESOLVED, ORIGIN, STRIDES = range(3)


class Slots:
    """A block's words after its cursors' addresses. One pass sets `PICKED` for the later ones."""

    PICKED, SCRATCH, COUNT = range(MAX_CURSORS, MAX_CURSORS + 3)


class FrameHeader(NamedTuple):
    """The first words of a packed pass. They are integers when packed, and IR values in a kernel.

    After them come the inner loop's strides, the microkernel's constants, and the table.
    """

    rows: Any
    rows_ahead: Any  # How many rows ahead to prefetch.
    table: Any  # The index of the table's first word.
    turns: Any  # `turns`, `step` and `last` describe the inner loop.
    step: Any
    last: Any
    prefetch_mask: Any  # Turns whose number has none of these bits set reach a new source line.
    skip: Any  # How far along the inner loop to prefetch. Past its end, that is in the coming row.
