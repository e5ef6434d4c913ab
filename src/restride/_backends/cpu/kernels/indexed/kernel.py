"""The function that runs an indexed move. Extents and strides are read at run time."""

from restride._backends.cpu.code.processor import Processor
from restride._backends.cpu.llvm.builder import Value
from restride._backends.cpu.llvm.float_mode import default_float_mode
from restride._backends.cpu.sizes import LINE
from restride._backends.cpu.specs.indexed import TABLE_BYTES, IndexedKernel, Job
from restride._ir.indexed import INDEX
from restride._ir.move import DST, SRC

from .blocks import Block, Frame
from .movers import Segment, emit_mover
from .offsets import emit_offsets
from .panels import emit_panels
from .shuffle import emit_shuffles
from .stage import Stage


def emit(cpu: Processor, kernel: IndexedKernel) -> str:
    frame = Frame(kernel.offsets.digit_count)
    b = frame.b
    with default_float_mode(b, cpu), frame.blocks() as block:
        origin, run, inner, middle = block
        stage, first_row = None, middle.start
        if kernel.staged:
            start = origin[DST]
            for part in (run, inner, middle):
                start += part.start * part.strides[DST]
            stage = Stage(b, frame.scratch + TABLE_BYTES, start, kernel.staged)
        if kernel.shares_indices:
            emit_offsets(
                kernel.offsets, frame, inner, origin[INDEX], b.word(0), inner.extent, frame.scratch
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
    if cpu.is_x86:  # Streaming stores need a fence before other threads rely on them.
        b.intrinsic("void", "llvm.x86.sse.sfence")
    return b.finish()


def _emit_row(
    kernel: IndexedKernel,
    frame: Frame,
    cpu: Processor,
    block: Block,
    starts: list[Value],
    stage: Stage | None,
) -> None:
    b, inner, run, swept = frame.b, block.inner, block.run, frame.b.variable(0)
    with b.loop(inner.stop, inner.start, frame[Job.SEGMENT]) as start:
        stop, table = b.minimum(start + frame[Job.SEGMENT], inner.stop), frame.scratch
        if kernel.shares_indices:
            table += start * kernel.offsets.itemsize
        else:
            ahead = b.minimum(stop + frame[Job.AHEAD], inner.extent)
            at_zero = table - start * kernel.offsets.itemsize
            emit_offsets(kernel.offsets, frame, inner, starts[INDEX], start, ahead, at_zero)
        if kernel.sweeps:
            until = b.minimum(swept.get() + frame[Job.SWEEP_STEP], frame[Job.SWEEP_BYTES])
            with b.loop(until, swept.get(), LINE) as offset:
                b.prefetch(starts[SRC] + frame[Job.SWEEP_START] + offset, level=2)
            swept.set(until)
        dst = starts[DST] + start * inner.strides[DST]
        place = stage.place_of(dst) if stage else dst
        emit_mover(
            kernel.mover, frame, cpu, block, Segment(place, starts[SRC], table, stop - start)
        )
        if stage:
            last = starts[DST] + (stop - 1) * inner.strides[DST]
            stage.written(last + (run.stop - run.start) * run.strides[DST])
