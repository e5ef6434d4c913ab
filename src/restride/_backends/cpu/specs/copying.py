"""The specs of the microkernels that rearrange elements. `schedule/tile.py` defines the terms."""

from enum import Enum
from math import prod

from restride._backends.cpu.code.processor import Processor
from restride._support.named_tuple import NamedTuple

from . import emitter

SPREAD_ELEMENTS = 64  # In a turn of a spread. This many fill whole vectors of any width.


class Bit(NamedTuple):
    """The binary digit with this `weight` in the index of one axis."""

    axis: int
    weight: int


class Axis(NamedTuple):
    """One axis of a tile. Each side's stride is compiled in, or is None if it comes at run time."""

    extent: int
    strides: tuple[int | None, int | None]


class Tile(NamedTuple):
    itemsize: int
    axes: tuple[Axis, ...]
    lane_bits: tuple[tuple[Bit, ...], tuple[Bit, ...]]  # For each side, the lowest bit first.
    wide_bits: tuple[Bit, ...]

    @property
    def nbytes(self) -> int:
        return self.itemsize * prod([axis.extent for axis in self.axes])

    def describe(self) -> str:
        shape = " x ".join(str(axis.extent) for axis in reversed(self.axes)) or "1"
        return f"tile {shape} of {self.itemsize}-byte elements"


class TileKernel(NamedTuple):
    """Moves one tile on each turn. Its run-time constants are both strides of each tile axis."""

    tile: Tile
    prefetch: bool
    unresolved: tuple[bool, ...]
    turns_span_arrays: bool
    claim: bool  # It prefetches the lines that it will write.

    def describe(self) -> str:
        return (
            self.tile.describe()
            + ", prefetch" * self.prefetch
            + ", prefetch for writing" * self.claim
        )

    def emit(self, cpu: Processor) -> str:
        return emitter("tile_kernel", self).emit(cpu)


class LinePrefetch(Enum):
    AT_ONCE = "prefetch"  # Every row on the turn that enters a line.
    IN_TURN = "prefetch of a few rows a turn"
    # Each row from end to end, in a few streams. The processor's own prefetcher follows only one
    # stream in a page, so it is of no help while several rows of a page are read side by side.
    ROW_BY_ROW = "prefetch row by row"


class LineKernel(NamedTuple):
    """Transposes and streams one tile on each turn of its loops.

    Its run-time constants are the stride between the tile's lines in the output, and then the
    offset of each of its rows in the source.
    """

    tile: Tile
    unresolved: tuple[bool, ...]
    prefetch: LinePrefetch

    def describe(self) -> str:
        return f"{self.tile.describe()}, streaming stores, {self.prefetch.value}"

    def emit(self, cpu: Processor) -> str:
        return emitter("line_kernel", self).emit(cpu)


class RowKernel(NamedTuple):
    """Copies one run on each turn. Its run-time constant is the length, at least `width` bytes."""

    width: int
    aligned: bool  # After one unaligned store, the others start at cache lines.
    stream: bool  # Whole lines bypass the cache.
    prefetch: bool
    unresolved: tuple[bool, ...]
    claim: bool  # It prefetches the lines that it will write.
    level: int = 2  # Of the cache into which it prefetches the source.
    # The runs continue each other in the output, so it streams the lines that they share too. The
    # processor gathers a line's pieces, and writes it to memory once.
    joins: bool = False

    def describe(self) -> str:
        return (
            f"rows, {self.width} bytes at a time"
            + ", streaming stores" * self.stream
            + ", joined" * self.joins
            + ", prefetch" * self.prefetch
            + ", prefetch for writing" * self.claim
        )

    def emit(self, cpu: Processor) -> str:
        return emitter("row_kernel", self).emit(cpu)


class SpreadKernel(NamedTuple):
    itemsize: int
    pitch: int
    prefetch: bool
    unresolved: tuple[bool, ...]

    def describe(self) -> str:
        return f"spread of {self.itemsize}-byte elements {self.pitch} bytes apart"

    def emit(self, cpu: Processor) -> str:
        return emitter("spread_kernel", self).emit(cpu)


class UnravelKernel(NamedTuple):
    """Copies a number of consecutive elements on each turn.

    Its operands are the destination, the count of elements, and the source's origin. Its run-time
    constants are that number, the destination's stride, the itemsize, the count of digits, and at
    least two digits as (extent, stride) pairs, innermost first.
    """

    contiguous: bool  # Both sides are contiguous along the innermost digit.
    known_itemsize: int | None
    unresolved: tuple[bool, ...] = (False, True, False)

    def describe(self) -> str:
        return "two odometers, " + ("runs of bytes" if self.contiguous else "single elements")

    def emit(self, cpu: Processor) -> str:
        return emitter("unravel_kernel", self).emit(cpu)
