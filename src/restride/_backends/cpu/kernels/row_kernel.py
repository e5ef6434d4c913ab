"""The row microkernel, which copies runs of bytes that are contiguous on both sides."""

from restride._backends.cpu.code.processor import Processor
from restride._backends.cpu.llvm.builder import Value
from restride._backends.cpu.specs.copying import RowKernel
from restride._ir.move import DST, SRC

from .frame import LoopFrame
from .line_writer import LineWriter


def emit(cpu: Processor, kernel: RowKernel) -> str:
    frame = LoopFrame(kernel.unresolved)
    b, length = frame.b, frame.constant(0)
    with frame.places() as addresses:
        dst, src = (frame.real(side, addresses[side]) for side in (DST, SRC))
        coming = [frame.real(at, addresses[at] + frame.ahead[at]) for at in (DST, SRC)]

        def prefetch(offset: Value) -> None:
            if kernel.prefetch:
                b.prefetch(coming[SRC] + offset, level=kernel.level)
            if kernel.claim:
                frame.claim(coming[DST] + offset, kernel.prefetch)

        def claim_ends() -> None:
            b.prefetch(coming[DST], write=True)
            b.prefetch(coming[DST] + (length - 1), write=True)

        if kernel.prefetch:
            b.prefetch(coming[SRC] + (length - 1), level=kernel.level)
        writer = LineWriter(dst, length, src.__add__, prefetch)
        if kernel.joins:
            b.prefetch(coming[SRC], level=kernel.level)
            writer.stream(joins=True)
        elif kernel.stream:
            writer.stream(claim=claim_ends)
        else:
            writer.store(kernel.width, kernel.aligned)
    return b.finish()
