"""Moves an array from store to store: in one pass, or in two through a scratch file.

One thread reads the next block and another writes the last while the caller's permutes this one.
An unknown library's object is read or written by the caller's thread too.
"""

import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from math import prod
from threading import Lock
from typing import Any

from restride._arrays.numpy.memory import aligned_bytes
from restride._ir.view import NDArray, Shape

from .blocks import blocks_for
from .boxes import Box, boxes
from .budget import OVERLAPPED_BUFFERS, Budget
from .disk import reserve
from .progress import Tally
from .stores.base import Piece, Store, Threading, put
from .stores.dense import ResultFile
from .stores.scratch import Scratch, ShrinkingScratch


def transfer(source: Store, result: Store, budget: Budget, folder: str, tally: Tally) -> None:
    blocks = blocks_for(source, result, budget)
    size = max(map(prod, blocks)) * max(source.dtype.itemsize, result.dtype.itemsize)
    buffers = [aligned_bytes(size) for _ in range(budget.buffers)]
    if len(blocks) == 1:
        _one_pass(source, result, blocks[0], buffers, tally)
        return
    tally.passes += 1
    first, second = blocks
    with _scratch(source, result, first, second, folder) as scratch:
        _one_pass(source, scratch, first, buffers, tally)
        _one_pass(scratch, result, second, buffers, tally)


@contextmanager
def _scratch(
    source: Store, result: Store, first: Shape, second: Shape, folder: str
) -> Iterator[Scratch]:
    """A dense result serves as its own scratch, which needs no more space and no more pages."""
    if isinstance(result, ResultFile):
        with result.reopen() as file:
            yield Scratch(file, result.offset, result.shape, result.dtype, first, second)
        return
    dtype = min(result.dtype, source.dtype, key=lambda dtype: dtype.itemsize)
    with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
        reserve(file, prod(result.shape) * dtype.itemsize, folder)
        yield ShrinkingScratch(file, 0, result.shape, dtype, first, second)


class _CallersThread(Executor):
    def submit(self, call: Callable[..., Any], /, *arguments: Any, **options: Any) -> Future[Any]:
        done: Future[Any] = Future()
        done.set_result(call(*arguments, **options))
        return done


def _thread_for(store: Store) -> Executor:
    """Each side keeps to one thread, as an allocator keeps freed memory for each thread."""
    if store.threading is Threading.CALLER:
        return _CallersThread()
    return ThreadPoolExecutor(1, "restride")


def _one_pass(
    source: Store, sink: Store, block: Shape, buffers: list[NDArray], tally: Tally
) -> None:
    """With two buffers, each is both of a pair, and its next use waits for its last."""
    overlaps = len(buffers) == OVERLAPPED_BUFFERS
    (filling, filled), (arranging, draining) = (
        (buffers[:2], buffers[2:]) if overlaps else (buffers[:1] * 2, buffers[1:] * 2)
    )
    pending = boxes(source.shape, block, source.order)
    turn = nullcontext() if Threading.FREE in (source.threading, sink.threading) else Lock()

    def read_next(buffer: NDArray) -> tuple[Box, list[Piece]] | None:
        box = next(pending, None)
        with turn:
            return None if box is None else (box, source.read(box, buffer))

    def write(box: Box, buffer: NDArray) -> None:
        with turn:
            sink.write(box, buffer)

    with _thread_for(source) as reader, _thread_for(sink) as writer:
        reading = reader.submit(read_next, filling)
        writing: Future[None] = writer.submit(lambda: None)
        while read := reading.result():
            box, pieces = read
            filling, filled = filled, filling
            if overlaps:
                reading = reader.submit(read_next, filling)
            else:
                writing.result()
            _move(pieces, sink.arrange(box, arranging))
            if not overlaps:
                reading = reader.submit(read_next, filling)
            writing.result()
            writing = writer.submit(write, box, arranging)
            arranging, draining = draining, arranging
            tally.advance(prod(map(len, box)))
        writing.result()


def _move(pieces: list[Piece], places: list[Piece]) -> None:
    """Only a scratch file has a block in several pieces, so the other side has it whole."""
    for piece in pieces:
        for place in places:
            values, into = piece.values[place.region], place.values[piece.region]
            shape = max(values.shape, into.shape, key=len)
            put(values.reshape(shape), into.reshape(shape))  # Splitting an axis is a view.
