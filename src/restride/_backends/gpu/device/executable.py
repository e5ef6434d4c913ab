"""What the CUDA and OpenCL executables share."""

import ctypes
from abc import abstractmethod
from array import array
from collections.abc import Sequence
from math import gcd
from typing import Any, NamedTuple

from restride._backends.gpu.device_move import HOST_FLAG, SECTOR, VECTOR, Alignments
from restride._backends.gpu.dialect import Limits
from restride._backends.gpu.schedule import schedule
from restride._backends.gpu.source import Launch
from restride._ir.indexed import first_out_of_range, host_indices, require_in_range
from restride._ir.move import Lookup, Move, describe
from restride._ir.operands import Arrays, Executable
from restride._ir.simplify import simplify
from restride._ir.view import split_address
from restride._support.lock import BUILD_LOCK

# Some OpenCL devices count work items in 32 bits, so a larger grid is launched in parts.
MAX_GROUPS = 1 << 22
_MAX_VARIANTS = 32  # Each cached variant keeps its context alive.


class CompiledLaunch(NamedTuple):
    """A `Launch`, or a part of its grid, with its text compiled to a device's handle."""

    code: Any
    buffers: tuple[int, ...]
    groups: int
    threads: int
    numbers: "array[int]"  # The argument without the arrays: the first group, then the values.


class Variant(NamedTuple):
    checking: list[CompiledLaunch]  # These launches check indices.
    moving: list[CompiledLaunch]
    scratch_bytes: int  # Each run needs a buffer `SCRATCH` of its own, as streams may overlap.


def host_bytes(parameter: Arrays) -> tuple[bytes, int]:
    """Returns all the bytes that a host array spans, and the offset of its first element."""
    offset, size = parameter.views[0].room()
    return ctypes.string_at(parameter.addresses[0] - offset, size), offset


class GpuExecutable(Executable):
    def __init__(self, moves: Sequence[Move], limits: Limits, device_name: str) -> None:
        self._moves, self._limits, self._device_name = moves, limits, device_name
        read = moves[0].read if moves else None
        self._raising = read if type(read) is Lookup and read.mode == "raise" else None
        self._variants: dict[object, Variant] = {}

    def run(self, *operands: Arrays) -> None:
        if not self._raising:
            self._run(operands, False)
            return
        by_buffer = [given for given in operands for _ in given.addresses]
        indices = by_buffer[split_address(self._moves[0].origin[-1])[0]]
        if indices.device == "cpu":
            require_in_range(host_indices(indices), self._raising.extent)
        if self._run(operands, indices.device != "cpu"):
            raise first_out_of_range(host_indices(indices), self._raising.extent)

    @abstractmethod
    def _run(self, operands: Sequence[Arrays], checks: bool) -> bool:
        """Launches. With `checks`, it waits for the check, and says whether an index was bad."""

    @abstractmethod
    def _code(self, launch: Launch, context: Any) -> Any:
        """Compiles a launch. Returns None after lowering the limits, if it cannot run."""

    def _variant(self, operands: Sequence[Arrays], checks: bool, context: Any = None) -> Variant:
        """The code depends on the operands' alignments, which a layout does not record."""
        alignments = [gcd(VECTOR, *given.addresses) for given in operands]
        alignments[0] = gcd(SECTOR, *operands[0].addresses)
        if (variant := self._variants.get(key := (context, checks, *alignments))) is None:
            if len(self._variants) >= _MAX_VARIANTS:
                self._variants.clear()
            pairs = zip(alignments, operands, strict=True)
            by_buffer = tuple([alignment for alignment, given in pairs for _ in given.addresses])
            variant = self._variants[key] = self._compile(by_buffer, checks, context)
        return variant

    def _compile(self, alignments: Alignments, checks: bool, context: Any) -> Variant:
        checking, moving, scratch_bytes = list[CompiledLaunch](), list[CompiledLaunch](), 0
        with BUILD_LOCK:
            for launch in schedule(self._moves, alignments, self._limits, checks):
                if (code := self._code(launch, context)) is None:
                    return self._compile(alignments, checks, context)
                scratch_bytes = max(scratch_bytes, launch.scratch_bytes)
                for first in range(0, launch.groups, MAX_GROUPS):
                    grid = min(launch.groups - first, MAX_GROUPS), launch.threads
                    numbers = array("q", (first, *launch.values))
                    compiled = CompiledLaunch(code, launch.buffers, *grid, numbers)
                    (checking if launch.buffers[0] == HOST_FLAG else moving).append(compiled)
        return Variant(checking, moving, scratch_bytes)

    def explain(self, assembly: bool) -> str:
        launches = schedule(self._moves, (), self._limits)
        lines = [f"dialect: {self._limits.dialect.name}, for {self._device_name}"]
        lines += [f"move: {describe(simplify(move))}" for move in self._moves]
        lines += [f"{launch.groups} groups: {launch.summary}" for launch in launches]
        if assembly:
            lines += ["", *dict.fromkeys(launch.text for launch in launches)]
        return "\n".join(lines)
