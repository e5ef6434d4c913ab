"""Restates a move in the terms of one launch.

A device cannot use the imaginary addresses of `_ir/view.py`, can take only so many arrays in a
launch, and loads only aligned powers of two. So a move is split by arrays, each address becomes an
array number and a byte offset, and each element is cut into units that can be loaded.
"""

from collections.abc import Iterator, Sequence
from math import gcd
from operator import add
from typing import NamedTuple

from restride._ir.clip import clip_to_buffers
from restride._ir.move import (
    DST,
    SRC,
    Bounded,
    Constant,
    Digit,
    Lookup,
    Loop,
    Move,
    Unravel,
    advance,
)
from restride._ir.resample import Resample
from restride._ir.simplify import simplify
from restride._ir.view import split_address

VECTOR = 16
SECTOR = 32  # The smallest unit that a GPU's memory can write without reading it first.
# The operands of a `DeviceMove`. `DST` and `SRC` are byte offsets, and operand `ARRAY + side` is
# the array number for that side. From `EXTRA` on come the parameters' offsets, and last the
# coordinates that `Move.limits` bounds, the element count of an unravel, the offset of an index, or
# the operands of a `Resample`.
ARRAY, EXTRA, INDEX = 2, 4, -1
# An executable supplies these buffers itself: memory that one launch writes for the next, a table,
# and a flag for the host and for the device.
SCRATCH, TABLE, HOST_FLAG, FLAG = -4, -3, -2, -1

# The alignment of each buffer's address, up to a sector for an output and a vector for the others.
# If it is empty, all are as aligned as new arrays.
Alignments = tuple[int, ...]


class DeviceMove(NamedTuple):
    """A move that has the operands described above, and elements whose size is a power of two."""

    move: Move
    buffers: tuple[int, ...]  # The call's buffer number for each array of the launch.
    alignments: Sequence[int] = ()  # For each operand that is an offset, what is known of its base.
    first_extra: int = 0  # The array of operand `EXTRA`. Those of later operands follow it.

    @property
    def lookup(self) -> Lookup | None:
        return self.move.read if type(self.move.read) is Lookup else None

    @property
    def parameter_sizes(self) -> list[tuple[int, int]]:
        """The operand of each parameter, and the size of its elements."""
        dtypes = self.move.conversion.parameters if self.move.conversion else []
        return [(operand, dtype.itemsize) for operand, dtype in enumerate(dtypes, EXTRA)]

    @property
    def outer_count(self) -> int:
        """How many loops there are down to the innermost one that moves an index."""
        loops = self.move.loops if self.lookup else ()
        return max([at + 1 for at, loop in enumerate(loops) if loop.strides[INDEX]], default=0)

    def spans_arrays(self, side: int) -> bool:
        return any(loop.strides[ARRAY + side] for loop in self.move.loops)

    def alignment_in(self, operand: int) -> int:
        """Returns the alignment that all elements of an operand share."""
        strides = [loop.strides[operand] for loop in self.move.loops + self.move.reduce_loops]
        return gcd(VECTOR, self.alignments[operand], self.move.origin[operand], *strides)

    def contiguous_width(self, operand: int, size: int) -> int:
        """Returns the widest aligned access, in bytes, that the innermost loop allows."""
        move = self.move
        if not move.loops or move.loops[-1].strides[operand] != size:
            return gcd(size, self.alignment_in(operand))
        rows = move._replace(loops=move.loops[:-1])
        return gcd(self._replace(move=rows).alignment_in(operand), move.loops[-1].extent * size)


def split_by_arrays(move: Move, most: int) -> Iterator[Move]:
    """Yields simplified parts of a move that use at most `most` arrays on each side.

    Each further operand stays in one array.
    """
    for operand in range(len(move.origin)):
        buffers, step = _buffers_of(move, operand), most if operand in (DST, SRC) else 1
        if len(buffers) > step:
            for first in buffers[::step]:
                for part in clip_to_buffers([move], operand, range(first, first + step)):
                    yield from split_by_arrays(part, most)
            return
    yield simplify(move)


def _buffers_of(move: Move, operand: int) -> range:
    low, high = move.reach(operand)
    return range(split_address(low)[0], split_address(high)[0] + 1)


def prepare(move: Move, alignments: Alignments) -> Iterator[DeviceMove]:
    loops, size = move.loops, move.itemsize
    row = (size, size, 0)  # A lookup's row becomes one element, so that short ones are gathered.
    if type(read := move.read) is Unravel:
        loops = tuple(Loop(n, (dst, 0, *others, count)) for n, (dst, count, *others) in loops)
        dst, count, *others = move.origin
        move = move._replace(loops=loops, origin=(dst, read.origin, *others, count))
    elif type(read) is Lookup and not move.conversion and loops and loops[-1].strides == row:
        move = move._replace(loops=loops[:-1], itemsize=size * loops[-1].extent)
    device_move = _with_array_operands(move, alignments)
    if move.conversion:
        yield device_move
    else:
        unit = gcd(move.itemsize, device_move.alignment_in(DST), device_move.alignment_in(SRC))
        unit = read.dtype.itemsize if type(read) is Resample else unit  # It reads whole numbers.
        yield from (device_move._replace(move=part) for part in _in_units(device_move.move, unit))


def _with_array_operands(move: Move, alignments: Alignments) -> DeviceMove:
    def split(operands: Sequence[int], shifts: Sequence[int] = (0, 0)) -> tuple[int, ...]:
        arrays, offsets = zip(*map(split_address, operands), strict=True)
        return (*offsets[:ARRAY], *map(add, arrays, shifts), *offsets[ARRAY:])

    def shared(buffers: Sequence[int], most: int = VECTOR) -> int:
        return gcd(most, *[alignments[buffer] for buffer in buffers if alignments])

    dsts, srcs = _buffers_of(move, DST), range(0) if move.is_fill else _buffers_of(move, SRC)
    count = len(move.conversion.parameters if move.conversion else ()) + (type(move.read) is Lookup)
    extras = [split_address(address)[0] for address in move.origin[ARRAY:][:count]]
    # Digits move the source by any multiple of their strides.
    src_alignment = gcd(shared(srcs), *[digit.stride for digit in digits_of(move)])
    loops, reduce_loops = (
        tuple(Loop(n, split(s)) for n, s in nest) for nest in (move.loops, move.reduce_loops)
    )
    origin = split(move.origin, (-dsts[0], len(dsts) - srcs[0] if srcs else 0))
    return DeviceMove(
        move._replace(loops=loops, reduce_loops=reduce_loops, origin=origin),
        (*dsts, *srcs, *extras),
        (shared(dsts, SECTOR), src_alignment, 0, 0, *[shared([buffer]) for buffer in extras]),
        len(dsts) + len(srcs),
    )


def digits_of(move: Move) -> tuple[Digit, ...]:
    return move.read.digits if isinstance(move.read, (Unravel, Lookup)) else ()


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
