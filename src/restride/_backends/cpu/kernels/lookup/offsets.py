"""Reads indices: to check them, and to turn them into offsets that lie inside the source."""

from restride._backends.cpu.code.processor import Processor
from restride._backends.cpu.llvm.builder import Builder, Value, lanes_of, vector
from restride._backends.cpu.sizes import LINE
from restride._backends.cpu.specs.lookup import INDEX, AddressKernel, CheckKernel, Indices, Offsets
from restride._backends.cpu.specs.words import Slots
from restride._ir.move import SRC

from .frame import Frame, Range, in_vectors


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


def emit_check(cpu: Processor, kernel: CheckKernel) -> str:
    frame = Frame(kernel.unresolved, 0)
    b, extent, (length, stride) = frame.b, frame.words.extent, frame.take(2)
    # Adding the extent to a signed index lets one unsigned comparison test both of its ends.
    bias = extent if kernel.indices.dtype.kind == "i" else b.word(0)
    widths = dict.fromkeys((kernel.indices.lanes, 1))
    greatest = {n: b.variable(b.constant(0, vector(n, "i64"))) for n in widths}
    with frame.places() as places:
        for at, lanes in in_vectors(b, b.word(0), length, kernel.indices.lanes):
            values = _load(kernel.indices, b, places[INDEX] + at * stride, lanes)
            biased = values + b.splat(bias, lanes)
            greatest[lanes].set(_unsigned(b, "umax", greatest[lanes].get(), biased))
    for lanes, found in greatest.items():
        with b.when(_any(found.get().compare("uge", b.splat(extent + bias, lanes)))):
            frame.fail()
    return b.finish()


def emit_address(cpu: Processor, kernel: AddressKernel) -> str:
    frame = Frame(kernel.unresolved, kernel.offsets.digit_count)
    b = frame.b
    for addresses in (frame.here, frame.next):
        offset = b.extract(_offsets(kernel.offsets, frame, b.field(addresses, 1), 1), 0)
        b.set_field(addresses, Slots.PICKED, b.field(addresses, 0) + offset)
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
    for at, lanes in in_vectors(b, start, stop, offsets.indices.lanes):
        total = _offsets(offsets, frame, first + at * inner.strides[INDEX], lanes)
        if offsets.has_slope:
            steps = ", ".join(f"{offsets.kind} {n}" for n in range(lanes))
            turns = _spread(at, total) + Value(b, total.type, f"<{steps}>")
            total += turns * _spread(inner.strides[SRC], total)
        b.store(total, table + at * offsets.itemsize)


def _spread(number: Value, like: Value) -> Value:
    lanes, kind = lanes_of(like.type)
    return like.builder.splat(number.cast("trunc", kind), lanes)


def _offsets(offsets: Offsets, frame: Frame, address: Value, lanes: int) -> Value:
    b, kind = frame.b, vector(lanes, offsets.kind)
    values = _load(offsets.indices, b, address, lanes)
    rest, total = _in_range(offsets, frame, values, lanes), b.constant(0, kind)
    for extent, stride in frame.digits[:-1]:
        higher = rest // b.splat(extent, lanes)
        digit = rest - higher * b.splat(extent, lanes)
        rest, total = higher, total + digit.cast("trunc", kind) * _spread(stride, total)
    return total + rest.cast("trunc", kind) * _spread(frame.digits[-1][1], total)


def _in_range(offsets: Offsets, frame: Frame, values: Value, lanes: int) -> Value:
    b, is_signed = frame.b, offsets.indices.dtype.kind == "i"
    extent = b.splat(frame.words.extent, lanes)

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
                frame.fail()
            places.set(_unsigned(b, "umin", shifted, extent - 1))
        return places.get()
    if is_signed:
        values = b.maximum(values, 0)
    return _unsigned(b, "umin", values, extent - 1)
