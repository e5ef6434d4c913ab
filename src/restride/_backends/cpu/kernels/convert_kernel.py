"""The convert microkernel, which converts or sums a run of elements, one vector at a time."""

from collections.abc import Callable

from restride._backends.convert import add_term, convert
from restride._backends.cpu.code.processor import Processor
from restride._backends.cpu.llvm.builder import Builder, Value, vector
from restride._backends.cpu.sizes import LINE, WORD_BYTES
from restride._backends.cpu.specs.converting import Access, ConvertKernel
from restride._backends.number import Number
from restride._ir.move import DST, PARAMETERS, SRC

from .frame import LoopFrame
from .line_writer import copy_bytes
from .vectors import Vectors


def emit(cpu: Processor, kernel: ConvertKernel) -> str:
    frame = LoopFrame(kernel.unresolved)
    b, length, size = frame.b, frame.constant(0), kernel.conversion.dst.itemsize
    operands = _Operands(kernel, frame, cpu)
    with frame.places() as places:
        addresses = [frame.real(at, place) for at, place in enumerate(places)]
        coming = [frame.real(at, places[at] + frame.ahead[at]) for at in (DST, SRC)]
        compute = operands.reader(addresses, coming[SRC])
        if kernel.stream:
            b.prefetch(coming[DST], write=True)
            b.prefetch(coming[DST] + (length * size - 1), write=True)
            _stream(kernel, b, addresses[DST], length, compute)
        else:
            with b.loop(length, 0, kernel.lanes) as position:
                index = b.minimum(position, length - kernel.lanes)
                operands.store(compute(index), addresses[DST], index)
    return b.finish()


def _stream(
    kernel: ConvertKernel, b: Builder, dst: Value, length: Value, compute: Callable[[Value], Value]
) -> None:
    """Streams the run's whole lines, and copies its ragged ends by way of the stack."""
    size, spare = kernel.conversion.dst.itemsize, b.buffer(LINE // WORD_BYTES)
    # If the output is not aligned to its element size, no element starts a line, and the whole
    # run counts as the head.
    is_aligned = (dst & (size - 1)).equals(0)
    head = b.select(is_aligned, (-dst & (LINE - 1)) // size, length)
    stop = length - ((length - head) & (kernel.lanes - 1))
    with b.loop(stop, head, kernel.lanes) as index:
        b.stream(compute(index).viewed(vector(LINE, "i8")), dst + index * size)
    with b.loop(2) as end:  # A loop over the two ends emits the conversion only once.
        low, high = (
            b.select(end.equals(0), b.word(0), stop),
            b.select(end.equals(0), head, length),
        )
        with b.loop(high, low, kernel.lanes) as first:
            index = b.minimum(first, length - kernel.lanes)
            b.store(compute(index), spare)
            count = b.minimum(high - first, kernel.lanes)
            copy_bytes(b, dst + first * size, spare + (first - index) * size, count * size)


class _Operands:
    """Emits the loads and stores of a convert microkernel, as each operand's `Access` needs."""

    def __init__(self, microkernel: ConvertKernel, frame: LoopFrame, cpu: Processor) -> None:
        self._microkernel, self._frame, self._b = microkernel, frame, frame.b
        self._vectors = Vectors(frame.b, cpu)
        conversion = microkernel.conversion
        self._sizes = [t.itemsize for t in (conversion.dst, conversion.src, *conversion.parameters)]
        self._strides = [frame.constant(1 + at) for at in range(len(self._sizes))]
        self._first_term = len(self._sizes) + 2
        self._offsets = [
            frame.constant(self._first_term + at) for at in range(microkernel.unrolled_terms)
        ]

    def _element(self, at: int, start: Value, index: Value) -> Value:
        access = self._microkernel.accesses[at]
        stride = self._sizes[at] if access is Access.CONTIGUOUS else self._strides[at]
        return start if access is Access.UNIFORM else start + index * stride

    def _load(self, at: int, start: Value, index: Value) -> Number:
        access, first = self._microkernel.accesses[at], self._element(at, start, index)
        lanes = self._microkernel.lanes
        return self._vectors.load(access, self._sizes[at], lanes, first, self._strides[at])

    def store(self, value: Value, start: Value, index: Value) -> None:
        first = self._element(DST, start, index)
        self._vectors.store(self._microkernel.accesses[DST], value, first, self._strides[DST])

    def reader(self, addresses: list[Value], coming: Value) -> Callable[[Value], Value]:
        """Returns a function that emits the output vector for an index in the run.

        `coming` is the source address of the run to prefetch.
        """
        microkernel, b = self._microkernel, self._b
        inputs = range(SRC, len(addresses))
        fixed = {
            at: self._load(at, addresses[at], b.word(0))
            for at in inputs
            if microkernel.accesses[at] is Access.UNIFORM
        }

        def compute(index: Value) -> Value:
            if microkernel.prefetch:
                for start in self._offsets or [b.word(0)]:
                    for line in range(0, microkernel.lanes * self._sizes[SRC], LINE):
                        b.prefetch(coming + start + index * self._sizes[SRC] + line, level=2)
            if microkernel.has_sum:
                return self._sum(addresses[SRC], index)
            values = [fixed.get(at) or self._load(at, addresses[at], index) for at in inputs]
            result: Value = convert(
                microkernel.conversion, values[0], values[PARAMETERS - SRC :]
            ).value
            return result

        return compute

    def _sum(self, src: Value, index: Value) -> Value:
        b, dtype, kind = self._b, self._microkernel.conversion.dst, f"i{8 * self._sizes[DST]}"
        total = b.variable(b.constant(0, vector(self._microkernel.lanes, kind)))

        def add(offset: Value) -> None:
            so_far = self._vectors.number(total.get())
            total.set(add_term(dtype, so_far, self._load(SRC, src + offset, index)).value)

        for offset in self._offsets:
            add(offset)
        if not self._offsets:
            with b.loop(self._frame.constant(self._first_term - 1)) as term:
                add(self._frame.constant(term + self._first_term))
        return total.get()
