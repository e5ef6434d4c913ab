"""Emits the reads that find a place from a number, and the launch that checks indices.

In raise mode, the check sets a flag, and the move writes nothing if that flag is set. Both are
launched at once, and the host waits for the check alone.
"""

from math import prod

from restride._backends.gpu.device_move import HOST_FLAG, INDEX, DeviceMove, digits_of
from restride._backends.gpu.dialect import Limits
from restride._backends.gpu.elements import as_number
from restride._backends.gpu.points import Odometer, Points, in_memory_order
from restride._backends.gpu.source import Launch, Source, Words, moved
from restride._ir.move import Lookup, Loop
from restride._ir.simplify import fuse

INDICES_PER_CHECKING_THREAD = 8


class Digits:
    """Emits the offset in the source of the element with a given number."""

    def __init__(self, source: Source) -> None:
        extents, strides = zip(*digits_of(source.device_move.move) or [(1, 0)], strict=True)
        self._source, self._kind = source, source.counter_type(prod(extents))
        self._odometer = Odometer(source, extents, self._kind)
        self._strides = [[source.number(stride)] for stride in strides]

    def offset(self, start: str, number: str) -> str:
        indices = self._odometer.indices(self._source.let(self._kind, number))
        return moved([start], indices, self._strides)[0]


class Indices:
    """Emits the arithmetic on the loaded indices of a lookup."""

    def __init__(self, source: Source, lookup: Lookup) -> None:
        self._source, self._lookup, self._digits = source, lookup, Digits(source)
        self._is_signed = lookup.dtype.kind == "i"
        self._type = "i64" if self._is_signed else "u64"
        self._extent = source.value(lookup.extent, self._type)

    def value(self, words: Words) -> str:
        bits = as_number(self._source, words, self._lookup.dtype.itemsize)
        if not self._lookup.dtype.isnative:
            bits = bits.by_instruction("swap bytes", bits.kind) or bits
        return self._source.let(self._type, bits.resized(64, self._is_signed).value)

    def is_bad(self, index: str) -> str:
        return f"({index} >= {self._extent})" + f" | ({index} < -{self._extent})" * self._is_signed

    def offset(self, words: Words) -> str:
        """Emits what an index adds to the source. No value leads outside it."""
        source, extent, mode = self._source, self._extent, self._lookup.mode
        place = self.value(words)
        if mode == "wrap":  # A division is slow, and only an index beyond both ends needs one.
            source.line(f"if ({self.is_bad(place)}) {place} %= {extent};")
        if self._is_signed:
            inside = "0" if mode == "clip" else f"{place} + {extent}"
            source.line(f"if ({place} < 0) {place} = {inside};")
        clamped = f"(u64){place} < (u64){extent} ? {place} : {extent} - 1"
        return source.let("offset", self._digits.offset("0", clamped))


def check_launch(device_move: DeviceMove, limits: Limits) -> Launch:
    """For a bad index it sets both flags. The host's flag takes the output's place."""
    move, lookup, (_, *others) = device_move.move, device_move.lookup, device_move.buffers
    assert lookup is not None
    idle = (0,) * (len(move.origin) - 1)
    loops = [Loop(n, (*idle, strides[INDEX])) for n, strides in move.loops if strides[INDEX]]
    move = move._replace(loops=fuse(in_memory_order(loops, INDEX)))
    source = Source(device_move._replace(move=move, buffers=(HOST_FLAG, *others)), limits)
    indices = Indices(source, lookup)
    points = Points(source, move.loops, INDICES_PER_CHECKING_THREAD * source.threads)
    loaded = [source.element(INDEX, at, lookup.dtype.itemsize) for _, _, at in points.of_thread()]
    tests = [indices.is_bad(indices.value(words)) for words in loaded]
    with source.block(f"if ({' | '.join(tests)})"):
        for flag in (0, len(others)):
            source.store(f"ARRAY({flag})", ["1"], 4)
    return source.finish(points.groups, "a check of the indices")
