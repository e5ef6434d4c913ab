"""The line microkernel, which streams tiles of whole cache lines straight from registers.

`schedule/lines.py` decides which moves can use it.
"""

from typing import NamedTuple

from restride._backends.cpu.llvm.builder import Value
from restride._backends.cpu.llvm.processor import Processor
from restride._ir.move import DST, SRC

from .frame import LoopFrame
from .shuffle import Locate, TileEmitter
from .tile import Tile


class LineKernel(NamedTuple):
    """Transposes and streams one tile on each turn of its loops.

    Its run-time constants are the stride between the tile's lines in the output, and then the
    offset of each of its rows in the source.
    """

    tile: Tile
    unresolved: tuple[bool, ...]

    def describe(self) -> str:
        return f"{self.tile.describe()}, streaming stores, prefetch"

    def emit(self, cpu: Processor) -> str:
        frame = LoopFrame(self.unresolved)
        b = frame.b
        body = TileEmitter(b, self.tile, cpu, b.stream)

        def in_source(start: Value) -> Locate:
            return lambda row: frame.real(SRC, start + frame.constant(1 + row[1]))

        pitch = frame.constant(0)
        with frame.rows(), frame.turns() as distances:
            dst, src = (frame.starts[side] + distances[side] for side in (DST, SRC))
            with b.when(frame.enters_line()):
                coming = in_source(src + frame.prefetch_distance(SRC))
                for row in body.rows(SRC):
                    b.prefetch(coming(row), level=2)
            body.emit(lambda row: dst + pitch * row[0], in_source(src))
        return b.finish()
