"""The line microkernel, which streams tiles of whole cache lines straight from registers.

`schedule/lines.py` decides which moves can use it.
"""

from restride._backends.cpu.code.processor import Processor
from restride._backends.cpu.llvm.builder import Value, ValueLike
from restride._backends.cpu.specs.copying import LineKernel
from restride._ir.move import DST, SRC

from .frame import LoopFrame
from .line_prefetch import LinePrefetcher
from .shuffle import TileEmitter


def emit(cpu: Processor, kernel: LineKernel) -> str:
    frame = LoopFrame(kernel.unresolved)
    b = frame.b
    body = TileEmitter(b, kernel.tile, cpu, b.stream)

    def source_row(first: Value, row: ValueLike) -> Value:
        return frame.real(SRC, first + frame.constant(row + 1))

    pitch = frame.constant(0)
    with frame.rows():
        prefetcher = LinePrefetcher(frame, kernel.tile, kernel.prefetch, source_row)
        with frame.turns() as distances:
            dst, src = (frame.starts[side] + distances[side] for side in (DST, SRC))
            prefetcher.emit_turn(src)
            body.emit(lambda row: dst + pitch * row[0], lambda row: source_row(src, row[1]))
    return b.finish()
