"""Chooses the blocks of a move: those of one pass if they suit both sides, and else of two."""

from math import lcm, prod

from restride._ir.view import Shape

from . import tuning
from .boxes import block_for, run_length
from .budget import Budget
from .stores.base import Access, Store


def blocks_for(source: Store, result: Store, budget: Budget) -> tuple[Shape, ...]:
    """The block of each pass."""
    shape, most = result.shape, budget.block_elements
    first = block_for(shape, budget.source.grain, most, source.order)
    second = block_for(shape, budget.result.grain, most, result.order)
    grain = tuple(map(min, shape, map(lcm, budget.source.grain, budget.result.grain)))
    if prod(grain) > most:  # The chunks cross.
        return first, second
    sequential, by_runs = (
        [store for store in (source, result) if store.access is access]
        for access in (Access.SEQUENTIAL, Access.RUNS)
    )
    block = block_for(shape, grain, most, *(s.order for s in sequential or by_runs or [result]))
    if any(run_length(shape, block, store.order) < prod(block) for store in sequential):
        return first, second
    cell = prod(map(min, first, second))
    for store in by_runs:
        run = run_length(shape, block, store.order)
        if run * store.dtype.itemsize < tuning.LONG_RUN_BYTES and cell >= 2 * run:
            return first, second
    return (block,)
