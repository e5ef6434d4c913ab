"""The function that runs an indexed move. Extents and strides are read at run time."""

from typing import NamedTuple

from restride._backends.cpu.code.processor import Processor
from restride._backends.cpu.llvm.builder import Value
from restride._backends.cpu.llvm.float_mode import default_float_mode
from restride._backends.cpu.sizes import LINE, SCRATCH_BYTES
from restride._ir.indexed import INDEX
from restride._ir.move import DST, SRC

from .blocks import Block, Frame, Job
from .movers import Mover, Segment
from .offsets import Offsets
from .panels import Panels
from .shuffle import emit_shuffles
from .stage import Stage

# The table comes first in the scratch buffer. The stage is set off from it by half a page, so that
# loads from one are not mistaken for stores to the other.
TABLE_BYTES = SCRATCH_BYTES // 2 + 2048
STAGE_BYTES = SCRATCH_BYTES - TABLE_BYTES


class IndexedKernel(NamedTuple):
    offsets: Offsets
    mover: Mover
    shares_indices: bool  # A block has the whole inner loop, and one table for all its rows.
    shuffles: int  # The bytes that one shuffle rearranges, or 0 if it uses none.
    panels: Panels | None
    sweeps: bool  # It prefetches all of a coming row of the middle loop.
    staged: int  # The bytes that are collected before they are streamed, or 0 for direct stores.

    def describe(self) -> str:
        return (
            "byte shuffles, and " * bool(self.shuffles)
            + (f"panels of {self.panels.rows} rows, and " if self.panels else "")
            + self.mover.describe()
            + ", one table of offsets a block" * self.shares_indices
            + ", prefetch of coming rows" * self.sweeps
            + ", staged for streaming stores" * bool(self.staged)
        )

    def emit(self, cpu: Processor) -> str:
        frame = Frame(self.offsets.digit_count)
        b = frame.b
        with default_float_mode(b, cpu), frame.blocks() as block:
            origin, run, inner, middle = block
            stage, first_row = None, middle.start
            if self.staged:
                start = origin[DST]
                for part in (run, inner, middle):
                    start += part.start * part.strides[DST]
                stage = Stage(b, frame.scratch + TABLE_BYTES, start, self.staged)
            if self.shares_indices:
                self.offsets.emit(
                    frame, inner, origin[INDEX], b.word(0), inner.extent, frame.scratch
                )
            if self.shuffles:
                first_row = emit_shuffles(frame, cpu, block, self.shuffles, stage)
            if self.panels:
                first_row = self.panels.emit(frame, cpu, block, self.offsets, stage)
            with b.loop(middle.stop, first_row) as row:
                starts = [
                    origin[at] + row * middle.strides[at] + run.start * run.strides[at]
                    for at in (DST, SRC, INDEX)
                ]
                self._emit_row(frame, cpu, block, starts, stage)
            if stage:
                stage.finish()
        if cpu.is_x86:  # Streaming stores need a fence before other threads rely on them.
            b.intrinsic("void", "llvm.x86.sse.sfence")
        return b.finish()

    def _emit_row(
        self, frame: Frame, cpu: Processor, block: Block, starts: list[Value], stage: Stage | None
    ) -> None:
        b, inner, run, swept = frame.b, block.inner, block.run, frame.b.variable(0)
        with b.loop(inner.stop, inner.start, frame[Job.SEGMENT]) as start:
            stop, table = b.minimum(start + frame[Job.SEGMENT], inner.stop), frame.scratch
            if self.shares_indices:
                table += start * self.offsets.itemsize
            else:
                ahead = b.minimum(stop + frame[Job.AHEAD], inner.extent)
                at_zero = table - start * self.offsets.itemsize
                self.offsets.emit(frame, inner, starts[INDEX], start, ahead, at_zero)
            if self.sweeps:
                until = b.minimum(swept.get() + frame[Job.SWEEP_STEP], frame[Job.SWEEP_BYTES])
                with b.loop(until, swept.get(), LINE) as offset:
                    b.prefetch(starts[SRC] + frame[Job.SWEEP_START] + offset, level=2)
                swept.set(until)
            dst = starts[DST] + start * inner.strides[DST]
            place = stage.place_of(dst) if stage else dst
            self.mover.emit(frame, cpu, block, Segment(place, starts[SRC], table, stop - start))
            if stage:
                last = starts[DST] + (stop - 1) * inner.strides[DST]
                stage.written(last + (run.stop - run.start) * run.strides[DST])
