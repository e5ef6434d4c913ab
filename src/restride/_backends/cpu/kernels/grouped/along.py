"""Packs and unpacks whole groups of consecutive elements, a few vectors at a time."""

from restride._backends.cpu.code.processor import Processor
from restride._backends.cpu.kernels.vectors import Vectors
from restride._backends.cpu.llvm.builder import Builder, Value, lanes_of, vector
from restride._backends.cpu.specs.grouped import AlongKernel
from restride._backends.low_bits import decode, encode, field_width
from restride._ir.move import DST, PARAMETERS, SRC

from .frame import Frame


def emit(cpu: Processor, kernel: AlongKernel) -> str:
    conversion, accesses, frame = kernel.conversion, kernel.accesses, Frame(kernel.unresolved)
    assert conversion.code is not None
    b, width, packs = frame.b, conversion.code.width, conversion.packs
    vectors, ahead = Vectors(b, cpu), frame.constant(0)
    sizes = [t.itemsize for t in (conversion.dst, conversion.src, *conversion.parameters)]
    strides = [frame.constant(1 + at) for at in range(len(sizes))]
    lanes, packed = [len(kernel.fields)] * len(sizes), DST if packs else SRC
    lanes[packed] = len(kernel.fields) * width // (8 * sizes[packed])
    inputs = range(SRC, len(sizes))

    with frame.places() as starts:
        conversion, fixed = vectors.constant_parameters(
            conversion, accesses, starts, len(kernel.fields)
        )
        with frame.steps(kernel.turns) as turn:
            here = [at + turn * step for at, step in zip(starts, frame.strides, strict=True)]
            vectors.prefetch(accesses[SRC], lanes[SRC] * sizes[SRC], here[SRC] + ahead)
            loaded = [
                fixed.get(at)
                or vectors.load(accesses[at], sizes[at], lanes[at], here[at], strides[at])
                for at in inputs
            ]
            source, parameters = loaded[0], loaded[PARAMETERS - SRC :]
            if packs:
                codes = encode(conversion, source, parameters).resized(8).value
                result = _joined(b, codes, kernel.fields, width)
                result = result.viewed(vector(lanes[DST], f"i{8 * sizes[DST]}"))
            else:
                codes = _spread(
                    vectors, source.value, kernel.fields, width, field_width(conversion)
                )
                result = decode(conversion, vectors.number(codes), parameters).value
            vectors.store(accesses[DST], result, here[DST], strides[DST], kernel.streamed)
    return b.finish()


def _joined(b: Builder, codes: Value, fields: tuple[int, ...], width: int) -> Value:
    """Packs bytes that each hold a code, by merging neighbours until the bytes are full."""
    order = sorted(range(len(fields)), key=fields.__getitem__)
    codes = b.shuffle(codes, None, order)
    if width == 1:
        return codes.differs(0)
    if 8 % width:
        return _joined_across_bytes(b, codes, width)
    while width < 8:
        count = lanes_of(codes.type)[0] // 2
        pairs = codes.viewed(vector(count, "i16"))
        codes, width = (pairs | pairs >> 8 - width).cast("trunc", vector(count, "i8")), 2 * width
    return codes


def _joined_across_bytes(b: Builder, codes: Value, width: int) -> Value:
    """Merges neighbours into ever wider lanes until they fill whole bytes, and picks those."""
    count, lane = lanes_of(codes.type)[0], 1
    while width % 8:
        pairs = codes.viewed(vector(count // (2 * lane), f"i{16 * lane}"))
        codes = pairs & (1 << width) - 1 | pairs >> 8 * lane - width & (1 << width) - 1 << width
        lane, width = 2 * lane, 2 * width
    full = [at for at in range(count) if at % lane < width // 8]
    return b.shuffle(codes.viewed(vector(count, "i8")), None, full)


def _spread(
    vectors: Vectors, words: Value, fields: tuple[int, ...], width: int, lane_width: int
) -> Value:
    """Gives each element a lane of 8 or 32 bits, whose lowest bits are its field."""
    if 8 % width:
        spread = _from_byte_pairs(vectors, words, fields, width, max(lane_width // 8, 2))
        return spread.cast("trunc", vector(len(fields), f"i{lane_width}"))
    return (_to_bytes if lane_width == 8 else _to_dwords)(vectors, words, fields, width)


def _from_byte_pairs(
    vectors: Vectors, words: Value, fields: tuple[int, ...], width: int, lane: int
) -> Value:
    """Fills each lane of `lane` bytes with the two that hold its field, and shifts that down."""
    count, kind = len(fields) * width // 8, f"i{8 * lane}"
    picks = [min(field * width // 8 + at % 2, count - 1) for field in fields for at in range(lane)]
    pairs = words.builder.shuffle(words.viewed(vector(count, "i8")), None, picks)
    shifts = vectors.listed(kind, [field * width % 8 for field in fields])
    return pairs.viewed(shifts.type) >> shifts


def _to_dwords(vectors: Vectors, words: Value, fields: tuple[int, ...], width: int) -> Value:
    """Gives each lane the 32 bits that hold its field, and shifts the field to the bottom."""
    bits = len(fields) * width
    dwords = words.viewed(vector(max(bits // 32, 1), f"i{min(bits, 32)}"))
    if bits < 32:
        dwords = dwords.cast("zext", vector(1, "i32"))
    spread = words.builder.shuffle(dwords, None, [field * width // 32 for field in fields])
    return spread >> vectors.listed("i32", [field * width % 32 for field in fields])


def _to_bytes(vectors: Vectors, words: Value, fields: tuple[int, ...], width: int) -> Value:
    """The same for lanes of a byte, which x86 cannot shift by different amounts."""
    b, per_byte = words.builder, 8 // width
    count = len(fields) // per_byte
    packed = words.viewed(vector(count, "i8"))
    if width == 1:
        spread = b.shuffle(packed, None, [field // 8 for field in fields])
        bits = vectors.listed("i8", [(1 << field % 8 ^ 128) - 128 for field in fields])
        return (spread & bits).differs(0).cast("zext", spread.type)
    while width < 8:  # Each round splits every byte's fields into a low half and a high half.
        half = 4 * len(fields) // per_byte // count
        picks = [at + side * count for at in range(count) for side in (0, 1)]
        packed, count, width = b.shuffle(packed, packed >> half, picks), 2 * count, 2 * width
    return b.shuffle(packed, None, fields)
