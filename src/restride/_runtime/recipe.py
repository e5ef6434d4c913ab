"""From an operation and the layouts of its arrays to a program: check, infer, lower, compile."""

from collections.abc import Sequence
from typing import NamedTuple

from restride._backends.small import SmallProgram
from restride._core.arguments import require_allocatable
from restride._core.clip import clip_to_window
from restride._core.errors import mismatch
from restride._core.moves import Move
from restride._core.operands import Program
from restride._core.overlap import overlaps_itself
from restride._core.simplify import simplify
from restride._core.view import SLOT, View, split_address
from restride._ops.operation import Operation

from .devices import compile_moves

# A function hands a call under this size to NumPy, which is done before a compiler has started.
SMALL_BYTES = 32 << 10
# NumPy takes a few microseconds an array, so a long list is compiled however small it is.
_SMALL_LIST = 48
_MAX_SPAN = 1 << 56  # No processor can address more.


class Recipe(NamedTuple):
    """A program, with what a run needs to allocate its output and to rule out overlap."""

    dst: View
    program: Program
    dst_span: tuple[int, int]
    src_span: tuple[int, int]
    moves: Sequence[Move]


def infer(op: Operation, sources: Sequence[View], dst: View | None, dst_name: str) -> View:
    """Checks the sources and the destination, and gives the latter: dense if it is not given."""
    shape, dtype = op.result_shape(sources), sources[0].dtype
    for source in sources:
        if source.dtype != dtype:
            position = split_address(source.origin)[0]
            raise mismatch(f"the dtype of input {position}", source.dtype, f"{dtype}, as input 0")
    require_allocatable(shape, dtype, "the result")
    for view in (*map(member_of, sources), dst or View.dense(shape, dtype)):
        if (span := view.room()[1]) >= _MAX_SPAN:
            raise mismatch("an array's span", f"{span} bytes", "under 2**56")
    if dst is None:
        return View.dense(shape, dtype)
    if dst.shape != shape:
        raise mismatch(f"the shape of {dst_name}", dst.shape, shape)
    if dst.dtype != dtype:
        raise mismatch(f"the dtype of {dst_name}", dst.dtype, dtype)
    if overlaps_itself(dst):
        given = f"a view with strides {dst.strides} that overlaps itself"
        raise mismatch(dst_name, given, "one whose elements are apart")
    return dst


def build(
    op: Operation,
    sources: Sequence[View],
    dst: View,
    device: str,
    *,
    window: Sequence[range] | None = None,
    allow_numpy: bool = False,
) -> Recipe:
    """The recipe for views that `infer` has passed."""
    inputs = [source.in_slot(1) for source in sources]
    if dst.nbytes == 0 or (window is not None and not all(window)):
        moves = []
    elif window is None:
        moves = op.moves(inputs, dst)
    else:
        moves = clip_to_window(op.moves(inputs, View.dense(dst.shape, dst.dtype)), dst, window)
    moves = [simplify(move) for move in moves if move.nbytes]

    spans = [member_of(source).span() for source in sources]
    src_span = min([low for low, _ in spans]), max([high for _, high in spans])
    dst_span = dst.span()
    array_count = split_address(inputs[-1].origin)[0] + count_of(inputs[-1])
    if allow_numpy and device == "cpu" and dst.nbytes < SMALL_BYTES and array_count <= _SMALL_LIST:
        program: Program = SmallProgram(moves)
    else:
        widest = max(map(abs, (*src_span, *dst_span)))
        program = compile_moves(moves, device, array_count, widest)
    return Recipe(dst, program, dst_span, src_span, moves)


def count_of(source: View) -> int:
    """How many arrays a source stands for."""
    return source.shape[0] if source.strides[:1] == (SLOT,) else 1


def member_of(source: View) -> View:
    """The layout of each array that a source stands for."""
    return (
        View(source.shape[1:], source.strides[1:], source.dtype)
        if source.strides[:1] == (SLOT,)
        else source
    )
