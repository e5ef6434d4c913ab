"""The spread microkernel, which copies dense elements to a wider pitch, as from RGB to RGBA.

It reads the bytes between the elements and writes them back unchanged. That is safe only in memory
that no other thread writes, so its destination must be the scratch buffer.
"""

from restride._backends.cpu.code.processor import Processor
from restride._backends.cpu.llvm.builder import vector
from restride._backends.cpu.sizes import LANE, LINE
from restride._backends.cpu.specs.copying import SPREAD_ELEMENTS, SpreadKernel
from restride._ir.move import DST, SRC

from .frame import LoopFrame


def emit(cpu: Processor, kernel: SpreadKernel) -> str:
    frame, width = LoopFrame(kernel.unresolved), cpu.isa.vector_bytes
    b, length = frame.b, SPREAD_ELEMENTS * kernel.itemsize
    sources = [
        element * kernel.itemsize + byte if byte < kernel.itemsize else None
        for element in range(SPREAD_ELEMENTS)
        for byte in range(kernel.pitch)
    ]
    with frame.places() as places:
        dst, src = (frame.real(side, places[side]) for side in (DST, SRC))
        if kernel.prefetch:
            coming = frame.real(SRC, places[SRC] + frame.ahead[SRC])
            for line in range(0, length, LINE):
                b.prefetch(coming + line, level=2)
        for start in range(0, len(sources), width):
            loads, picks = [], []
            for lane in range(0, width, LANE):
                wanted = sources[start + lane :][:LANE]
                first = min(at for at in (*wanted, length - LANE) if at is not None)
                loads.append(b.load(vector(LANE, "i8"), src + first))
                picks += [
                    width + lane + byte if at is None else lane + at - first
                    for byte, at in enumerate(wanted)
                ]
            old = b.load(vector(width, "i8"), dst + start)
            b.store(b.shuffle(b.concatenate(loads), old, picks), dst + start)
    return b.finish()
