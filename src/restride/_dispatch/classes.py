"""Plans a new layout of a known class, by replaying how an earlier one was planned.

A *class* is the layouts of one kind of request that differ only in numbers: extents, strides, and
those of the operation itself, such as the widths of `pad`. A data loader meets a new layout at
every call, but few classes. `_support/replay` explains how planning is replayed.
"""

from collections.abc import Hashable, Sequence
from typing import Any

from restride._arrays.describe import runs_of
from restride._arrays.library import Library
from restride._ir.operands import Arrays
from restride._ir.ragged import RaggedList
from restride._ir.view import BUFFER, Shape, View
from restride._ops.operation import Operation
from restride._support.budget import require_moves
from restride._support.replay import Replays
from restride._support.thread_count import get_num_threads

from .members import Member, join_members, member_of
from .plan import Plan, build, infer

# One array's part of a signature: its shape, its strides, and then whatever else matters.
ArrayLayout = tuple[Any, ...]
_KEPT_MEMBERS = 1024


def class_key(
    inputs: Sequence[ArrayLayout], out: ArrayLayout | None, parameters: Hashable, is_ragged: bool
) -> Hashable | None:
    """None for a list whose arrays differ in more than their strides, or if ragged their shapes."""
    first = inputs[0]
    if len(inputs) > 1:
        shapes, _, *others = zip(*inputs, strict=True)
        columns = others if is_ragged else (shapes, *others)
        if any(column.count(column[0]) != len(column) for column in columns):
            return None
    return len(first[0]), first[2:], out and (len(out[0]), out[2:]), parameters, get_num_threads()


class LayoutClass:
    def __init__(
        self, op: Operation, inputs: Arrays, dst: View, libraries: Sequence[Library], gradient: bool
    ) -> None:
        """`libraries` are those of the input and of any `out`. `op` has views as parameters."""
        source, self._device = inputs.views[0], inputs.device
        self._op, self._is_list, self.needs_gradient = op, source.is_list, gradient
        self._rank, self._dtypes = len(source.member().shape), (source.dtype, dst.dtype)
        self._out_rank = len(dst.shape) if len(libraries) > 1 else None
        self._units = [
            1 if library.has_byte_strides else dtype.itemsize
            for library, dtype in zip(libraries, self._dtypes, strict=False)
        ]
        self._wholes, self._members = Replays(self._plan_whole), Replays(self._plan_member)
        # Random flips make every list new, but a data set's images have few widths.
        self._known: dict[Shape, Member] = {}

    def plan(
        self, op: Operation, inputs: Sequence[ArrayLayout], out: ArrayLayout | None, by_force: bool
    ) -> Plan | None:
        """Without `by_force`, only a replay will do, and so nothing is compiled."""
        if op.is_ragged:
            return self._plan_ragged(self._op.with_numbers(op.numbers()), inputs, out)
        count, (shape, strides, *_) = len(inputs), inputs[0]
        own = op.numbers()
        rest = (count, *shape, *out[0], *out[1], *own) if out else (count, *shape, *own)
        op = op.with_parameters([*self._op.parameters().values()]) if own else self._op
        if count == 1 or inputs.count(inputs[0]) == count:
            find = self._wholes.call if by_force else self._wholes.replay
            fields = find((*strides, *rest))
            return tuple.__new__(Plan, (op, *fields)) if fields else None
        require_moves(count if by_force else 0)
        find, members = self._members.call if by_force else self._members.replay, []
        for index, layout in enumerate(inputs):
            if (member := self._known.get(key := (index, *layout[1], *rest))) is None:
                if not (member := find(key)):
                    return None
                if len(self._known) >= _KEPT_MEMBERS:
                    self._known.clear()
                self._known[key] = member
            members.append(member)
        views = runs_of([member.source[:3] for member in members])
        return join_members(op, views, members)

    def _plan_ragged(
        self, op: Operation, inputs: Sequence[ArrayLayout], out: ArrayLayout | None
    ) -> Plan:
        """A ragged plan is a table, which is quicker to write anew than to replay."""
        shapes, strides, *_ = zip(*inputs, strict=True)
        sources: Any = (RaggedList(shapes, strides, self._units[0], self._dtypes[0]),)
        into = None if out is None else self._out_view(*out[:2])
        return build(op, sources, infer(op, sources, into, "out", self._dtypes[1]), self._device)

    def _out_view(self, shape: Shape, strides: Shape) -> View:
        return View(tuple(shape), tuple([n * self._units[1] for n in strides]), self._dtypes[1])

    def _read(self, numbers: Shape) -> tuple[Operation, View, View]:
        """The operation, the source and the destination, if all inputs had the given strides."""
        rank, out_rank, (dtype, result) = self._rank, self._out_rank, self._dtypes
        strides = tuple([stride * self._units[0] for stride in numbers[:rank]])
        count, shape, rest = numbers[rank], numbers[rank + 1 :][:rank], numbers[2 * rank + 1 :]
        source, out = View(shape, strides, dtype), None
        if self._is_list:
            source = View((count, *shape), (BUFFER, *strides), dtype)
        if out_rank is not None:
            out = self._out_view(rest[:out_rank], rest[out_rank:][:out_rank])
            rest = rest[2 * out_rank :]
        op = self._op.with_numbers(rest) if rest else self._op
        return op, source, infer(op, (source,), out, "out", result)

    def _plan_whole(self, *numbers: int) -> tuple[Any, ...]:
        op, source, dst = self._read(numbers)
        return build(op, (source,), dst, "cpu")[1:]

    def _plan_member(self, index: int, *numbers: int) -> Member | tuple[()]:
        return member_of(*self._read(numbers), index) or ()
