"""The microkernel that writes one box of a resized image to the scratch buffer.

It first works out the box's weights (`taps.py`). Every axis but the last is then summed *down*:
each term is a whole row, and a vector holds neighbouring numbers of it. The last axis is summed
*across*: a *strip* of as many rows as a vector has lanes is transposed, so that each term is again
a vector, and the sums are transposed back.

The last axis usually goes first. Its strips then fill a ring of rows, which stays in the cache, and
each further axis has a ring of what the axes after it give. If the first of two axes goes first,
the source's rows are summed down into one strip.

A source row is a series of *columns*. If its elements lie close together, those are all the numbers
from its first to its last, gaps included, so any order of pixels and channels is only a choice of
columns. Otherwise the columns are just the elements, and are gathered one by one.
"""

from collections.abc import Callable
from typing import Any

from restride._backends.cpu.code.processor import Processor
from restride._backends.cpu.kernels.frame import LoopFrame
from restride._backends.cpu.kernels.line_writer import copy_bytes
from restride._backends.cpu.llvm.builder import Value, ValueLike, vector
from restride._backends.cpu.sizes import LINE, WORD_BYTES
from restride._backends.cpu.specs.resample import ROW_VECTORS, Header, ResampleKernel
from restride._ir.resample import Axis
from restride._ir.view import DType

from .memory import Memory
from .sums import Sums, columns_to_rows, per_word
from .taps import axis_at, emit_taps

_BOX, _SOURCE, _IMAGE, _ORIGIN = range(4)
_MAX_GAPS = 4  # A row that spans more than this many numbers for each element is gathered.
_CHANNELS_AT_ONCE = 3  # They share each weight.
_SEGMENT_BYTES = 20 << 10  # This much of a strip is transposed at a time, for the first cache.
_MIN_SEGMENT = 8  # Entries. Neighbouring segments transpose some columns twice.


def emit(cpu: Processor, kernel: ResampleKernel) -> str:
    frame = LoopFrame(kernel.unresolved)
    header = Header(*map(frame.constant, range(len(Header._fields))))
    memory = Memory(frame, header)
    with memory.released_afterwards():
        _Emitter(cpu, kernel, frame, header, memory).emit()
    return frame.b.finish()


