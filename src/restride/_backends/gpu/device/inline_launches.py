"""Lets the native entry make CUDA launches with no Python, by writing the launcher's words."""

from array import array
from collections.abc import Mapping, Sequence
from functools import cache

from restride._backends.cpu.code.functions import function_for
from restride._backends.cpu.code.loader import Function, python_address
from restride._backends.cpu.specs.launcher import LAUNCHER, Header, Launch
from restride._ir.operands import MAX_INLINE_WORDS, InlineCall
from restride._support.named_tuple import NamedTuple

from .executable import CompiledLaunch


class DriverCalls(NamedTuple):
    """The addresses of the CUDA driver's functions of these names."""

    cuCtxGetCurrent: int
    cuCtxPushCurrent: int
    cuCtxPopCurrent: int
    cuLaunchKernel: int


def inline_launches(
    launches: Sequence[CompiledLaunch],
    fixed: Mapping[int, int],
    driver: DriverCalls,
    context: int,
    stream: int,
) -> InlineCall | None:
    """`fixed` has the addresses of the buffers that are the same at every call."""
    gil = python_address("PyEval_SaveThread"), python_address("PyEval_RestoreThread")
    words, patches = array("q", (0, 0, context, stream, *gil, *driver)), []
    for function, buffers, groups, threads, numbers in launches:
        words.extend(
            (Launch.ARGUMENT + len(buffers) + len(numbers), int(function), groups, threads)
        )
        patches += [len(words) + at for at, buffer in enumerate(buffers) if buffer not in fixed]
        words.extend([fixed.get(buffer, buffer) for buffer in buffers])
        words += numbers
    words[Header.PATCHES] = len(words)
    words.extend(patches)
    words[Header.WORDS] = len(words)
    if len(words) > MAX_INLINE_WORDS:
        return None
    return InlineCall(_function().address, words.tobytes(), 0)


@cache
def _function() -> Function:
    return function_for(LAUNCHER)
