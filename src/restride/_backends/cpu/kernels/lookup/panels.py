"""Picks the same columns from several long rows at once, as when channels are permuted.

A few rows are transposed into a *panel* in the scratch buffer, where each column is one 16-byte
lane. An index then loads its element of all those rows with one instruction, and a second
transposition turns the picked lanes back into rows. Both stay within lanes, so they are cheap on
every processor, and no gather instruction is needed.
"""

from collections.abc import Sequence

from restride._backends.cpu.code.processor import Processor
from restride._backends.cpu.llvm.builder import Builder, Value, lanes_of, vector
from restride._backends.cpu.sizes import LANE, LINE
from restride._backends.cpu.specs.lookup import Offsets, Panels
from restride._ir.move import DST, SRC

from .frame import Block, Frame
from .stage import Stage


def emit_panels(
    panels: Panels,
    frame: Frame,
    cpu: Processor,
    block: Block,
    offsets: Offsets,
    stage: Stage | None,
) -> Value:
    """Writes the block's whole panels, and gives the number of the first row that is left."""
    b, middle, table = frame.b, block.middle, frame.table
    panel = table + ((block.inner.extent * offsets.itemsize + (LINE - 1)) & -LINE)
    stop = middle.stop - ((middle.stop - middle.start) & (panels.rows - 1))
    with b.loop(stop, middle.start, panels.rows) as row:
        dst, src = (block.origin[at] + row * middle.strides[at] for at in (DST, SRC))
        _fill(panels, frame, cpu, block, src, panel)
        place = stage.place_of(dst) if stage else dst
        _pick(panels, frame, cpu, block, offsets, panel, (place, src))
        if stage:
            stage.written(dst + middle.strides[DST] * panels.rows)
    return stop


def _fill(
    panels: Panels, frame: Frame, cpu: Processor, block: Block, src: Value, panel: Value
) -> None:
    b, rows, pitch = frame.b, panels.rows, block.middle.strides[SRC]
    count, extent = cpu.isa.vector_bytes // panels.itemsize, frame.words.extent
    kind = vector(count, f"i{8 * panels.itemsize}")
    with b.loop(extent, 0, count) as position:
        first = b.minimum(position, extent - count)
        start = src + first * panels.itemsize
        if panels.prefetch:
            with b.when(position >= block.inner.extent):  # `_pick` asks for the rest.
                _prefetch(panels, b, start, pitch)
        loaded = [b.load(kind, start + pitch * row) for row in range(rows)]
        for at, columns in enumerate(_transposed(b, loaded)):
            for lane in range(0, count, rows):
                column = b.shuffle(columns, None, range(lane, lane + rows))
                b.store(column, panel + first * LANE + (lane + at) * LANE)


def _pick(
    panels: Panels,
    frame: Frame,
    cpu: Processor,
    block: Block,
    offsets: Offsets,
    panel: Value,
    starts: tuple[Value, Value],
) -> None:
    b, rows, (dst, src), picks = frame.b, panels.rows, starts, block.inner.extent
    count, kind = cpu.isa.vector_bytes // panels.itemsize, vector(rows, f"i{8 * panels.itemsize}")
    with b.loop(picks, 0, count) as position:
        first = b.minimum(position, picks - count)
        table, start = frame.table + first * offsets.itemsize, first * panels.itemsize

        def column(at: int, table: Value = table) -> Value:
            offset = b.load(offsets.kind, table + at * offsets.itemsize).cast("zext", "i64")
            return b.load(kind, panel + offset * rows)

        if panels.prefetch:
            _prefetch(panels, b, src + start, block.middle.strides[SRC])
        picked = [b.concatenate([*map(column, range(at, count, rows))]) for at in range(rows)]
        for row, values in enumerate(_transposed(b, picked)):
            b.store(values, dst + start + block.middle.strides[DST] * row)


def _prefetch(panels: Panels, b: Builder, start: Value, pitch: Value) -> None:
    for row in range(panels.rows):
        b.prefetch(start + pitch * (panels.prefetch * panels.rows + row), level=2)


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
