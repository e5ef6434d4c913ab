"""The CPU's `Executable` for moves that pack, unpack or calibrate."""

from collections.abc import Sequence
from math import gcd

from restride._backends.cpu import tuning
from restride._backends.cpu.code import functions
from restride._backends.cpu.code.loader import Callee
from restride._backends.cpu.code.processor import host
from restride._backends.cpu.runtime import pool
from restride._backends.cpu.sizes import LANE
from restride._backends.cpu.specs.grouped import Job, SearchKernel
from restride._ir.move import DST, Move, describe
from restride._ir.operands import Arrays, Executable
from restride._ir.simplify import simplify
from restride._ir.view import split_address
from restride._support.thread_count import get_num_threads

from .schedule import Kernel, Pass, schedule
from .tasks import pack


class _Part:
    """One move. Its code depends on how the output is aligned, so it is compiled as it is met."""

    def __init__(self, scheduled: Pass) -> None:
        self._pass, self._words = scheduled, pack(scheduled.nest, scheduled.constants)
        self._places = [split_address(address) for address in scheduled.origin]
        self._bodies: dict[int, Callee] = {}

    def threads(self) -> int:
        useful = min(self._pass.threads, self._words[Job.TASKS])
        return 1 if useful < 2 else min(useful, get_num_threads())

    def kernel(self, alignment: int) -> Kernel:
        kernel, part = self._pass.kernel, gcd(self._pass.streamable, alignment)
        if isinstance(kernel, SearchKernel) or not self._pass.streamable or part < LANE:
            return kernel
        return kernel._replace(streamed=part)

    def body(self, alignment: int) -> Callee:
        body = self._bodies[alignment] = Callee(functions.function_for(self.kernel(alignment)), 2)
        return body

    def run(self, addresses: Sequence[int]) -> None:
        """It works on a copy of the words, so threads may share a plan."""
        words, threads = self._words[:], self.threads()
        for at, (buffer, offset) in enumerate(self._places, Job.ADDRESSES):
            words[at] = addresses[buffer] + offset
        chunks = threads * tuning.CHUNKS_PER_THREAD if threads > 1 else 1
        words[Job.CHUNK] = words[Job.TASKS] // chunks or 1
        alignment = gcd(self._pass.streamable or 1, words[Job.ADDRESSES + DST])
        body = self._bodies.get(alignment) or self.body(alignment)
        pool.run(body, words.buffer_info()[0], threads)


class CpuGroupedExecutable(Executable):
    def __init__(self, moves: Sequence[Move]) -> None:
        self._moves, self._parts = moves, [_Part(schedule(move, host())) for move in moves]

    def prepare(self) -> object:
        return [part.body(0) for part in self._parts]

    def run(self, *operands: Arrays) -> None:
        addresses = [arrays.addresses[0] for arrays in operands]
        for part in self._parts:
            part.run(addresses)

    def explain(self, assembly: bool) -> str:
        isa, kernels = host().isa, [part.kernel(0) for part in self._parts]
        lines = [
            f"instruction set: {isa.name} ({isa.vector_bytes}-byte vectors)",
            f"threads: {max([part.threads() for part in self._parts])}",
        ]
        for move, kernel in zip(self._moves, kernels, strict=True):
            lines += [f"move: {describe(simplify(move))}", f"  {kernel.describe()}"]
            if assembly:
                lines += ["", "assembly:", functions.assembly(kernel)]
        return "\n".join(lines)
