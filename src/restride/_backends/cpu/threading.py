"""How much work is worth a thread. It is apart from the runtime so that estimates need no LLVM."""

from collections.abc import Sequence

from restride._ir.move import Move
from restride._ir.simplify import simplify

from . import tuning


def bytes_per_thread(moves: Sequence[Move]) -> int:
    largest = simplify(max(moves, key=lambda move: move.nbytes)) if moves else None
    is_rows = largest is not None and largest.itemsize >= tuning.MIN_ALIGNED_ROW
    return tuning.BYTES_PER_THREAD * (tuning.ROW_SPEED if is_rows else 1)
