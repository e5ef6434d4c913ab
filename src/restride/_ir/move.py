"""The move: a nest of loops that copies elements between strided operands.

Every operation is lowered to moves, and every back end runs only moves. An *operand* is a number
that changes linearly with the loop indices: it starts at its entry in `origin`, and each loop has
one stride for it. Operands `DST` and `SRC` are addresses, in the sense of `view.py`. From
`PARAMETERS` on come the addresses of the conversion's parameters, and last the read's operands.

The moves of one call write disjoint parts of the output, so they can run in any order. No move
reads the output, so a back end may write an element twice, with the same value, to finish an edge.
"""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from .codes import Group
from .conversion import Conversion
from .resample import Resample
from .view import BUFFER, DType, View, split_address

DST, SRC, PARAMETERS = 0, 1, 2


class Loop(NamedTuple):
    extent: int
    strides: tuple[int, ...]

    @property
    def spans_arrays(self) -> bool:
        return max(map(abs, self.strides)) >= BUFFER

    def scaled(self, extent: int, step: int) -> "Loop":
        """Returns a loop of `extent` iterations that each advance by `step` of this loop's."""
        return Loop(extent, tuple([stride * step for stride in self.strides]))


class Digit(NamedTuple):
    extent: int
    stride: int


class Constant(NamedTuple):
    """Reads these bytes at every point. Operand `SRC` is zero."""

    value: bytes


class Bounded(NamedTuple):
    """Has one last operand for each limit, and reads `SRC` where all are from 0 up to their limits.

    Elsewhere the move writes `fill`, which is not converted. A sum leaves such a term out.
    """

    limits: tuple[int, ...]
    fill: bytes | None = None


class Unravel(NamedTuple):
    """Operand `SRC` counts elements. Its digits, outermost first, give the address to read."""

    origin: int
    digits: tuple[Digit, ...]


class Lookup(NamedTuple):
    """The last operand is the address of an index, whose offset is added to `SRC`.

    The index is brought into range and split into digits, so no value leads outside the source. In
    raise mode it is checked as well, and the move is then the only one of its call.
    """

    dtype: DType
    mode: str  # "raise", "wrap" or "clip", as in `np.take`.
    digits: tuple[Digit, ...]  # Outermost first. There are several only for a flattened view.

    @property
    def extent(self) -> int:
        return prod([digit.extent for digit in self.digits])

    def reach(self) -> tuple[int, int]:
        """Returns the least and the greatest offset."""
        travels = [(extent - 1) * stride for extent, stride in self.digits]
        return sum([min(n, 0) for n in travels]), sum([max(n, 0) for n in travels])


class Table(NamedTuple):
    """Reads arrays of different shapes, one for each turn of the first loop, and pads each.

    Each field but `fill` has a *column* for each further loop, with one entry for each array. An
    array covers `extents` turns from `starts`, and `fill`, which is not converted, is written
    elsewhere. Generated code reads the columns at run time, so new shapes need no new code.
    """

    extents: Sequence[Sequence[int]]
    strides: Sequence[Sequence[int]]  # They take the place of the loops' own strides for `SRC`.
    starts: Sequence[Sequence[int]]  # Empty if all are 0.
    fill: bytes


Read = Constant | Bounded | Unravel | Lookup | Table | Group | Resample


