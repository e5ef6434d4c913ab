"""Picks from several short rows at once with a byte shuffle, as when channels are reordered."""

from restride._backends.cpu.code.processor import Processor
from restride._backends.cpu.llvm.builder import Value, vector
from restride._backends.cpu.sizes import LINE, WORD_BYTES
from restride._ir.move import DST, SRC

from .frame import Block, Frame
from .stage import Stage

_TURNS_BETWEEN_DRAINS = 32


def emit_shuffles(
    frame: Frame, cpu: Processor, block: Block, width: int, stage: Stage | None
) -> Value:
    """Writes the block's first rows, and gives the number of the first one that is left.

    A shuffle reads and writes a whole vector, of which the next one writes the end again. So the
    last few rows are left to a mover, which touches nothing beyond them.
    """
    b, middle = frame.b, block.middle
    if width == LINE:
        b.attributes = '"target-features"="+avx512vbmi"'
    kind, rows = vector(width, "i8"), frame.words.shuffled_rows
    name = "llvm.x86.avx512.permvar.qi.512" if width == LINE else "llvm.x86.ssse3.pshuf.b.128"
    name = name if cpu.is_x86 else "llvm.aarch64.neon.tbl1.v16i8"
    mask = _mask(frame, block, frame.table, width)
    limit, row = middle.stop - frame.words.unshuffled_rows, b.variable(middle.start)
    with b.loop(limit, middle.start, rows * _TURNS_BETWEEN_DRAINS) as first:
        dst = stage.place_of(block.origin[DST]) if stage else block.origin[DST]
        with b.loop(b.minimum(first + rows * _TURNS_BETWEEN_DRAINS, limit), first, rows) as at:
            loaded = b.load(kind, block.origin[SRC] + at * middle.strides[SRC])
            b.store(b.intrinsic(kind, name, loaded, mask), dst + at * middle.strides[DST])
            row.set(at + rows)
        if stage:
            stage.written(block.origin[DST] + row.get() * middle.strides[DST])
    return row.get()


def _mask(frame: Frame, block: Block, table: Value, width: int) -> Value:
    """For each byte of some rows of the output, its place in as many rows of the source."""
    b, kind, size = frame.b, vector(width, "i8"), frame.words.itemsize
    mask = b.buffer(width // WORD_BYTES)
    b.store(b.constant(0, kind), mask)
    with b.loop(frame.words.shuffled_rows) as row, b.loop(block.inner.extent) as at:
        place = mask + row * block.middle.strides[DST] + at * size
        source = row * block.middle.strides[SRC] + b.field(table, at)
        with b.loop(size) as byte:
            b.store((source + byte).cast("trunc", "i8"), place + byte)
    return b.load(kind, mask)
