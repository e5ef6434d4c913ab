"""Reads indices: to check them, and to turn them into offsets that lie inside the source."""

from typing import NamedTuple

from restride._backends.cpu.code.processor import Processor
from restride._backends.cpu.llvm.builder import Builder, Value, lanes_of, vector
from restride._backends.cpu.sizes import LINE
from restride._ir.indexed import INDEX
from restride._ir.move import SRC
from restride._ir.view import DType

from .blocks import Frame, Job, Range, in_vectors


class Indices(NamedTuple):
    """How the indices lie along the inner loop."""

    dtype: DType
    lanes: int  # 1 unless they are contiguous.
    prefetch: int  # How many bytes ahead, or 0.

    def load(self, b: Builder, address: Value, lanes: int) -> Value:
        """Emits a vector of 64-bit integers."""
        size = self.dtype.itemsize
        for line in range(0, lanes * size * bool(self.prefetch and lanes > 1), LINE):
            b.prefetch(address + (self.prefetch + line), level=2)
        values = b.load(vector(lanes, f"i{8 * size}"), address)
        if not self.dtype.isnative:
            values = b.intrinsic(values.type, f"llvm.bswap.v{lanes}i{8 * size}", values)
        return values.cast("sext" if self.dtype.kind == "i" else "zext", vector(lanes, "i64"))


def _any(flags: Value) -> Value:
    return flags.viewed(f"i{lanes_of(flags.type)[0]}").differs(0)


def _unsigned(b: Builder, name: str, first: Value, second: Value) -> Value:
    return b.intrinsic(first.type, f"llvm.{name}.v{lanes_of(first.type)[0]}i64", first, second)


class CheckKernel(NamedTuple):
    """Sets `Job.FAILED` if an index is out of range. It writes nothing else."""

    indices: Indices

    def describe(self) -> str:
        return f"a check of the indices, {self.indices.lanes} at a time"

    def emit(self, cpu: Processor) -> str:
        frame = Frame(0)
        b, extent = frame.b, frame[Job.EXTENT]
        # Adding the extent to a signed index lets one unsigned comparison test both of its ends.
        bias = extent if self.indices.dtype.kind == "i" else b.word(0)
        with frame.blocks() as (origin, _, inner, middle):
            widths = dict.fromkeys((self.indices.lanes, 1))
            greatest = {n: b.variable(b.constant(0, vector(n, "i64"))) for n in widths}
            with b.loop(middle.stop, middle.start) as row:
                first = origin[INDEX] + row * middle.strides[INDEX]
                for at, lanes in in_vectors(b, inner.start, inner.stop, self.indices.lanes):
                    values = self.indices.load(b, first + at * inner.strides[INDEX], lanes)
                    biased = values + b.splat(bias, lanes)
                    greatest[lanes].set(_unsigned(b, "umax", greatest[lanes].get(), biased))
            for lanes, found in greatest.items():
                with b.when(_any(found.get().compare("uge", b.splat(extent + bias, lanes)))):
                    b.set_field(frame.job, Job.FAILED, 1)
        return b.finish()


class Offsets(NamedTuple):
    """Makes the table of source offsets for a range of the inner loop.

    In raise mode it clamps an index that is out of range, and sets `Job.FAILED`.
    """

    indices: Indices
    mode: str
    digit_count: int
    itemsize: int  # Of an offset: 4 if a gather instruction will take it, and else 8.
    has_slope: bool  # The source also moves along the inner loop, which the offsets include.

    @property
    def kind(self) -> str:
        return f"i{8 * self.itemsize}"

    def emit(
        self, frame: Frame, inner: Range, first: Value, start: Value, stop: Value, table: Value
    ) -> None:
        """`first` is the address of the loop's index 0, and `table` that of its offset."""
        b = frame.b

        def spread(number: Value, lanes: int) -> Value:
            return b.splat(number.cast("trunc", self.kind), lanes)

        for at, lanes in in_vectors(b, start, stop, self.indices.lanes):
            kind = vector(lanes, self.kind)
            values = self.indices.load(b, first + at * inner.strides[INDEX], lanes)
            rest, total = self._in_range(frame, values, lanes), b.constant(0, kind)
            for extent, stride in frame.digits[:-1]:
                higher = rest // b.splat(extent, lanes)
                digit = rest - higher * b.splat(extent, lanes)
                rest, total = higher, total + digit.cast("trunc", kind) * spread(stride, lanes)
            total += rest.cast("trunc", kind) * spread(frame.digits[-1][1], lanes)
            if self.has_slope:
                steps = Value(b, kind, f"<{', '.join(f'{self.kind} {n}' for n in range(lanes))}>")
                total += (spread(at, lanes) + steps) * spread(inner.strides[SRC], lanes)
            b.store(total, table + at * self.itemsize)

    def _in_range(self, frame: Frame, values: Value, lanes: int) -> Value:
        b, is_signed = frame.b, self.indices.dtype.kind == "i"
        extent = b.splat(frame[Job.EXTENT], lanes)

        def from_the_end(numbers: Value) -> Value:
            return b.select(numbers < 0, numbers + extent, numbers) if is_signed else numbers

        if self.mode == "wrap":
            wrapped = b.variable(from_the_end(values))
            with b.when(_any(wrapped.get().compare("uge", extent))):  # Only these need a division.
                wrapped.set(from_the_end(values.apply("srem" if is_signed else "urem", extent)))
            return wrapped.get()
        if self.mode == "raise":
            places = b.variable(values)
            with b.when(_any(values.compare("uge", extent))):  # Most indices are plain places.
                shifted = from_the_end(values)
                with b.when(_any(shifted.compare("uge", extent))):
                    b.set_field(frame.job, Job.FAILED, 1)
                places.set(_unsigned(b, "umin", shifted, extent - 1))
            return places.get()
        if is_signed:
            values = b.maximum(values, 0)
        return _unsigned(b, "umin", values, extent - 1)
