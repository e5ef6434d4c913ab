"""The strategies by which a schedule may use memory, and the first choice among them."""

from collections.abc import Sequence

from restride._backends.blocking import source_order
from restride._backends.cpu import tuning
from restride._backends.cpu.code.processor import Processor
from restride._backends.cpu.sizes import LANE, PAGE
from restride._backends.cpu.threading import is_long_rows, written_bytes
from restride._ir.move import DST, SRC, Move
from restride._ir.view import BUFFER
from restride._support.named_tuple import NamedTuple


class Strategy(NamedTuple):
    """Every strategy writes the same bytes. `MemoryUse` explains the first five fields."""

    prefetch: bool = False
    stream: bool = False
    claim: bool = False
    follows_output: bool = False
    steady: bool = False
    from_registers: bool = False  # Where they can, tiles stream lines without the scratch buffer.
    aligns: bool = True  # The schedule may depend on where in a cache line the output starts.
    peels: bool = True  # If it may, it writes the ends of cached rows apart (`peel.py`).


_SOURCE_ORDER, _OUTPUT_ORDER = Strategy(), Strategy(follows_output=True)
_CLAIMED = _OUTPUT_ORDER._replace(claim=True)
_FETCHED = Strategy(prefetch=True, claim=True)
_STAGED = _FETCHED._replace(stream=True)
_STREAMED = _STAGED._replace(from_registers=True)
_STEADY = _STREAMED._replace(steady=True)


def stream_bytes(cpu: Processor, threads: int) -> int:
    """The size from which an input and its output are no longer served from a fast cache."""
    own, shared = cpu.caches
    size = min(shared // tuning.SHARED_CACHE_PARTS, tuning.STREAM_BYTES)
    return min(size, own * max(threads, tuning.OWN_CACHES)) if cpu.is_xeon else size


def first_strategy(
    moves: Sequence[Move], parts: int, traffic: int, cpu: Processor, threads: int
) -> Strategy:
    """For a call that has this many parts with such moves, and that much traffic in all."""
    threshold = stream_bytes(cpu, threads)
    if traffic >= threshold and 2 * parts * sum(map(written_bytes, moves)) >= threshold:
        strategy = _first_streaming(moves, cpu)
    elif traffic >= threshold:
        strategy = _FETCHED
    elif traffic < tuning.NEAR_BYTES:
        strategy = _SOURCE_ORDER
    elif cpu.is_xeon:  # There, loads that miss the cache overlap far better than stores do.
        strategy = _CLAIMED if threads == 1 else _first_shared(moves)
    else:
        is_near = traffic < tuning.UNFETCHED_CACHES * cpu.caches.own * threads
        strategy = _SOURCE_ORDER if is_near else _FETCHED
    return strategy if parts == 1 else strategy._replace(aligns=False)


def other_strategies(first: Strategy, traffic: int, cpu: Processor) -> list[Strategy]:
    """Those that are worth a trial at this size, the likeliest first."""
    (own, shared), cached = cpu.caches, _CLAIMED if cpu.is_xeon else _OUTPUT_ORDER
    if traffic < own:
        candidates = [cached, _SOURCE_ORDER, _FETCHED]
    elif traffic < shared // 2:
        candidates = [cached, _FETCHED, _STREAMED, _SOURCE_ORDER]
    else:
        candidates = [_STREAMED, _STEADY, _STAGED, _FETCHED]
    others = [strategy._replace(aligns=first.aligns, peels=first.peels) for strategy in candidates]
    return [strategy for strategy in others if strategy != first]


def _first_shared(moves: Sequence[Move]) -> Strategy:
    """For a Xeon's threads, whose own caches hold the data between them."""
    strategy = _CLAIMED
    if all(map(is_long_rows, moves)):
        strategy = _OUTPUT_ORDER  # These are copied so fast that claiming lines only costs.
    elif len(moves) == 1 and _reads_pages_apart(moves[0]):
        strategy = _SOURCE_ORDER  # In the output's order, its loads would share one cache set.
    # The thread that wrote the peeled ends would take a line of each row from the others.
    return strategy._replace(peels=False)


def _first_streaming(moves: Sequence[Move], cpu: Processor) -> Strategy:
    if cpu.model == "Ice Lake":
        return _STEADY
    return _STREAMED if len(moves) == 1 and _suits_registers(moves[0], cpu) else _STAGED


def _reads_pages_apart(move: Move) -> bool:
    """Whether a tiled move reads each output row from places that are whole pages apart."""
    if move.itemsize > LANE or not move.is_plain or not move.loops:
        return False
    extent, strides = move.loops[-1]
    return extent > tuning.LONG_LOOP and 0 < strides[SRC] < BUFFER and strides[SRC] % PAGE == 0


def _suits_registers(move: Move, cpu: Processor) -> bool:
    """Whether writing one line of each row at a time is likely to be faster than staging.

    It usually is. The exceptions are on Zen 3 and before: 1-byte elements, and rows that are a
    multiple of `tuning.CROWDED_PITCH` apart.
    """
    if cpu.model != "Zen 3 or earlier" or not move.loops:
        return True
    pitch = move.loops[source_order(move.loops)[0]].strides[DST]
    return move.itemsize > 1 and pitch % tuning.CROWDED_PITCH != 0
