"""Composes the moves of several operations, so that what lies between them is never stored.

Each operation is lowered as if its inputs were dense arrays in memory. Such an input is a `Value`:
the moves, or *pieces*, that would have written it. Working back from the result, each move that
reads a value is cut into boxes that read one piece each. A box then takes over its piece's read,
and puts the piece's steps before its own. Where that cannot be expressed, or takes too many boxes,
the value is written to a temporary by an earlier pass.
"""

from collections.abc import Iterable, Iterator, Sequence
from math import gcd, prod
from typing import NamedTuple

import numpy as np

from restride._support.budget import require_moves
from restride._support.narrow_types import raw_dtype
from restride._support.quiet import quietly

from .bounds import resolve_limits
from .clip import partition
from .conversion import Conversion
from .evaluate import calculate_into
from .move import DST, PARAMETERS, SRC, Constant, Digit, Lookup, Loop, Move, Program, Unravel
from .resample import Resample
from .simplify import in_output_order
from .view import BUFFER, View, dense_strides, split_address

VIRTUAL = 1 << 40  # A value's inputs that are values too have buffer numbers from this one on.
# A value is stored if it would add more boxes than this, beyond those that its pieces need anyway.
_SPARE_BOXES = 96


class Value(NamedTuple):
    view: View  # What the pieces write, in buffer 0.
    pieces: list[Move]
    inputs: Sequence["Value"]
    step: str  # The name of the step that gives it.


class _MustStoreError(Exception):
    """A value cannot be composed with the moves that read it."""


def program_for(value: Value, first_temporary: int) -> Program:
    """`first_temporary` is the number of the first buffer after those of the call's own arrays."""
    earlier: list[Program] = []

    def resolved(moves: Iterable[Move], inputs: Sequence[Value]) -> list[Move]:
        done: list[Move] = []
        readers: dict[int, list[Move]] = {}
        for move in moves:
            if move.nbytes:
                number, move = _input_read(move, len(inputs))
                (done if number is None else readers.setdefault(number, [])).append(move)
        for number, own in readers.items():
            source = inputs[number]
            try:
                boxes = _inlined(own, source.pieces)
            except _MustStoreError:
                done += [_shifted(move, first_temporary + len(earlier)) for move in own]
                earlier.append(program_for(source, first_temporary)._replace(temporary=source.view))
            else:
                done += resolved(boxes, source.inputs)
        return done

    moves = resolved(value.pieces, value.inputs)
    return Program(moves, tuple(earlier), None, value.step)


def _input_read(move: Move, count: int) -> tuple[int | None, Move]:
    """The input that a move reads, if that is a value, and the move with that value in buffer 0."""
    if not count or move.is_fill:
        return None, move
    move = _without_unravel(move)
    buffer = int(split_address(move.origin[SRC])[0])
    return (None, move) if buffer < VIRTUAL else (buffer - VIRTUAL, _shifted(move, -buffer))


def _without_unravel(move: Move) -> Move:
    """Only values are unravelled, and they are dense. So a count of elements gives an offset."""
    if type(read := move.read) is not Unravel:
        return move
    size, (to, count) = move.src_itemsize, move.origin
    loops = tuple([Loop(n, (strides[DST], strides[SRC] * size)) for n, strides in move.loops])
    return move._replace(loops=loops, origin=(to, read.origin + count * size), read=None)


def _shifted(move: Move, buffers: int) -> Move:
    to, at, *others = move.origin
    return move._replace(origin=(to, at + buffers * BUFFER, *others))


