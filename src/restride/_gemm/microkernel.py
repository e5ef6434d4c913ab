"""The product's microkernel, which holds a few rows by two vectors of the result in registers.

For each `k` it reads one column of a panel of A, laid out as by `interleave_4x4`, and one row of a
panel of B, laid out as by `transpose_1xw`. It computes only the rows that exist and stores only the
columns that exist, so the zeros that pad a panel never reach a result.
"""

from typing import NamedTuple

from restride._backends.cpu.code.processor import Processor
from restride._backends.cpu.llvm.builder import Builder, Value, vector
from restride._backends.cpu.sizes import WORD_BYTES

from .specs import FLOAT, VECTORS, panel_width

_UNROLL = 4


class Matrix(NamedTuple):
    """A matrix's address and its strides in bytes."""

    start: Value
    by_row: Value
    by_column: Value


def emit(cpu: Processor, rows: int, height: int) -> str:
    """Emits `result = A @ B + addend`. It prefetches from `coming`, `pace` bytes for each `k`.

    `height` is that of A's panel, which is at least `rows`.
    """
    b = Builder(12)
    depth, left, right, columns, coming, pace = b.arguments[:6]
    result, addend = Matrix(*b.arguments[6:9]), Matrix(*b.arguments[9:])
    width, size = panel_width(cpu.isa), cpu.isa.vector_bytes
    lanes = size // FLOAT
    kind = vector(lanes, "float")
    places = [(row, at) for row in range(rows) for at in range(VECTORS)]
    sums = {place: b.variable(b.constant("0.0", kind)) for place in places}
    cursors = [b.variable(start) for start in (left, right, coming)]
    for row in range(rows):
        for offset in (0, width * FLOAT - 1):
            b.prefetch(result.start + result.by_row * row + offset, write=True)

    def accumulate(count: int) -> None:
        column, row_start, ahead = (cursor.get() for cursor in cursors)
        for k in range(count):
            b.prefetch(ahead)
            ahead += pace
            row_of_b = [
                b.load(kind, row_start + (k * VECTORS + at) * size) for at in range(VECTORS)
            ]
            for row in range(rows):
                factor = b.splat(b.load("float", column + (k * height + row) * FLOAT), lanes)
                for at, values in enumerate(row_of_b):
                    total = sums[row, at]
                    total.set(
                        b.intrinsic(kind, f"llvm.fmuladd.v{lanes}f32", factor, values, total.get())
                    )
        moved = column + count * height * FLOAT, row_start + count * width * FLOAT, ahead
        for cursor, address in zip(cursors, moved, strict=True):
            cursor.set(address)

    with b.loop(depth // _UNROLL):
        accumulate(_UNROLL)
    with b.loop(depth % _UNROLL):
        accumulate(1)

    is_dense = (
        columns.equals(width) & result.by_column.equals(FLOAT) & addend.by_column.equals(FLOAT)
    )
    with b.when(is_dense):
        for (row, at), total in sums.items():
            value = total.get() + b.load(kind, addend.start + addend.by_row * row + at * size)
            b.store(value, result.start + result.by_row * row + at * size)
    with b.when(is_dense.equals(0)):
        tile = b.buffer(rows * width * FLOAT // WORD_BYTES)
        for number, total in enumerate(sums.values()):
            b.store(total.get(), tile + number * size)
        with b.loop(rows) as down, b.loop(columns) as across:
            to, source = (
                m.start + down * m.by_row + across * m.by_column for m in (result, addend)
            )
            b.store(
                b.load("float", tile + (down * width + across) * FLOAT) + b.load("float", source),
                to,
            )
    return b.finish()
