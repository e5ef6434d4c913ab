"""What the CUDA and OpenCL executables of an indexed move share."""

from abc import abstractmethod
from collections.abc import Callable, Sequence

from restride._backends.gpu.launch import Scheduler
from restride._ir.indexed import INDEX, first_out_of_range, host_indices, require_in_range
from restride._ir.move import Lookup, Move
from restride._ir.operands import Arrays, Executable, InlineCall

from .launches import check_launches, move_launches


class GpuIndexedExecutable(Executable):
    def __init__(self, move: Move, make: Callable[[Sequence[Move], Scheduler], Executable]) -> None:
        assert type(move.read) is Lookup
        self._lookup = move.read
        self._check, self._mover = make([move], check_launches), make([move], move_launches)

    def prepare(self) -> object:
        return self._mover.prepare()

    def run(self, *operands: Arrays) -> None:
        indices, extent = operands[INDEX], self._lookup.extent
        if indices.device == "cpu":
            if self._lookup.mode == "raise":
                require_in_range(host_indices(indices), extent)
            self._mover.run(*operands)
        elif self._lookup.mode != "raise":
            self._mover.run(*operands)
        elif not self._run_checked(*operands):
            raise first_out_of_range(host_indices(indices), extent)

    def inline_call(self, *operands: Arrays) -> InlineCall | None:
        return None if self._lookup.mode == "raise" else self._mover.inline_call(*operands)

    @abstractmethod
    def _run_checked(self, out: Arrays, inputs: Arrays, indices: Arrays) -> bool:
        """Launches the check and the move, waits for the check, and says whether it has passed."""

    def explain(self, assembly: bool) -> str:
        return self._mover.explain(assembly)
