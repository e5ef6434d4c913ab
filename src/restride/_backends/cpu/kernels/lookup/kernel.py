"""The microkernel that picks elements by their indices. It reads its loops at run time."""

from restride._backends.cpu.code.processor import Processor
from restride._backends.cpu.llvm.builder import Value
from restride._backends.cpu.sizes import LINE
from restride._backends.cpu.specs.lookup import INDEX, TABLE_BYTES, PickKernel
from restride._ir.move import DST, SRC

from .frame import Block, Frame
from .movers import Segment, emit_mover
from .offsets import emit_offsets
from .panels import emit_panels
from .shuffle import emit_shuffles
from .stage import Stage


def emit(cpu: Processor, kernel: PickKernel) -> str:
    frame = Frame(kernel.unresolved, kernel.offsets.digit_count)
    b = frame.b
    with frame.blocks() as block:
        origin, run, inner, middle = block
        stage, first_row = None, middle.start
        if kernel.staged:
            start = origin[DST]
            for part in (run, inner, middle):
                start += part.start * part.strides[DST]
            stage = Stage(b, frame.table + TABLE_BYTES, start, kernel.staged)
        if kernel.shares_indices:
            emit_offsets(
                kernel.offsets, frame, inner, origin[INDEX], b.word(0), inner.extent, frame.table
            )
        if kernel.shuffles:
            first_row = emit_shuffles(frame, cpu, block, kernel.shuffles, stage)
        if kernel.panels:
            first_row = emit_panels(kernel.panels, frame, cpu, block, kernel.offsets, stage)
        with b.loop(middle.stop, first_row) as row:
            starts = [
                origin[at] + row * middle.strides[at] + run.start * run.strides[at]
                for at in (DST, SRC, INDEX)
            ]
            _emit_row(kernel, frame, cpu, block, starts, stage)
        if stage:
            stage.finish()
    return b.finish()


def _emit_row(
    kernel: PickKernel,
    frame: Frame,
    cpu: Processor,
    block: Block,
    starts: list[Value],
    stage: Stage | None,
) -> None:
    b, inner, run, swept = frame.b, block.inner, block.run, frame.b.variable(0)
    with b.loop(inner.stop, inner.start, frame.words.segment) as start:
        stop, table = b.minimum(start + frame.words.segment, inner.stop), frame.table
        if kernel.shares_indices:
            table += start * kernel.offsets.itemsize
        else:
            ahead = b.minimum(stop + frame.words.ahead, inner.extent)
            at_zero = table - start * kernel.offsets.itemsize
            emit_offsets(kernel.offsets, frame, inner, starts[INDEX], start, ahead, at_zero)
        if kernel.sweeps:
            until = b.minimum(swept.get() + frame.words.sweep_step, frame.words.sweep_bytes)
            with b.loop(until, swept.get(), LINE) as offset:
                b.prefetch(starts[SRC] + frame.words.sweep_start + offset, level=2)
            swept.set(until)
        dst = starts[DST] + start * inner.strides[DST]
        place = stage.place_of(dst) if stage else dst
        emit_mover(
            kernel.mover, frame, cpu, block, Segment(place, starts[SRC], table, stop - start)
        )
        if stage:
            last = starts[DST] + (stop - 1) * inner.strides[DST]
            stage.written(last + (run.stop - run.start) * run.strides[DST])