class Move(NamedTuple):
    """At each point of `loops`, outermost first, it reads a value, converts it and stores it.

    Without a `read`, the value is at the address `SRC`. `itemsize` is the size of what is stored.
    With `reduce_loops`, there is a value for each of their points, in order, and the conversion's
    first step sums those or finds their extremes.
    """

    loops: tuple[Loop, ...]
    origin: tuple[int, ...]
    itemsize: int
    read: Read | None = None
    conversion: Conversion | None = None
    reduce_loops: tuple[Loop, ...] = ()

    @staticmethod
    def between(dst: View, src: View, *others: View) -> "Move":
        """Returns `dst[...] = src` for views of one shape. `others` become further operands."""
        _, strides, _, origin = zip(dst, src, *others, strict=True)
        loops = tuple(map(Loop, dst.shape, zip(*strides, strict=True)))
        conversion = None if src.dtype == dst.dtype else Conversion(src.dtype, dst.dtype)
        return Move(loops, origin, dst.dtype.itemsize, None, conversion)

    @property
    def is_plain(self) -> bool:
        """Whether the move only copies bytes between strided addresses."""
        return not (self.read or self.conversion or self.reduce_loops)

    @property
    def is_grouped(self) -> bool:
        """Whether it packs, unpacks or calibrates. Then so do all the moves of its stage."""
        return type(self.read) is Group or bool(self.conversion and self.conversion.calibration)

    @property
    def is_fill(self) -> bool:
        return type(self.read) is Constant

    @property
    def limits(self) -> tuple[int, ...]:
        return self.read.limits if type(self.read) is Bounded else ()

    @property
    def src_itemsize(self) -> int:
        return self.conversion.src.itemsize if self.conversion else self.itemsize

    @staticmethod
    def filling(dst: View, value: bytes) -> "Move":
        """Returns `dst[...] = value`."""
        constant = View(dst.shape, (0,) * len(dst.shape), dst.dtype)
        return Move.between(dst, constant)._replace(read=Constant(value))

    @property
    def nbytes(self) -> int:
        """The number of bytes written."""
        return prod([loop.extent for loop in self.loops]) * self.itemsize

    @property
    def nbytes_read(self) -> int:
        terms = prod([loop.extent for loop in self.reduce_loops])
        if type(self.read) is Resample:
            terms = self.read.shrinkage()
        return self.nbytes // self.itemsize * self.src_itemsize * terms

    def reach(self, operand: int) -> tuple[int, int]:
        """Returns the least and the greatest value that an operand takes over `loops`."""
        low = high = self.origin[operand]
        for extent, strides in self.loops:
            travel = (extent - 1) * strides[operand]
            low, high = low + min(travel, 0), high + max(travel, 0)
        return low, high

    def narrow(self, position: int, start: int, stop: int) -> "Move":
        """Keeps only the indices from `start` up to `stop` of loop number `position`."""
        loop = self.loops[position]
        loops = list(self.loops)
        loops[position] = Loop(stop - start, loop.strides)
        return self._replace(loops=tuple(loops), origin=advance(self.origin, loop, start))

    def source_buffers(self) -> range:
        """Returns the numbers of the arrays that this move may read."""
        if self.is_fill:
            return range(0)
        low, high = (self.read.origin,) * 2 if type(self.read) is Unravel else self.reach(SRC)
        return range(split_address(low)[0], split_address(high)[0] + 1)


class Program(NamedTuple):
    """One pass over an output, and the earlier passes whose outputs it reads.

    Those outputs fill the buffers after the call's own arrays, in order.
    """

    moves: list[Move]
    earlier: tuple["Program", ...] = ()
    temporary: View | None = None  # What it writes, unless that is the call's output.
    step: str = ""  # The name of its last step, in a chain.

    def passes(self) -> list["Program"]:
        """All of them, in the order in which they run."""
        return [*[own for program in self.earlier for own in program.passes()], self]


def advance(origin: tuple[int, ...], loop: Loop, turns: int) -> tuple[int, ...]:
    return tuple([at + turns * stride for at, stride in zip(origin, loop.strides, strict=True)])


def describe(move: Move) -> str:
    """Returns one line for `explain`, with each loop as `extent(dst stride, src stride)`."""

    def stride_text(stride: int) -> str:
        buffers, offset = split_address(stride)
        return f"{buffers:+} array" if buffers else str(offset)

    loops = " x ".join(
        f"{loop.extent}({', '.join(map(stride_text, loop.strides))})" for loop in move.loops
    )
    verb = {Constant: "fill", Unravel: "unravel", Table: "pad"}.get(type(move.read), "copy")
    notes = [f"{verb} {move.itemsize}-byte elements", f"loops {loops or 'none'}"]
    if move.conversion:
        notes.append(f"converting {move.conversion.describe()}")
    if type(read := move.read) is Group:
        notes.append(f"in groups of {len(read.fields)}")
    if type(read) is Lookup:
        notes.append(f"picking from {read.extent} by {read.dtype} indices in {read.mode} mode")
    if type(read) is Resample:
        sizes = ", ".join(f"{axis.size} to {axis.resized}" for axis in read.images[0][:-1])
        others = f" and {len(read.images) - 1} more images" * (len(read.images) > 1)
        notes.append(f"resizing {sizes}{others} by {read.filter.name}")
    if move.reduce_loops:
        notes.append(f"{prod(loop.extent for loop in move.reduce_loops)} terms")
    if move.limits:
        notes.append(f"within {move.limits}")
    return ", ".join(notes)
