"""The strategies by which a schedule may use memory, and the first choice among them."""

from collections.abc import Sequence
from typing import NamedTuple

from restride._backends.blocking import source_order
from restride._backends.cpu import tuning
from restride._backends.cpu.caches import caches
from restride._backends.cpu.llvm.processor import Processor
from restride._ir.move import DST, Move


class Strategy(NamedTuple):
    """Every strategy writes the same bytes."""

    prefetch: bool  # The source is not expected to be in the cache.
    stream: bool
    from_registers: bool  # Where they can, tiles stream whole lines without the scratch buffer.
    aligns: bool  # The schedule may depend on where in a cache line the output starts.


def stream_bytes(cpu: Processor, threads: int) -> int:
    """The size from which an input and its output are no longer served from a fast cache."""
    own, shared = caches()
    size = min(shared // tuning.SHARED_CACHE_PARTS, tuning.STREAM_BYTES)
    return min(size, int(tuning.OWN_CACHES * own) * threads) if cpu.is_xeon else size


def first_strategy(
    moves: Sequence[Move], parts: int, traffic: int, cpu: Processor, threads: int
) -> Strategy:
    """For a call that has this many parts with such moves, and that much traffic in all."""
    threshold = stream_bytes(cpu, threads)
    prefetch = traffic >= threshold
    stream = prefetch and 2 * parts * sum([move.nbytes for move in moves]) >= threshold
    from_registers = stream and len(moves) == 1 and _prefers_registers(moves[0], cpu)
    return Strategy(prefetch, stream, from_registers, parts == 1)


def other_strategies(first: Strategy, traffic: int) -> list[Strategy]:
    """Those that are worth a trial, the likeliest first."""
    cached = first._replace(prefetch=False, stream=False, from_registers=False)
    fetched = cached._replace(prefetch=True)
    staged = fetched._replace(stream=True)
    candidates = [staged._replace(from_registers=True), staged, fetched]
    if traffic < caches().own:
        candidates = [fetched]
    elif traffic < caches().shared:
        candidates.append(cached)
    return [strategy for strategy in candidates if strategy != first]


def _prefers_registers(move: Move, cpu: Processor) -> bool:
    """Whether writing one line of each row at a time is likely to be faster than staging.

    On Intel processors it usually is. On Zen 3 it is faster except for 1-byte elements and for rows
    that are a multiple of `tuning.CROWDED_PITCH` apart.
    """
    if cpu.is_intel or not move.loops:
        return True
    pitch = move.loops[source_order(move.loops)[0]].strides[DST]
    return move.itemsize > 1 and pitch % tuning.CROWDED_PITCH != 0
