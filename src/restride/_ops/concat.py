"""Joins arrays along an axis that they have."""

from collections.abc import Sequence
from math import prod
from typing import Any, SupportsIndex

from restride._ir.move import Move
from restride._ir.view import Shape, View, split_address
from restride._support.arguments import as_integer, resolve_axis
from restride._support.errors import mismatch

from .namespace import Namespace
from .operation import Call, Operation, Takes


class Concat(Operation):
    name = "concat"
    input_name = "arrays"
    takes = Takes.LIST

    def __init__(self, axis: SupportsIndex | None = 0) -> None:
        self.axis = None if axis is None else as_integer(axis, "axis")

    def result_shape(self, sources: Sequence[View]) -> Shape:
        if self.axis is None:
            return (sum(prod(run.shape) for run in sources),)
        first = sources[0].shape[1:]
        axis, total = resolve_axis(self.axis, len(first)), 0
        for run in sources:
            count, *shape = run.shape
            if (
                len(shape) != len(first)
                or (*shape[:axis], first[axis], *shape[axis + 1 :]) != first
            ):
                name = f"the shape of input {split_address(run.origin)[0]}"
                raise mismatch(name, tuple(shape), f"{first}, as input 0, on all but axis {axis}")
            total += count * shape[axis]
        return (*first[:axis], total, *first[axis + 1 :])

    def moves(self, sources: Sequence[View], dst: View) -> list[Move]:
        axis, start, moves = (self.axis or 0) % len(dst.shape), 0, []
        for run in sources:
            extents = run.shape if self.axis is None else (run.shape[0], run.shape[axis + 1])
            part = dst.narrow(axis, start, prod(extents)).split(axis, extents)
            moves.append(Move.between(part.move_axis(axis, 0), run))
            start += prod(extents)
        return moves

    def eager(self, xp: Namespace, x: Any, dtype: Any, out: Any) -> Any:
        return xp.concat(x, self.axis, dtype, out)

    def adjoint(self, xp: Namespace, call: Call, gradient: Any, shape: list[Shape]) -> Any:
        axis, start, parts = (self.axis or 0) % gradient.ndim, 0, []
        for own in shape:
            stop = start + (prod(own) if self.axis is None else own[axis])
            part = gradient[(slice(None),) * axis + (slice(start, stop),)]
            parts.append(part.reshape(own) if self.axis is None else part)
            start = stop
        return parts

    def follow_axis(self, axis: int, shape: Shape) -> int | None:
        return None if self.axis is None or axis == self.axis % len(shape) else axis
