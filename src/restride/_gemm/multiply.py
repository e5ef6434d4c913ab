"""Runs the microkernel over packed operands, in blocks that fit the caches, on the thread pool.

A thread claims an *item*: some panels of A by some panels of B. It goes through their depth a
slice at a time, so that the slice of A stays in the second-level cache while each panel of B meets
all of it. A's rows come in *bands*, each packed apart, as an image's rows are.
"""

from array import array
from collections.abc import Sequence
from functools import cache
from math import prod
from typing import Any, NamedTuple

from restride._build_lock import BUILD_LOCK
from restride._core.integers import ceil_div
from restride._core.view import View, split_address
from restride._jit import pool
from restride._jit.builder import Builder, Value
from restride._jit.compiler import Callee, Function, function_for
from restride._jit.processor import Processor, host

from . import microkernel
from .microkernel import FLOAT, Microkernel
from .packing import Stage

# A slice of A then has 108 KiB. On squares of 1024 to 2048, 384 by 96 was 5 to 10% slower.
DEPTH = 576
ITEM_ROWS = 48
ITEM_COLUMNS = 512
_ITEMS_PER_THREAD = 8
# Multiply-adds that take as long as waking a worker.
_WORK_PER_THREAD = 1 << 20


class _Job(NamedTuple):
    """Numbers in Python, and values in the code that reads them. Strides are in bytes."""

    next_item: Any
    items: Any
    row_items: Any
    column_items: Any
    item_height: Any  # In panels, as the next.
    item_width: Any
    panels: Any
    band_panels: Any
    height: Any
    columns: Any
    depth: Any
    slice_depth: Any
    kernel: Any
    last_kernel: Any  # For the last panel of each band.
    a: Any
    a_by_matrix: Any
    b: Any
    b_by_matrix: Any
    c: Any
    c_by_matrix: Any
    c_by_band: Any
    c_by_row: Any
    c_by_column: Any
    bias: Any
    bias_by_matrix: Any
    bias_by_band: Any
    bias_by_row: Any
    bias_by_column: Any


def panel_width() -> int:
    with BUILD_LOCK:
        return microkernel.panel_width(host().isa)


def panel_height(rows: int) -> int:
    """The height that cuts so many rows into the fewest panels, evenly."""
    with BUILD_LOCK:
        return _even(rows, microkernel.most_rows(host().isa))


def _even(total: int, most: int) -> int:
    return ceil_div(total, ceil_div(total, most)) if total else 1


def _emit(_: None, target: Processor) -> str:
    b = Builder(2)
    job = _Job(*(b.field(b.arguments[0], at) for at in range(len(_Job._fields))))
    with b.repeat() as all_claimed:
        item = b.atomic("add", b.arguments[0], 1)
        b.jump_if(item >= job.items, all_claimed)
        _emit_item(b, job, item, microkernel.panel_width(target.isa))
    return b.finish()


def _emit_item(b: Builder, job: _Job, item: Value, width: int) -> None:
    matrix = item // job.row_items // job.column_items
    top = item % job.row_items * job.item_height
    bottom = b.minimum(top + job.item_height, job.panels)
    left = item // job.row_items % job.column_items * job.item_width * width
    right = b.minimum(left + job.item_width * width, job.columns)
    # The panels of A share the work of prefetching the next slice of B.
    pace = b.word(width * FLOAT) // (bottom - top) + 1

    def slice_of_b(column: Value, k: Value) -> Value:
        start: Value = job.b + matrix * job.b_by_matrix + (column * job.depth + k * width) * FLOAT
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
                index, job.c, job.c_by_matrix, job.c_by_band, job.c_by_row, job.c_by_column
            )
            bias = _located(
                index,
                job.bias,
                job.bias_by_matrix,
                job.bias_by_band,
                job.bias_by_row,
                job.bias_by_column,
            )
            b.call(
                b.select((place + 1).equals(job.band_panels), job.last_kernel, job.kernel),
                depth,
                job.a + matrix * job.a_by_matrix + (panel * job.depth + k) * job.height * FLOAT,
                slice_of_b(column, k),
                b.minimum(right - column, width),
                coming + (panel - top) * pace * depth,
                pace,
                *result,
                *(b.select(is_first, *pair) for pair in zip(bias, result, strict=True)),
            )


def _located(index: tuple[Value, ...], start: Value, *strides: Value) -> list[Value]:
    """An element's address, and the strides of its row and column."""
    for position, stride in zip(index, strides, strict=True):
        start += position * stride
    return [start, *strides[2:]]


@cache
def _code(rows: int, height: int) -> tuple[Callee, Function, Function]:
    kernels = (function_for(microkernel.emit, Microkernel(n, height)) for n in (height, rows))
    return Callee(function_for(_emit, None), 2), next(kernels), next(kernels)


def multiply_stage(a: View, height: int, b: View, out: View, bias: View, threads: int) -> Stage:
    """`out = A @ B + bias` for each of some matrices.

    `out` and `bias` are `(matrices, bands, rows, columns)`, with any strides. `a` is `(matrices,
    bands, panels, depth * height)` and `b` is `(matrices, panels, depth * width)`, each dense but
    for its first axis.
    """
    matrices, bands, rows, columns = out.shape
    band_panels, depth, width = a.shape[2], a.shape[3] // height, panel_width()
    driver, kernel, last_kernel = _code(rows - (band_panels - 1) * height, height)
    threads = max(min(threads, prod(out.shape) * depth // _WORK_PER_THREAD), 1)

    panels, wanted = bands * band_panels, threads * _ITEMS_PER_THREAD
    item_height = _even(panels, ITEM_ROWS // height)
    row_items = ceil_div(panels, item_height)
    share = b.shape[1] * row_items * matrices // wanted
    item_width = _even(b.shape[1], max(min(ITEM_COLUMNS // width, share), 1))
    column_items = ceil_div(b.shape[1], item_width)
    job = _Job(
        next_item=0,
        items=matrices * row_items * column_items,
        row_items=row_items,
        column_items=column_items,
        item_height=item_height,
        item_width=item_width,
        panels=panels,
        band_panels=band_panels,
        height=height,
        columns=columns,
        depth=depth,
        slice_depth=_even(depth, DEPTH),
        kernel=kernel.address,
        last_kernel=last_kernel.address,
        a=0,
        a_by_matrix=a.strides[0],
        b=0,
        b_by_matrix=b.strides[0],
        c=0,
        c_by_matrix=out.strides[0],
        c_by_band=out.strides[1],
        c_by_row=out.strides[2],
        c_by_column=out.strides[3],
        bias=0,
        bias_by_matrix=bias.strides[0],
        bias_by_band=bias.strides[1],
        bias_by_row=bias.strides[2],
        bias_by_column=bias.strides[3],
    )
    operands = zip(("a", "b", "c", "bias"), (a, b, out, bias), strict=True)
    places = [(_Job._fields.index(name), *split_address(view.origin)) for name, view in operands]

    def run(bases: Sequence[int]) -> None:
        words = array("q", job)
        for field, slot, offset in places:
            words[field] = bases[slot] + offset
        pool.run(driver, words.buffer_info()[0], threads)

    return run
