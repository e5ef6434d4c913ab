"""Fills the result's files. Each thread reads, computes and writes one block at a time.

So one block is read while another is written, and a small block is still in the cache for its
next step.
"""

from collections import deque
from collections.abc import Generator, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from math import ceil, prod
from queue import SimpleQueue
from typing import NamedTuple

import numpy as np

from restride._files import tuning
from restride._files.boxes import Box, block_for, boxes, c_order
from restride._files.disk import release_pages
from restride._files.progress import Tally
from restride._files.stores.dense import DenseFile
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
_QUEUED_BLOCKS = 8  # For each thread.
# Writing to the disk is started after this many bytes.
_CACHED_BYTES = 4 << 20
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
    entry, written = place.entry, 0
    try:
        with open(place.path, "r+b", buffering=0) as file:
            for name, own, values in entry.blocks(box, space):
                array = DenseFile(file, place.offsets[name], entry.layouts[name][0], values.dtype)
                array.write(own, values.reshape(-1).view(np.uint8))
                written += values.nbytes
    except BadValuesError as error:
        raise ValidationError(f"{entry.name!r} {error}") from None
    return written


def _written(
    places: Sequence[Place], shares: Shares
) -> Generator[tuple[Place, Box, int], None, None]:
    """Each block with its bytes, once it and all earlier ones are written."""
    idle: SimpleQueue[Workspace] = SimpleQueue()
    for _ in range(shares.threads):
        idle.put(Workspace(shares.size))

    def work(place: Place, box: Box) -> tuple[Place, Box, int]:
        space = idle.get()
        try:
            space.clear()
            return place, box, quietly(_write, place, box, space)
        finally:
            idle.put(space)

    pool = ThreadPoolExecutor(shares.threads, "restride")
    waiting: deque[Future[tuple[Place, Box, int]]] = deque()
    try:
        for place in places:
            for box in _boxes(place.entry, shares.size):
                waiting.append(pool.submit(work, place, box))
                if len(waiting) > _QUEUED_BLOCKS * shares.threads:
                    yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def fill(places: Sequence[Place], shares: Shares, tally: Tally) -> None:
    """Pages leave the cache once they are on the disk, as reusing one is faster than a new one."""
    cached = 0
    tally.advance(0)
    with closing(_written(places, shares)) as blocks:
        for place, box, count in blocks:
            cached, shape = cached + count, place.entry.tensor.shape
            # A page that a later block has yet to finish would be read back.
            ends_rows = len(box) < 2 or box[-1].stop == shape[-1]
            if cached >= _CACHED_BYTES and ends_rows:
                with open(place.path, "rb", buffering=0) as file:
                    release_pages(file)
                cached = 0
            tally.advance(count)
