"""Divides the caller's memory between our buffers and the formats' libraries."""

from collections.abc import Callable
from math import prod
from typing import NamedTuple

from restride._ir.view import Shape
from restride._support.errors import ValidationError, mismatch
from restride._support.integers import ceil_div

from . import tuning
from .factors import Factors, whole_axes
from .stores.base import Allowance, StoredArray

MIN_MEMORY = 64 << 10
# One buffer is read into, two are permuted between, and one is written from.
OVERLAPPED_BUFFERS = 4
_FEWEST_BUFFERS = 2


class Share(NamedTuple):
    """What the source or the result gets."""

    grain: Shape
    allowance: Allowance


class Budget(NamedTuple):
    buffers: int
    block_elements: int
    source: Share
    result: Share


def default_chunk_bytes(memory: int) -> int:
    return min(tuning.CHUNK_BYTES, memory // 32)


def require_minimum(memory: int, itemsize: int) -> None:
    least = max(MIN_MEMORY, OVERLAPPED_BUFFERS * itemsize)
    if memory < least:
        raise mismatch("memory", f"{memory:,} bytes", f"at least {least:,}")


def divide(
    memory: int, source: StoredArray, result: StoredArray, factors: tuple[Factors, Factors]
) -> Budget:
    side, array = max(("src", source), ("dst", result), key=lambda pair: pair[1].chunk_bytes)
    return _required(memory, lambda memory: _divided(memory, source, result, factors), side, array)


def divide_for_level(memory: int, finer: StoredArray, level: StoredArray) -> Budget:
    """It leaves room for the parts of `finer` from which the blocks of `level` are computed."""
    factors, left = (whole_axes(finer.shape), whole_axes(level.shape)), 1 - tuning.FINER_LEVEL_SHARE
    largest = max(finer, level, key=lambda array: array.chunk_bytes)
    budget = _required(
        memory, lambda memory: _divided(int(memory * left), finer, level, factors), "dst", largest
    )
    grain = budget.result.grain
    block = max(prod(grain), int(budget.block_elements * tuning.LEVEL_BLOCK_SHARE))
    return budget._replace(block_elements=block, source=budget.source._replace(grain=grain))


def _required(
    memory: int, divided: Callable[[int], Budget | None], side: str, array: StoredArray
) -> Budget:
    """The error blames the chunks of `array`, and names a budget that does."""
    if budget := divided(memory):
        return budget
    mebibytes = ceil_div(max(memory, array.chunk_bytes), 1 << 20)
    while not divided(mebibytes << 20):
        mebibytes += ceil_div(mebibytes, 32)
    mebibytes += ceil_div(mebibytes, 7)  # The result's default chunks grow with the budget.
    raise ValidationError(
        f"memory is {memory:,} bytes, too little for the chunks of {side}, {array.chunks} of "
        f"{array.chunk_bytes:,} bytes each; give memory {mebibytes}MiB or more"
    )


def _divided(
    memory: int, source: StoredArray, result: StoredArray, factors: tuple[Factors, Factors]
) -> Budget | None:
    """Reading, permuting and writing overlap, unless the chunks leave no room for that."""
    arrays, itemsize = (source, result), max(source.dtype.itemsize, result.dtype.itemsize)
    shares = [_share(a, f, memory, itemsize) for a, f in zip(arrays, factors, strict=True)]
    grain = max(prod(share.grain) for share in shares)
    copies = sum(_copies(share.allowance) for share in shares)
    for buffers in (OVERLAPPED_BUFFERS, _FEWEST_BUFFERS):
        block_bytes = (memory - copies) // buffers
        if block_bytes >= grain * itemsize:
            if source.max_threads or result.max_threads:
                block_bytes -= int(block_bytes * tuning.ALLOCATOR_SHARE)
            block = max(grain, min(block_bytes, tuning.MAX_BLOCK_BYTES) // itemsize)
            return Budget(buffers, block, *shares)
    return None


def _share(array: StoredArray, factors: Factors, memory: int, itemsize: int) -> Share:
    chunks = array.chunks or (1,) * len(array.shape)
    grain = factors.grain(chunks, exact=True)
    if prod(grain) * itemsize * 2 * OVERLAPPED_BUFFERS > memory:
        grain = min(grain, factors.grain(chunks, exact=False), key=prod)
    if not array.max_threads:
        return Share(grain, Allowance(0, 0))
    portion = max(array.chunk_bytes, min(array.portion_bytes or tuning.PORTION_BYTES, memory // 64))
    affordable = int(memory * tuning.LIBRARY_SHARE / 2) // (tuning.COPIES_IN_LIBRARY * portion)
    return Share(grain, Allowance(portion, max(1, min(array.max_threads, affordable))))


def _copies(allowance: Allowance) -> int:
    held = tuning.COPIES_IN_LIBRARY * allowance.portion_bytes * allowance.threads
    return max(0, held - tuning.UNCOUNTED_BYTES)