def _inlined(moves: Sequence[Move], pieces: Sequence[Move]) -> list[Move]:
    """The moves, with what they read taken from where the pieces read it."""
    if any(move.reduce_loops or move.is_grouped for move in (*moves, *pieces)):
        raise _MustStoreError
    if any(type(move.read) is Resample for move in moves):
        raise _MustStoreError
    limit = _SPARE_BOXES + 4 * (len(moves) + len(pieces))
    parts = [(piece, *piece.reach(DST)) for piece in _plain_boxes(pieces, limit)]
    boxes: list[Move] = []
    for move in _plain_boxes(moves, limit):
        if move.is_fill:
            boxes.append(move)
            continue
        spread = _with_digits_as_loops(move)
        low, high = spread.reach(SRC)
        for piece, first, last in parts:
            if first <= high and low <= last:
                boxes += [_joined(move, piece, box) for box in _through(spread, piece, limit)]
                if len(boxes) > limit:
                    raise _MustStoreError
        require_moves(len(boxes))
    return boxes


def _plain_boxes(moves: Sequence[Move], limit: int) -> list[Move]:
    boxes = (box for move in moves if move.nbytes for box in resolve_limits(_without_unravel(move)))
    return list(map(in_output_order, _at_most(limit, boxes)))


def _at_most(limit: int, boxes: Iterable[Move]) -> Iterator[Move]:
    for count, box in enumerate(boxes):
        if count >= limit:
            raise _MustStoreError
        yield box


def _with_digits_as_loops(move: Move) -> Move:
    """Gives a lookup loops over all that an index may pick, and an operand that counts them."""
    if type(read := move.read) is not Lookup:
        return move
    others = (0,) * (len(move.origin) - PARAMETERS)
    weights = dense_strides(tuple([digit.extent for digit in read.digits]), 1)
    loops = [Loop(extent, (*strides, 0)) for extent, strides in move.loops]
    for (extent, stride), weight in zip(read.digits, weights, strict=True):
        loops += [Loop(extent, (0, stride, *others, weight))] * (extent > 1)
    return move._replace(loops=tuple(loops), origin=(*move.origin, 0))


def _through(move: Move, piece: Move, limit: int) -> list[Move]:
    """The boxes of a move that read a piece. Each gains the piece's operands, from `SRC` on.

    The offset in the value is divided by the piece's strides, from the largest down. Each quotient
    is the index of one of the piece's loops.
    """
    to, at, *others = move.origin
    nothing = (0,) * (len(piece.origin) - 1)
    loops = tuple([Loop(extent, strides + nothing) for extent, strides in move.loops])
    boxes = [Move(loops, (to, at - piece.origin[DST], *others, *piece.origin[SRC:]), 1)]
    for extent, strides in piece.loops:
        divided = _at_most(limit, (part for box in boxes for part in _divided(box, strides[DST])))
        inside = (part for box in divided for part in _clipped(box, -1, 0, extent, limit))
        boxes = [_advanced(box, strides[SRC:]) for box in _at_most(limit, inside)]
    return [part for box in boxes for part in _clipped(box, SRC, 0, 1, limit)]


def _clipped(move: Move, operand: int, low: int, high: int, limit: int) -> Iterator[Move]:
    for count, (is_inside, box) in enumerate(partition(move, operand, low, high, operand)):
        if count >= limit:
            raise _MustStoreError
        if is_inside:
            yield box


def _advanced(move: Move, strides: tuple[int, ...]) -> Move:
    """Drops the last operand, which counts turns of a loop with these strides for those before."""
    first = len(move.origin) - 1 - len(strides)

    def folded(values: tuple[int, ...]) -> tuple[int, ...]:
        pairs = zip(values[first:], strides, strict=False)
        return (*values[:first], *[value + values[-1] * stride for value, stride in pairs])

    loops = [Loop(extent, folded(own)) for extent, own in move.loops if extent > 1]
    return Move(tuple(loops), folded(move.origin), 1)


