"""The move: a nest of loops that copies elements between strided operands.

Every operation is lowered to moves, and every back end runs only moves. An *operand* is a number
that changes linearly with the loop indices: it starts at its entry in `origin`, and each loop has
one stride for it. Operands `DST` and `SRC` are addresses, in the sense of `view.py`. From
`PARAMETERS` on come the addresses of a conversion's parameters, and last any coordinates that
`limits` bounds.

The moves of one call write disjoint parts of the output, so they can run in any order.
"""

from math import prod
from typing import NamedTuple

from .codes import Group
from .conversion import Conversion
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


class Unravel(NamedTuple):
    """Turns a count of elements into an address, by splitting it into digits, outermost first."""

    origin: int
    digits: tuple[Digit, ...]


class Lookup(NamedTuple):
    """Turns an index into an offset, by bringing it into range and splitting it into digits."""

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


class Move(NamedTuple):
    """Copies `itemsize` bytes at each point of `loops`, which are listed outermost first.

    The optional fields change where the value comes from:

    - `fill`: the value is these bytes, and operand `SRC` is zero.
    - `unravel`: operand `SRC` counts elements in C order, and `unravel` gives their addresses.
    - `conversion`: the source is converted, and `itemsize` is the size of the result.
    - `limits`: the last operands are coordinates, one for each limit. The source is read only where
      `0 <= coordinate < limit` holds for all of them. Elsewhere the value is `fill`.
    - `reduce_loops`: the value is the sum of the source over these further loops, in their order,
      leaving out any terms beyond the limits.
    - `lookup`: the third operand is the address of an index, whose offset is added to `SRC`. Such a
      move is the only one of its call, and back ends run it as `indexed.py` describes.
    - `group`: each point packs or unpacks a whole group of elements, and `itemsize` is the size of
      one word or element of the result.

    A conversion that calibrates takes the extremes over `reduce_loops`, in place of the sum.
    """

    loops: tuple[Loop, ...]
    origin: tuple[int, ...]
    itemsize: int
    fill: bytes | None = None
    unravel: Unravel | None = None
    conversion: Conversion | None = None
    limits: tuple[int, ...] = ()
    reduce_loops: tuple[Loop, ...] = ()
    lookup: Lookup | None = None
    group: Group | None = None

    @staticmethod
    def between(dst: View, src: View, *others: View) -> "Move":
        """Returns `dst[...] = src` for views of one shape. `others` become further operands."""
        _, strides, _, origin = zip(dst, src, *others, strict=True)
        loops = tuple(map(Loop, dst.shape, zip(*strides, strict=True)))
        conversion = None if src.dtype == dst.dtype else Conversion(src.dtype, dst.dtype)
        return Move(loops, origin, dst.dtype.itemsize, None, None, conversion)

    @property
    def is_plain(self) -> bool:
        """Whether the move only copies bytes between strided addresses."""
        return self.fill is None and not (
            self.unravel or self.conversion or self.limits or self.reduce_loops or self.lookup
        )

    @property
    def is_grouped(self) -> bool:
        """Whether it packs, unpacks or calibrates. Then so do all the moves of its call."""
        return bool(self.group or (self.conversion and self.conversion.calibration))

    @property
    def is_fill(self) -> bool:
        return self.fill is not None and not self.limits

    @property
    def src_itemsize(self) -> int:
        return self.conversion.src.itemsize if self.conversion else self.itemsize

    @staticmethod
    def filling(dst: View, value: bytes) -> "Move":
        """Returns `dst[...] = value`."""
        constant = View(dst.shape, (0,) * len(dst.shape), dst.dtype)
        return Move.between(dst, constant)._replace(fill=value)

    @property
    def nbytes(self) -> int:
        """The number of bytes written."""
        return prod([loop.extent for loop in self.loops]) * self.itemsize

    @property
    def nbytes_read(self) -> int:
        terms = prod([loop.extent for loop in self.reduce_loops])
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
        low, high = (self.unravel.origin,) * 2 if self.unravel else self.reach(SRC)
        return range(split_address(low)[0], split_address(high)[0] + 1)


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
    verb = "fill" if move.is_fill else "unravel" if move.unravel else "copy"
    notes = [f"{verb} {move.itemsize}-byte elements", f"loops {loops or 'none'}"]
    if move.conversion:
        notes.append(f"converting {move.conversion.describe()}")
    if move.group:
        notes.append(f"in groups of {len(move.group.fields)}")
    if move.lookup:
        dtype, mode, _ = move.lookup
        notes.append(f"picking from {move.lookup.extent} by {dtype} indices in {mode} mode")
    if move.reduce_loops:
        notes.append(f"{prod(loop.extent for loop in move.reduce_loops)} terms")
    if move.limits:
        notes.append(f"within {move.limits}")
    return ", ".join(notes)
