"""The CPU's `Executable` for an indexed move."""

from typing import Any

from restride._backends.cpu import tuning
from restride._backends.cpu.llvm import compiler
from restride._backends.cpu.llvm.processor import Processor, host
from restride._backends.cpu.runtime import pool
from restride._ir.indexed import INDEX, IndexedMove, first_out_of_range, host_indices
from restride._ir.move import Move, describe
from restride._ir.operands import Arrays, Executable
from restride._ir.simplify import simplify
from restride._ir.view import split_address
from restride._support.thread_count import get_num_threads

from .blocks import Job
from .schedule import Pass, check_pass, move_pass


def _emit(described: tuple[str, Any], cpu: Processor) -> str:
    """A kernel's text is in the key because named tuples compare as plain tuples."""
    return str(described[1].emit(cpu))


class _Compiled:
    def __init__(self, scheduled: Pass, move: IndexedMove) -> None:
        self.kernel, self._words, self._useful_threads = scheduled
        self._offsets = [split_address(address)[1] for address in move.origin]
        self._body = compiler.Callee(
            compiler.function_for(_emit, (repr(self.kernel), self.kernel)), 2
        )

    def threads(self) -> int:
        return 1 if self._useful_threads == 1 else min(self._useful_threads, get_num_threads())

    def run(self, operands: tuple[Arrays, ...]) -> bool:
        """Whether all went well. It works on a copy of the words, so threads may share a plan."""
        words, threads = self._words[:], self.threads()
        for at, offset in enumerate(self._offsets):
            words[at] = operands[at].addresses[0] + offset
        chunks = threads * tuning.CHUNKS_PER_THREAD if threads > 1 else 1
        words[Job.CHUNK] = words[Job.BLOCKS] // chunks or 1
        pool.run(self._body, words.buffer_info()[0], threads)
        return not words[Job.FAILED]


class CpuIndexedExecutable(Executable):
    def __init__(self, move: Move) -> None:
        self._move, indexed = move, IndexedMove.of(move)
        self._extent, self._mover = (
            indexed.lookup.extent,
            _Compiled(move_pass(indexed, host()), indexed),
        )
        is_checked = indexed.lookup.mode == "raise"
        self._check = _Compiled(check_pass(indexed, host()), indexed) if is_checked else None

    def prepare(self) -> None:
        """Everything has been compiled already."""

    def run(self, *operands: Arrays) -> None:
        if self._check and not self._check.run(operands):
            raise first_out_of_range(host_indices(operands[INDEX]), self._extent)
        self._mover.run(operands)

    def explain(self, assembly: bool) -> str:
        isa, kernel = host().isa, self._mover.kernel
        lines = [
            f"instruction set: {isa.name} ({isa.vector_bytes}-byte vectors)",
            f"threads: {self._mover.threads()}",
            f"move: {describe(simplify(self._move))}",
            *[f"  {part.kernel.describe()}" for part in (self._check, self._mover) if part],
        ]
        if assembly:
            lines += ["", "assembly:", compiler.assembly(kernel.emit(host()), host())]
        return "\n".join(lines)
