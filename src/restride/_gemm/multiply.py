"""Plans a product of packed matrices, by cutting it into the items that `items.py` runs."""

from array import array
from collections.abc import Sequence
from functools import cache
from math import prod

from restride._backends.cpu.code.functions import Routine, function_for
from restride._backends.cpu.code.loader import Callee, Function
from restride._backends.cpu.code.processor import host
from restride._backends.cpu.runtime import pool
from restride._ir.view import View, split_address
from restride._support.integers import ceil_div, even_share
from restride._support.lock import BUILD_LOCK

from . import specs
from .packing import Stage

# With these sizes, an item's slice of A takes 108 KiB and stays in the second-level cache.
DEPTH = 576
ITEM_ROWS = 48
ITEM_COLUMNS = 512
_ITEMS_PER_THREAD = 8
# This many multiply-adds take about as long as waking a worker.
_WORK_PER_THREAD = 1 << 20


def panel_width() -> int:
    with BUILD_LOCK:
        return specs.panel_width(host().isa)


def panel_height(rows: int) -> int:
    """Returns the height that cuts `rows` into the fewest panels, as evenly as possible."""
    with BUILD_LOCK:
        return even_share(rows, specs.most_rows(host().isa))


@cache
def _code(rows: int, height: int) -> tuple[Callee, Function, Function]:
    microkernels = (
        function_for(Routine(f"{__package__}.microkernel", "emit", (n, height)))
        for n in (height, rows)
    )
    return (
        Callee(function_for(Routine(f"{__package__}.items")), 2),
        next(microkernels),
        next(microkernels),
    )


def multiply_stage(a: View, height: int, b: View, out: View, bias: View, threads: int) -> Stage:
    """Returns a stage that computes `out = A @ B + bias` for each of a batch of matrices.

    `out` and `bias` have the shape `(matrices, bands, rows, columns)`, with any strides. `a` is
    `(matrices, bands, panels, depth * height)` and `b` is `(matrices, panels, depth * width)`.
    Those two must be dense except on their first axis.
    """
    matrices, bands, rows, columns = out.shape
    band_panels, depth, width = a.shape[2], a.shape[3] // height, panel_width()
    driver, microkernel, last_microkernel = _code(rows - (band_panels - 1) * height, height)
    threads = max(min(threads, prod(out.shape) * depth // _WORK_PER_THREAD), 1)

    panels, wanted = bands * band_panels, threads * _ITEMS_PER_THREAD
    item_height = even_share(panels, ITEM_ROWS // height)
    row_items = ceil_div(panels, item_height)
    share = b.shape[1] * row_items * matrices // wanted
    item_width = even_share(b.shape[1], max(min(ITEM_COLUMNS // width, share), 1))
    column_items = ceil_div(b.shape[1], item_width)
    job = specs.Job(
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
        slice_depth=even_share(depth, DEPTH),
        microkernel=microkernel.address,
        last_microkernel=last_microkernel.address,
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
    places = [
        (specs.Job._fields.index(name), *split_address(view.origin)) for name, view in operands
    ]

    def run(bases: Sequence[int]) -> None:
        words = array("q", job)
        for field, buffer, offset in places:
            words[field] = bases[buffer] + offset
        pool.run(driver, words.buffer_info()[0], threads)

    return run
