"""The one description of work: a move is a box of loops that copies between strided operands.

Every loop has one stride per *column*. Column `DST` and column `SRC` are addresses in the sense
of `view.py`. From `PARAMETERS` on come the addresses of a conversion's parameters, and last the
coordinates that `limits` bound. The moves of one program write disjoint parts of the output.
"""

from math import prod
from typing import NamedTuple

from .conversion import Conversion
from .view import BUFFER, View, split_address

DST, SRC, PARAMETERS = 0, 1, 2


class Loop(NamedTuple):
    extent: int
    strides: tuple[int, ...]

    @property
    def spans_arrays(self) -> bool:
        return max(map(abs, self.strides)) >= BUFFER

    def scaled(self, extent: int, step: int) -> "Loop":
        """`extent` turns, each of `step` turns of this loop."""
        return Loop(extent, tuple([stride * step for stride in self.strides]))


class Digit(NamedTuple):
    extent: int
    stride: int


class Unravel(NamedTuple):
    """A second odometer: turns a count of elements into an address. Outermost digit first."""

    origin: int
    digits: tuple[Digit, ...]


class Move(NamedTuple):
    """Copies `itemsize` bytes at each point of `loops`, which run outermost first.

    With `fill`, the source is those bytes and column `SRC` is zero. With `unravel`, column `SRC`
    counts elements in C order, and `unravel` says where they are.

    With `limits`, a source counts only where each of the last columns is from 0 up to its limit;
    elsewhere the value is `fill`. With `terms`, each element is the sum, in the order of those
    further loops, of the sources that count.
    """

    loops: tuple[Loop, ...]
    origin: tuple[int, ...]
    itemsize: int
    fill: bytes | None = None
    unravel: Unravel | None = None
    conversion: Conversion | None = None
    limits: tuple[int, ...] = ()
    reduce_loops: tuple[Loop, ...] = ()

    @staticmethod
    def between(dst: View, src: View, *others: View) -> "Move":
        """`dst[...] = src`, for views of one shape. `others` give further columns."""
        _, strides, _, origin = zip(dst, src, *others, strict=True)
        loops = tuple(map(Loop, dst.shape, zip(*strides, strict=True)))
        conversion = None if src.dtype == dst.dtype else Conversion(src.dtype, dst.dtype)
        return Move(loops, origin, dst.dtype.itemsize, None, None, conversion)

    @property
    def is_plain(self) -> bool:
        """Whether it only copies."""
        return self.fill is None and not (
            self.unravel or self.conversion or self.limits or self.reduce_loops
        )

    @property
    def is_fill(self) -> bool:
        return self.fill is not None and not self.limits

    @property
    def src_itemsize(self) -> int:
        return self.conversion.src.itemsize if self.conversion else self.itemsize

    @staticmethod
    def filling(dst: View, value: bytes) -> "Move":
        """`dst[...] = value`."""
        constant = View(dst.shape, (0,) * len(dst.shape), dst.dtype)
        return Move.between(dst, constant)._replace(fill=value)

    @property
    def nbytes(self) -> int:
        """The bytes written."""
        return prod([loop.extent for loop in self.loops]) * self.itemsize

    @property
    def nbytes_read(self) -> int:
        terms = prod([loop.extent for loop in self.reduce_loops])
        return self.nbytes // self.itemsize * self.src_itemsize * terms

    def reach(self, operand: int) -> tuple[int, int]:
        """The least and the greatest value that a column takes."""
        low = high = self.origin[operand]
        for extent, strides in self.loops:
            travel = (extent - 1) * strides[operand]
            low, high = low + min(travel, 0), high + max(travel, 0)
        return low, high

    def narrow(self, position: int, start: int, stop: int) -> "Move":
        """Keeps turns `start` to `stop` of one loop."""
        loop = self.loops[position]
        loops = list(self.loops)
        loops[position] = Loop(stop - start, loop.strides)
        return self._replace(loops=tuple(loops), origin=advance(self.origin, loop, start))

    def source_buffers(self) -> range:
        """The arrays that this move may read."""
        if self.is_fill:
            return range(0)
        low, high = (self.unravel.origin,) * 2 if self.unravel else self.reach(SRC)
        return range(split_address(low)[0], split_address(high)[0] + 1)


def advance(origin: tuple[int, ...], loop: Loop, turns: int) -> tuple[int, ...]:
    return tuple([at + turns * stride for at, stride in zip(origin, loop.strides, strict=True)])


def describe(move: Move) -> str:
    """One line for `explain`: each loop as `extent(dst stride, src stride)`."""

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
    if move.reduce_loops:
        notes.append(f"{prod(loop.extent for loop in move.reduce_loops)} terms")
    if move.limits:
        notes.append(f"within {move.limits}")
    return ", ".join(notes)
