"""The movers, each of which writes one segment of the output through its table of offsets."""

from typing import NamedTuple

from restride._backends.cpu.code.processor import Processor
from restride._backends.cpu.kernels.line_writer import LineWriter, copy_bytes
from restride._backends.cpu.kernels.vectors import Vectors
from restride._backends.cpu.llvm.builder import Value, vector
from restride._backends.cpu.sizes import LINE, WORD_BYTES
from restride._backends.cpu.specs.lookup import Gather, LongRows, Mover, Runs, ShortRows
from restride._ir.move import DST, SRC

from .frame import Block, Frame, in_vectors


class Segment(NamedTuple):
    dst: Value  # Where its first element goes, which may be in the scratch buffer.
    src: Value  # What the offsets are added to.
    table: Value
    length: Value  # In indices.


def _rows(frame: Frame, block: Block, segment: Segment, at: Value) -> tuple[Value, Value, Value]:
    """The addresses of one index's output and input, and of the input to prefetch."""
    here, coming = (frame.b.field(segment.table, n) for n in (at, at + frame.words.ahead))
    return segment.dst + at * block.inner.strides[DST], segment.src + here, segment.src + coming


def _emit_gather(gather: Gather, frame: Frame, cpu: Processor, segment: Segment) -> None:
    b, size = frame.b, gather.conversion.dst.itemsize if gather.conversion else gather.itemsize
    for at, lanes in in_vectors(b, b.word(0), segment.length, gather.lanes):
        if lanes == 1:
            offset = b.load("i32", segment.table + at * 4).cast("sext", "i64")
            bits = b.load(vector(1, f"i{8 * gather.itemsize}"), segment.src + offset)
        else:
            offsets = b.load(vector(lanes, "i32"), segment.table + at * 4)
            bits = _gathered(gather, frame, segment.src, offsets)
        b.store(Vectors(b, cpu).converted(gather.conversion, bits), segment.dst + at * size)


def _gathered(gather: Gather, frame: Frame, src: Value, offsets: Value) -> Value:
    b, lanes, starts = frame.b, gather.lanes, offsets
    if gather.itemsize < 4:  # The instruction reads four bytes, which must end within the row.
        starts = b.minimum(offsets, b.splat(frame.words.last_word.cast("trunc", "i32"), lanes))
    element = f"i{8 * max(gather.itemsize, 4)}"
    kind = vector(lanes, element)
    places = b.emit(vector(lanes, "ptr"), f"getelementptr i8, {b.pointer(src)}, {starts}")
    options = b.constant(1, "i32"), b.constant(1, vector(lanes, "i1")), b.constant(0, kind)
    words = b.intrinsic(kind, f"llvm.masked.gather.v{lanes}{element}.v{lanes}p0", places, *options)
    if gather.itemsize >= 4:
        return words
    shifted = words >> ((offsets - starts) << 3)
    return shifted.cast("trunc", vector(lanes, f"i{8 * gather.itemsize}"))


def _emit_short_rows(rows: ShortRows, frame: Frame, block: Block, segment: Segment) -> None:
    b, length = frame.b, frame.words.itemsize
    kind = vector(rows.width, "i8") if rows.width > WORD_BYTES else f"i{8 * rows.width}"
    starts = [b.word(0)] if rows.is_exact else [b.word(0), length - rows.width]
    with b.loop(segment.length) as at:
        dst, src, coming = _rows(frame, block, segment, at)
        if rows.prefetch:
            b.prefetch(coming, level=2)
            if rows.width == LINE and not rows.is_exact:
                b.prefetch(coming + LINE, level=2)
            if rows.width > WORD_BYTES or not rows.is_exact:  # It may end in another line.
                b.prefetch(coming + (length - 1), level=2)
        for start in starts:
            b.store(b.load(kind, src + start), dst + start)


def _emit_long_rows(rows: LongRows, frame: Frame, block: Block, segment: Segment) -> None:
    b, length = frame.b, block.run.stop - block.run.start
    with b.loop(segment.length) as at:
        dst, src, coming = _rows(frame, block, segment, at)

        def prefetch(offset: Value) -> None:
            if rows.prefetch:
                b.prefetch(coming + offset + (LINE - 1), level=2)

        if rows.prefetch:
            b.prefetch(coming, level=2)
            if rows.stream:  # The tail is then copied with no prefetch.
                b.prefetch(coming + (length - 1), level=2)
        writer = LineWriter(dst, length, src.__add__, prefetch)
        writer.write(rows.stream, lambda: b.prefetch(dst + (length - 1), write=True))


def _emit_runs(runs: Runs, frame: Frame, cpu: Processor, block: Block, segment: Segment) -> None:
    b, run = frame.b, block.run
    with b.loop(segment.length) as row:
        dst, src, coming = _rows(frame, block, segment, row)
        for at, lanes in in_vectors(b, b.word(0), run.stop - run.start, runs.lanes):
            to, distance = dst + at * run.strides[DST], at * run.strides[SRC]
            for line in range(0, max(lanes * runs.itemsize, 1) * runs.prefetch, LINE):
                b.prefetch(coming + distance + line, level=2)
            if runs.itemsize:
                bits = b.load(vector(lanes, f"i{8 * runs.itemsize}"), src + distance)
                b.store(Vectors(b, cpu).converted(runs.conversion, bits), to)
            else:
                copy_bytes(b, to, src + distance, frame.words.itemsize)


def emit_mover(mover: Mover, frame: Frame, cpu: Processor, block: Block, segment: Segment) -> None:
    match mover:
        case Gather():
            _emit_gather(mover, frame, cpu, segment)
        case ShortRows():
            _emit_short_rows(mover, frame, block, segment)
        case LongRows():
            _emit_long_rows(mover, frame, block, segment)
        case Runs():
            _emit_runs(mover, frame, cpu, block, segment)
