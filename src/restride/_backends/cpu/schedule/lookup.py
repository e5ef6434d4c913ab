"""Follows a block's indices in one pass, so that the later passes have an ordinary strided source.

If the block has one index, the pass only finds the address that it points to. Otherwise the pass
copies what the indices pick to the scratch buffer, in the source's order.
"""

from collections.abc import Sequence

from restride._backends.blocking import source_order
from restride._backends.cpu.specs.lookup import INDEX
from restride._backends.cpu.specs.words import PICKED
from restride._ir.clip import without_last_operands
from restride._ir.move import DST, SRC, Lookup

from .block import Block, loops_as_read
from .passes import MemoryUse, Pass, TiledLoop
from .picking import address_pass, staging_pass
from .scratch import Scratch


def lookup_pass(
    block: Block, tiled_loops: Sequence[TiledLoop], scratch: Scratch, memory_use: MemoryUse
) -> tuple[Pass, Block, MemoryUse]:
    """Returns the pass, the block that is then left to write, and how that should use memory."""
    move, lookup = block.move, block.move.read
    assert type(lookup) is Lookup
    if any(loop.strides[INDEX] for loop in move.loops):
        origin, strides = _place(block, scratch)
        copy = block.only_operands(DST, SRC, INDEX).redirected(DST, origin, strides)
        loops = tuple([loop for loop in copy.move.loops if loop.strides[DST]])
        copy = copy._replace(move=copy.move._replace(loops=loops, itemsize=move.src_itemsize))
        pass_ = staging_pass(copy, lookup, tiled_loops, scratch, memory_use.cpu)
        memory_use = memory_use._replace(prefetch=False)
    else:
        origin, strides = PICKED, [loop.strides[SRC] for loop in move.loops]
        pass_ = address_pass(block, lookup)
    move, travel = block.redirected(SRC, origin, strides)
    return pass_, Block(without_last_operands(move, 1)._replace(read=None), travel[:-1]), memory_use


def _place(block: Block, scratch: Scratch) -> tuple[int, list[int]]:
    """Reserves dense room for the picked elements. A reversed row stays so, to be copied whole."""
    loops, as_read = block.move.loops, loops_as_read(block.move)
    strides, size, first = [0] * len(loops), block.move.src_itemsize, 0
    for at in source_order(as_read):
        if stride := as_read[at].strides[SRC]:
            strides[at] = size if stride > 0 else -size
            first += (loops[at].extent - 1) * size if stride < 0 else 0
            size *= loops[at].extent
    return scratch.reserve(size) + first, strides
