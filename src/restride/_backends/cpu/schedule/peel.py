"""Cuts the ends off the rows of a cached move, so that the rest is written in whole cache lines.

Large NumPy arrays typically start 16 bytes into a line. Without peeling, many of a tile's vector
stores would then straddle two lines.
"""

from math import gcd

from restride._backends.cpu import tuning
from restride._backends.cpu.sizes import LANE, LINE
from restride._ir.move import DST, Move
from restride._ir.simplify import simplify


def peelable_loop(move: Move) -> int | None:
    """Returns the number of the loop along the output's rows, or None if peeling cannot pay.

    All rows must start at the same offset in a cache line.
    """
    if move.nbytes < tuning.MIN_PEELED_BYTES or move.itemsize > LANE or not move.is_plain:
        return None
    run = move.itemsize
    for at, (extent, strides) in reversed(list(enumerate(move.loops))):
        if strides[DST] != run or run >= LINE:
            return None
        run *= extent
        if run >= tuning.MIN_PEELED_ROW:
            alike = all(loop.strides[DST] % LINE == 0 for loop in move.loops[:at])
            return at if alike else None
    return None


def peel(move: Move, address: int) -> list[Move]:
    """Splits a move, for an output at `address`. The ends overlap the middle to be whole tiles."""
    at = peelable_loop(move)
    if at is None:
        return [move]
    extent, stride = move.loops[at].extent, move.loops[at].strides[DST]
    period = LINE // gcd(LINE, stride % LINE)
    aligned = (n for n in range(period) if (address + move.origin[DST] + n * stride) % LINE == 0)
    first = next(aligned, 0)
    if not first or extent < 4 * period:
        return [move]
    stop = extent - (extent - first) % period
    parts = [(first, stop), (0, period)]
    if stop < extent:
        parts.append((extent - period, extent))
    return [simplify(move.narrow(at, *part)) for part in parts]
