"""What the CUDA and the OpenCL program share."""

from array import array
from collections.abc import Sequence
from math import gcd
from typing import Generic, NamedTuple, TypeVar

from restride._ir.move import Move, describe
from restride._ir.operands import Arrays
from restride._ir.simplify import simplify

from .dialect import Target
from .schedule import schedule
from .source import Kernel
from .work import VECTOR, Alignments

Code = TypeVar("Code")

# Some OpenCL devices count work items in 32 bits. A larger grid takes several launches.
MAX_GROUPS = 1 << 22


class Launch(NamedTuple, Generic[Code]):
    """`numbers` is the kernel's argument from the first group's number on."""

    code: Code
    slots: tuple[int, ...]
    groups: int
    threads: int
    numbers: "array[int]"


def launches_of(kernel: Kernel, code: Code) -> list[Launch[Code]]:
    return [
        Launch(
            code,
            kernel.slots,
            min(kernel.groups - first, MAX_GROUPS),
            kernel.threads,
            array("q", (first, *kernel.values)),
        )
        for first in range(0, kernel.groups, MAX_GROUPS)
    ]


def alignments_of(operands: Sequence[Arrays]) -> Alignments:
    """Code depends on how the arrays are aligned, which a layout does not say."""
    return tuple([gcd(VECTOR, *given.addresses) for given in operands])


ALIGNED = (VECTOR, VECTOR)  # A plan's arrays as their libraries allocate them.


def explain(moves: Sequence[Move], target: Target, device: str, source: bool) -> str:
    kernels = schedule(moves, ALIGNED, target)
    lines = [f"dialect: {target.dialect.name}, for {device}"]
    lines += [f"move: {describe(simplify(move))}" for move in moves]
    lines += [f"{kernel.groups} groups: {kernel.summary}" for kernel in kernels]
    if source:
        lines += ["", *dict.fromkeys(kernel.text for kernel in kernels)]
    return "\n".join(lines)
