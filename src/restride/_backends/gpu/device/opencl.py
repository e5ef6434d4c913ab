"""The `Executable` for OpenCL 1.2, which builds and launches on the first input's queue."""

import threading
from array import array
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import pyopencl as cl
import pyopencl.array

from restride._backends.gpu.device_move import SCRATCH, TABLE
from restride._backends.gpu.dialect import KERNEL_NAME, OPENCL, Limits
from restride._backends.gpu.source import Launch
from restride._ir.move import Move
from restride._ir.operands import Arrays
from restride._support.errors import DeviceError, ValidationError

from .executable import CompiledLaunch, GpuExecutable, host_bytes

_MAX_THREADS = 256
_MAX_SHARED_BYTES = 47 << 10
# The code finds an array by comparing its number with each buffer's in turn, so keep them few.
_MAX_ARRAYS = 16
_MAX_KEPT_PARAMETER = 64 << 10

# An OpenCL kernel object stores its arguments, so setting them and enqueuing it must be atomic.
_launching = threading.Lock()


def limits_for(device: Any) -> Limits:
    most_threads = min(_MAX_THREADS, device.max_work_group_size, device.max_work_item_sizes[0])
    words = min(device.max_parameter_size // 8, 256)
    abilities = {
        "doubles": "cl_khr_fp64" in device.extensions,
        "exact division": device.single_fp_config
        & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT,
    }
    return Limits(
        OPENCL,
        threads=1 << most_threads.bit_length() - 1,
        shared_bytes=min(_MAX_SHARED_BYTES, device.local_mem_size * 15 // 16),
        arrays=max(1, min(_MAX_ARRAYS, words // 8)),
        words=words,
        abilities=frozenset(name for name, present in abilities.items() if present),
    )


@lru_cache(maxsize=512)
def _build(context: Any, device: Any, text: str, divides_exactly: bool) -> Any:
    options = "-cl-std=CL1.2" + " -cl-fp32-correctly-rounded-divide-sqrt" * divides_exactly
    # `Program.build` warns of any log, which some drivers always write. Silencing that would change
    # the whole process's filters, so this makes the call that lies under it.
    program: Any = cl._cl._Program(context, text)
    program._build(options=options.encode(), devices=[device])
    return cl.Kernel(program, KERNEL_NAME)


def _holds_host_memory(event: Any) -> bool:
    """Dropping the event of an unfinished transfer makes PyOpenCL wait, with the GIL held."""
    return isinstance(event, cl.NannyEvent) and event.command_execution_status > 0


def _uploaded(parameter: Arrays, context: Any) -> Arrays:
    """Copies a host parameter into a new buffer, which does not have to wait for the queue."""
    if parameter.device != "cpu":
        return parameter
    values, offset = host_bytes(parameter)
    upload = _upload if len(values) > _MAX_KEPT_PARAMETER else _upload_once
    return parameter._replace(items=[upload(context, values, offset)], addresses=[offset])


def _upload(context: Any, values: bytes, offset: int = 0) -> Any:
    flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
    memory = cl.Buffer(context, flags, hostbuf=values or b"\0")
    return cl.array.Array(context, (1,), "u1", data=memory, offset=offset)


# Creating a buffer can take longer than the move itself, so small parameters are cached by value.
_upload_once = lru_cache(maxsize=64)(_upload)


def _enqueue(
    queue: Any, launches: Sequence[CompiledLaunch], arrays: list[Any], events: list[Any]
) -> list[Any]:
    """Returns the events that follow these launches."""
    for (kernel, table), buffers, groups, threads, numbers in launches:
        used = [table if buffer == TABLE else arrays[buffer] for buffer in buffers]
        with _launching:
            kernel.set_arg(0, array("q", [item.offset for item in used]) + numbers)
            for at, item in enumerate(used, 1):
                kernel.set_arg(at, item.base_data)
            grid = (groups * threads,), (threads,)
            events = [cl.enqueue_nd_range_kernel(queue, kernel, *grid, None, events)]
    return events


class OpenClExecutable(GpuExecutable):
    def __init__(self, moves: Sequence[Move], device: Any) -> None:
        super().__init__(moves, limits_for(device), device.name)
        self._device = device

    def prepare(self) -> None:
        """Does nothing, because code is built for a context, and only the arrays can supply one."""

    def _code(self, launch: Launch, context: Any) -> Any:
        device, limits = self._device, self._limits
        kernel = _build(context, device, launch.text, "exact division" in limits.abilities)
        # Code that uses many registers may allow fewer threads than the device does.
        allowed = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, device)
        if allowed < launch.threads:
            self._limits = limits._replace(threads=limits.threads // 2)
            return None
        return kernel, launch.table and _upload_once(context, launch.table)

    def _run(self, operands: Sequence[Arrays], checks: bool) -> bool:
        if not self._moves:
            return False
        queue, answer = operands[1].library.stream(operands[1]), bytearray(4)
        context = queue.context
        try:
            operands = [_uploaded(given, context) for given in operands]
            arrays = [item for given in operands for item in given.items]
            present = [item for item in arrays if item is not None]
            if any(item.context != context for item in present):
                raise ValidationError("the arrays are in several OpenCL contexts, expected one")
            # An array outside the output's window is never read, so any buffer can replace it.
            arrays = [present[0] if item is None else item for item in arrays]
            checking, moving, scratch_bytes = self._variant(operands, checks, context)
            events = [event for item in present for event in item.events]
            if scratch_bytes:  # A pool's memory could be lent again while the launches still run.
                arrays += [cl.array.Array(context, (scratch_bytes,), "u1")] * -SCRATCH
            if checks:
                arrays += [flag := _upload(context, bytes(answer))] * 2
                events = _enqueue(queue, checking, arrays, events)
                read = cl.enqueue_copy(queue, answer, flag.data, wait_for=events, is_blocking=False)
            events = _enqueue(queue, moving, arrays, events)
            queue.flush()  # Another queue may wait for the event only once it has been submitted.
            for result in operands[0].items:
                # The new event follows all the array's earlier events, so it can replace them.
                # `add_event` could make the host wait.
                result.events[:] = [*filter(_holds_host_memory, result.events), *events]
            if checks:
                read.wait()
        except cl.MemoryError as error:
            raise MemoryError(str(error)) from error
        except cl.Error as error:
            raise DeviceError(f"the OpenCL device has failed: {error}") from error
        return any(answer)
