"""Fills the result's files. Each thread reads, computes and writes one block at a time.

So one block is read while another is written, and a small block is still in the cache for its
next step.
"""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from math import ceil, prod
from queue import SimpleQueue
from typing import NamedTuple

import numpy as np

from restride._files import tuning
from restride._files.boxes import Box, block_for, boxes, c_order
from restride._files.progress import Tally
from restride._files.stores.dense import ResultFile
from restride._support.errors import ValidationError
from restride._support.integers import ceil_div
from restride._support.quiet import quietly
from restride._support.thread_count import get_num_threads

from .entries import Entry
from .floats import BadValuesError
from .workspace import Workspace

# The memory for a block whose runs are long anyway. It takes far longer than its Python does.
_BLOCK_BYTES = 24 << 20
# The system copies to one file from one thread at a time, so more threads only wait.
_MIN_THREADS, _MAX_THREADS = 2, 4
# The rest is for small temporaries, and for the grains around a box.
_PLANNED_SHARE = 3 / 4


class Place(NamedTuple):
    """Where an entry's tensors go."""

    entry: Entry
    path: str
    offsets: Mapping[str, int]


class Shares(NamedTuple):
    threads: int
    size: int  # Each thread's bytes.


def divide(memory: int, entries: Sequence[Entry]) -> Shares:
    def need(entry: Entry) -> int:
        return ceil(prod(map(min, entry.grain, entry.tensor.shape)) * entry.cost / _PLANNED_SHARE)

    largest = max(entries, key=need)
    least = max(need(largest), 1)
    if least > memory:
        raise ValidationError(
            f"memory is {memory:,} bytes, too little for one block of {largest.name!r}; "
            f"give memory {ceil_div(least, 1 << 20)}MiB or more"
        )
    threads = min(max(get_num_threads(), _MIN_THREADS), _MAX_THREADS, memory // least)
    size = int(memory // threads * _PLANNED_SHARE)
    return Shares(threads, min(size, max(tuning.MAX_BLOCK_BYTES, least)))


def _boxes(entry: Entry, size: int) -> Iterator[Box]:
    """A transposed tensor has long runs on both sides only in a large block."""
    shape, order = entry.tensor.shape, c_order(len(entry.tensor.shape))
    if prod(shape):
        most = int((size if entry.is_transposed else min(size, _BLOCK_BYTES)) / entry.cost)
        yield from boxes(
            shape, block_for(shape, entry.grain, most, order, entry.tensor.order), order
        )


def _write(place: Place, box: Box, space: Workspace) -> int:
    """Returns the number of bytes."""
    entry, written, reopen = place.entry, 0, partial(open, place.path, "r+b", 0)
    try:
        with reopen() as file:
            for name, own, values in entry.blocks(box, space):
                shape, _ = entry.layouts[name]
                array = ResultFile(file, place.offsets[name], shape, values.dtype, reopen, True)
                array.write(own, values.reshape(-1).view(np.uint8))
                written += values.nbytes
    except BadValuesError as error:
        raise ValidationError(f"{entry.name!r} {error}") from None
    return written


def fill(places: Sequence[Place], shares: Shares, tally: Tally) -> None:
    idle: SimpleQueue[Workspace] = SimpleQueue()
    for _ in range(shares.threads):
        idle.put(Workspace(shares.size))

    def work(place: Place, box: Box) -> int:
        space = idle.get()
        try:
            space.clear()
            return quietly(_write, place, box, space)
        finally:
            idle.put(space)

    pool, waiting = ThreadPoolExecutor(shares.threads, "restride"), deque[Future[int]]()
    try:
        tally.advance(0)
        for place in places:
            for box in _boxes(place.entry, shares.size):
                waiting.append(pool.submit(work, place, box))
                if len(waiting) > 8 * shares.threads:
                    tally.advance(waiting.popleft().result())
        while waiting:
            tally.advance(waiting.popleft().result())
    finally:
        pool.shutdown(cancel_futures=True)
