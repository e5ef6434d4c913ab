"""The kernel that spreads dense elements over a wider pitch, as RGB into RGBA.

It rewrites the bytes between them with what they were, so it is only for the scratch buffer.
"""

from typing import NamedTuple

from restride._backends.cpu.llvm.builder import vector
from restride._backends.cpu.llvm.processor import Processor
from restride._ir.move import DST, SRC

from .nest import Nest
from .steps import LINE
from .tile import LANE

ELEMENTS = 64  # At each turn. They fill whole vectors of any width.


class SpreadKernel(NamedTuple):
    itemsize: int
    pitch: int
    prefetch: bool
    unresolved: tuple[bool, ...]

    def describe(self) -> str:
        return f"spread of {self.itemsize}-byte elements {self.pitch} bytes apart"

    def emit(self, target: Processor) -> str:
        nest, width = Nest(self.unresolved), target.isa.vector_bytes
        b, length = nest.b, ELEMENTS * self.itemsize
        sources = [
            element * self.itemsize + byte if byte < self.itemsize else None
            for element in range(ELEMENTS)
            for byte in range(self.pitch)
        ]
        with nest.places() as places:
            dst, src = (nest.real(side, places[side]) for side in (DST, SRC))
            if self.prefetch:
                coming = nest.real(SRC, places[SRC] + nest.ahead[SRC])
                for line in range(0, length, LINE):
                    b.prefetch(coming + line)
            for start in range(0, len(sources), width):
                windows, picks = [], []
                for lane in range(0, width, LANE):
                    wanted = sources[start + lane :][:LANE]
                    first = min(at for at in (*wanted, length - LANE) if at is not None)
                    windows.append(b.load(vector(LANE, "i8"), src + first))
                    picks += [
                        width + lane + byte if at is None else lane + at - first
                        for byte, at in enumerate(wanted)
                    ]
                old = b.load(vector(width, "i8"), dst + start)
                b.store(b.shuffle(b.concatenate(windows), old, picks), dst + start)
        return b.finish()
