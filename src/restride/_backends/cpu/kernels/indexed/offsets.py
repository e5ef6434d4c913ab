"""Reads indices: to check them, and to turn them into offsets that lie inside the source."""

from restride._backends.cpu.code.processor import Processor
from restride._backends.cpu.llvm.builder import Builder, Value, lanes_of, vector
from restride._backends.cpu.sizes import LINE
from restride._backends.cpu.specs.indexed import CheckKernel, Indices, Job, Offsets
from restride._ir.indexed import INDEX
from restride._ir.move import SRC

from .blocks import Frame, Range, in_vectors


def _load(indices: Indices, b: Builder, address: Value, lanes: int) -> Value:
    """Emits a vector of 64-bit integers."""
    size = indices.dtype.itemsize
    for line in range(0, lanes * size * bool(indices.prefetch and lanes > 1), LINE):
        b.prefetch(address + (indices.prefetch + line), level=2)
    values = b.load(vector(lanes, f"i{8 * size}"), address)
    if not indices.dtype.isnative:
        values = b.intrinsic(values.type, f"llvm.bswap.v{lanes}i{8 * size}", values)
    return values.cast("sext" if indices.dtype.kind == "i" else "zext", vector(lanes, "i64"))


def _any(flags: Value) -> Value:
    return flags.viewed(f"i{lanes_of(flags.type)[0]}").differs(0)


def _unsigned(b: Builder, name: str, first: Value, second: Value) -> Value:
    return b.intrinsic(first.type, f"llvm.{name}.v{lanes_of(first.type)[0]}i64", first, second)


def emit(cpu: Processor, kernel: CheckKernel) -> str:
    frame = Frame(0)
    b, extent = frame.b, frame[Job.EXTENT]
    # Adding the extent to a signed index lets one unsigned comparison test both of its ends.
    bias = extent if kernel.indices.dtype.kind == "i" else b.word(0)
    with frame.blocks() as (origin, _, inner, middle):
        widths = dict.fromkeys((kernel.indices.lanes, 1))
        greatest = {n: b.variable(b.constant(0, vector(n, "i64"))) for n in widths}
        with b.loop(middle.stop, middle.start) as row:
            first = origin[INDEX] + row * middle.strides[INDEX]
            for at, lanes in in_vectors(b, inner.start, inner.stop, kernel.indices.lanes):
                values = _load(kernel.indices, b, first + at * inner.strides[INDEX], lanes)
                biased = values + b.splat(bias, lanes)
                greatest[lanes].set(_unsigned(b, "umax", greatest[lanes].get(), biased))
        for lanes, found in greatest.items():
            with b.when(_any(found.get().compare("uge", b.splat(extent + bias, lanes)))):
                b.set_field(frame.job, Job.FAILED, 1)
    return b.finish()


def emit_offsets(
    offsets: Offsets,
    frame: Frame,
    inner: Range,
    first: Value,
    start: Value,
    stop: Value,
    table: Value,
) -> None:
    """`first` is the address of the loop's index 0, and `table` that of its offset."""
    b = frame.b

    def spread(number: Value, lanes: int) -> Value:
        return b.splat(number.cast("trunc", offsets.kind), lanes)

    for at, lanes in in_vectors(b, start, stop, offsets.indices.lanes):
        kind = vector(lanes, offsets.kind)
        values = _load(offsets.indices, b, first + at * inner.strides[INDEX], lanes)
        rest, total = _in_range(offsets, frame, values, lanes), b.constant(0, kind)
        for extent, stride in frame.digits[:-1]:
            higher = rest // b.splat(extent, lanes)
            digit = rest - higher * b.splat(extent, lanes)
            rest, total = higher, total + digit.cast("trunc", kind) * spread(stride, lanes)
        total += rest.cast("trunc", kind) * spread(frame.digits[-1][1], lanes)
        if offsets.has_slope:
            steps = Value(b, kind, f"<{', '.join(f'{offsets.kind} {n}' for n in range(lanes))}>")
            total += (spread(at, lanes) + steps) * spread(inner.strides[SRC], lanes)
        b.store(total, table + at * offsets.itemsize)


def _in_range(offsets: Offsets, frame: Frame, values: Value, lanes: int) -> Value:
    b, is_signed = frame.b, offsets.indices.dtype.kind == "i"
    extent = b.splat(frame[Job.EXTENT], lanes)

    def from_the_end(numbers: Value) -> Value:
        return b.select(numbers < 0, numbers + extent, numbers) if is_signed else numbers

    if offsets.mode == "wrap":
        wrapped = b.variable(from_the_end(values))
        with b.when(_any(wrapped.get().compare("uge", extent))):  # Only these need a division.
            wrapped.set(from_the_end(values.apply("srem" if is_signed else "urem", extent)))
        return wrapped.get()
    if offsets.mode == "raise":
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
