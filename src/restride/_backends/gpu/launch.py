"""The parts of launching that the CUDA and OpenCL executables share."""

from array import array
from collections.abc import Callable, Sequence
from math import gcd
from typing import Generic, NamedTuple, TypeVar

from restride._ir.move import Lookup, Move, describe
from restride._ir.operands import Arrays
from restride._ir.simplify import simplify

from .device_move import SECTOR, VECTOR, Alignments
from .dialect import Limits
from .source import Launch

Handle = TypeVar("Handle")
Scheduler = Callable[[Sequence[Move], Alignments, Limits], list[Launch]]

# Some OpenCL devices count work items in 32 bits, so a larger grid is launched in parts.
MAX_GROUPS = 1 << 22


class CompiledLaunch(NamedTuple, Generic[Handle]):
    """A `Launch`, or a part of its grid, with its text compiled to a device's handle.

    `numbers` is the function's argument without the arrays: the first group's number, then
    `values`.
    """

    code: Handle
    buffers: tuple[int, ...]
    groups: int
    threads: int
    numbers: "array[int]"


def compiled_launches(launch: Launch, code: Handle) -> list[CompiledLaunch[Handle]]:
    return [
        CompiledLaunch(
            code,
            launch.buffers,
            min(launch.groups - first, MAX_GROUPS),
            launch.threads,
            array("q", (first, *launch.values)),
        )
        for first in range(0, launch.groups, MAX_GROUPS)
    ]


def alignments_of(operands: Sequence[Arrays]) -> Alignments:
    """Returns each operand's alignment. The code depends on it, and a layout does not record it."""
    out, *others = operands
    return gcd(SECTOR, *out.addresses), *[gcd(VECTOR, *given.addresses) for given in others]


ALIGNED = (SECTOR, VECTOR)  # Libraries allocate arrays with at least this alignment.


def usual_alignments(moves: Sequence[Move]) -> Alignments:
    """Those of new arrays, one for the output, the inputs and each parameter of these moves."""
    parameters = [len(m.conversion.parameters) for m in moves if m.conversion]
    return ALIGNED + (VECTOR,) * (
        max(parameters, default=0) + any(type(m.read) is Lookup for m in moves)
    )


def explain(
    moves: Sequence[Move], scheduler: Scheduler, limits: Limits, device: str, source: bool
) -> str:
    launches = scheduler(moves, usual_alignments(moves), limits)
    lines = [f"dialect: {limits.dialect.name}, for {device}"]
    lines += [f"move: {describe(simplify(move))}" for move in moves]
    lines += [f"{launch.groups} groups: {launch.summary}" for launch in launches]
    if source:
        lines += ["", *dict.fromkeys(launch.text for launch in launches)]
    return "\n".join(lines)
