"""The CPU's `Executable` for ragged moves. Making one writes a table, and schedules nothing."""

from array import array
from collections.abc import Sequence
from functools import lru_cache
from math import prod

from restride._backends.cpu import tuning
from restride._backends.cpu.code import functions
from restride._backends.cpu.code.loader import Callee
from restride._backends.cpu.code.processor import host
from restride._backends.cpu.runtime import pool
from restride._backends.cpu.schedule.strategy import stream_bytes
from restride._backends.cpu.sizes import LINE, WORD_BYTES
from restride._backends.cpu.specs.ragged import Header, RaggedKernel, Stores
from restride._backends.cpu.threading import threads_for
from restride._ir.operands import MAX_INLINE_WORDS, Arrays, Executable, InlineCall
from restride._ir.ragged import RaggedMove
from restride._ir.view import dense_strides
from restride._support.integers import round_up
from restride._support.thread_count import get_num_threads

from .tuning import MIN_UNSTAGED_RUN, STAGE_BYTES

_CHUNK, _BLOCK = Header._fields.index("chunk"), Header._fields.index("block")
_STORE_NAMES = {Stores.DIRECT: "direct", Stores.STREAMED: "streamed", Stores.STAGED: "staged"}


@lru_cache(maxsize=256)
def _body(kernel: RaggedKernel) -> Callee:
    return Callee(functions.function_for(kernel), 2)


def _stores(move: RaggedMove, nbytes: int) -> int:
    dst, size = move.dst, len(move.fill)
    if nbytes < stream_bytes(host(), get_num_threads()):
        return Stores.DIRECT
    run_bytes = dst.shape[-1] * size
    is_bytes = move.conversion is None and move.has_contiguous_runs
    if is_bytes and run_bytes >= MIN_UNSTAGED_RUN:
        return Stores.STREAMED
    if size <= LINE and dst.has_strides(dense_strides(dst.shape, size)):
        return Stores.STAGED
    return Stores.STREAMED if run_bytes >= tuning.MIN_UNSTAGED_RUN else Stores.DIRECT


class _Job:
    """One move's words without the addresses, as they are for a single thread."""

    def __init__(self, move: RaggedMove) -> None:
        (count, *extents), (pitch, *strides), _, origin = move.dst
        size, elements, rank = len(move.fill), count * prod(extents), len(extents)
        self.move, self.elements = move, elements
        self.kernel = RaggedKernel(size, move.conversion, bool(move.starts))
        self.body, self.stores = _body(self.kernel), _stores(move, elements * size)
        is_rows = extents[-1] * size >= tuning.MIN_ALIGNED_ROW and move.has_contiguous_runs
        traffic = elements * (size + move.src_itemsize) // 2
        in_rows = traffic if is_rows and move.conversion is None else 0
        self.useful_threads = threads_for(in_rows, traffic - in_rows)

        block = round_up(elements + LINE, LINE)
        if self.stores == Stores.STAGED:
            block = round_up(STAGE_BYTES // size, LINE)
        pattern_bytes = round_up(size + LINE, WORD_BYTES)
        pattern = len(Header._fields) + 2 * rank * (1 + count) + len(move.starts) * count
        header = Header(
            claimed=0,
            chunk=round_up(elements + LINE, block),
            block=block,
            elements=elements,
            stores=self.stores,
            prefetch_bytes=tuning.PREFETCH_BYTES
            * (traffic >= stream_bytes(host(), get_num_threads())),
            rank=rank,
            runs_per_input=prod(extents[:-1]),
            input_pitch=pitch,
            origin=origin,
            pattern=pattern,
            addresses=pattern + pattern_bytes // WORD_BYTES,
        )
        self.words = array("q", [*header, *extents, *strides]) + move.rows()
        self.words.frombytes((move.fill * (pattern_bytes // size + 1))[:pattern_bytes])

    def threads(self) -> int:
        return 1 if self.useful_threads == 1 else min(self.useful_threads, get_num_threads())

    def run(self, out: int, addresses: Sequence[int]) -> None:
        inputs, threads = self.move.inputs, self.threads()
        words = self.words + array("q", [out, *addresses[inputs.start : inputs.stop]])
        if threads > 1:
            chunk = self.elements // (threads * tuning.CHUNKS_PER_THREAD) + 1
            words[_BLOCK] = min(words[_BLOCK], round_up(chunk, LINE))
            words[_CHUNK] = round_up(chunk, words[_BLOCK])
        pool.run(self.body, words.buffer_info()[0], threads)


class CpuRaggedExecutable(Executable):
    def __init__(self, moves: Sequence[RaggedMove]) -> None:
        self._jobs = [_Job(move) for move in moves]

    def prepare(self) -> None:
        """Does nothing, because making the executable has found its code."""

    def run(self, *operands: Arrays) -> None:
        for job in self._jobs:
            job.run(operands[0].addresses[0], operands[1].addresses)

    def inline_call(self, *operands: Arrays) -> InlineCall | None:
        job, *others = self._jobs
        if others or job.useful_threads > 1 or len(job.words) > MAX_INLINE_WORDS:
            return None
        return InlineCall(job.body.function.address, job.words.tobytes(), 0)

    def explain(self, assembly: bool) -> str:
        lines = [
            f"{job.move.describe()}; {_STORE_NAMES[job.stores]} stores, threads: {job.threads()}"
            for job in self._jobs
        ]
        if assembly:
            kernels = dict.fromkeys(job.kernel for job in self._jobs)
            lines += map(functions.assembly, kernels)
        return "\n".join(lines)