class _Emitter:
    def __init__(
        self,
        cpu: Processor,
        kernel: ResampleKernel,
        frame: LoopFrame,
        header: Header,
        memory: Memory,
    ) -> None:
        self._b = b = frame.b
        self._frame, self._header, self._memory, self._dtype = frame, header, memory, kernel.dtype
        self._sums = sums = Sums(b, cpu, kernel)
        self._chunk, count = ROW_VECTORS * sums.lanes, kernel.axes
        extents, fields = frame.address_of_constant(len(Header._fields)), len(Axis._fields)
        self._extents = [b.field(extents, at) for at in range(count + 1)]
        self._fill = extents + (count + 1) * WORD_BYTES
        words = header.fill_words + b.field(frame.here, _IMAGE) * ((count + 1) * fields)
        records = self._fill + words * WORD_BYTES
        self._axes = [axis_at(b, records + at * fields * WORD_BYTES) for at in range(count + 1)]
        places = records, frame.here + _ORIGIN * WORD_BYTES, extents
        self._taps = emit_taps(
            b, cpu, memory, header.filter, places, count, sums.weight, sums.is_paired
        )
        self._channels = self._extents[-1]
        self._row_length = self._taps[-1].entries * self._channels
        # The distance in the box from one entry of each axis but the last to the next.
        self._pitches: list[Value] = [header.pitch]
        for extent in reversed(self._extents[:-2]):
            self._pitches.insert(0, self._pitches[0] * extent)
        self._plane_bytes = self._pitches.pop(0)

    def emit(self) -> None:
        b, header, taps = self._b, self._header, self._taps
        box = b.field(self._frame.here, _BOX)
        with b.when((taps[-1].entries > 0) & (taps[-2].entries > 0)):
            source = b.field(self._frame.here, _SOURCE) + self._find_columns()
            inside = box + taps[-2].skipped * header.pitch
            inside += taps[-1].skipped * self._channels * self._sums.size
            is_forward = b.constant(0, "i1")
            if len(taps) == 2:
                first, second = (axis.size - axis.resized for axis in self._axes[:2])
                is_forward = (first > 0) & (first > second * 2)
                with b.when(is_forward):
                    self._each_plane(source, inside, self._down_first())
            with b.when(is_forward.equals(0)):
                self._each_plane(source, inside, self._across_first(0))
        with b.when(header.fill_words > 0):
            self._fill_outside(box)

    def _each_plane(self, source: Value, box: Value, emit: Callable[[Value, Value], None]) -> None:
        with self._b.loop(self._header.planes) as plane:
            emit(source + plane * self._header.plane_stride, box + plane * self._plane_bytes)

    def _find_columns(self) -> Value:
        """Lays out a source row's columns, and emits the first one's offset in the row."""
        b, size, taps, memory = self._b, self._dtype.itemsize, self._taps[-1], self._memory
        (along, channel), channels, lanes = self._axes[-2:], self._channels, self._sums.lanes
        low, high = self._elements_of(b.word(0), taps.entries)
        span = high - low
        first = channel.first + b.field(self._frame.here, _ORIGIN + len(self._taps)) * channel.step
        strides = along.stride, b.select(channels > 1, channel.stride * channel.step, 0)
        steps = [stride.apply("ashr", size.bit_length() - 1) for stride in strides]
        travels = (span - 1) * steps[0], (channels - 1) * steps[1]
        before = b.minimum(travels[0], 0) + b.minimum(travels[1], 0)
        spanned = b.maximum(travels[0], 0) + b.maximum(travels[1], 0) - before + 1
        is_aligned = ((strides[0] | strides[1]) & size - 1).equals(0)
        is_dense = is_aligned & (spanned >= self._chunk) & (spanned < span * channels * _MAX_GAPS)
        self._is_dense = is_dense
        self._columns = b.select(is_dense, spanned, b.maximum(span * channels, self._chunk))
        self._steps = b.select(is_dense, steps[0], channels), b.select(is_dense, steps[1], 1)
        # Channel 0 of source element `i` is column `_zero + i * _steps[0]`.
        self._zero = b.select(is_dense, -before, 0) - low * self._steps[0]
        self._offsets = memory.take(b.select(is_dense, b.word(0), self._columns * WORD_BYTES))
        with b.when(is_dense.equals(0)), b.loop(self._columns) as column:
            element = b.minimum(column // channels, span - 1)
            offset = element * strides[0] + column % channels * strides[1]
            b.set_field(self._offsets, column, offset)
        column_bytes = lanes * self._sums.size
        strip_bytes = self._columns * self._sums.column_bytes
        self._segment = b.maximum(taps.entries * _SEGMENT_BYTES // strip_bytes, _MIN_SEGMENT)
        self._gathered = memory.take(max(lanes, ROW_VECTORS) * LINE)
        self._strip = memory.take(strip_bytes)
        self._totals = memory.take((self._row_length + self._chunk) * column_bytes)
        with b.loop(self._row_length + self._chunk, self._row_length) as entry:
            # What lies past a row's end is summed too, and subnormal numbers would be slow.
            b.store(b.constant(0, vector(column_bytes, "i8")), self._totals + entry * column_bytes)
        start: Value = low * along.stride + first * channel.stride
        return start + b.select(is_dense, before * size, 0)

    def _gather(self, row: Value, first: Value, count: int, to: Value) -> None:
        b, size = self._b, self._dtype.itemsize
        with b.loop(count) as at:
            b.store(
                b.load(f"i{8 * size}", row + b.field(self._offsets, first + at)), to + at * size
            )

    def _across_first(self, axis: int) -> Callable[[Value, Value], None]:
        """Takes the memory for an axis but the last, and returns what emits one box of it."""
        b, taps, lanes = self._b, self._taps[axis], self._sums.lanes
        stride: Value = self._axes[axis].stride
        is_rows, pitch = axis == len(self._taps) - 2, self._pitches[axis]
        needed, slots, count = self._needed_entries(axis)
        capacity = b.variable(1)
        with b.repeat() as is_enough:
            b.jump_if(capacity.get() >= taps.longest + lanes * is_rows, is_enough)
            capacity.set(capacity.get() * 2)
        ring, mask = self._memory.take(capacity.get() * pitch), capacity.get() - 1
        inner = None if is_rows else self._across_first(axis + 1)

        def emit(source: Value, box: Value) -> None:
            def source_at(slot: Value) -> Value:
                return source + b.field(needed, b.minimum(slot, count - 1)) * stride

            def ring_at(slot: Value) -> Value:
                return ring + (slot & mask) * pitch

            filled = b.variable(0)
            with b.loop(taps.entries) as entry:
                first = b.field(slots, entry)
                with b.repeat() as is_ready:
                    slot = filled.get()
                    b.jump_if(slot >= first + b.field(taps.lengths, entry), is_ready)
                    if inner:
                        inner(source_at(slot), ring_at(slot))
                    else:
                        rows = self._listed(lambda row: source_at(slot + row), 2 * lanes)
                        self._across(rows, self._listed(lambda row: ring_at(slot + row)), True)
                    filled.set(slot + (1 if inner else lanes))
                with b.loop(pitch, 0, self._header.pitch) as row, self._chunks() as offset:
                    offset += row
                    totals = self._down(axis, entry, lambda term: ring_at(first + term) + offset)
                    self._sums.store(totals, box + entry * pitch + offset)

        return emit

    def _chunks(self) -> Any:
        size = self._sums.size
        return self._b.loop(self._row_length * size, 0, self._chunk * size)

    def _needed_entries(self, axis: int) -> tuple[Value, Value, Value]:
        """Lists the source's entries that are summed, and where each sum starts among them."""
        b, taps, size = self._b, self._taps[axis], self._axes[axis].size
        needed = self._memory.take(b.minimum(taps.entries * taps.longest, size) * WORD_BYTES)
        slots, count, end = (
            self._memory.take(taps.entries * WORD_BYTES),
            b.variable(0),
            b.variable(0),
        )
        with b.loop(taps.entries) as entry:
            start = b.field(taps.starts, entry)
            stop = start + b.field(taps.lengths, entry)
            with b.loop(stop, b.maximum(start, end.get())) as index:
                b.set_field(needed, count.get(), index)
                count.set(count.get() + 1)
            end.set(stop)
            b.set_field(slots, entry, count.get() - (stop - start))
        return needed, slots, count.get()

    def _down_first(self) -> Callable[[Value, Value], None]:
        b, taps, stride, lanes = self._b, self._taps[0], self._axes[0].stride, self._sums.lanes
        size, chunk = self._dtype.itemsize, self._chunk
        pitch = (self._columns * self._sums.size + LINE & -LINE) | LINE
        strip = self._memory.take(pitch * lanes)

        def sum_row(source: Value, entry: Value, to: Value) -> None:
            first, later = b.field(taps.starts, entry), b.minimum(entry + 1, taps.entries - 1)
            coming = b.maximum(first + b.field(taps.lengths, entry), b.field(taps.starts, later))
            end = b.field(taps.starts, later) + b.field(taps.lengths, later)

            def term_at(row: Value, column: Value) -> Value:
                with b.when(self._is_dense.equals(0)):
                    self._gather(row, column, chunk, self._gathered)
                return b.select(self._is_dense, row + column * size, self._gathered)

            with b.loop(self._columns, 0, chunk) as position:
                column = b.minimum(position, self._columns - chunk)
                with b.loop(end, coming) as index:
                    for line in range(0, chunk * size, LINE):
                        b.prefetch(source + index * stride + column * size + line, level=2)
                totals = self._down(
                    0, entry, lambda term: term_at(source + (first + term) * stride, column), True
                )
                self._sums.store(totals, to + column * self._sums.size)

        def emit(source: Value, box: Value) -> None:
            with b.loop(taps.entries, 0, lanes) as first:
                last = b.minimum(taps.entries - first, lanes) - 1
                with b.loop(last + 1) as row:
                    sum_row(source, first + row, strip + row * pitch)
                rows = self._listed(lambda row: strip + b.minimum(row, last) * pitch)
                into = self._listed(
                    lambda row: box + (first + b.minimum(row, last)) * self._header.pitch
                )
                self._across(rows, into, False)

        return emit

    def _listed(self, address_of: Callable[[Value], Value], count: int = 0) -> Value:
        """Emits a list of the addresses of a strip's rows."""
        count = count or self._sums.lanes
        addresses = self._b.buffer(count)
        with self._b.loop(count) as row:
            self._b.set_field(addresses, row, address_of(row))
        return addresses

    def _down(
        self, axis: int, entry: Value, address_of: Callable[[Value], Value], is_source: bool = False
    ) -> list[Value]:
        dtype, sums = self._dtype if is_source else self._sums.stored, self._sums
        offsets = range(0, self._chunk * dtype.itemsize, sums.lanes * dtype.itemsize)
        return sums.of(self._taps[axis], entry, address_of, offsets, dtype)

    def _across(self, rows: Value, into: Value, is_source: bool) -> None:
        """Resizes a strip's rows. The list of the source's rows goes on with the next strip's."""
        b, taps, dtype = self._b, self._taps[-1], self._dtype if is_source else self._sums.stored
        with b.loop(taps.entries, 0, self._segment) as first:
            end = b.minimum(first + self._segment, taps.entries)
            zero = self._transpose_in(rows, *self._columns_of(first, end), dtype, is_source)
            with b.loop(end, first) as entry:
                self._sum_across(entry, zero)
        self._transpose_out(into)

    def _columns_of(self, first: Value, end: Value) -> tuple[Value, Value]:
        """The range of the columns that a range of entries reads."""
        b, (along, between) = self._b, self._steps
        low, high = self._elements_of(first, end)
        ends, travel = (low * along, (high - 1) * along), (self._channels - 1) * between
        start = self._zero + b.minimum(*ends) + b.minimum(travel, 0)
        return start, self._zero + b.maximum(*ends) + b.maximum(travel, 0) + 1

    def _elements_of(self, first: Value, end: Value) -> tuple[Value, Value]:
        b, taps, ends = self._b, self._taps[-1], (first, end - 1)
        low = b.minimum(*[b.field(taps.starts, at) for at in ends])
        return low, b.maximum(
            *[b.field(taps.starts, at) + b.field(taps.lengths, at) for at in ends]
        )

    def _sum_across(self, entry: Value, zero: Value) -> None:
        b, sums, taps = self._b, self._sums, self._taps[-1]
        column_bytes = sums.lanes * sums.size
        along, between = (step * sums.column_bytes for step in self._steps)
        first = zero + b.field(taps.starts, entry) * along
        totals, done = self._totals + entry * self._channels * column_bytes, b.variable(0)
        for count in (_CHANNELS_AT_ONCE, 1):
            with b.loop(self._channels - (count - 1), done.get(), count) as channel:
                place = b.variable(first + channel * between - along)

                def next_term(_: Value, place: Any = place) -> Value:
                    place.set(address := place.get() + along)
                    return address  # type: ignore[no-any-return]

                offsets: list[ValueLike] = [between * at for at in range(count)]
                own = sums.of(taps, entry, next_term, offsets, sums.stored, sums.is_paired)
                sums.store(own, totals + channel * column_bytes)
                done.set(channel + count)

    def _transpose_in(
        self, rows: Value, first: Value, end: Value, dtype: DType, is_source: bool
    ) -> Value:
        """Fills the strip with a range of columns, and emits where element 0 would be in it."""
        b, sums, size = self._b, self._sums, dtype.itemsize
        lanes, group, words = sums.lanes, per_word(size), vector(sums.lanes, f"i{8 * max(size, 4)}")
        is_dense, places = self._is_dense if is_source else b.constant(1, "i1"), rows
        if is_source:
            places = self._listed(
                lambda row: b.select(is_dense, b.field(rows, row), self._gathered + row * LINE)
            )
        last, column_bytes = self._columns - lanes * group, sums.column_bytes
        step = 1 if sums.is_paired else group
        strip = self._strip - b.minimum(first, last) * column_bytes
        with b.loop(end, first, lanes * group) as position:
            column = b.minimum(position, last)
            if is_source:
                with b.when(is_dense.equals(0)), b.loop(lanes) as row:
                    self._gather(b.field(rows, row), column, lanes * group, b.field(places, row))
            offset = b.select(is_dense, column * size, 0)
            loaded = [b.load(words, b.field(places, at) + offset) for at in range(lanes)]
            if is_source:
                for at in range(lanes):
                    b.prefetch(b.field(rows, lanes + at) + offset, level=2)
            start = strip + column * column_bytes
            for at, bits in enumerate(sums.as_columns(loaded, dtype)):
                b.store(bits, start + at * step * column_bytes)
        return strip + self._zero * column_bytes

    def _transpose_out(self, into: Value) -> None:
        b, lanes, size = self._b, self._sums.lanes, self._sums.size
        group, words = per_word(size), vector(lanes, f"i{8 * max(size, 4)}")
        with b.loop(
            self._row_length + (self._chunk - 1) & -self._chunk, 0, lanes * group
        ) as column:
            start = self._totals + column * (lanes * size)
            columns = [b.load(words, start + at * (group * lanes * size)) for at in range(lanes)]
            for row, values in enumerate(columns_to_rows(b, columns, size)):
                b.store(values, b.field(into, row) + column * size)

    def _fill_outside(self, box: Value) -> None:
        """Writes the fill around the part of the box that the resized image covers."""
        b, size, (down, along) = self._b, self._sums.size, self._taps[-2:]
        rows, width, channels = self._extents[-3:]
        is_covered = down.entries.equals(rows) & along.entries.equals(width)
        with b.when(is_covered.equals(0)):
            pixel = channels * size
            pattern = self._memory.take(width * pixel)
            values = self._fill + b.field(self._frame.here, _ORIGIN + len(self._taps)) * size
            with b.loop(width * pixel, 0, pixel) as start, b.loop(pixel, 0, size) as offset:
                b.store(b.load(f"i{8 * size}", values + offset), pattern + start + offset)
            with b.loop(rows) as row, b.loop(2) as side:
                is_inside = (row >= down.skipped) & (row < down.skipped + down.entries)
                left = b.select(is_inside, along.skipped, width)
                right = b.select(is_inside, left + along.entries, width)
                start = b.select(side.equals(0), b.word(0), right)
                length = b.select(side.equals(0), left, width - right) * pixel
                with b.when(length > 0):
                    copy_bytes(b, box + row * self._header.pitch + start * pixel, pattern, length)
