"""Plans a product of packed matrices, by cutting it into the items that `items.py` runs."""

from array import array
from collections.abc import Sequence
from functools import cache
from math import prod

from restride._arrays.numpy.library import NUMPY
from restride._backends.cpu.code.functions import Routine, function_for
from restride._backends.cpu.code.loader import Function
from restride._backends.cpu.code.processor import host
from restride._backends.cpu.runtime.driver import Job, PackedSchedule, buffer_shift
from restride._backends.cpu.runtime.jobs import generate_again
from restride._backends.cpu.schedule.passes import BlockedNest, Cursor, Pass, TiledLoop
from restride._backends.cpu.specs.words import CONSTANTS
from restride._ir.operands import Arrays
from restride._ir.view import BUFFER, View, split_address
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

_SHIFT = buffer_shift(4)
_CURSORS = *[Cursor(at, (0,)) for at in (*range(0, 4 * BUFFER, BUFFER), CONSTANTS)], Cursor(0, (1,))
_PASSES = (Pass(specs.ItemKernel(), _CURSORS, (), (), (), 1),)


def panel_width() -> int:
    with BUILD_LOCK:
        return specs.panel_width(host().isa)


def panel_height(rows: int) -> int:
    """Returns the height that cuts `rows` into the fewest panels, as evenly as possible."""
    with BUILD_LOCK:
        return even_share(rows, specs.most_rows(host().isa))


@cache
def _microkernel(rows: int, height: int) -> Function:
    return function_for(Routine(f"{__package__}.microkernel", "emit", (rows, height)))


def multiply_stage(a: View, height: int, b: View, out: View, bias: View, threads: int) -> Stage:
    """Returns a stage that computes `out = A @ B + bias` for each of a batch of matrices.

    `out` and `bias` have the shape `(matrices, bands, rows, columns)`, with any strides. `a` is
    `(matrices, bands, panels, depth * height)` and `b` is `(matrices, panels, depth * width)`.
    Those two must be dense except on their first axis.
    """
    matrices, bands, rows, columns = out.shape
    band_panels, depth, width = a.shape[2], a.shape[3] // height, panel_width()
    threads = max(min(threads, prod(out.shape) * depth // _WORK_PER_THREAD), 1)

    panels, wanted = bands * band_panels, threads * _ITEMS_PER_THREAD
    item_height = even_share(panels, ITEM_ROWS // height)
    row_items = ceil_div(panels, item_height)
    share = b.shape[1] * row_items * matrices // wanted
    item_width = even_share(b.shape[1], max(min(ITEM_COLUMNS // width, share), 1))
    column_items = ceil_div(b.shape[1], item_width)
    job = specs.Job(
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
        microkernel=_microkernel(height, height).address,
        last_microkernel=_microkernel(rows - (band_panels - 1) * height, height).address,
        a_by_matrix=a.strides[0],
        b_by_matrix=b.strides[0],
        c_by_matrix=out.strides[0],
        c_by_band=out.strides[1],
        c_by_row=out.strides[2],
        c_by_column=out.strides[3],
        bias_by_matrix=bias.strides[0],
        bias_by_band=bias.strides[1],
        bias_by_row=bias.strides[2],
        bias_by_column=bias.strides[3],
    )
    nest = BlockedNest((TiledLoop(matrices * row_items * column_items, 1),), _PASSES)
    items, words, _, code = generate_again((nest,), _SHIFT)
    packed, threads = PackedSchedule(items, words, array("q", job), code), min(threads, items)
    runner = Job(packed, _SHIFT, threads, shares=1, chunk=int(threads > 1))
    places = [split_address(view.origin) for view in (a, b, out, bias)]

    def run(bases: Sequence[int]) -> None:
        addresses = [bases[buffer] + offset for buffer, offset in places]
        runner.run([Arrays((), addresses, (), "cpu", NUMPY)])

    return run
