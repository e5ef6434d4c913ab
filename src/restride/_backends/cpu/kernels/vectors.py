"""Loads and stores vectors whose elements are a fixed stride apart."""

from collections.abc import Sequence

from restride._backends.convert import as_float32, convert
from restride._backends.cpu.code.processor import Processor
from restride._backends.cpu.kernels.vector_machine import VectorMachine
from restride._backends.cpu.llvm.builder import Builder, Value, ValueLike, lanes_of, vector
from restride._backends.cpu.sizes import LINE
from restride._backends.cpu.specs.converting import Access
from restride._backends.number import Number
from restride._ir.conversion import FLOAT32, Arithmetic, Conversion
from restride._ir.move import PARAMETERS


class Vectors:
    def __init__(self, b: Builder, cpu: Processor) -> None:
        self._b, self._cpu = b, cpu

    def number(self, value: Value) -> Number:
        lanes, kind = lanes_of(value.type)
        return Number(VectorMachine(self._b, lanes, self._cpu), kind, value)

    def converted(self, conversion: Conversion | None, bits: Value) -> Value:
        """For a conversion that has no parameters."""
        result: Value = convert(conversion, self.number(bits)).value if conversion else bits
        return result

    def listed(self, kind: str, numbers: list[int]) -> Value:
        text = ", ".join(f"{kind} {number}" for number in numbers)
        return Value(self._b, vector(len(numbers), kind), f"<{text}>")

    def _reversed(self, value: Value) -> Value:
        return self._b.shuffle(value, None, range(lanes_of(value.type)[0])[::-1])

    def load(
        self, access: Access, size: int, lanes: int, first: Value, stride: ValueLike
    ) -> Number:
        b, kind = self._b, f"i{8 * size}"
        if access is Access.CONTIGUOUS:
            value = b.load(vector(lanes, kind), first)
        elif access is Access.REVERSED:
            value = self._reversed(b.load(vector(lanes, kind), first - (lanes - 1) * size))
        elif access is Access.UNIFORM:
            value = b.splat(b.load(kind, first), lanes)
        else:
            value = b.undefined(vector(lanes, kind))
            for lane in range(lanes):
                value, first = b.insert(value, b.load(kind, first), lane), first + stride
        return self.number(value)

    def constant_parameters(
        self,
        conversion: Conversion,
        accesses: Sequence[Access],
        starts: Sequence[Value],
        lanes: int,
    ) -> tuple[Conversion, dict[int, Number]]:
        """Loads and converts those that are constant along a row, by their operands' numbers.

        It also gives the conversion that takes them as they now are, in float32.
        """
        b, steps, fixed, at = self._b, [], {}, PARAMETERS - 1
        for step in conversion.steps:
            if type(step) is not Arithmetic or step.parameter is None:
                pass
            elif accesses[at := at + 1] is Access.UNIFORM:
                bits = self.load(Access.UNIFORM, step.parameter.itemsize, 4, starts[at], 0)
                value = as_float32(bits, step.parameter).viewed("i32").value
                fixed[at] = self.number(b.shuffle(value, None, [0] * lanes))
                step = step._replace(parameter=FLOAT32)
            steps.append(step)
        return conversion._replace(steps=tuple(steps)), fixed

    def store(
        self, access: Access, value: Value, first: Value, stride: Value, streamed: int = 0
    ) -> None:
        """If `streamed` is not 0, the vector is streamed in aligned parts of that many bytes."""
        b, (lanes, kind) = self._b, lanes_of(value.type)
        size = int(kind[1:]) // 8
        if streamed:
            for lane in range(0, lanes, streamed // size):
                part = b.shuffle(value, None, range(lane, lane + streamed // size))
                b.stream(part, first + lane * size)
        elif access is Access.CONTIGUOUS:
            b.store(value, first)
        elif access is Access.REVERSED:
            b.store(self._reversed(value), first - (lanes - 1) * size)
        else:
            for lane in range(lanes):
                b.store(b.extract(value, lane), first)
                first += stride

    def prefetch(self, access: Access, nbytes: int, first: Value) -> None:
        if access in (Access.CONTIGUOUS, Access.REVERSED):
            for line in range(0, nbytes, LINE):
                self._b.prefetch(first + (line if access is Access.CONTIGUOUS else -line), level=2)
