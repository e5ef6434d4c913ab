"""The line microkernel, which streams tiles of whole cache lines straight from registers.

`schedule/lines.py` decides which moves can use it.
"""

from typing import NamedTuple

from restride._backends.cpu.code.processor import Processor
from restride._backends.cpu.llvm.builder import Value, ValueLike
from restride._ir.move import DST, SRC

from .frame import LoopFrame
from .line_prefetch import LinePrefetch, LinePrefetcher
from .shuffle import TileEmitter
from .tile import Tile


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
        frame = LoopFrame(self.unresolved)
        b = frame.b
        body = TileEmitter(b, self.tile, cpu, b.stream)

        def source_row(first: Value, row: ValueLike) -> Value:
            return frame.real(SRC, first + frame.constant(row + 1))

        pitch = frame.constant(0)
        with frame.rows():
            prefetcher = LinePrefetcher(frame, self.tile, self.prefetch, source_row)
            with frame.turns() as distances:
                dst, src = (frame.starts[side] + distances[side] for side in (DST, SRC))
                prefetcher.emit_turn(src)
                body.emit(lambda row: dst + pitch * row[0], lambda row: source_row(src, row[1]))
        return b.finish()
