"""The microkernel that pads arrays of different shapes. It has no extent or stride compiled in.

It counts the batch's elements in C order, and a block is a range of those numbers. The kernel
divides the first number into an input and its indices. From there it walks the runs of one *plane*,
which is the last two axes, and then divides again. Each run is a part to copy between two parts
to fill, so the output is written once, and in order.

A fill is a copy from a *pattern*: the fill's bytes, repeated until a vector can be loaded from any
place in the first element. That serves elements of every size.
"""

from typing import NamedTuple

from restride._backends.cpu.code.processor import Processor
from restride._backends.cpu.llvm.builder import Builder, Value, ValueLike, vector
from restride._backends.cpu.sizes import LINE, WORD_BYTES
from restride._backends.cpu.specs.converting import Access
from restride._backends.cpu.specs.table import Header, Stores, TableKernel

from .frame import LoopFrame
from .line_writer import LineWriter, copy_bytes
from .vectors import Vectors

_STRIDED_LANES = 8  # Such elements are loaded one by one, so more at once would only add code.


def emit(cpu: Processor, kernel: TableKernel) -> str:
    frame = LoopFrame(kernel.unresolved)
    b = frame.b
    _Walk(frame, _Runs(b, kernel, cpu), kernel.has_starts).write_block()
    return b.finish()


class _Place(NamedTuple):
    """The address of an element, and the stride from it to the next."""

    address: Value
    step: Value

    def after(self, count: ValueLike) -> "_Place":
        return _Place(self.address + self.step * count, self.step)


class _Plane(NamedTuple):
    """What is left of a plane, from the start of one run."""

    dst: _Place  # The step of these two leads from run to run.
    src: _Place
    runs: Value
    first_copied: Value  # The runs from this one up to `copied_runs` have elements of the input.
    copied_runs: Value  # Either may be negative.
    src_start: Value
    src_length: Value
    src_step: Value


