"""The `Executable` of an indexed move for CUDA."""

import ctypes
import threading
from collections import defaultdict
from collections.abc import Hashable
from typing import Any

from restride._backends.gpu.cuda import (
    PER_THREAD_STREAM,
    CudaExecutable,
    checked,
    enter_stream,
    is_capturing,
    leave_stream,
    untimed_event,
)
from restride._ir.move import Move
from restride._ir.operands import Arrays
from restride._support.errors import ValidationError

from .executable import GpuIndexedExecutable

# isort: split
from cuda.bindings import driver


class _Flag:
    """A word on the device for the move to read, and one on the host that the check also writes.

    Both are zero between calls. A flag stays with one stream, whose order keeps a later check from
    setting it before an earlier move has read it.
    """

    def __init__(self, stream: Any) -> None:
        self.on_device = int(checked(driver.cuMemAlloc(4)))
        on_host = int(checked(driver.cuMemHostAlloc(4, driver.CU_MEMHOSTALLOC_DEVICEMAP)))
        self.mapped = int(checked(driver.cuMemHostGetDevicePointer(on_host, 0)))
        self.word = ctypes.c_uint32.from_address(on_host)
        self.event = untimed_event()
        self.clear(stream)

    def clear(self, stream: Any) -> None:
        self.word.value = 0
        checked(driver.cuMemsetD32Async(self.on_device, 0, 1, stream))


# The flags that no call is using, by context and stream. An interrupted call does not return its.
_spare_flags: defaultdict[Hashable, list[_Flag]] = defaultdict(list)


class CudaIndexedExecutable(GpuIndexedExecutable):
    _check: CudaExecutable
    _mover: CudaExecutable

    def __init__(self, move: Move, index: int) -> None:
        super().__init__(move, lambda moves, scheduler: CudaExecutable(moves, index, scheduler))

    def _run_checked(self, out: Arrays, inputs: Arrays, indices: Arrays) -> bool:
        return self._check.in_context(self._launch_both, out, inputs, indices)

    def _launch_both(self, out: Arrays, inputs: Arrays, indices: Arrays) -> bool:
        stream, others = enter_stream((out, inputs, indices))
        if is_capturing(stream):
            raise ValidationError(
                "indices is on the device while a CUDA graph is captured, and a graph cannot wait "
                "for its check; expected indices on the host, or `take` in clip or wrap mode"
            )
        thread = int(stream) == PER_THREAD_STREAM and threading.get_ident()
        spare = _spare_flags[self._check.context, int(stream), thread]
        try:
            flag = spare.pop()
        except IndexError:
            flag = _Flag(stream)
        on_device = inputs._replace(addresses=(flag.on_device,))
        self._check.launch(
            stream, out._replace(addresses=(flag.mapped,)), inputs, indices, on_device
        )
        checked(driver.cuEventRecord(flag.event, stream))
        self._mover.launch(stream, out, inputs, indices, on_device)
        leave_stream(stream, others)
        checked(driver.cuEventSynchronize(flag.event))
        if has_failed := flag.word.value:
            flag.clear(stream)
        spare.append(flag)
        return not has_failed
