"""The `Executable` for OpenCL 1.2, which builds and launches on the first input's queue."""

import threading
from array import array
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import pyopencl as cl
import pyopencl.array

from restride._ir.move import Move
from restride._ir.operands import Arrays, Executable
from restride._support.errors import DeviceError, ValidationError
from restride._support.lock import BUILD_LOCK

from .device_move import Alignments
from .dialect import KERNEL_NAME, OPENCL, Limits
from .launch import CompiledLaunch, Scheduler, alignments_of, compiled_launches, explain
from .schedule import schedule

_MAX_THREADS = 256
_MAX_SHARED_BYTES = 47 << 10
# The code finds an array by comparing its number with each buffer's in turn, so keep them few.
_MAX_ARRAYS = 16
_MAX_KEPT_PARAMETER = 64 << 10
_MAX_VARIANTS = 32  # Each cached variant keeps its context alive.

# An OpenCL kernel object stores its arguments, so setting them and enqueuing it must be atomic.
_launching = threading.Lock()


def limits_for(device: Any) -> Limits:
    most_threads = min(_MAX_THREADS, device.max_work_group_size, device.max_work_item_sizes[0])
    words = device.max_parameter_size // 8
    # An array takes two words, and there are two sides.
    arrays = max(1, min(_MAX_ARRAYS, words // 8))
    abilities = {
        "doubles": "cl_khr_fp64" in device.extensions,
        "exact division": device.single_fp_config
        & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT,
    }
    return Limits(
        OPENCL,
        threads=1 << most_threads.bit_length() - 1,
        shared_bytes=min(_MAX_SHARED_BYTES, device.local_mem_size * 15 // 16),
        arrays=arrays,
        values=min(words - 2 * (arrays + 5) - 2, 200),
        abilities=frozenset(name for name, present in abilities.items() if present),
    )


def _build_options(limits: Limits) -> str:
    exact = "exact division" in limits.abilities
    return "-cl-std=CL1.2" + " -cl-fp32-correctly-rounded-divide-sqrt" * exact


@lru_cache(maxsize=512)
def _build(context: Any, device: Any, text: str, options: str) -> Any:
    # `Program.build` warns of any log, which some drivers always write. Silencing that would change
    # the whole process's filters, so this makes the call that lies under it.
    program: Any = cl._cl._Program(context, text)
    program._build(options=options.encode(), devices=[device])
    return cl.Kernel(program, KERNEL_NAME)


def _holds_host_memory(event: Any) -> bool:
    """Dropping the event of an unfinished transfer makes PyOpenCL wait, with the GIL held."""
    return isinstance(event, cl.NannyEvent) and event.command_execution_status > 0


def _uploaded(parameter: Arrays, queue: Any) -> Arrays:
    """Copies a host parameter into a new buffer, which does not have to wait for the queue."""
    if parameter.device != "cpu":
        return parameter
    values = parameter.items[0].tobytes()
    upload = _upload if len(values) > _MAX_KEPT_PARAMETER else _upload_once
    return parameter._replace(items=[upload(queue.context, values)], addresses=[0])


def _upload(context: Any, values: bytes) -> Any:
    flags = cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR
    return cl.array.Array(
        context, (len(values),), "u1", data=cl.Buffer(context, flags, hostbuf=values)
    )


# Creating a buffer can take longer than the move itself, so small parameters are cached by value.
_upload_once = lru_cache(maxsize=64)(_upload)


class OpenClExecutable(Executable):
    def __init__(
        self, moves: Sequence[Move], device: Any, scheduler: Scheduler | None = None
    ) -> None:
        self._moves, self._device, self._scheduler = moves, device, scheduler or schedule
        self._variants: dict[tuple[Any, Alignments], list[CompiledLaunch[Any]]] = {}

    def prepare(self) -> None:
        """Does nothing, because code is built for a context, and only the arrays can supply one."""

    def _compile(
        self, context: Any, alignments: Alignments, limits: Limits
    ) -> list[CompiledLaunch[Any]]:
        device, compiled = self._device, []
        for launch in self._scheduler(self._moves, alignments, limits):
            code = _build(context, device, launch.text, _build_options(limits))
            # Code that uses many registers may allow fewer threads than the device does.
            allowed = code.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, device)
            if allowed < launch.threads:
                return self._compile(
                    context, alignments, limits._replace(threads=limits.threads // 2)
                )
            compiled += compiled_launches(launch, code)
        return compiled

    def run(self, *operands: Arrays) -> None:
        if not self._moves:
            return
        queue = operands[1].library.stream(operands[1])
        operands = (*operands[:2], *(_uploaded(given, queue) for given in operands[2:]))
        arrays = [item for given in operands for item in given.items]
        present = [item for item in arrays if item is not None]
        key = (queue.context, alignments_of(operands))
        if any(item.context != key[0] for item in present):
            raise ValidationError("the arrays are in several OpenCL contexts, expected one")
        try:
            compiled = self._variants.get(key)
            if compiled is None:
                if len(self._variants) >= _MAX_VARIANTS:
                    self._variants.clear()
                with BUILD_LOCK:
                    compiled = self._variants[key] = self._compile(*key, limits_for(self._device))
            events = [event for item in present for event in item.events]
            for code, buffers, groups, threads, numbers in compiled:
                # An array outside the output's window is never read, so any buffer can replace it.
                used = [
                    present[0] if arrays[buffer] is None else arrays[buffer] for buffer in buffers
                ]
                with _launching:
                    code.set_arg(0, array("q", [item.offset for item in used]) + numbers)
                    for at, item in enumerate(used, 1):
                        code.set_arg(at, item.base_data)
                    events = [
                        cl.enqueue_nd_range_kernel(
                            queue, code, (groups * threads,), (threads,), None, events
                        )
                    ]
        except cl.MemoryError as error:
            raise MemoryError(str(error)) from error
        except cl.Error as error:
            raise DeviceError(f"the OpenCL device has failed: {error}") from error
        queue.flush()  # Another queue may wait for the event only once it has been submitted.
        for result in operands[0].items:
            # The new event follows all the array's earlier events, so it can replace them.
            # `add_event` could make the host wait.
            result.events[:] = [*filter(_holds_host_memory, result.events), *events]

    def explain(self, assembly: bool) -> str:
        return explain(
            self._moves, self._scheduler, limits_for(self._device), self._device.name, assembly
        )
