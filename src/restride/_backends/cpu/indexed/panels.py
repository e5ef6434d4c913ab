"""Picks the same columns from several long rows at once, as when channels are permuted.

A few rows are transposed into a *panel* in the scratch buffer, where each column is one 16-byte
lane. An index then loads its element of all those rows with one instruction, and a second
transposition turns the picked lanes back into rows. Both stay within lanes, so they are cheap on
every processor, and no gather instruction is needed.
"""

from collections.abc import Sequence
from typing import NamedTuple

from restride._backends.cpu.code.processor import Processor
from restride._backends.cpu.llvm.builder import Builder, Value, lanes_of, vector
from restride._backends.cpu.sizes import LANE, LINE
from restride._ir.move import DST, SRC

from .blocks import Block, Frame, Job
from .offsets import Offsets
from .stage import Stage


class Panels(NamedTuple):
    itemsize: int
    prefetch: int  # How many panels ahead, or 0.

    @property
    def rows(self) -> int:
        return LANE // self.itemsize

    def emit(
        self, frame: Frame, cpu: Processor, block: Block, offsets: Offsets, stage: Stage | None
    ) -> Value:
        """Writes the block's whole panels, and gives the number of the first row that is left."""
        b, middle, table = frame.b, block.middle, frame.scratch
        panel = table + ((block.inner.extent * offsets.itemsize + (LINE - 1)) & -LINE)
        stop = middle.stop - ((middle.stop - middle.start) & (self.rows - 1))
        with b.loop(stop, middle.start, self.rows) as row:
            dst, src = (block.origin[at] + row * middle.strides[at] for at in (DST, SRC))
            self._fill(frame, cpu, block, src, panel)
            place = stage.place_of(dst) if stage else dst
            self._pick(frame, cpu, block, offsets, panel, (place, src))
            if stage:
                stage.written(dst + middle.strides[DST] * self.rows)
        return stop

    def _fill(self, frame: Frame, cpu: Processor, block: Block, src: Value, panel: Value) -> None:
        b, rows, pitch = frame.b, self.rows, block.middle.strides[SRC]
        count, extent = cpu.isa.vector_bytes // self.itemsize, frame[Job.EXTENT]
        kind = vector(count, f"i{8 * self.itemsize}")
        with b.loop(extent, 0, count) as position:
            first = b.minimum(position, extent - count)
            start = src + first * self.itemsize
            if self.prefetch:
                with b.when(position >= block.inner.extent):  # `_pick` asks for the rest.
                    self._prefetch(b, start, pitch)
            loaded = [b.load(kind, start + pitch * row) for row in range(rows)]
            for at, columns in enumerate(_transposed(b, loaded)):
                for lane in range(0, count, rows):
                    column = b.shuffle(columns, None, range(lane, lane + rows))
                    b.store(column, panel + first * LANE + (lane + at) * LANE)

    def _pick(
        self,
        frame: Frame,
        cpu: Processor,
        block: Block,
        offsets: Offsets,
        panel: Value,
        starts: tuple[Value, Value],
    ) -> None:
        b, rows, (dst, src), picks = frame.b, self.rows, starts, block.inner.extent
        count, kind = cpu.isa.vector_bytes // self.itemsize, vector(rows, f"i{8 * self.itemsize}")
        with b.loop(picks, 0, count) as position:
            first = b.minimum(position, picks - count)
            table, start = frame.scratch + first * offsets.itemsize, first * self.itemsize

            def column(at: int, table: Value = table) -> Value:
                offset = b.load(offsets.kind, table + at * offsets.itemsize).cast("zext", "i64")
                return b.load(kind, panel + offset * rows)

            if self.prefetch:
                self._prefetch(b, src + start, block.middle.strides[SRC])
            picked = [b.concatenate([*map(column, range(at, count, rows))]) for at in range(rows)]
            for row, values in enumerate(_transposed(b, picked)):
                b.store(values, dst + start + block.middle.strides[DST] * row)

    def _prefetch(self, b: Builder, start: Value, pitch: Value) -> None:
        for row in range(self.rows):
            b.prefetch(start + pitch * (self.prefetch * self.rows + row), level=2)


def _transposed(b: Builder, vectors: Sequence[Value]) -> Sequence[Value]:
    """Transposes the square that the vectors form in each lane, by interleaving them in rounds."""
    side, count = len(vectors), lanes_of(vectors[0].type)[0]
    half = side // 2
    low = [
        lane + at + other
        for lane in range(0, count, side)
        for at in range(half)
        for other in (0, count)
    ]
    for _ in range(side.bit_length() - 1):
        vectors = [
            b.shuffle(vectors[at], vectors[at + half], [pick + shift for pick in low])
            for at in range(half)
            for shift in (0, half)
        ]
    return vectors
