"""Finds the extremes of a row of blocks, and stores what they give.

The blocks' peaks lie in the scratch buffer. So the source is read in its own order, a row through
all the blocks at a time, and the results are then worked out a vector at a time.
"""

from collections.abc import Sequence

from restride._backends.calibration import candidates, finish, peak_count, raised
from restride._backends.cpu.code.processor import Processor
from restride._backends.cpu.kernels.vectors import Vectors
from restride._backends.cpu.llvm.builder import Value, lanes_of, vector
from restride._backends.cpu.specs.grouped import MAX_SEARCHED_BLOCKS, SearchKernel
from restride._backends.number import Number
from restride._ir.move import DST, SRC

from .frame import Frame

_AHEAD, _RUN, _RUN_STRIDE, _ROWS, _ROW_STRIDE, _SHEETS, _LOOP_COUNT, _LOOPS = range(8)
_FLOAT = 4


def emit(cpu: Processor, kernel: SearchKernel) -> str:
    return _Emitter(kernel, cpu).emit()


class _Emitter:
    def __init__(self, kernel: SearchKernel, cpu: Processor) -> None:
        self._kernel, self._frame = kernel, Frame(kernel.unresolved)
        self._b, self._vectors = self._frame.b, Vectors(self._frame.b, cpu)
        self._constants = [self._frame.constant(at) for at in range(_LOOPS)]
        self._scratch = self._frame.scratch()
        self._peaks = range(peak_count(kernel.conversion))

    def _place(self, peak: int, block: Value) -> Value:
        return self._scratch + (block + peak * MAX_SEARCHED_BLOCKS) * _FLOAT

    def _kept(self, block: Value, lanes: int) -> list[Number]:
        loaded = [
            self._b.load(vector(lanes, "float"), self._place(at, block)) for at in self._peaks
        ]
        return list(map(self._vectors.number, loaded))

    def _keep(self, block: Value, peaks: Sequence[Value]) -> None:
        for at, peak in enumerate(peaks):
            self._b.store(peak, self._place(at, block))

    def _offered(self, first: Value, lanes: int, stride: Value) -> list[Number]:
        access, size = self._kernel.accesses[SRC], self._kernel.conversion.src.itemsize
        self._vectors.prefetch(access, lanes * size, first + self._constants[_AHEAD])
        bits = self._vectors.load(access, size, lanes, first, stride)
        return candidates(self._kernel.conversion, bits)

    def _greatest(self, peak: Value) -> Number:
        number, conversion = self._vectors.number, self._kernel.conversion
        while half := lanes_of(peak.type)[0] // 2:
            low, high = (self._b.shuffle(peak, None, range(at, at + half)) for at in (0, half))
            peak = raised(conversion, [number(high)], [number(low)])[0].value
        return number(peak)

    def _search_run(self, first: Value) -> list[Number]:
        b, lanes, stride = self._b, self._kernel.run_lanes, self._constants[_RUN_STRIDE]
        peaks = [b.variable(b.constant("0.0", vector(lanes, "float"))) for _ in self._peaks]
        with self._frame.steps(lanes, self._constants[_RUN]) as term:
            offered = self._offered(first + term * stride, lanes, stride)
            so_far = [self._vectors.number(peak.get()) for peak in peaks]
            for peak, higher in zip(
                peaks, raised(self._kernel.conversion, so_far, offered), strict=True
            ):
                peak.set(higher.value)
        return [self._greatest(peak.get()) for peak in peaks]

    def _search_row(self, start: Value) -> None:
        lanes, stride = (
            1 if self._kernel.run_lanes else self._kernel.turns,
            self._frame.strides[SRC],
        )
        with self._frame.steps(lanes) as block:
            first = start + block * stride
            if self._kernel.run_lanes:
                offered = self._search_run(first)
            else:
                offered = self._offered(first, lanes, stride)
            higher = raised(self._kernel.conversion, self._kept(block, lanes), offered)
            self._keep(block, [peak.value for peak in higher])

    def _sheet_offset(self, sheet: Value) -> Value:
        b, rest, offset = self._b, self._b.variable(sheet), self._b.variable(0)
        with b.loop(self._constants[_LOOP_COUNT]) as loop:
            extent, stride = (self._frame.constant(loop * 2 + (_LOOPS + at)) for at in (0, 1))
            offset.set(offset.get() + rest.get() % extent * stride)
            rest.set(rest.get() // extent)
        return offset.get()

    def emit(self) -> str:
        b, frame, (conversion, _, lanes, accesses, _) = self._b, self._frame, self._kernel
        with frame.places() as starts:
            with frame.steps(lanes) as block:
                self._keep(block, [b.constant("0.0", vector(lanes, "float"))] * len(self._peaks))
            with b.loop(self._constants[_SHEETS]) as sheet:
                start = starts[SRC] + self._sheet_offset(sheet)
                with b.loop(self._constants[_ROWS]) as row:
                    self._search_row(start + row * self._constants[_ROW_STRIDE])
            with frame.steps(lanes) as block:
                result, stride = finish(conversion, self._kept(block, lanes)), frame.strides[DST]
                self._vectors.store(
                    accesses[DST], result.value, starts[DST] + block * stride, stride
                )
        return b.finish()
