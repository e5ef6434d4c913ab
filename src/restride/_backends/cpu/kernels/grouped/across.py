"""Packs and unpacks the same field of many words at a time. The group is read from a table."""

from collections.abc import Sequence

from restride._backends.cpu.code.processor import Processor
from restride._backends.cpu.kernels.vectors import Vectors
from restride._backends.cpu.llvm.builder import Value, ValueLike, vector
from restride._backends.cpu.specs.grouped import AcrossKernel
from restride._backends.low_bits import decode, encode, field_width
from restride._backends.number import Number
from restride._ir.move import DST, PARAMETERS, SRC

from .frame import Frame

_AHEAD, _COUNT, _TABLE = range(3)


def emit(cpu: Processor, kernel: AcrossKernel) -> str:
    emitter = _Emitter(kernel, cpu)
    frame, b = emitter.frame, emitter.frame.b
    with frame.places() as starts, b.loop(frame.constant(_COUNT)) as number:
        (emitter.pack if kernel.conversion.packs else emitter.unpack)(starts, number)
    return b.finish()


class _Emitter:
    def __init__(self, kernel: AcrossKernel, cpu: Processor) -> None:
        conversion, self._accesses, self._lanes = kernel.conversion, kernel.accesses, kernel.turns
        assert conversion.code is not None
        self._conversion, self._code, self._streamed = conversion, conversion.code, kernel.streamed
        self._sizes = [t.itemsize for t in (conversion.dst, conversion.src, *conversion.parameters)]
        self.frame = Frame(kernel.unresolved)
        self._vectors, self._ahead = Vectors(self.frame.b, cpu), self.frame.constant(_AHEAD)
        self._parameters = range(PARAMETERS, len(self._sizes))

    def _row(self, starts: Sequence[Value], row: Value) -> tuple[list[Value], list[Value]]:
        """The operands' addresses for a row of the table, and its other numbers."""
        columns = len(starts) + 1 + self._code.crosses_words
        first, constant = row * columns + _TABLE, self.frame.constant
        addresses = [start + constant(first + at) for at, start in enumerate(starts)]
        return addresses, [constant(first + at) for at in range(len(starts), columns)]

    def _load(self, at: int, starts: Sequence[Value], turn: Value) -> Number:
        access, size, stride = self._accesses[at], self._sizes[at], self.frame.strides[at]
        first = starts[at] + turn * stride
        if at == SRC:
            self._vectors.prefetch(access, self._lanes * size, first + self._ahead)
        return self._vectors.load(access, size, self._lanes, first, stride)

    def _store(self, value: Number, start: Value, turn: Value) -> None:
        stride = self.frame.strides[DST]
        first = start + turn * stride
        self._vectors.store(self._accesses[DST], value.value, first, stride, self._streamed)

    def _splat(self, number: Value, width: int) -> Number:
        return self._vectors.number(
            self.frame.b.splat(number.cast("trunc", f"i{width}"), self._lanes)
        )

    def unpack(self, starts: Sequence[Value], element: Value) -> None:
        starts, (shift, *to_next_word) = self._row(starts, element)
        width, bits = field_width(self._conversion), 8 * self._sizes[SRC]
        shifted_width = max(width, bits)
        shifts = self._splat(shift, shifted_width)
        conversion, fixed = self._vectors.constant_parameters(
            self._conversion, self._accesses, starts, self._lanes
        )
        with self.frame.steps(self._lanes) as turn:
            field = self._load(SRC, starts, turn).resized(shifted_width) >> shifts
            for distance in to_next_word:
                # A field within one word gets that word again, above its own bits. The shift has
                # two steps, since one by a lane's whole width is undefined.
                high = self._load(SRC, [starts[DST], starts[SRC] + distance], turn)
                rise = self._splat(-shift + (bits - 1), shifted_width)
                field |= high.resized(shifted_width) << 1 << rise
            field = field.resized(width)
            parameters = [fixed.get(at) or self._load(at, starts, turn) for at in self._parameters]
            self._store(decode(conversion, field, parameters), starts[DST], turn)

    def pack(self, starts: Sequence[Value], word: Value) -> None:
        b, width, bits = self.frame.b, self._code.width, 8 * self._sizes[DST]
        fields = self._code.most_fields_in(bits)
        first_row = word * fields
        (dst, *_), (mask, *_) = self._row(starts, first_row)
        present = self._splat(mask, bits)
        with self.frame.steps(self._lanes) as turn:
            total = b.variable(b.constant(0, vector(self._lanes, f"i{bits}")))
            with b.loop(fields) as field:
                here, (_, *earlier_bits) = self._row(starts, first_row + field)
                parameters = [self._load(at, here, turn) for at in self._parameters]
                code = encode(self._conversion, self._load(SRC, here, turn), parameters)
                kept: ValueLike = width
                for count in earlier_bits:
                    code = code.resized(bits) >> self._splat(count, bits)
                    kept = self._splat(-count + width, bits).value
                total.set(total.get() << kept | code.resized(bits).value)
            self._store(self._vectors.number(total.get()) & present, dst, turn)
