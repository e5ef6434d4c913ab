"""Moves an array from store to store: in one pass, or in two through a scratch file.

One thread reads the next block and another writes the last while the caller's permutes this one,
so the memory is four buffers.
"""

import tempfile
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from math import prod

from restride._arrays.numpy.memory import aligned_bytes
from restride._ir.view import NDArray, Shape

from .boxes import Box, block_for, boxes, run_length
from .draft import reserve
from .stores import DenseFile, HostArray, ScratchFile, put

BUFFERS = 4
# Larger blocks gain nothing, and leave the disk idle at the start and at the end.
_MAX_BLOCK_BYTES = 256 << 20
# With runs this long, a disk spends its time on bytes and not on requests.
LONG_RUN_BYTES = 256 << 10

Progress = Callable[[int, int], object]


def transfer(
    source: DenseFile | HostArray, result: DenseFile, memory: int, folder: str, progress: Progress
) -> None:
    shape, itemsize = result.shape, max(source.dtype.itemsize, result.dtype.itemsize)
    size, most = prod(shape), min(memory // BUFFERS, max(_MAX_BLOCK_BYTES, itemsize)) // itemsize
    buffers = [aligned_bytes(min(most, size) * itemsize) for _ in range(BUFFERS)]
    total, done, passes = size * result.dtype.itemsize, 0, 1

    def advance(box: Box) -> None:
        nonlocal done
        done += prod(map(len, box)) * result.dtype.itemsize
        progress(done // passes, total)

    in_memory = isinstance(source, HostArray) and not source.is_mapped
    orders = [result.order] if in_memory else [source.order, result.order]
    block = block_for(shape, most, *orders)
    run = min(run_length(shape, block, order) for order in orders)
    first, second = block_for(shape, most, source.order), block_for(shape, most, result.order)
    run_of_two = prod(map(min, first, second))
    # A mapped source is mapped in far larger parts than a short run.
    is_mapped = isinstance(source, HostArray) and source.is_mapped
    scattered = run_length(shape, block, source.order) < prod(block)
    if not (is_mapped and scattered) and (run * itemsize >= LONG_RUN_BYTES or run_of_two < 2 * run):
        _one_pass(source, result, shape, block, buffers, advance)
        return
    passes, dtype = 2, min(result.dtype, source.dtype, key=lambda dtype: dtype.itemsize)
    with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
        scratch = ScratchFile(file, shape, dtype, first, source.order)
        reserve(file, scratch.nbytes, folder)
        _one_pass(source, scratch, shape, first, buffers, advance)
        _one_pass(scratch, result, shape, second, buffers, advance)


def _one_pass(
    source: DenseFile | HostArray | ScratchFile,
    sink: DenseFile | ScratchFile,
    shape: Shape,
    block: Shape,
    buffers: list[NDArray],
    advance: Callable[[Box], None],
) -> None:
    pending = boxes(shape, block, source.order)
    box: Box | None = next(pending)
    (filling, filled), (arranging, draining) = buffers[:2], buffers[2:]
    with ThreadPoolExecutor(2, "restride") as threads:
        assert box is not None
        reading = threads.submit(source.read, box, filling)
        writing: Future[None] | None = None
        while box is not None:
            pieces, following = reading.result(), next(pending, None)
            filling, filled = filled, filling
            if following is not None:
                reading = threads.submit(source.read, following, filling)
            arranged = sink.arrange(box, arranging)
            for values, index in pieces:
                put(values, arranged[index].reshape(values.shape))  # Splitting an axis is a view.
            if writing:
                writing.result()
            writing = threads.submit(sink.write, box, arranging)
            arranging, draining = draining, arranging
            advance(box)
            box = following
        assert writing is not None
        writing.result()
