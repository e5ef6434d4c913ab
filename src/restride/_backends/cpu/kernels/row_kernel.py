"""The row microkernel, which copies runs of bytes that are contiguous on both sides."""

from restride._backends.cpu.code.processor import Processor
from restride._backends.cpu.llvm.builder import Builder, Value, ValueLike, vector
from restride._backends.cpu.sizes import LANE, LINE
from restride._backends.cpu.specs.copying import RowKernel
from restride._ir.move import DST, SRC

from .frame import LoopFrame


def emit(cpu: Processor, kernel: RowKernel) -> str:
    frame = LoopFrame(kernel.unresolved)
    b, length = frame.b, frame.constant(0)
    kind = vector(kernel.width, "i8")
    with frame.places() as addresses:
        dst, src = (frame.real(side, addresses[side]) for side in (DST, SRC))
        coming = [frame.real(at, addresses[at] + frame.ahead[at]) for at in (DST, SRC)]

        def read(offset: ValueLike) -> Value:
            if kernel.prefetch:
                b.prefetch(coming[SRC] + offset, level=kernel.level)
            if kernel.claim:
                frame.claim(coming[DST] + offset, kernel.prefetch)
            return b.load(kind, src + offset)

        if kernel.prefetch:
            b.prefetch(coming[SRC] + (length - 1), level=kernel.level)
        head = -dst & (LINE - 1)
        if kernel.joins:
            b.prefetch(coming[SRC], level=kernel.level)
            tail = (dst + length) & (LINE - 1)
            _stream_short(b, dst, src, head)
            with b.loop(length - tail, head, LINE) as offset:
                b.stream(read(offset), dst + offset)
            _stream_short(b, dst + (length - tail), src + (length - tail), tail)
        elif kernel.stream:
            # A line that is shared with a neighbouring run must be read before it is written,
            # and a store that waits for that holds up the stores behind it.
            tail = (dst + length) & (LINE - 1)
            with b.when((head | tail).differs(0)):
                b.prefetch(coming[DST], write=True)
                b.prefetch(coming[DST] + (length - 1), write=True)
                copy_short(b, dst, src, head)
            with b.loop(length - tail, head, LINE) as offset:
                b.stream(read(offset), dst + offset)
            copy_short(b, dst + (length - tail), src + (length - tail), tail)
        else:
            last = length - kernel.width
            if kernel.aligned:
                b.store(read(0), dst)
            with b.loop(last, head if kernel.aligned else 0, kernel.width) as offset:
                b.store(read(offset), dst + offset)
            b.store(read(last), dst + last)
    return b.finish()


def _stream_short(b: Builder, dst: Value, src: Value, length: Value) -> None:
    """Emits a copy of fewer than 64 bytes, which is streamed if it is in whole, aligned lanes."""
    misfit = (dst | length) & (LANE - 1)
    with b.when(misfit.equals(0)), b.loop(length, 0, LANE) as offset:
        b.stream(b.load(vector(LANE, "i8"), src + offset), dst + offset)
    with b.when(misfit.differs(0)):
        copy_short(b, dst, src, length)


def copy_short(b: Builder, dst: Value, src: Value, length: Value) -> None:
    """Emits a copy of fewer than 64 bytes, as two loads and stores that may overlap."""
    done = b.label()
    b.jump_if(length.equals(0), done)
    for width in (32, 16, 8, 4, 2, 1):
        kind = vector(width, "i8") if width > 8 else f"i{8 * width}"
        with b.when(length >= width):
            for offset in (0, length - width):
                b.store(b.load(kind, src + offset), dst + offset)
            b.jump(done)
    b.place(done)


def copy_bytes(b: Builder, dst: Value, src: Value, length: Value) -> None:
    """Emits a copy of any number of bytes."""
    kind, last = vector(LINE, "i8"), length - LINE
    with b.when(last < 0):
        copy_short(b, dst, src, length)
    with b.when(last >= 0):
        with b.loop(last, 0, LINE) as offset:
            b.store(b.load(kind, src + offset), dst + offset)
        b.store(b.load(kind, src + last), dst + last)
