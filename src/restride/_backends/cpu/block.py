"""One block of a move, and the steps that copy it."""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

from restride._backends.blocking import source_order
from restride._backends.powers import floor_power_of_two
from restride._core.moves import DST, SRC, Digit, Loop, Move, Unravel, advance
from restride._core.simplify import simplify
from restride._core.view import SLOT

from .line_kernel import LineKernel
from .row_kernel import RowKernel
from .spread_kernel import ELEMENTS, SpreadKernel
from .steps import LINE, Operand, Step
from .tile import LANE, choose_tile, line_tile
from .tile_kernel import TileKernel
from .unravel_kernel import UnravelKernel

# From this length a row is worth one more store to align the others.
_ALIGNED_ROW = 256
# A streaming kernel looks ahead by rows of its table, so it lists up to this many one by one.
LISTED_ROWS = 1024


class Block(NamedTuple):
    """The first block of a task, and for each column its strides from block to block."""

    move: Move
    travel: tuple[tuple[int, ...], ...]

    def operands(self) -> tuple[Operand, ...]:
        return tuple(map(Operand, self.move.origin, self.travel))

    def rerouted(self, column: int, origin: int, strides: Sequence[int]) -> "Block":
        """The block with one column at a fixed place, such as the scratch buffer."""

        def put(values: tuple[int, ...], value: int) -> tuple[int, ...]:
            return (*values[:column], value, *values[column + 1 :])

        move, travel = self.move, list(self.travel)
        loops = [Loop(n, put(old, new)) for (n, old), new in zip(move.loops, strides, strict=True)]
        travel[column] = (0,) * len(travel[column])
        move = move._replace(loops=tuple(loops), origin=put(move.origin, origin))
        return Block(move, tuple(travel))

    def simplified(self) -> "Block":
        return Block(simplify(self.move), self.travel)

    def without_unit_loops(self) -> "Block":
        loops = tuple(loop for loop in self.move.loops if loop.extent > 1)
        return Block(self.move._replace(loops=loops), self.travel)

    def columns(self, *kept: int) -> "Block":
        def pick(values: tuple[Any, ...]) -> tuple[Any, ...]:
            return tuple([values[at] for at in kept])

        loops = tuple([Loop(extent, pick(strides)) for extent, strides in self.move.loops])
        return Block(Move(loops, pick(self.move.origin), self.move.itemsize), pick(self.travel))


def dst_run(move: Move) -> tuple[int, int]:
    """The bytes that a simplified move writes in a row, and how many loops make them up."""
    run, count = move.itemsize, 0
    for extent, strides in reversed(move.loops):
        if strides[DST] != run:
            break
        run, count = run * extent, count + 1
    return run, count


def spans_arrays(move: Move) -> tuple[bool, ...]:
    spans = [False] * len(move.origin)
    for _, strides in move.loops:
        for column, stride in enumerate(strides):
            spans[column] |= abs(stride) >= SLOT
    return tuple(spans)


def copy_step(block: Block, vector_bytes: int, *, prefetch: bool, stream: bool = False) -> Step:
    """Copies a simplified block, in the order of its source."""
    if block.move.itemsize > LANE:
        return _row_step(block, prefetch, stream)
    loops = block.move.loops
    by_src = source_order(loops)
    # From memory, few rows at once are read fastest; in the cache, whole lines are written fastest.
    tile, positions = choose_tile(loops, by_src, block.move.itemsize, vector_bytes, not prefetch)
    covered = {at: axis.extent for at, axis in zip(positions, tile.axes, strict=True)}
    order = [at for at in reversed(by_src) if covered.get(at) != loops[at].extent]
    turns_span_arrays = bool(order) and loops[order[-1]].spans_arrays
    return Step(
        TileKernel(tile, prefetch, spans_arrays(block.move), turns_span_arrays),
        block.operands(),
        tuple([loops[at] for at in order]),
        tuple([covered.get(at, 1) for at in order]),
        tuple([stride for at in positions for stride in loops[at].strides]),
        tile.nbytes,
    )


def line_step(block: Block, rows: Sequence[int], vector_bytes: int) -> Step:
    """Streams a block of `Lines`, in the order of its source."""
    move = block.move
    loops = [move.loops[at] for at in reversed(source_order(move.loops))]
    pitch, src_stride = loops[-1].strides
    tile = line_tile(move.itemsize, src_stride, vector_bytes)
    unresolved = spans_arrays(move)[SRC] or max(map(abs, rows)) >= SLOT // 2
    steps = (*[1] * (len(loops) - 1), tile.axes[0].extent)
    kernel = LineKernel(tile, (False, unresolved))
    return Step(kernel, block.operands(), tuple(loops), steps, (pitch, *rows), tile.nbytes)


def _row_step(block: Block, prefetch: bool, stream: bool) -> Step:
    length, loops = block.move.itemsize, list(block.move.loops)
    if not stream:
        loops = [loops[at] for at in reversed(source_order(loops))]
    elif prod([loop.extent for loop in loops]) <= LISTED_ROWS:
        loops.append(Loop(1, (0, 0)))
    width = min(floor_power_of_two(length), LINE)
    stream = stream and width == LINE
    aligned = stream or length >= _ALIGNED_ROW
    kernel = RowKernel(width, aligned, stream, prefetch, spans_arrays(block.move))
    return Step(kernel, block.operands(), tuple(loops), (1,) * len(loops), (length,), length)


def spread_step(block: Block, prefetch: bool) -> Step | None:
    """A faster copy into scratch, for dense elements that go there at a small pitch."""
    move = block.move
    if move.conversion or move.unravel or not move.loops:
        return None
    extent, (pitch, stride) = move.loops[-1]
    if extent < ELEMENTS or not stride == move.itemsize < pitch <= LANE:
        return None
    kernel = SpreadKernel(move.itemsize, pitch, prefetch, spans_arrays(move))
    steps = (*[1] * (len(move.loops) - 1), ELEMENTS)
    return Step(kernel, block.operands(), move.loops, steps, (), ELEMENTS * move.itemsize)


def unravel_step(block: Block, unravel: Unravel) -> Step:
    move = block.move
    loops, origin, size = list(move.loops), move.origin, move.itemsize
    along = next((loop for loop in loops if abs(loop.strides[SRC]) == 1), None)
    if along is None:
        along = Loop(1, (size, 1))
    else:
        loops.remove(along)
    if along.strides[SRC] < 0:
        origin, along = advance(origin, along, along.extent - 1), along.scaled(along.extent, -1)
    digits = [*reversed(unravel.digits), Digit(1, 0), Digit(1, 0)][: max(len(unravel.digits), 2)]
    contiguous = along.strides[DST] == size == digits[0].stride
    known = size if size in (1, 2, 4, 8, 16) and not contiguous else None
    source = Operand(unravel.origin, (0,) * len(block.travel[DST]))
    return Step(
        UnravelKernel(contiguous, known),
        (*map(Operand, origin, block.travel), source),
        tuple(Loop(extent, (*strides, 0)) for extent, strides in loops),
        (1,) * len(loops),
        (along.extent, along.strides[DST], size, len(digits), *(n for d in digits for n in d)),
        along.extent * size,
    )
