"""What a schedule is made of.

A *task* visits equal *blocks* of one part of the output. For each block it runs its *steps* in
order. A step is one call of a compiled *kernel*, which repeats a small body (a tile, or a row of
bytes) over the block. Only the kernel is compiled; all extents and strides are data.
"""

from math import prod
from typing import NamedTuple, Protocol

from restride._backends.cpu.llvm.processor import Processor
from restride._ir.move import Loop
from restride._ir.view import BUFFER
from restride._support.integers import ceil_div

# Two more arrays, in slots below those of the call.
CONSTANTS = -BUFFER
SCRATCH = -2 * BUFFER


class Route(NamedTuple):
    """How a step's bytes travel."""

    vector_bytes: int
    prefetch: bool  # The source comes from memory.
    stream: bool  # The output goes to memory, past the cache.


class TiledLoop(NamedTuple):
    """Covers `extent` turns of a loop, `step` at a time.

    The last visit is moved back to end at the edge. It writes some elements a second time, with
    the same values, so every visit is whole and nothing outside the box is touched.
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
    """Where a step's operand is in the first block, and its stride on each sweep of the task."""

    origin: int
    strides: tuple[int, ...]


class Microkernel(Protocol):
    """A hashable description of the code, and nothing else."""

    @property
    def unresolved(self) -> tuple[bool, ...]:
        """For each operand, whether the kernel wants it as it is and not as a real address."""
        ...

    def emit(self, cpu: Processor) -> str: ...

    def describe(self) -> str: ...


class Pass(NamedTuple):
    """`loops` has the body's repeats, outermost first, and `steps` the turns that it covers."""

    microkernel: Microkernel
    cursors: tuple[Cursor, ...]
    loops: tuple[Loop, ...]
    tile_extents: tuple[int, ...]
    constants: tuple[int, ...]
    body_bytes: int
    once: bool = False  # It gives the same in every block, so it runs in the first of a series.

    def tiled_loops(self) -> list[TiledLoop]:
        return [
            TiledLoop(loop.extent, step)
            for loop, step in zip(self.loops, self.tile_extents, strict=True)
        ]


class BlockedNest(NamedTuple):
    tiled_loops: tuple[TiledLoop, ...]
    passes: tuple[Pass, ...]

    @property
    def blocks(self) -> int:
        return prod([tiled.visits for tiled in self.tiled_loops])
