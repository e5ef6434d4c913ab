"""From an operation and the layouts of its arrays to a program: check, infer, lower, compile."""

from collections.abc import Sequence
from typing import NamedTuple

from restride._backends.reference import ReferenceExecutable
from restride._ir.arguments import require_allocatable
from restride._ir.clip import clip_to_window
from restride._ir.move import Move
from restride._ir.operands import Executable
from restride._ir.overlap import overlaps_itself
from restride._ir.view import DType, Shape, View, array_count, split_address
from restride._ops.operation import Operation
from restride._support.errors import ValidationError, mismatch

from .devices import compile_moves

# A function hands a call under this size to NumPy, which is done before a compiler has started.
SMALL_BYTES = 32 << 10
# NumPy takes a few microseconds an array, so a long list is compiled however small it is.
_SMALL_LIST = 48
_MAX_SPAN = 1 << 56  # No processor can address more.


class Recipe(NamedTuple):
    """A program, with what a run needs to allocate its output and to rule out overlap."""

    dst: View
    program: Executable
    # An input can overlap the output only if its address minus the output's is between these.
    nearest: int
    farthest: int
    moves: Sequence[Move]


def infer(
    op: Operation,
    sources: Sequence[View],
    dst: View | None,
    dst_name: str,
    dtype: DType | None = None,
) -> View:
    """Checks the sources and the destination, and gives the latter: dense if it is not given."""
    shape, result = op.result_shape(sources), sources[0].dtype if dtype is None else dtype
    for source in sources:
        if dtype is None and source.dtype != result:
            position = split_address(source.origin)[0]
            raise mismatch(f"the dtype of input {position}", source.dtype, f"{result}, as input 0")
        op.check_dtypes(source.dtype, result)
    require_allocatable(shape, result, "the result")
    if dst is None:
        dst = (
            View.dense(shape[1:], result).listed(shape[0])
            if op.gives_list
            else View.dense(shape, result)
        )
    else:
        require_fit(dst, shape, result, dst_name)
    for view in (*sources, dst):
        if (span := view.member().room()[1]) >= _MAX_SPAN:
            raise mismatch("an array's span", f"{span} bytes", "under 2**56")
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


def build(
    op: Operation,
    sources: Sequence[View],
    dst: View,
    device: str,
    parameters: Sequence[View] = (),
    *,
    window: Sequence[range] | None = None,
    allow_numpy: bool = False,
) -> Recipe:
    """The recipe for views that `infer` has passed."""
    inputs = [source.in_buffer(dst.array_count) for source in sources]
    if dst.nbytes == 0 or (window is not None and not all(window)):
        moves = []
    elif window is None:
        moves = op.moves(inputs, dst)
    else:
        moves = clip_to_window(op.moves(inputs, View.dense(dst.shape, dst.dtype)), dst, window)
    moves = [move for move in moves if move.nbytes]

    spans = [source.member().span() for source in sources]
    src_span = min([low for low, _ in spans]), max([high for _, high in spans])
    dst_span = dst.member().span()
    arrays = array_count(inputs) + len(parameters)
    rare = [
        move.conversion for move in moves if move.conversion and not move.conversion.is_generated
    ]
    if rare and device != "cpu":
        raise ValidationError(f"the conversion is {rare[0].describe()}, which only the CPU has")
    small = (
        dst.nbytes < SMALL_BYTES
        and arrays <= _SMALL_LIST
        and not any(move.reduce_loops and sources[0].nbytes >= SMALL_BYTES for move in moves)
    )
    if rare or (small and allow_numpy and device == "cpu"):
        program: Executable = ReferenceExecutable(moves)
    else:
        program = compile_moves(moves, device, arrays, max(map(abs, (*src_span, *dst_span))))
    return Recipe(dst, program, dst_span[0] - src_span[1], dst_span[1] - src_span[0], moves)
