"""The `Executable` for ragged moves on CUDA. The table travels in each launch's arguments."""

from collections.abc import Sequence

from restride._backends.gpu.cuda import CudaExecutable
from restride._ir.ragged import RaggedMove

from .launches import RaggedLaunches


class CudaRaggedExecutable(CudaExecutable):
    def __init__(self, moves: Sequence[RaggedMove], index: int) -> None:
        self._launches = RaggedLaunches(moves)
        super().__init__((), index, self._launches.schedule)

    def explain(self, assembly: bool) -> str:
        return self._launches.explain(self._device.limits, self._device.name, assembly)
