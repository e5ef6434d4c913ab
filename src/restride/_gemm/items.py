"""Emits the native loops around the product's microkernel.

Each block is an *item*, which is the product of some panels of A and some panels of B. It works
through their depth one slice at a time, so that the slice of A stays in the second-level cache
while each panel of B is multiplied by it. The rows of A come in *bands*, such as the rows of an
image, and each band is packed separately.
"""

from restride._backends.cpu.code.processor import Processor
from restride._backends.cpu.kernels.frame import LoopFrame
from restride._backends.cpu.llvm.builder import Value

from .specs import FLOAT, ItemKernel, Job, panel_width


def emit(cpu: Processor) -> str:
    frame, width = LoopFrame(ItemKernel().unresolved), panel_width(cpu.isa)
    b = frame.b
    first_a, first_b, first_c, first_bias, words, item = (b.field(frame.here, n) for n in range(6))
    job = Job(*(b.field(words, at) for at in range(len(Job._fields))))
    matrix = item // job.row_items // job.column_items
    top = item % job.row_items * job.item_height
    bottom = b.minimum(top + job.item_height, job.panels)
    left = item // job.row_items % job.column_items * job.item_width * width
    right = b.minimum(left + job.item_width * width, job.columns)
    # The panels of A share the work of prefetching the next slice of B.
    pace = b.word(width * FLOAT) // (bottom - top) + 1

    def slice_of_b(column: Value, k: Value) -> Value:
        start: Value = first_b + matrix * job.b_by_matrix + (column * job.depth + k * width) * FLOAT
        return start

    with (
        b.loop(b.maximum(job.depth, 1), 0, job.slice_depth) as k,
        b.loop(right, left, width) as column,
    ):
        depth, is_first = b.minimum(job.depth - k, job.slice_depth), k.equals(0)
        onward = slice_of_b(column + width, k), slice_of_b(left, k + depth)
        coming = b.select(column + width < right, *onward)
        with b.loop(bottom, top) as panel:
            band, place = panel // job.band_panels, panel % job.band_panels
            index = matrix, band, place * job.height, column

            result = _located(
                index, first_c, job.c_by_matrix, job.c_by_band, job.c_by_row, job.c_by_column
            )
            bias = _located(
                index,
                first_bias,
                job.bias_by_matrix,
                job.bias_by_band,
                job.bias_by_row,
                job.bias_by_column,
            )
            b.call(
                b.select(
                    (place + 1).equals(job.band_panels), job.last_microkernel, job.microkernel
                ),
                depth,
                first_a + matrix * job.a_by_matrix + (panel * job.depth + k) * job.height * FLOAT,
                slice_of_b(column, k),
                b.minimum(right - column, width),
                coming + (panel - top) * pace * depth,
                pace,
                *result,
                *(b.select(is_first, *pair) for pair in zip(bias, result, strict=True)),
            )
    return b.finish()


def _located(index: tuple[Value, ...], start: Value, *strides: Value) -> list[Value]:
    """Emits an element's address, and returns it with the row stride and the column stride."""
    for position, stride in zip(index, strides, strict=True):
        start += position * stride
    return [start, *strides[2:]]
