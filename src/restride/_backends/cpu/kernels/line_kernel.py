"""The kernel that streams tiles of whole lines from registers. `lines.py` says when it can."""

from typing import NamedTuple

from restride._backends.cpu.llvm.builder import Value
from restride._backends.cpu.llvm.processor import Processor
from restride._ir.move import DST, SRC

from .nest import Nest
from .shuffle import Locate, TileEmitter
from .tile import Tile


class LineKernel(NamedTuple):
    """Its constants are the stride between lines, and the offset of each row of the source."""

    tile: Tile
    unresolved: tuple[bool, ...]

    def describe(self) -> str:
        return f"{self.tile.describe()}, streaming stores, prefetch"

    def emit(self, target: Processor) -> str:
        nest = Nest(self.unresolved)
        b = nest.b
        body = TileEmitter(b, self.tile, target, b.stream)

        def in_source(start: Value) -> Locate:
            return lambda row: nest.real(SRC, start + nest.constant(1 + row[1]))

        pitch = nest.constant(0)
        with nest.rows(), nest.turns() as distances:
            dst, src = (nest.starts[side] + distances[side] for side in (DST, SRC))
            with b.when(nest.enters_line()):
                coming = in_source(src + nest.prefetch_distance())
                for row in body.rows(SRC):
                    b.prefetch(coming(row))
            body.emit(lambda row: dst + pitch * row[0], in_source(src))
        return b.finish()