def _divided(move: Move, period: int) -> Iterator[Move]:
    """Boxes in which `SRC` is its remainder by `period`, and a new last operand is the quotient."""
    for at, loop in enumerate(move.loops):
        if rest := abs(loop.strides[SRC]) % period:
            turns = period // (gcd(rest, period) if period % rest else rest)
            if (
                turns < loop.extent
            ):  # The remainder repeats, so the repeats get a loop of their own.
                repeats, left = divmod(loop.extent, turns)
                halves = loop.scaled(repeats, turns), Loop(turns, loop.strides)
                loops = (*move.loops[:at], *halves, *move.loops[at + 1 :])
                yield from _divided(move._replace(loops=loops), period)
                if left:
                    yield from _divided(move.narrow(at, repeats * turns, loop.extent), period)
                return

    def split(values: tuple[int, ...], quotient: int) -> tuple[int, ...]:
        return values[DST], values[SRC] - quotient * period, *values[PARAMETERS:], quotient

    quotients = [s[SRC] // period if s[SRC] >= 0 else -(-s[SRC] // period) for _, s in move.loops]
    pairs = zip(move.loops, quotients, strict=True)
    loops = tuple([Loop(extent, split(strides, quotient)) for (extent, strides), quotient in pairs])
    whole = Move(loops, split(move.origin, move.origin[SRC] // period), 1)
    low, high = whole.reach(SRC)
    if high - low >= _SPARE_BOXES * period:
        raise _MustStoreError
    for carry in range(low // period, high // period + 1):
        for box in _clipped(whole, SRC, carry * period, (carry + 1) * period, _SPARE_BOXES):
            yield box._replace(origin=(*split(box.origin[:-1], carry)[:-1], box.origin[-1] + carry))


def _joined(move: Move, piece: Move, box: Move) -> Move:
    """The move that does both for a box from `_through`."""
    is_lookup, read = type(move.read) is Lookup, piece.read
    first = len(move.origin) + is_lookup  # Of the piece's operands.
    own = range(PARAMETERS, len(move.origin))
    taken = range(first, len(box.origin))
    if type(read) is Lookup or type(read) is Resample:
        if is_lookup or any(loop.spans_arrays for loop in box.loops):
            raise _MustStoreError
        count = read.operands if type(read) is Resample else 1
        order = [DST, *taken[:-count], *own, *taken[-count:]]
    elif type(move.read) is Lookup:
        box, lookup = _with_loops_as_digits(box, move.read, first)
        order = [DST, *taken, *(own[:-1] if piece.is_fill else own)]
        read = read or lookup
    else:
        order = [DST, *taken, *own]
    loops = [Loop(n, tuple([strides[at] for at in order])) for n, strides in box.loops if n > 1]
    origin = tuple([box.origin[at] for at in order])
    conversion = _one_after_another(piece.conversion, move.conversion)
    if type(read) is Constant and conversion and not conversion.parameters:
        read, conversion = _converted(read, conversion), None
    return Move(tuple(loops), origin, move.itemsize, read, conversion)


def _with_loops_as_digits(box: Move, lookup: Lookup, source: int) -> tuple[Move, Lookup]:
    """Undoes `_with_digits_as_loops`. Every pick must lie in the box, with the same parameters."""
    counter = source - 1
    picking = [loop for loop in box.loops if loop.strides[counter] and loop.extent > 1]
    picking.sort(key=lambda loop: -loop.strides[counter])
    if (
        prod([loop.extent for loop in picking]) != lookup.extent
        or any(any(loop.strides[source + 1 :]) for loop in picking)
        or any(loop.spans_arrays for loop in box.loops)
    ):
        raise _MustStoreError
    digits = tuple([Digit(extent, strides[source]) for extent, strides in picking])
    others = tuple([loop for loop in box.loops if not loop.strides[counter]])
    return box._replace(loops=others), lookup._replace(digits=digits or (Digit(1, 0),))


def _one_after_another(first: Conversion | None, second: Conversion | None) -> Conversion | None:
    if first is None or second is None:
        return first or second
    both = first.then(second)
    if not (first.is_generated and second.is_generated and both.is_generated and both.is_short):
        raise _MustStoreError
    return both if both.steps or both.src != both.dst else None


def _converted(constant: Constant, conversion: Conversion) -> Constant:
    value = np.frombuffer(constant.value, raw_dtype(conversion.src))
    result = np.empty(1, raw_dtype(conversion.dst))
    quietly(calculate_into, result, value, conversion.arithmetic, ())
    return Constant(result.tobytes())
