"""The tile microkernel, which rearranges elements of up to 16 bytes with vector shuffles."""

from collections.abc import Callable

from restride._backends.cpu.code.processor import Processor
from restride._backends.cpu.llvm.builder import Value
from restride._backends.cpu.sizes import LINE
from restride._backends.cpu.specs.copying import TileKernel
from restride._ir.move import DST, SRC

from .frame import LoopFrame
from .shuffle import Locate, Row, TileEmitter, row_span


def emit(cpu: Processor, kernel: TileKernel) -> str:
    frame = LoopFrame(kernel.unresolved)
    b, body = frame.b, TileEmitter(frame.b, kernel.tile, cpu, frame.b.store)
    jumps = {
        (side, at, 1 << digit): frame.constant(2 * at + side) * (1 << digit)
        for side in (DST, SRC)
        for at, axis in enumerate(kernel.tile.axes)
        for digit in range((axis.extent - 1).bit_length())
    }

    def locator(side: int, start: Value) -> Locate:
        # Each row's address is one addition away from another row's. That keeps few offsets
        # live, so none is spilled to the stack.
        known = {(0,) * len(kernel.tile.axes): start}

        def address(row: Row) -> Value:
            if row not in known:
                at = next(at for at, index in enumerate(row) if index)
                weight = row[at] & -row[at]
                parent = (*row[:at], row[at] - weight, *row[at + 1 :])
                known[row] = address(parent) + jumps[side, at, weight]
            return known[row]

        return lambda row: frame.real(side, address(row))

    def row_locator(side: int, start: Value) -> Callable[[Value], Locate]:
        """Returns a function that locates the rows at a distance along the inner loop."""
        if kernel.unresolved[side] and not kernel.turns_span_arrays:
            # This looks the arrays up once, outside the inner loop.
            locate = locator(side, start)
            found = {row: locate(row) for row in body.rows(side)}
            return lambda distance: lambda row: found[row] + distance
        return lambda distance: locator(side, start + distance)

    def prefetch(locate: Locate, offsets: range) -> None:
        for row in body.rows(SRC):
            for offset in offsets:
                b.prefetch(locate(row) + offset, level=2)

    low, high = row_span(kernel.tile, SRC)
    with frame.rows():
        dst, src = (row_locator(side, frame.starts[side]) for side in (DST, SRC))
        coming = row_locator(SRC, frame.starts[SRC] + frame.ahead[SRC])
        with frame.turns() as distances:
            if kernel.prefetch:
                with b.when(frame.enters_line()):
                    here = distances[SRC]
                    later = (
                        coming(here)
                        if kernel.unresolved[SRC]
                        else src(here + frame.prefetch_distance(SRC))
                    )
                    prefetch(later, range(low, high, LINE))
            if kernel.claim:
                later = dst(distances[DST] + frame.prefetch_distance(DST))
                first, end = row_span(kernel.tile, DST)
                for row in body.rows(DST):
                    # The line that a row starts in has been claimed by the tile before it.
                    for offset in range(end - 1, first - 1, -LINE):
                        frame.claim(later(row) + offset, kernel.prefetch)
            body.emit(dst(distances[DST]), src(distances[SRC]))
        if kernel.prefetch:
            prefetch(coming(frame.last_distances()[SRC]), range(high - 1, high))
    return b.finish()
