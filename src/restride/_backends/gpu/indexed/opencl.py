"""The `Executable` of an indexed move for OpenCL."""

from typing import Any

import numpy as np
import pyopencl as cl
import pyopencl.array

from restride._backends.gpu.opencl import OpenClExecutable
from restride._ir.move import Move
from restride._ir.operands import Arrays
from restride._support.errors import DeviceError

from .executable import GpuIndexedExecutable


class OpenClIndexedExecutable(GpuIndexedExecutable):
    def __init__(self, move: Move, device: Any) -> None:
        super().__init__(move, lambda moves, scheduler: OpenClExecutable(moves, device, scheduler))

    def _run_checked(self, out: Arrays, inputs: Arrays, indices: Arrays) -> bool:
        queue, answer = inputs.library.stream(inputs), np.zeros(1, np.uint32)
        try:
            options = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
            memory = cl.Buffer(queue.context, options, hostbuf=answer)
            array = cl.array.Array(queue, answer.shape, answer.dtype, data=memory)
            flag = inputs._replace(items=[array], addresses=[0])
            self._check.run(flag, inputs, indices, flag)
            read = cl.enqueue_copy(queue, answer, memory, wait_for=array.events, is_blocking=False)
            try:
                self._mover.run(out, inputs, indices, flag)
            finally:
                read.wait()
        except cl.Error as error:
            raise DeviceError(f"the OpenCL device has failed: {error}") from error
        return not answer[0]
