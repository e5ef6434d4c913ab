"""From an operation and the layouts of its arrays to a plan: check, infer, lower, compile."""

from collections.abc import Sequence
from typing import NamedTuple

from restride._arrays.library import result_dtype
from restride._backends.reference import ReferenceExecutable
from restride._ir.clip import clip_to_window
from restride._ir.move import Move
from restride._ir.operands import Executable
from restride._ir.overlap import overlaps_itself
from restride._ir.view import DType, Shape, View, array_count, dense_strides
from restride._ops.operation import Operation
from restride._support.arguments import require_allocatable
from restride._support.errors import ValidationError, mismatch

from .devices import compile_moves
from .table import TABLE, remember

_MAX_SPAN = 1 << 56  # No processor can address more.


class Plan(NamedTuple):
    """An operation, ready to run on arrays with given layouts."""

    op: Operation  # Its parameters are views.
    sources: tuple[View, ...]
    dst: View
    device: str
    executable: Executable
    moves: Sequence[Move]
    # An input can overlap the output only if its address minus the output's is between these.
    nearest: int
    farthest: int

    @property
    def is_generated(self) -> bool:
        return not isinstance(self.executable, ReferenceExecutable)

    @property
    def weight(self) -> int:
        """For the table. The offset tables of one move can take tens of KiB."""
        return 32 + 4 * len(self.moves)


def infer(
    op: Operation,
    sources: Sequence[View],
    dst: View | None,
    dst_name: str,
    dtype: DType | None = None,
) -> View:
    """Checks the sources and the destination, and gives the latter: dense if it is not given."""
    shape, result = op.result_shape(sources), result_dtype(op, sources, dtype)
    require_allocatable(shape, result, "the result")
    if dst is not None:
        require_fit(dst, shape, result, dst_name)
    elif op.gives_list:
        dst = View.dense(shape[1:], result).listed(shape[0])
    elif op.in_fortran_order:
        dst = View(shape, dense_strides(shape[::-1], result.itemsize)[::-1], result)
    else:
        dst = View.dense(shape, result)
    return dst


def require_fit(dst: View, shape: Shape, dtype: DType, name: str) -> None:
    """Checks that a given destination can take a result."""
    if dst.shape != shape:
        raise mismatch(f"the shape of {name}", dst.shape, shape)
    if dst.dtype != dtype:
        raise mismatch(f"the dtype of {name}", dst.dtype, dtype)
    if overlaps_itself(dst.member()):
        given = f"a view with strides {dst.strides} that overlaps itself"
        raise mismatch(name, given, "one whose elements are apart")


def require_addressable(views: Sequence[View]) -> None:
    for view in views:
        if (span := view.member().room()[1]) >= _MAX_SPAN:
            raise mismatch("an array's span", f"{span} bytes", "under 2**56")


def lower(
    op: Operation, sources: Sequence[View], dst: View, window: Sequence[range] | None = None
) -> list[Move]:
    inputs = [source.in_buffer(dst.array_count) for source in sources]
    if dst.nbytes == 0 or (window is not None and not all(window)):
        return []
    if window is None:
        moves = op.moves(inputs, dst)
    else:
        moves = clip_to_window(op.moves(inputs, View.dense(dst.shape, dst.dtype)), dst, window)
    return [move for move in moves if move.nbytes]


def build(
    op: Operation,
    sources: Sequence[View],
    dst: View,
    device: str,
    *,
    generate: bool = True,
    window: Sequence[range] | None = None,
) -> Plan:
    """The plan for views that `infer` has passed. Without `generate`, NumPy runs its moves."""
    require_addressable((*sources, dst))
    moves = lower(op, sources, dst, window)
    spans = [source.member().span() for source in sources]
    src_span = min([low for low, _ in spans]), max([high for _, high in spans])
    dst_span = dst.member().span()
    rare = [m.conversion for m in moves if m.conversion and not m.conversion.is_generated]
    if rare and device != "cpu":
        raise ValidationError(f"the conversion is {rare[0].describe()}, which only the CPU has")
    if rare or not generate:
        executable: Executable = ReferenceExecutable(moves)
    else:
        arrays = dst.array_count + array_count(sources) + len(op.parameters())
        executable = compile_moves(moves, device, arrays, max(map(abs, (*src_span, *dst_span))))
    nearest, farthest = dst_span[0] - src_span[1], dst_span[1] - src_span[0]
    return Plan(op, tuple(sources), dst, device, executable, moves, nearest, farthest)


def plan_for(
    op: Operation,
    sources: tuple[View, ...],
    dst: View,
    device: str,
    *,
    generate: bool = True,
    window: tuple[range, ...] | None = None,
) -> Plan:
    """`build`, remembered. It is for callers that have chosen the route themselves."""
    key = (op.key(), sources, dst, device, generate, window)
    plan: Plan | None = TABLE.get(key)
    if plan is None:
        plan = build(op, sources, dst, device, generate=generate, window=window)
        remember(key, plan, plan.weight)
    return plan
