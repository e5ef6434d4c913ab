"""The parts that a CPU schedule is made of.

A `BlockedNest` is a loop nest that cuts one part of the output into equal *blocks*, which threads
claim. For each block it runs its passes in order. A `Pass` is one call of a `Microkernel`, which
repeats a small body, such as a tile or a run of bytes, over the block. A `Cursor` tells the pass
where one of its operands is in each block.

Only microkernels are compiled. Everything else here is data that they read at run time.
"""

from collections.abc import Hashable
from math import prod
from typing import Protocol

from restride._backends.cpu import tuning
from restride._backends.cpu.code.processor import Processor
from restride._ir.move import Loop
from restride._support.integers import ceil_div
from restride._support.named_tuple import NamedTuple


class MemoryUse(NamedTuple):
    """How a pass should access memory."""

    cpu: Processor
    prefetch: bool  # The source is not expected to be in the cache.
    stream: bool  # Stores bypass the cache.
    # An ordinary store waits for its line, and holds up all later stores. To *claim* the output's
    # lines is to prefetch them.
    claim: bool
    follows_output: bool  # A block's loops are nested as in the output, and not as in the source.
    # A Xeon's core has few requests to memory under way at once. So that it never runs out of them,
    # a *steady* pass mixes its reads evenly with its streamed stores.
    steady: bool = False


class TiledLoop(NamedTuple):
    """A loop over `extent` indices that handles `step` of them on each visit.

    If `step` does not divide `extent`, the last visit is moved back to end at the edge. It then
    writes some elements a second time, with the same values. So every visit is whole, and none
    touches memory outside the move.
    """

    extent: int
    step: int

    @property
    def visits(self) -> int:
        return ceil_div(self.extent, self.step)

    @property
    def last(self) -> int:
        return self.extent - self.step


class Cursor(NamedTuple):
    """An operand's address in the first block, and its stride along each loop of the nest."""

    origin: int
    strides: tuple[int, ...]


class Microkernel(Hashable, Protocol):
    """A hashable description of one compiled function. It holds only what is compiled in."""

    @property
    def unresolved(self) -> tuple[bool, ...]:
        """For each operand, whether the microkernel looks up its real addresses itself.

        It must do so when its loops cross from one array to another. Otherwise the driver looks the
        address up, once for each block.
        """
        ...

    def emit(self, cpu: Processor) -> str: ...

    def describe(self) -> str: ...


class Pass(NamedTuple):
    """One call of a microkernel on a block.

    `loops` repeat the body, outermost first, and `tile_extents` says how many indices of each loop
    one body covers. `constants` are further numbers, whose meaning each microkernel defines.
    `body_bytes` is the data that one body handles, and sets the prefetch distance.
    """

    microkernel: Microkernel
    cursors: tuple[Cursor, ...]
    loops: tuple[Loop, ...]
    tile_extents: tuple[int, ...]
    constants: tuple[int, ...]
    body_bytes: int
    once: bool = False  # The pass is loop-invariant, so it runs once per claimed chunk of blocks.
    is_cached: bool = False  # What it prefetches is near, so it need not look as far ahead.

    def tiled_loops(self) -> list[TiledLoop]:
        return [
            TiledLoop(loop.extent, step)
            for loop, step in zip(self.loops, self.tile_extents, strict=True)
        ]


class BlockedNest(NamedTuple):
    """The loops from block to block, outermost first, and the passes that write each block."""

    tiled_loops: tuple[TiledLoop, ...]
    passes: tuple[Pass, ...]

    @property
    def blocks(self) -> int:
        return prod([tiled.visits for tiled in self.tiled_loops])


class Schedule(NamedTuple):
    """Everything that is decided about some moves before any code is compiled."""

    nests: list[BlockedNest]
    constants: bytes  # The values that fills copy from, or the tables of arrays.


def listed_one_by_one(loops: list[Loop], operand_count: int) -> list[Loop]:
    """Adds an inner loop of one turn, so that the table lists all the loops, if they fit in it."""
    if prod([loop.extent for loop in loops]) > tuning.MAX_LISTED_ROWS:
        return loops
    return [*loops, Loop(1, (0,) * operand_count)]
