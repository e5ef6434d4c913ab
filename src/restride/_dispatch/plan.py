"""From an operation and the layouts of its arrays to a plan: check, infer, lower, compile."""

from collections.abc import Sequence
from typing import NamedTuple, cast

from restride._arrays.library import result_dtype
from restride._backends.reference import ReferenceExecutable
from restride._ir.clip import clip_to_window
from restride._ir.merge import merge_alike
from restride._ir.move import Move, Program
from restride._ir.operands import Arrays, Executable
from restride._ir.overlap import overlaps_itself
from restride._ir.ragged import RaggedList, as_ragged
from restride._ir.simplify import simplify
from restride._ir.view import DType, Shape, View, array_count, dense_strides, members
from restride._ops.operation import Operation
from restride._support.arguments import require_allocatable
from restride._support.budget import require_moves
from restride._support.errors import ValidationError, mismatch
from restride._support.replay import larger, opaque

from .devices import compile_moves, runs_generated_code

_FEW_RUNS = 16
_ARRAYS_PER_MOVE = 16  # Lowering or allocating this many takes as long as planning a move.
_LONG_ROW = 256
_MAX_SPAN = 1 << 56  # No processor can address more.


class Plan(NamedTuple):
    """An operation, ready to run on arrays with given layouts."""

    op: Operation  # Its parameters are views.
    sources: tuple[View, ...]
    dst: View
    device: str
    executable: Executable
    is_generated: bool
    moves: Sequence[Move]
    # An input can overlap the output only if its address minus the output's is between these.
    nearest: int
    farthest: int

    @property
    def weight(self) -> int:
        """Roughly the KiB that it holds."""
        return 4 + len(self.moves) + self.executable.kept_bytes // 1024

    def copies_rows(self) -> bool:
        """Whether it only copies long runs of bytes, as an array library does well too."""
        rows = [move.is_fill or simplify(move).itemsize >= _LONG_ROW for move in self.moves]
        return bool(rows) and all(rows)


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


def _with_buffers(op: Operation, first: int) -> Operation:
    """The parameters' buffers follow the inputs'."""
    views = [view.in_buffer(at) for at, view in enumerate(op.parameters().values(), first)]
    return op.with_parameters(views) if views else op


def lower(
    op: Operation, sources: Sequence[View], dst: View, window: Sequence[range] | None
) -> Program:
    inputs = [source.in_buffer(dst.array_count) for source in sources]
    if dst.nbytes == 0 or (window is not None and not all(window)):
        return Program([])
    op = _with_buffers(op, array_count(inputs))
    if window is None:
        program = op.program(inputs, dst)
    else:
        whole = op.moves(inputs, View.dense(dst.shape, dst.dtype))
        program = Program(clip_to_window(whole, dst, window))
    moves = [move for move in program.moves if move.nbytes]
    if len(sources) > _FEW_RUNS and len(moves) > 1 and not program.earlier:
        moves = list(merge_alike(moves))
    return program._replace(moves=moves)


class _Staged(Executable):
    """Runs a pass after the earlier ones that it reads. Each temporary lives only that long."""

    def __init__(self, last: Executable, earlier: Sequence[tuple[Executable, View | None]]) -> None:
        self._last, self._earlier = last, earlier

    def run(self, *operands: Arrays) -> None:
        out, inputs = operands[:2]
        written = []
        for executable, temporary in self._earlier:
            into = out if temporary is None else inputs.library.allocate(temporary, inputs)
            executable.run(into, *operands[1:])
            written.append(into._replace(library=inputs.library))  # It is on the input's stream.
        self._last.run(*operands, *written)

    def _stages(self) -> list[Executable]:
        return [*[executable for executable, _ in self._earlier], self._last]

    def prepare(self) -> object:
        return [stage.prepare() for stage in self._stages()]

    def explain(self, assembly: bool) -> str:
        return "\nthen:\n".join(stage.explain(assembly) for stage in self._stages())


_in_stages, _in_numpy = opaque(_Staged), opaque(ReferenceExecutable)


def _executable(program: Program, device: str | None, arrays: int, widest: int) -> Executable:
    """Without a device, NumPy runs the moves."""
    for view in (own.temporary for own in (program, *program.earlier) if own.temporary):
        widest = larger(widest, view.nbytes)
    count = arrays + len(program.earlier)
    last = (
        compile_moves(program.moves, device, count, widest) if device else _in_numpy(program.moves)
    )
    earlier = [(_executable(own, device, arrays, widest), own.temporary) for own in program.earlier]
    return _in_stages(last, earlier) if earlier else last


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
    if generate and op.is_ragged:
        if plan := _ragged_plan(op, as_ragged(sources), dst, device):
            return plan
        sources = [view.listed(1).in_buffer(at) for at, view in enumerate(members(sources))]
    elif generate:  # Lowering is not worth trying for a list whose moves would be too many.
        require_moves((len(sources) + dst.array_count) // _ARRAYS_PER_MOVE)
    layouts = [source.member() for source in sources]
    if len(layouts) > _FEW_RUNS:
        layouts = list(set(layouts))
    require_addressable((*layouts, dst))
    program = lower(op, sources, dst, window)
    moves = [move for own in program.passes() for move in own.moves]
    spans = [layout.span() for layout in layouts]
    src_span = min([low for low, _ in spans]), max([high for _, high in spans])
    dst_span = dst.member().span()
    if generate:
        require_moves(len(moves))
        generate = not obstacle_to(moves, device)
    arrays = dst.array_count + array_count(sources) + len(op.parameters())
    widest = larger(larger(-src_span[0], src_span[1]), larger(-dst_span[0], dst_span[1]))
    executable = _executable(program, device if generate else None, arrays, widest)
    nearest, farthest = dst_span[0] - src_span[1], dst_span[1] - src_span[0]
    return Plan(op, tuple(sources), dst, device, executable, generate, moves, nearest, farthest)


def _ragged_plan(op: Operation, lists: Sequence[RaggedList], dst: View, device: str) -> Plan | None:
    """It is only a table. None if generated code cannot run it."""
    arrays = 1 + sum([len(src.shapes) for src in lists])
    moves = _with_buffers(op, arrays).ragged_moves(lists, dst) if dst.nbytes else []
    if not moves or obstacle_to(moves, device):
        return None
    lows, highs = zip(*[src.span() for src in lists], strict=True)
    (low, high), sources = dst.span(), cast("tuple[View, ...]", tuple(lists))
    widest = max(*highs, -min(lows), high, -low)
    executable = compile_moves(moves, device, arrays + len(op.parameters()), widest)
    return Plan(op, sources, dst, device, executable, True, (), low - max(highs), high - min(lows))


def obstacle_to(moves: Sequence[Move], device: str) -> str:
    """Why generated code cannot run these moves, as a reason of `explain.py`, or else nothing."""
    rare = [m.conversion for m in moves if m.conversion and not m.conversion.is_generated]
    if rare and device != "cpu":
        raise ValidationError(f"the conversion is {rare[0].describe()}, which only the CPU has")
    return "rare" if rare else "" if runs_generated_code(device) else "forbidden"
