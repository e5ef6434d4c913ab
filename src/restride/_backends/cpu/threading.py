"""How much work is worth a thread. It is apart from the runtime so that estimates need no LLVM."""

from collections.abc import Sequence

from restride._ir.move import Move
from restride._ir.simplify import simplify

from . import tuning


def useful_threads(moves: Sequence[Move], parts: int) -> int:
    """How many threads a call is worth, if it has this many parts with such moves."""
    work = 0
    for move in moves:
        is_rows = move.is_fill or simplify(move).itemsize >= tuning.MIN_ALIGNED_ROW
        work += (move.nbytes + move.nbytes_read) * (1 if is_rows else tuning.ROW_SPEED)
    return parts * work // (2 * tuning.BYTES_PER_THREAD * tuning.ROW_SPEED)
