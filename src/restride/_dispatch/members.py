"""Plans a list array by array, if its arrays share a shape and differ in their strides.

Random crops of photographs are such a list. Each array's part of the result is planned as if it
were alone, so one script serves every array of a class, in any list and at any place in it.
"""

from collections.abc import Sequence
from typing import NamedTuple

from restride._backends.cpu import tuning
from restride._ir.move import DST, SRC, Move
from restride._ir.operands import Executable
from restride._ir.simplify import in_output_order
from restride._ir.view import BUFFER, View
from restride._ops.operation import Operation
from restride._support.replay import larger

from .devices import compile_part
from .plan import Plan, lower, obstacle_to, require_addressable


class Member(NamedTuple):
    source: View
    dst: View  # The whole result.
    moves: list[Move]
    executable: Executable
    nearest: int
    farthest: int


def member_of(op: Operation, whole: View, dst: View, index: int) -> Member | None:
    """One array's part, from a list in which all are like it. None if it has no part of its own."""
    source, count = whole.member(), whole.shape[0]
    require_addressable((source, dst))
    if op.gives_list or not dst.nbytes:
        return None
    program, moves = lower(op, [whole], dst, None), []
    if program.earlier or obstacle_to(program.moves, "cpu"):
        return None
    for move in program.moves:
        if move.is_fill:  # Any equal share will do. Each member then has the same constants.
            move = in_output_order(move)
            share, rest = divmod(move.loops[0].extent if move.loops else 1, count)
            if rest:
                return None
            moves.append(move.narrow(0, index * share, (index + 1) * share))
            continue
        across = [at for at, (n, steps) in enumerate(move.loops) if steps[SRC] == BUFFER and n > 1]
        if len(across) != 1 or move.loops[across[0]].extent != count:
            return None
        # Parts that interleave are faster together, as the segments of one nest.
        if abs(move.loops[across[0]].strides[DST]) < tuning.LONG_SEGMENT_RUN:
            return None
        moves.append(move.narrow(across[0], index, index + 1))
    (src_low, src_high), (dst_low, dst_high) = source.span(), dst.span()
    widest = larger(larger(-src_low, src_high), larger(-dst_low, dst_high))
    executable = compile_part(moves, 1 + count + len(op.parameters()), widest, count)
    return Member(source, dst, moves, executable, dst_low - src_high, dst_high - src_low)


def join_members(op: Operation, sources: tuple[View, ...], members: Sequence[Member]) -> Plan:
    _, dsts, move_lists, parts, nearest, farthest = zip(*members, strict=True)
    moves = [move for own in move_lists for move in own]
    executable = parts[0].joined(parts, moves)
    return Plan(op, sources, dsts[0], "cpu", executable, True, moves, min(nearest), max(farthest))
