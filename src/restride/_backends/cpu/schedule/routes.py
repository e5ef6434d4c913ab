"""Decides which way each move's bytes travel, and so which tasks it becomes.

An output that fits the cache is written *directly*, from registers. A larger one is bound by
memory, where an ordinary store first reads its line, so it *streams*: whole aligned lines bypass
the cache. Where `lines.py` allows it, tiles stream straight from registers. Elsewhere each block is
*staged*: tiles write it to a scratch buffer in the cache, and a *flush* streams that out.
"""

from collections.abc import Sequence
from typing import NamedTuple

from restride._backends.cpu.kernels.steps import CONSTANTS, Route, Task
from restride._backends.cpu.llvm.processor import Processor
from restride._ir.bounds import resolve_limits
from restride._ir.move import DST, Move
from restride._ir.simplify import simplify

from .lines import as_lines, split_into_lines, streams_from_registers, suits_lines
from .peel import peel, peelable_loop
from .segment_task import segment_task
from .segments import Segments, group
from .tasks import aligned_task, line_task, move_task

# From this size an input and its output no longer fit a last-level cache. On a 32 MiB one,
# streaming lost 30% on outputs of 8 MiB (bgr_to_rgb), and won 30% at 10 and 70% at 14 (the sweep).
STREAM_BYTES = 10 << 20


class Schedule(NamedTuple):
    tasks: list[Task]
    constants: bytes  # What fills read.


def traffic(moves: Sequence[Move]) -> int:
    """Half of the bytes that are read and written, which for a plain move is its size."""
    return sum([move.nbytes + move.nbytes_read for move in moves]) // 2


def fits_cache(nbytes: int) -> bool:
    return nbytes < STREAM_BYTES


def _streams(moves: Sequence[Move]) -> bool:
    return not fits_cache(min(traffic(moves), 2 * sum([move.nbytes for move in moves])))


def depends_on_alignment(moves: Sequence[Move], target: Processor) -> bool:
    """Whether a schedule is right for only one offset of the output in its cache line."""
    if len(moves) != 1:
        return False
    return suits_lines(moves[0], target) if _streams(moves) else peelable_loop(moves[0]) is not None


def schedule(moves: Sequence[Move], target: Processor, offset: int) -> Schedule:
    """A lone move must be simplified."""
    route = Route(
        target.isa.vector_bytes, prefetch=not fits_cache(traffic(moves)), stream=_streams(moves)
    )
    if len(moves) == 1:
        if not route.stream:
            moves = peel(moves[0], offset)
        elif tasks := _in_whole_lines(moves[0], target, route, offset):
            return Schedule(tasks, b"")
    constants = bytearray()
    boxes = [_with_constant(box, constants) for move in moves for box in resolve_limits(move)]
    tasks = [
        segment_task(item, route) if isinstance(item, Segments) else move_task(item, route)
        for item in group(boxes)
    ]
    return Schedule(tasks, bytes(constants))


def _in_whole_lines(move: Move, target: Processor, route: Route, offset: int) -> list[Task] | None:
    parts = split_into_lines(move, offset) if suits_lines(move, target) else None
    if parts is None:
        return None
    tasks = []
    if not streams_from_registers(move, target):
        tasks.append(aligned_task(simplify(parts.middle), route))
    elif parts.middle.nbytes:
        tasks.append(line_task(as_lines(parts.middle), route))
    tasks += [line_task(seam, route) for seam in parts.seams]
    return tasks + [move_task(simplify(end), route._replace(stream=False)) for end in parts.ends]


def _with_constant(move: Move, constants: bytearray) -> Move:
    """Turns a fill into a copy from the constants, to which it adds its value."""
    if move.fill is None:
        return move
    if move.fill not in constants:
        constants += move.fill
    origin = (move.origin[DST], CONSTANTS + constants.index(move.fill))
    return move._replace(origin=origin, fill=None)
