"""Builds a schedule: stores each move's bytes in the way that a strategy asks for.

There are three ways:

- *Direct.* An output that fits in the cache is written from registers with ordinary stores.
- *Lines.* A larger output is limited by memory, where an ordinary store must first read its cache
  line. So it is *streamed*: whole aligned lines are written past the cache. Where `lines.py` allows
  it, tiles stream straight from registers. A steady strategy streams short rows so too.
- *Staged.* For other large outputs, tiles write each block to the thread's scratch buffer, which
  stays in the cache. A second pass, the *flush*, streams it out.
"""

from collections.abc import Sequence
from itertools import chain
from typing import cast

from restride._backends.cpu.code.processor import Processor
from restride._backends.cpu.specs.words import CONSTANTS
from restride._backends.cpu.threading import written_bytes
from restride._ir.bounds import resolve_limits
from restride._ir.codes import Group
from restride._ir.move import DST, PARAMETERS, Constant, Move, Table
from restride._ir.resample import Resample
from restride._ir.simplify import simplify
from restride._support.budget import require_moves
from restride._support.lazy_import import lazy_import

from .lines import as_lines, split_into_lines, suits_lines
from .nests import aligned_nest, line_nest, move_nest
from .passes import BlockedNest, MemoryUse, Schedule
from .peel import peel, peelable_loop
from .strategy import Strategy


def traffic(moves: Sequence[Move]) -> int:
    """Returns the mean of the bytes read and the bytes written. For a copy, that is its size."""
    if moves and type(moves[0].read) is Group:  # The packed side is small beside the other.
        return sum(map(written_bytes, moves))
    return sum([move.nbytes + move.nbytes_read for move in moves]) // 2


def depends_on_alignment(moves: Sequence[Move], strategy: Strategy) -> bool:
    """Whether the schedule depends on the offset of the output within its cache line."""
    if strategy.stream and moves and type(moves[0].read) is Group:
        return True
    if len(moves) != 1 or not strategy.aligns:
        return False
    if strategy.stream:
        return suits_lines(moves[0], strategy.from_registers)
    return strategy.peels and peelable_loop(moves[0]) is not None


def schedule(moves: Sequence[Move], cpu: Processor, strategy: Strategy, offset: int) -> Schedule:
    """Schedules moves for an output at `offset` in its line. A single move must be simplified."""
    memory_use = MemoryUse(cpu, *strategy[:5])
    if moves and moves[0].is_grouped:
        grouped_nest = lazy_import(f"{__package__}.grouped").grouped_nest
        return Schedule([grouped_nest(move, memory_use, offset) for move in moves], b"")
    if moves and type(moves[0].read) is Table:
        table = lazy_import(f"{__package__}.table")
        return cast(Schedule, table.table_schedule(moves, strategy, table.weigh(moves, cpu)[2]))
    if len(moves) == 1 and strategy.aligns:
        if not memory_use.stream:
            moves = peel(moves[0], offset) if strategy.peels else moves
        elif nests := _in_whole_lines(moves[0], strategy.from_registers, memory_use, offset):
            return Schedule(nests, b"")
    constants = bytearray()
    boxes = []
    for box in chain.from_iterable(map(resolve_limits, moves)):
        boxes.append(_with_constant(box, constants))
        require_moves(len(boxes))
    if len(boxes) == 1:
        nests = [move_nest(simplify(boxes[0]), memory_use)]
    else:
        others = [box for box in boxes if type(box.read) is not Resample]
        nests = [
            move_nest(simplify(box), memory_use) for box in boxes if type(box.read) is Resample
        ]
        nests += lazy_import(f"{__package__}.segment_nest").shared_nests(others, memory_use)
    return Schedule(nests, bytes(constants))


def _in_whole_lines(
    move: Move, from_registers: bool, memory_use: MemoryUse, offset: int
) -> list[BlockedNest] | None:
    parts = split_into_lines(move, offset) if suits_lines(move, from_registers) else None
    if parts is None:
        return None
    nests = []
    if not from_registers:
        nests.append(aligned_nest(simplify(parts.middle), memory_use))
    elif parts.middle.nbytes:
        nests.append(line_nest(as_lines(parts.middle), memory_use))
    nests += [line_nest(seam, memory_use) for seam in parts.seams]
    return nests + [
        move_nest(simplify(end), memory_use._replace(stream=False)) for end in parts.ends
    ]


def _with_constant(move: Move, constants: bytearray) -> Move:
    """Turns a fill into a copy from `constants`, and adds its value to them if it is new."""
    if type(read := move.read) is not Constant:
        return move
    if read.value not in constants:
        constants += read.value
    origin = (move.origin[DST], CONSTANTS + constants.index(read.value), *move.origin[PARAMETERS:])
    return move._replace(origin=origin, read=None)