class _Walk:
    """Emits the loops that cut a block into parts of runs."""

    def __init__(self, frame: LoopFrame, runs: "_Runs", has_starts: bool) -> None:
        self._b = b = frame.b
        self._runs, self._has_starts = runs, has_starts
        table, self._number = b.field(frame.here, 0), b.field(frame.here, 1)
        self._scratch = frame.scratch()
        self._header = header = Header(*[b.field(table, at) for at in range(len(Header._fields))])
        self._axes = table + len(header) * WORD_BYTES
        self._inputs = frame.arrays + header.first_input * WORD_BYTES
        self._pattern = table + header.pattern * WORD_BYTES
        self._out = b.field(frame.arrays, 0) + header.origin
        self._length, self._step = self._axis(self._axes, header.rank - 1)
        self._streams = header.stores.equals(Stores.STREAMED)
        self._is_staged = header.stores.equals(Stores.STAGED)

    def _axis(self, row: Value, axis: Value) -> tuple[Value, Value]:
        return self._b.field(row, axis), self._b.field(row, axis + self._header.rank)

    def _start(self, row: Value, axis: Value) -> Value:
        b = self._b
        return b.field(row, axis + self._header.rank * 2) if self._has_starts else b.word(0)

    def write_block(self) -> None:
        b, header, size = self._b, self._header, self._runs.size
        # Blocks start a little early, so that those of a dense output start at cache lines.
        first = self._number * header.block - (self._out & (LINE - 1)) // size
        stop = b.minimum(first + header.block, header.elements)
        with b.loop(stop, first, header.piece) as start:
            low, high = b.maximum(start, 0), b.minimum(start + header.piece, stop)
            dense = self._out + low * size
            stage = self._scratch + (dense & (LINE - 1))
            self._write(low, high, stage - low * size)
            with b.when(self._is_staged):
                LineWriter(dense, (high - low) * size, stage.__add__).write(True)

    def _plane(self, run: Value) -> _Plane:
        b, header = self._b, self._header
        number, rest = run // header.runs_per_input, b.variable(run % header.runs_per_input)
        row = self._axes + (number * (2 + self._has_starts) + 2) * header.rank * WORD_BYTES
        dst = b.variable(self._out + number * header.input_pitch)
        src = b.variable(b.field(self._inputs, number))
        runs, first_copied, copied_runs, dst_pitch, src_pitch = map(b.variable, (1, 0, 1, 0, 0))
        with b.loop(header.rank - 1) as depth:
            axis = header.rank - 2 - depth
            length, dst_stride = self._axis(self._axes, axis)
            extent, src_stride = self._axis(row, axis)
            index = rest.get() % length
            rest.set(rest.get() // length)
            dst.set(dst.get() + index * dst_stride)
            src_index = index - self._start(row, axis)
            src.set(src.get() + src_index * src_stride)
            with b.when(depth.equals(0)):
                runs.set(length - index)
                first_copied.set(-src_index)
                copied_runs.set(extent - src_index)
                dst_pitch.set(dst_stride)
                src_pitch.set(src_stride)
            is_inside = (src_index < extent) & ((src_index >= 0) | depth.equals(0))
            copied_runs.set(b.select(is_inside, copied_runs.get(), 0))
        places = _Place(dst.get(), dst_pitch.get()), _Place(src.get(), src_pitch.get())
        counts, last = (runs.get(), first_copied.get(), copied_runs.get()), header.rank - 1
        return _Plane(*places, *counts, self._start(row, last), *self._axis(row, last))

    def _prefetch_distance(self, plane: _Plane) -> Value:
        """Emits a distance along a long run, and otherwise a whole number of runs."""
        b, wanted = self._b, self._header.prefetch_bytes
        distance, run_bytes = b.variable(wanted), plane.src_length * self._runs.src_size
        with b.when(run_bytes < wanted):
            distance.set((wanted // b.maximum(run_bytes, 1) + 1) * plane.src.step)
        return distance.get()

    def _write(self, low: Value, high: Value, staged_origin: Value) -> None:
        """Emits the elements from number `low` up to `high`."""
        b, runs, length, step = self._b, self._runs, self._length, self._step
        written = b.variable(low)
        with b.repeat() as finished:
            position = b.variable(written.get() % length)
            plane = self._plane(written.get() // length)
            ahead, is_seamless = (
                self._prefetch_distance(plane),
                plane.dst.step.equals(length * step),
            )
            plane_done = b.label()
            with b.loop(plane.runs) as run:
                first, has_input = position.get(), run < plane.copied_runs
                # The runs that are left hold only padding, so those that touch are filled as one.
                is_rest = is_seamless & has_input.equals(0)
                whole = b.select(is_rest, length * (plane.runs - run), length)
                count = b.minimum(whole - first, high - written.get())
                direct = plane.dst.after(run).address + first * step
                staged = staged_origin + written.get() * runs.size
                dst = _Place(b.select(self._is_staged, staged, direct), step)
                src_first, left = first - plane.src_start, count
                if self._has_starts:
                    has_input &= run >= plane.first_copied
                    before = b.minimum(b.select(has_input, b.maximum(-src_first, 0), 0), count)
                    with b.when(before > 0):
                        runs.fill(dst, self._pattern, before, self._streams)
                    dst, src_first, left = dst.after(before), src_first + before, count - before
                available = b.select(has_input, b.maximum(plane.src_length - src_first, 0), 0)
                copied = b.minimum(available, left)
                with b.when(copied > 0):
                    src = _Place(plane.src.after(run).address, plane.src_step).after(src_first)
                    runs.copy(dst, src, copied, self._streams, ahead)
                with b.when(left > copied):
                    runs.fill(dst.after(copied), self._pattern, left - copied, self._streams)
                written.set(written.get() + count)
                position.set(b.word(0))
                b.jump_if(written.get() >= high, finished)
                b.jump_if(is_rest, plane_done)
            b.place(plane_done)


class _Runs:
    """Emits the copy, the conversion or the fill of a part of one run, which is not empty."""

    def __init__(self, b: Builder, kernel: TableKernel, cpu: Processor) -> None:
        self._b, self._vectors = b, Vectors(b, cpu)
        self.size, self._conversion = kernel.itemsize, kernel.conversion
        self.src_size = kernel.conversion.src.itemsize if kernel.conversion else self.size

    def fill(self, dst: _Place, pattern: Value, count: Value, streams: Value) -> None:
        b, size = self._b, self.size
        with b.when(dst.step.equals(size)):
            LineWriter(dst.address, count * size, lambda at: pattern + at % size).write(streams)
        with b.when(dst.step.differs(size)), b.loop(count) as at:
            self._copy_element(dst.after(at).address, pattern)

    def copy(self, dst: _Place, src: _Place, count: Value, streams: Value, ahead: Value) -> None:
        b, size, done = self._b, self.size, self._b.label()
        is_packed = dst.step.equals(size)
        is_contiguous = is_packed & src.step.equals(self.src_size)
        if self._conversion is None:
            with b.when(is_contiguous):
                LineWriter(
                    dst.address,
                    count * size,
                    src.address.__add__,
                    lambda at: b.prefetch(src.address + at + ahead, level=2),
                ).write(streams)
                b.jump(done)
        else:
            lanes = LINE // max(size, min(self.src_size, 4))
            with b.when(is_contiguous & (count >= lanes)):
                with b.loop(count, 0, lanes) as position:
                    at = b.minimum(position, count - lanes)
                    address = src.address + at * self.src_size
                    for line in range(0, lanes * self.src_size, LINE):
                        b.prefetch(address + ahead + line, level=2)
                    loaded = b.load(vector(lanes, f"i{8 * self.src_size}"), address)
                    b.store(
                        self._vectors.converted(self._conversion, loaded), dst.address + at * size
                    )
                b.jump(done)
        if size in (1, 2, 4, 8):
            lanes = _STRIDED_LANES
            with b.when(is_packed & (count >= lanes)):
                with b.loop(count, 0, lanes) as position:
                    at = b.minimum(position, count - lanes)
                    b.store(self._gathered(src.after(at), lanes), dst.address + at * size)
                b.jump(done)
        with b.loop(count) as at:
            if self._conversion is None:
                self._copy_element(dst.after(at).address, src.after(at).address)
            else:
                b.store(self._gathered(src.after(at), 1), dst.after(at).address)
        b.place(done)

    def _copy_element(self, dst: Value, src: Value) -> None:
        b = self._b
        if self.size > LINE:
            copy_bytes(b, dst, src, b.word(self.size))
        else:
            kind = f"i{8 * self.size}" if self.size <= WORD_BYTES else vector(self.size, "i8")
            b.store(b.load(kind, src), dst)

    def _gathered(self, src: _Place, lanes: int) -> Value:
        loaded = self._vectors.load(Access.STRIDED, self.src_size, lanes, *src)
        return self._vectors.converted(self._conversion, loaded.value)
