"""Restates a move in the terms of one launch.

A device cannot use the imaginary addresses of `_ir/view.py`, can take only so many arrays in a
launch, and loads only aligned powers of two. So a move is split by arrays, each address becomes an
array number and a byte offset, and each element is cut into units that can be loaded.
"""

from collections.abc import Iterator, Sequence
from math import gcd
from typing import NamedTuple

from restride._ir.clip import clip_to_buffers
from restride._ir.move import (
    DST,
    PARAMETERS,
    SRC,
    Bounded,
    Constant,
    Digit,
    Loop,
    Move,
    Unravel,
    advance,
)
from restride._ir.simplify import simplify
from restride._ir.view import split_address

VECTOR = 16
SECTOR = 32  # The smallest unit that a GPU's memory can write without reading it first.
# The operands of a `DeviceMove`. `DST` and `SRC` are byte offsets, and operand `ARRAY + side` is
# the array number for that side. From `EXTRA` on come the parameters' offsets, and last the
# coordinates that `Move.limits` bounds or the element count of an unravel.
ARRAY, EXTRA = 2, 4

# The alignment of the outputs' addresses, up to a sector, and then that of the inputs' and of each
# parameter's, up to a vector.
Alignments = tuple[int, ...]


class DeviceMove(NamedTuple):
    """A move that has the operands described above, and elements whose size is a power of two."""

    move: Move
    # The call's buffer number for each array of the launch. Parameters come last.
    buffers: tuple[int, ...]
    alignments: Alignments
    digits: tuple[Digit, ...]  # For an unravel, these turn the last operand into a source offset.

    def spans_arrays(self, side: int) -> bool:
        return any(loop.strides[ARRAY + side] for loop in self.move.loops)

    def alignment_in(self, operand: int) -> int:
        """Returns the alignment that all elements of an operand share."""
        move = self.move
        strides = [loop.strides[operand] for loop in move.loops + move.reduce_loops]
        strides += [digit.stride for digit in self.digits if operand == SRC]
        own = self.alignments[operand if operand < ARRAY else operand - EXTRA + PARAMETERS]
        return alignment_of(own, move.origin[operand], *strides)


def alignment_of(*numbers: int) -> int:
    return gcd(VECTOR, *numbers)


def split_by_arrays(move: Move, most: int) -> Iterator[Move]:
    """Yields simplified parts of a move that each use at most `most` arrays on each side."""
    for side in (DST, SRC):
        low, high = (split_address(address)[0] for address in move.reach(side))
        if high - low >= most:
            for first in range(low, high + 1, most):
                for part in clip_to_buffers([move], side, range(first, first + most)):
                    yield from split_by_arrays(part, most)
            return
    yield simplify(move)


def prepare(move: Move, alignments: Alignments) -> Iterator[DeviceMove]:
    digits: tuple[Digit, ...] = ()
    if type(read := move.read) is Unravel:
        digits = read.digits
        loops = tuple(Loop(extent, (dst, 0, count)) for extent, (dst, count) in move.loops)
        origin = (move.origin[DST], read.origin, move.origin[SRC])
        move = move._replace(loops=loops, origin=origin, read=None)
    device_move = DeviceMove(*_with_array_operands(move), alignments, digits)
    if move.conversion:
        yield device_move
    else:
        unit = gcd(move.itemsize, device_move.alignment_in(DST), device_move.alignment_in(SRC))
        yield from (device_move._replace(move=part) for part in _in_units(device_move.move, unit))


def _with_array_operands(move: Move) -> tuple[Move, tuple[int, ...]]:
    def split(operands: Sequence[int], shifts: Sequence[int] = (0, 0)) -> tuple[int, ...]:
        (dst_buffer, dst), (src_buffer, src), *others = map(split_address, operands)
        return (
            dst,
            src,
            dst_buffer + shifts[DST],
            src_buffer + shifts[SRC],
            *(at for _, at in others),
        )

    buffers: list[int] = []
    shifts = [0, 0]
    for side in (DST,) if move.is_fill else (DST, SRC):
        low, high = (split_address(address)[0] for address in move.reach(side))
        shifts[side] = len(buffers) - low
        buffers += range(low, high + 1)
    parameters = len(move.conversion.parameters) if move.conversion else 0
    buffers += (split_address(address)[0] for address in move.origin[PARAMETERS:][:parameters])
    loops, reduce_loops = (
        tuple(Loop(n, split(s)) for n, s in nest) for nest in (move.loops, move.reduce_loops)
    )
    return move._replace(
        loops=loops, reduce_loops=reduce_loops, origin=split(move.origin, shifts)
    ), tuple(buffers)


def _in_units(move: Move, unit: int) -> Iterator[Move]:
    """Cuts each element into parts of `unit` bytes, with a new innermost loop over them.

    A fill whose parts differ becomes one move for each part instead.
    """
    count, fill = move.itemsize // unit, fill_of(move)
    strides = (unit, 0 if move.is_fill else unit, *[0] * (len(move.origin) - ARRAY))
    if fill is not None and fill != fill[:unit] * (len(fill) // unit):
        for at in range(count):
            piece = move._replace(
                origin=advance(move.origin, Loop(count, strides), at), itemsize=unit
            )
            yield _with_fill(piece, fill[at * unit :][:unit])
    else:
        inner = [Loop(count, strides)] if count > 1 else []
        move = move._replace(loops=(*move.loops, *inner), itemsize=unit)
        yield move if fill is None else _with_fill(move, fill[:unit])


def fill_of(move: Move) -> bytes | None:
    read = move.read
    return read.value if type(read) is Constant else read.fill if type(read) is Bounded else None


def _with_fill(move: Move, fill: bytes) -> Move:
    return move._replace(read=Bounded(move.limits, fill) if move.limits else Constant(fill))
