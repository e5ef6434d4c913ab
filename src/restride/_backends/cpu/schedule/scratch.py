"""A thread's scratch buffer, as a schedule plans it."""

from restride._backends.cpu import tuning
from restride._backends.cpu.kernels.passes import SCRATCH
from restride._backends.cpu.sizes import LINE, SCRATCH_BYTES
from restride._ir.move import Move
from restride._support.integers import ceil_div, round_up

# A block's staged inputs may have this much, so that they fit with their padding and a slab.
MAX_STAGED_BYTES = SCRATCH_BYTES // 4


def staged_bytes(move: Move) -> int:
    """The most that a move's inputs take there, if it is all one block."""
    if not move.conversion:
        return 0
    inputs = move.conversion.src, *move.conversion.parameters
    return move.nbytes // move.itemsize * sum(dtype.itemsize for dtype in inputs)


class Scratch:
    """Hands out the parts of a thread's scratch buffer."""

    def __init__(self, used: int = 0) -> None:
        self._used = used

    def rest(self) -> "Scratch":
        """What is still free, for a step that needs it only while it runs."""
        return Scratch(self._used)

    def take(self, move: Move, run_loops: int) -> tuple[int, list[int]]:
        """The origin and strides of a block there: dense runs, an odd number of lines apart."""
        strides, size = [], move.itemsize
        for depth, loop in enumerate(reversed(move.loops)):
            if depth == run_loops and size >= tuning.MIN_PADDED_RUN:
                size = (ceil_div(size, LINE) | 1) * LINE
            strides.append(size)
            size *= loop.extent
        origin = SCRATCH + self._used
        self._used += round_up(size, LINE) + LINE
        if self._used > SCRATCH_BYTES:
            raise AssertionError(f"a block needs {self._used} bytes of scratch")
        return origin, strides[::-1]
