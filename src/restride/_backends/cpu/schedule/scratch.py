"""Lays out blocks in a thread's scratch buffer. The pool owns the memory itself."""

from restride._backends.cpu import tuning
from restride._backends.cpu.sizes import LINE, SCRATCH_BYTES
from restride._backends.cpu.specs.words import SCRATCH
from restride._ir.move import Lookup, Move
from restride._support.integers import ceil_div, round_up

# The most that a block's staged inputs may take. The rest is for their padding and for slabs.
MAX_STAGED_BYTES = SCRATCH_BYTES // 4


def staged_bytes(move: Move) -> int:
    """Returns the most scratch space that a move's inputs could need, if it were a single block."""
    size = move.src_itemsize if type(move.read) is Lookup else 0
    if move.conversion:
        size += sum(dtype.itemsize for dtype in (move.conversion.src, *move.conversion.parameters))
    return move.nbytes // move.itemsize * size if size else 0


class Scratch:
    """Hands out the parts of a thread's scratch buffer."""

    def __init__(self, used: int = 0) -> None:
        self._used = used

    def rest(self) -> "Scratch":
        """Returns the space that is still free, for passes that need it only while they run."""
        return Scratch(self._used)

    def take(self, move: Move, run_loops: int) -> tuple[int, list[int]]:
        """Reserves room for a block, and returns its origin and strides there.

        The innermost `run_loops` loops make a dense run. Long runs are put an odd number of lines
        apart, so that they fall in different cache sets.
        """
        strides, size = [], move.itemsize
        for depth, loop in enumerate(reversed(move.loops)):
            if depth == run_loops and size >= tuning.MIN_PADDED_RUN:
                size = (ceil_div(size, LINE) // 2 * 2 + 1) * LINE
            strides.append(size)
            size *= loop.extent
        return self.reserve(size), strides[::-1]

    def reserve(self, size: int) -> int:
        origin = SCRATCH + self._used
        self._used += round_up(size, LINE) + LINE
        if self._used > SCRATCH_BYTES:
            raise AssertionError(f"a block needs {self._used} bytes of scratch")
        return origin
