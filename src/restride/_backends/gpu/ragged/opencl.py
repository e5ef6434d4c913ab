"""The `Executable` for ragged moves on OpenCL. The table is uploaded as a parameter."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from restride._backends.gpu.opencl import OpenClExecutable, limits_for
from restride._ir.operands import Arrays
from restride._ir.ragged import RaggedMove

from .launches import RaggedLaunches


class OpenClRaggedExecutable(OpenClExecutable):
    def __init__(self, moves: Sequence[RaggedMove], device: Any) -> None:
        self._launches = RaggedLaunches(moves)
        # The base class only asks whether there are any moves.
        super().__init__(moves, device, self._launches.schedule)  # type: ignore[arg-type]

    def run(self, *operands: Arrays) -> None:
        table = np.frombuffer(self._launches.table(), np.uint8)
        super().run(*operands, Arrays([table], [0], (), "cpu", operands[1].library))

    def explain(self, assembly: bool) -> str:
        return self._launches.explain(limits_for(self._device), self._device.name, assembly)
