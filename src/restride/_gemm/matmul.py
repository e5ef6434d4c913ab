"""Batches of matrix products, packed a block at a time."""

from itertools import product
from typing import Any

import numpy as np

from restride._arrays.numpy.memory import address_of
from restride._ir.view import NDArray, View
from restride._ops.interleave import Interleave
from restride._ops.transpose_1xw import Transpose1xW
from restride._support.integers import ceil_div
from restride._support.thread_count import get_num_threads

from .multiply import multiply_stage, panel_height, panel_width
from .packing import BUFFER_BYTES, WORKSPACE, move, spans

# A deeper product is summed in parts, so that a block still has room for many rows.
_MAX_DEPTH = 1 << 14


def pack_columns(b: NDArray) -> NDArray:
    return move(Transpose1xW(panel_width()), b)


def matmul(a: NDArray, b: NDArray, is_packed: bool, bias: NDArray, out: NDArray) -> None:
    """Computes `out = a @ b + bias`, where `b` holds panels if `is_packed`.

    All the arrays must have the same batch axes, and at least one.
    """
    # Native code loops over the longest batch axis, and Python over the others.
    batch = out.shape[:-2]
    longest = batch.index(max(batch))
    others: list[Any] = [
        (slice(None),) if axis == longest else range(n) for axis, n in enumerate(batch)
    ]
    depth = a.shape[-1]
    for index in product(*others):
        if is_packed or depth <= _MAX_DEPTH:
            _blocks(a[index], b[index], is_packed, bias[index], out[index])
            continue
        for part in spans(depth, _MAX_DEPTH):
            addend = out if part.start else bias
            _blocks(a[index][..., part], b[index][:, part], False, addend[index], out[index])


def _blocks(a: NDArray, b: NDArray, is_packed: bool, bias: NDArray, out: NDArray) -> None:
    (matrices, rows, columns), depth = out.shape, a.shape[-1]
    height, width = panel_height(rows), panel_width()
    # How many rows of A, or columns of B, fit in a buffer.
    lines = BUFFER_BYTES // (4 * depth or 1)
    row_spans = spans(rows, lines, height)
    column_spans = [slice(0, columns)] if is_packed else spans(columns, lines, width)
    largest = max(rows + height, 0 if is_packed else columns + width)
    for some, down in product(spans(matrices, lines // largest), row_spans):
        left = _packed(Interleave(height), a[some, down], 0, down.stop - down.start, height, depth)
        for across in column_spans:
            if is_packed:
                right = b[some]
            else:
                count = across.stop - across.start
                right = _packed(Transpose1xW(width), b[some, :, across], 1, count, width, depth)
            block = some, None, down, across
            panels_a, panels_b, result, addend = [
                View(array.shape, array.strides, array.dtype, address_of(array))
                for array in (left[:, None], right, out[block], bias[block])
            ]
            multiply_stage(panels_a, height, panels_b, result, addend, get_num_threads())([0])


def _packed(
    op: Interleave | Transpose1xW, x: NDArray, buffer: int, count: int, panel: int, depth: int
) -> NDArray:
    """Packs matrices into a workspace buffer. One that is broadcast is packed only once."""
    distinct = x if x.strides[0] else x[:1]
    panels = move(
        op, distinct, WORKSPACE.take(buffer, (len(distinct), ceil_div(count, panel), depth * panel))
    )
    return panels if distinct is x else np.broadcast_to(panels, (len(x), *panels.shape[1:]))
