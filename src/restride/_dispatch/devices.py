"""Names devices and finds their back ends. Each is imported on first use."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial

from restride._arrays.libraries import current_gpu
from restride._ir.move import Move
from restride._ir.operands import Executable
from restride._support.arguments import shown
from restride._support.errors import DeviceError
from restride._support.lazy_import import lazy_import
from restride._support.lock import BUILD_LOCK
from restride._support.opencl_devices import all_devices


def _count(kind: str) -> int:
    with BUILD_LOCK:
        if kind == "opencl":
            return len(all_devices())
        from restride._backends.gpu.device.cuda import device_count

        return device_count()


def devices() -> list[str]:
    """The devices that can run here: `"cpu"`, then `"opencl:0"`, `"cuda:0"` and so on.

    >>> rs.devices()[0]
    'cpu'
    """
    names = ["cpu"]
    for kind in ("opencl", "cuda"):
        with suppress(DeviceError):
            names += [f"{kind}:{index}" for index in range(_count(kind))]
    return names


def resolve_device(device: object) -> str:
    """The full name of a device that exists."""
    if str(device) == "cpu":
        return "cpu"
    parts = re.fullmatch(r"(opencl|cuda)(?::([0-9]{1,6}))?", str(device))
    if not parts:
        raise DeviceError(f"device is {shown(device)}, expected 'cpu', 'opencl:N' or 'cuda:N'")
    kind = parts[1]
    index = int(parts[2]) if parts[2] else current_gpu() if kind == "cuda" and _count(kind) else 0
    if index >= _count(kind):
        raise DeviceError(f"device is {shown(device)}, expected one of {devices()}")
    return f"{kind}:{index}"


@cache
def runs_generated_code(device: str) -> bool:
    """A system may forbid a program to make memory executable."""
    return device != "cpu" or lazy_import("restride._backends.cpu.code.processor").can_run_code()


def compile_part(
    moves: Sequence[Move], array_count: int, widest_span: int, parts: int
) -> Executable:
    """For the CPU, where the whole call consists of this many parts like this one."""
    with BUILD_LOCK:
        from restride._backends.cpu.runtime.executable import compile_for_cpu

        return compile_for_cpu(moves, array_count, widest_span, parts)


def compile_moves(
    moves: Sequence[Move], device: str, array_count: int, widest_span: int
) -> Executable:
    if device == "cpu":
        return compile_part(moves, array_count, widest_span, 1)
    return _gpu_back_end(device)(moves)


@cache
def _gpu_back_end(device: str) -> Callable[[Sequence[Move]], Executable]:
    kind, _, index = device.partition(":")
    with BUILD_LOCK:
        if kind == "cuda":
            from restride._backends.gpu.device.cuda import CudaExecutable

            return partial(CudaExecutable, index=int(index))
        from restride._backends.gpu.device.opencl import OpenClExecutable

        return partial(OpenClExecutable, device=all_devices()[int(index)])
