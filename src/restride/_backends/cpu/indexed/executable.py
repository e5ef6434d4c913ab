"""The CPU's `Executable` for an indexed move."""

from array import array
from collections.abc import Sequence

from restride._backends.cpu import tuning
from restride._backends.cpu.code import functions
from restride._backends.cpu.code.loader import Callee
from restride._backends.cpu.code.processor import host
from restride._backends.cpu.runtime import pool
from restride._backends.cpu.sizes import WORD_BYTES
from restride._backends.cpu.specs.indexed import INLINE_PASSES, Job
from restride._ir.indexed import INDEX, IndexedMove, first_out_of_range, host_indices
from restride._ir.move import Move, describe
from restride._ir.operands import MAX_INLINE_WORDS, Arrays, Executable, InlineCall
from restride._ir.simplify import simplify
from restride._ir.view import split_address
from restride._support.lock import BUILD_LOCK
from restride._support.thread_count import get_num_threads

from .schedule import Pass, check_pass, move_pass


class _Compiled:
    def __init__(self, scheduled: Pass, move: IndexedMove) -> None:
        self.kernel, self.words, self.useful_threads = scheduled
        for at, address in enumerate(move.origin):  # Each run adds the arrays' addresses.
            self.words[at] = split_address(address)[1]
        self.words[Job.CHUNK] = self.words[Job.BLOCKS]
        self.body = Callee(functions.function_for(self.kernel), 2)

    def threads(self) -> int:
        return 1 if self.useful_threads == 1 else min(self.useful_threads, get_num_threads())

    def run(self, operands: tuple[Arrays, ...]) -> bool:
        """Whether every index was in range. Threads may share a plan, so it copies the words."""
        words, threads = self.words[:], self.threads()
        for at, given in enumerate(operands):
            words[at] += given.addresses[0]
        if threads > 1:
            words[Job.CHUNK] = words[Job.BLOCKS] // (threads * tuning.CHUNKS_PER_THREAD) or 1
        pool.run(self.body, words.buffer_info()[0], threads)
        return not words[Job.FAILED]


class CpuIndexedExecutable(Executable):
    def __init__(self, move: Move) -> None:
        self._move, indexed = move, IndexedMove.of(move)
        self._extent = indexed.lookup.extent
        self._mover = _Compiled(move_pass(indexed, host()), indexed)
        is_checked = indexed.lookup.mode == "raise"
        self._check = _Compiled(check_pass(indexed, host()), indexed) if is_checked else None
        self._inline: _InlinePasses | None = None

    def prepare(self) -> None:
        """Everything has been compiled already."""

    def run(self, *operands: Arrays) -> None:
        if self._check and not self._check.run(operands):
            raise first_out_of_range(host_indices(operands[INDEX]), self._extent)
        self._mover.run(operands)

    def run_into_new(self, *operands: Arrays) -> None:
        """The move notices a bad index too, so the indices are read only once."""
        if not self._mover.run(operands):
            raise first_out_of_range(host_indices(operands[INDEX]), self._extent)

    def inline_call(self, *operands: Arrays) -> InlineCall | None:
        if self._mover.useful_threads > 1:
            return None
        if self._inline is None:
            passes = [
                (part.body.function.address, part.words) if part else (0, array("q"))
                for part in (self._check, self._mover)
            ]
            with BUILD_LOCK:
                self._inline = self._inline or _InlinePasses(passes)
        call = self._inline.call
        return call if len(call.header) <= MAX_INLINE_WORDS * WORD_BYTES else None

    def explain(self, assembly: bool) -> str:
        isa, kernel = host().isa, self._mover.kernel
        lines = [
            f"instruction set: {isa.name} ({isa.vector_bytes}-byte vectors)",
            f"threads: {self._mover.threads()}",
            f"move: {describe(simplify(self._move))}",
            *[f"  {part.kernel.describe()}" for part in (self._check, self._mover) if part],
        ]
        if assembly:
            lines += ["", "assembly:", functions.assembly(kernel)]
        return "\n".join(lines)


class _InlinePasses:
    """Holds the code that its `call` points to."""

    def __init__(self, passes: Sequence[tuple[int, "array[int]"]]) -> None:
        """It takes the check and the move, each as a function's address and its words."""
        self._function = functions.function_for(INLINE_PASSES)
        words, total = array("q"), sum([len(own) for _, own in passes])
        footer: list[int] = []
        for function, own in passes:
            footer += (function, (len(words) - total) * WORD_BYTES)
            words += own
        words.extend(footer)
        self.call = InlineCall(self._function.address, words.tobytes(), total * WORD_BYTES)
