"""Cuts a move into equal blocks."""

from collections.abc import Sequence
from itertools import takewhile
from math import prod
from typing import Any

from restride._backends.blocking import BlockGoal, choose_block, source_order
from restride._backends.cpu import tuning
from restride._backends.cpu.sizes import LINE
from restride._ir.move import DST, SRC, Lookup, Loop, Move
from restride._ir.simplify import simplify
from restride._ir.view import BUFFER
from restride._support.named_tuple import NamedTuple

from .passes import Cursor, TiledLoop


class Block(NamedTuple):
    """The first block of a nest, and in `travel` each operand's strides along the nest's loops."""

    move: Move
    travel: tuple[tuple[int, ...], ...]

    def cursors(self) -> tuple[Cursor, ...]:
        return tuple(map(Cursor, self.move.origin, self.travel))

    def redirected(self, operand: int, origin: int, strides: Sequence[int]) -> "Block":
        """Returns the block with one operand at a fixed address, such as in the scratch buffer."""

        def put(values: tuple[int, ...], value: int) -> tuple[int, ...]:
            return (*values[:operand], value, *values[operand + 1 :])

        move, travel = self.move, list(self.travel)
        loops = [Loop(n, put(old, new)) for (n, old), new in zip(move.loops, strides, strict=True)]
        travel[operand] = (0,) * len(travel[operand])
        move = move._replace(loops=tuple(loops), origin=put(move.origin, origin))
        return Block(move, tuple(travel))

    def simplified(self) -> "Block":
        return Block(simplify(self.move), self.travel)

    def without_unit_loops(self) -> "Block":
        loops = tuple(loop for loop in self.move.loops if loop.extent > 1)
        return Block(self.move._replace(loops=loops), self.travel)

    def only_operands(self, *kept: int) -> "Block":
        """Returns a plain copy between the operands with these numbers."""

        def pick(values: tuple[Any, ...]) -> tuple[Any, ...]:
            return tuple([values[at] for at in kept])

        loops = tuple([Loop(extent, pick(strides)) for extent, strides in self.move.loops])
        return Block(Move(loops, pick(self.move.origin), self.move.itemsize), pick(self.travel))


def cut(
    move: Move, itemsize: int, goal: BlockGoal, follows_output: bool = False
) -> tuple[tuple[TiledLoop, ...], Block]:
    """Returns the loops from block to block, and the first block."""
    loops, as_read = move.loops, loops_as_read(move)
    by_src = source_order(as_read)
    extents = choose_block(as_read, by_src, itemsize, goal)
    # Blocks usually follow the source, because loads wait for memory and streaming stores do not.
    # In the output's order, each thread writes one range of it, and so has its lines to itself.
    nesting = range(len(loops)) if follows_output else reversed(by_src)
    outer = [at for at in nesting if extents[at] < loops[at].extent]
    # Blocks that read the same source come together, so that it is still in the cache.
    outer.sort(key=lambda at: as_read[at].strides[SRC] == 0)
    return cut_at(move, extents, outer)


def cut_at(
    move: Move, extents: Sequence[int], outer: Sequence[int] | None = None
) -> tuple[tuple[TiledLoop, ...], Block]:
    """`cut`, into blocks of these extents. `outer` may reorder the loops that they cut."""
    loops = move.loops
    if outer is None:
        outer = [at for at, loop in enumerate(loops) if extents[at] < loop.extent]
    inner = [Loop(n, loop.strides) for loop, n in zip(loops, extents, strict=True) if n > 1]
    tiled_loops = tuple([TiledLoop(loops[at].extent, extents[at]) for at in outer])
    travel = tuple(zip(*[loops[at].strides for at in outer], strict=True))
    return tiled_loops, Block(move._replace(loops=tuple(inner)), travel or ((),) * len(move.origin))


def has_long_picks(move: Move, lookup: Lookup) -> bool:
    """Whether each index of a simplified move gives enough output to have blocks of its own."""
    inside = takewhile(lambda loop: not loop.strides[-1], reversed(move.loops))
    nbytes = move.itemsize * prod([loop.extent for loop in inside])
    return nbytes >= tuning.MIN_BYTES_OF_ONE_INDEX and abs(lookup.digits[-1].stride) >= LINE


def loops_as_read(move: Move) -> Sequence[Loop]:
    """Returns the loops as if each index were one more than the one before it.

    A loop has only one turn if a block must not hold several of its indices.
    """
    if type(lookup := move.read) is not Lookup:
        return move.loops
    pitch = abs(lookup.digits[-1].stride) or move.src_itemsize
    is_held = has_long_picks(move, lookup)
    return [
        Loop(1 if is_held else extent, (strides[DST], abs(strides[SRC]) + pitch))
        if strides[-1]
        else Loop(extent, strides)
        for extent, strides in move.loops
    ]


def dst_run(move: Move) -> tuple[int, int]:
    """Returns the length of a simplified move's output runs, and how many loops make up a run."""
    run, count = move.itemsize, 0
    for extent, strides in reversed(move.loops):
        if strides[DST] != run:
            break
        run, count = run * extent, count + 1
    return run, count


def spans_arrays(move: Move) -> tuple[bool, ...]:
    """Returns, for each operand, whether any loop takes it from one array to another."""
    spans = [False] * len(move.origin)
    for _, strides in move.loops:
        for operand, stride in enumerate(strides):
            spans[operand] |= abs(stride) >= BUFFER
    return tuple(spans)
