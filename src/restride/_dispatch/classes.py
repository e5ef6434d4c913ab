"""Plans a new layout of a known class, by replaying how an earlier one was planned.

A *class* is the layouts of one kind of request that differ only in numbers: extents, strides, and
those of the operation itself, such as the widths of `pad`. A data loader meets a new layout at
every call, but few classes. `_support/replay` explains how planning is replayed.
"""

from collections.abc import Hashable, Sequence
from math import inf
from typing import Any

from restride._arrays.describe import runs_of
from restride._arrays.library import Library
from restride._ir.view import BUFFER, Shape, View
from restride._ops.operation import Operation
from restride._support.replay import Replays

from .members import Member, join_members, member_of
from .plan import Plan, build, infer
from .policy import Estimate
from .table import KINS

_MAX_KINS, _MAX_CLASSES = 512, 64
# Planning is expected to be replayed, as if it had been this many times already.
_BENEFIT_OF_DOUBT = 64

# One array's part of a signature: its shape, its strides, and then whatever else matters.
ArrayLayout = tuple[Any, ...]


class Tally:
    """How the new layouts of one kind of operation have been planned."""

    def __init__(self) -> None:
        self.replays = self.plannings = 0

    @staticmethod
    def of(op: Operation) -> "Tally":
        tally: Tally = KINS.get(type(op)) or KINS.setdefault(type(op), Tally())
        return tally

    def share_of_misses(self) -> float:
        return self.plannings / (self.replays + self.plannings + _BENEFIT_OF_DOUBT)


class Kin:
    """The classes of the requests that differ only in their operation's numbers."""

    def __init__(self) -> None:
        self.classes: dict[Hashable, LayoutClass] = {}
        self.sizes: set[int] = set()  # The bit lengths of the sizes at which a replay has paid.

    @staticmethod
    def of(key: Hashable) -> "Kin":
        if len(KINS) >= _MAX_KINS and key not in KINS:
            KINS.clear()
        kin: Kin = KINS.get(key) or KINS.setdefault(key, Kin())
        return kin

    def add(self, key: Hashable, layout_class: "LayoutClass") -> "LayoutClass":
        if len(self.classes) >= _MAX_CLASSES:
            self.classes.clear()
        return self.classes.setdefault(key, layout_class)


def class_key(
    inputs: Sequence[ArrayLayout], out: ArrayLayout | None, parameters: Hashable
) -> Hashable | None:
    """None for a list whose arrays differ in more than their strides."""
    first = inputs[0]
    if len(inputs) > 1 and len({(layout[0], layout[2:]) for layout in inputs}) > 1:
        return None
    return len(first[0]), first[2:], out and (len(out[0]), out[2:]), parameters


class LayoutClass:
    def __init__(
        self, op: Operation, source: View, dst: View, libraries: Sequence[Library], gradient: bool
    ) -> None:
        """`libraries` are those of the input and of any `out`. `op` has views as parameters."""
        self._op, self._is_list, self.needs_gradient = op, source.is_list, gradient
        self._rank, self._dtypes = len(source.member().shape), (source.dtype, dst.dtype)
        self._out_rank = len(dst.shape) if len(libraries) > 1 else None
        self._units = [
            1 if library.has_byte_strides else dtype.itemsize
            for library, dtype in zip(libraries, self._dtypes, strict=False)
        ]
        self._wholes, self._members = Replays(self._plan_whole), Replays(self._plan_member)
        self.least_size = inf  # From this size on, a new layout gains more than its replay takes.
        self.gain_per_byte, self.tally = 0.0, Tally.of(op)

    def admit(self, size: int, estimate: Estimate | None) -> None:
        """Notes what a call of this size gains. With no estimate, it is planned at any price."""
        if estimate is None:
            self.least_size = 0
        elif estimate.gain > 0 and size:
            self.gain_per_byte = estimate.gain / size
            self.least_size = estimate.replaying / self.gain_per_byte

    def plan(
        self, op: Operation, inputs: Sequence[ArrayLayout], out: ArrayLayout | None, by_force: bool
    ) -> Plan | None:
        """Without `by_force`, only a replay will do, and so nothing is compiled or raised."""
        count, (shape, strides, *_) = len(inputs), inputs[0]
        own = op.numbers()
        rest = (count, *shape, *out[0], *out[1], *own) if out else (count, *shape, *own)
        op = op if own else self._op
        if count == 1 or inputs.count(inputs[0]) == count:
            find = self._wholes.call if by_force else self._wholes.replay
            fields = find((*strides, *rest))
            return tuple.__new__(Plan, (op, *fields)) if fields else None
        find, members = self._members.call if by_force else self._members.replay, []
        for index, layout in enumerate(inputs):
            members.append(member := find((index, *layout[1], *rest)))
            if not member:
                return None
        views = runs_of([member.source[:3] for member in members])
        return join_members(op, views, members)

    def _read(self, numbers: Shape) -> tuple[Operation, View, View]:
        """The operation, the source and the destination, if all inputs had the given strides."""
        rank, out_rank, (dtype, result) = self._rank, self._out_rank, self._dtypes
        strides = tuple([stride * self._units[0] for stride in numbers[:rank]])
        count, shape, rest = numbers[rank], numbers[rank + 1 :][:rank], numbers[2 * rank + 1 :]
        source, out = View(shape, strides, dtype), None
        if self._is_list:
            source = View((count, *shape), (BUFFER, *strides), dtype)
        if out_rank is not None:
            strides = tuple([stride * self._units[1] for stride in rest[out_rank:][:out_rank]])
            out, rest = View(rest[:out_rank], strides, result), rest[2 * out_rank :]
        op = self._op.with_numbers(rest) if rest else self._op
        return op, source, infer(op, (source,), out, "out", result)

    def _plan_whole(self, *numbers: int) -> tuple[Any, ...]:
        op, source, dst = self._read(numbers)
        return build(op, (source,), dst, "cpu")[1:]

    def _plan_member(self, index: int, *numbers: int) -> Member | tuple[()]:
        return member_of(*self._read(numbers), index) or ()
