"""Finds the back end for a device. Each is imported on first use."""

from collections.abc import Callable, Sequence
from functools import cache

from restride._build_lock import BUILD_LOCK
from restride._core.arguments import shown
from restride._core.errors import DeviceError
from restride._core.moves import Move
from restride._core.operands import Program


def resolve_device(device: object) -> str:
    if device != "cpu":
        raise DeviceError(f"device is {shown(device)}, expected 'cpu'")
    return "cpu"


@cache
def _cpu() -> Callable[[Sequence[Move], int, int], Program]:
    from restride._backends.cpu.program import CpuProgram

    return CpuProgram


def compile_moves(
    moves: Sequence[Move], device: str, array_count: int, widest_span: int
) -> Program:
    with BUILD_LOCK:
        return _cpu()(moves, array_count, widest_span)
