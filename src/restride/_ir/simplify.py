"""Rewrites a move in its normal form, which writes the same bytes with the fewest loops.

In normal form:

- No loop has extent 1.
- Destination strides are positive, and decrease from the outermost loop inwards.
- No two adjacent loops could be fused into one.
- A run that is contiguous on both sides, and is not converted, is a single wide element.
"""

from collections.abc import Iterable

from .clip import without_last_operands
from .move import DST, SRC, Digit, Loop, Move, Unravel, advance


def simplify(move: Move) -> Move:
    if move.limits or move.reduce_loops:
        move = _without_idle_limits(move)
    move = in_output_order(move)
    if type(move.read) is Unravel:
        return _factorize(move, move.read)
    return _widen(move)


def in_output_order(move: Move) -> Move:
    """The normal form, but with the move's own elements."""
    origin, loops = move.origin, []
    for loop in move.loops:
        if loop.extent == 1:
            continue
        if loop.strides[DST] < 0:
            origin = advance(origin, loop, loop.extent - 1)
            loop = loop.scaled(loop.extent, -1)
        loops.append(loop)
    loops.sort(key=lambda loop: -loop.strides[DST])
    return move._replace(loops=fuse(loops), origin=origin)


def fuse(loops: Iterable[Loop]) -> tuple[Loop, ...]:
    """Merges adjacent loops wherever the outer one continues the inner one for every operand."""
    fused: list[Loop] = []
    for loop in loops:
        extent, strides = loop
        if fused and fused[-1].strides == tuple([extent * stride for stride in strides]):
            fused[-1] = Loop(fused[-1].extent * extent, strides)
        else:
            fused.append(loop)
    return tuple(fused)


def _without_idle_limits(move: Move) -> Move:
    """Drops reduce loops of extent 1, and drops the limits if every coordinate stays in range."""
    move = move._replace(
        reduce_loops=tuple([loop for loop in move.reduce_loops if loop.extent > 1])
    )
    whole = move._replace(loops=move.loops + move.reduce_loops)
    for operand, limit in enumerate(move.limits, -len(move.limits)):
        low, high = whole.reach(operand)
        if low < 0 or high >= limit:
            return move
    if not move.limits:
        return move
    return without_last_operands(move, len(move.limits))._replace(read=None)


def _widen(move: Move) -> Move:
    loops, itemsize = move.loops, move.itemsize
    if not loops or move.conversion or loops[-1].strides != (itemsize, itemsize):
        return move
    return move._replace(loops=loops[:-1], itemsize=itemsize * loops[-1].extent)


def _factorize(move: Move, unravel: Unravel) -> Move:
    """Replaces an unravel with plain strides, if the loops can be split to fit its digits.

    That works when no loop carries from one digit into the next. Digits are taken innermost first.
    A loop that would overflow a digit is split in two, and its outer part is left for the next one.
    """
    wheels = fuse(Loop(extent, (stride,)) for extent, stride in unravel.digits if extent != 1)
    digits = tuple(Digit(extent, stride) for extent, (stride,) in wheels)
    kept = move._replace(read=Unravel(unravel.origin, digits))
    pending, loops = list(move.loops), []
    count, address, weight = move.origin[SRC], unravel.origin, 1
    for extent, stride in reversed(digits):
        count, position = divmod(count, extent)
        address += position * stride
        low = high = position
        next_weight = weight * extent
        for loop in [loop for loop in pending if abs(loop.strides[SRC]) < next_weight]:
            pending.remove(loop)
            step, rest = divmod(loop.strides[SRC], weight)
            turns = loop.extent if abs(step) * (loop.extent - 1) < extent else extent // abs(step)
            if rest or loop.extent % turns or (turns < loop.extent and extent % step):
                return kept
            if turns < loop.extent:
                pending.append(loop.scaled(loop.extent // turns, turns))
            loops.append(Loop(turns, (loop.strides[DST], step * stride)))
            low, high = low + min(step, 0) * (turns - 1), high + max(step, 0) * (turns - 1)
        if low < 0 or high >= extent:
            return kept
        weight = next_weight
    return simplify(
        move._replace(loops=tuple(loops), origin=(move.origin[DST], address), read=None)
    )
