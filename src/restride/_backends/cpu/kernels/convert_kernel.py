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
from .row_kernel import copy_bytes
from .vector_machine import VectorMachine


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
        self._machine = VectorMachine(frame.b, microkernel.lanes, cpu)
        conversion = microkernel.conversion
        self._sizes = [t.itemsize for t in (conversion.dst, conversion.src, *conversion.parameters)]
        self._strides = [frame.constant(1 + at) for at in range(len(self._sizes))]
        self._first_term = len(self._sizes) + 2
        self._offsets = [
            frame.constant(self._first_term + at) for at in range(microkernel.unrolled_terms)
        ]

    def _load(self, at: int, start: Value, index: Value) -> Number:
        b, lanes, kind = self._b, self._microkernel.lanes, f"i{8 * self._sizes[at]}"
        access = self._microkernel.accesses[at]
        if access is Access.CONTIGUOUS:
            value = b.load(vector(lanes, kind), start + index * self._sizes[at])
        elif access is Access.UNIFORM:
            value = b.splat(b.load(kind, start), lanes)
        else:
            value, address = b.undefined(vector(lanes, kind)), start + index * self._strides[at]
            for lane in range(lanes):
                value = b.insert(value, b.load(kind, address), lane)
                address += self._strides[at]
        return Number(self._machine, kind, value)

    def store(self, value: Value, start: Value, index: Value) -> None:
        if self._microkernel.accesses[DST] is Access.CONTIGUOUS:
            self._b.store(value, start + index * self._sizes[DST])
            return
        address = start + index * self._strides[DST]
        for lane in range(self._microkernel.lanes):
            self._b.store(self._b.extract(value, lane), address)
            address += self._strides[DST]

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
        total = b.variable(self._machine.constant(kind, 0))

        def add(offset: Value) -> None:
            so_far = Number(self._machine, kind, total.get())
            total.set(add_term(dtype, so_far, self._load(SRC, src + offset, index)).value)

        for offset in self._offsets:
            add(offset)
        if not self._offsets:
            with b.loop(self._frame.constant(self._first_term - 1)) as term:
                add(self._frame.constant(term + self._first_term))
        return total.get()
