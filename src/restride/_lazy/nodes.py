"""The recorded chains. Each is kept, so that a program that repeats finds its steps by look-up."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, TypeVar

from restride._arrays.library import Library, check_shapes
from restride._ir.conversion import Conversion
from restride._ir.view import DType, NDArray, Shape
from restride._ops.chain import Chain, Link
from restride._ops.crop import Crop
from restride._ops.flip import Flip
from restride._ops.operation import Operation
from restride._ops.pad import Pad
from restride._ops.scaling import Calculate
from restride._ops.transpose import Copy
from restride._support.arguments import as_dtype, require_allocatable

from .arithmetic import EXACT, FORMS, find_steps
from .views import steps_between

Value = TypeVar("Value")

# Every key starts with what it follows from: a node, or else a library.
KNOWN: dict[Any, Any] = {}
_CAPACITY, _INPUTS_AN_ENTRY = 8192, 64
_held = 0
# Each axis triples the moves of a pad that repeats its input, so more axes are separate steps.
_MAX_PADDED_AXES = 3


def remember(key: Any, value: Value, inputs: int = 1) -> Value:
    """The table is emptied when it is full. A chain that comes again still finds its plans."""
    global _held
    if _held >= _CAPACITY:
        KNOWN.clear()
        _held = 0
    _held += 1 + inputs // _INPUTS_AN_ENTRY
    KNOWN[key] = value
    return value


class Node:
    """A chain on one library's arrays of one rank, whatever their extents."""

    def __init__(self, link: Link, library: Library, device: str, dtype: Any) -> None:
        self.link, self.library, self.device = link, library, device
        self.dtype = dtype  # As the library names it.

    @cached_property
    def chain(self) -> Chain:
        return Chain(self.link)

    def _with(self, link: Link) -> "Node":
        dtype = self.dtype if link.dtype is self.link.dtype else self.library.dtype(link.dtype)
        return Node(link, self.library, self.device, dtype)

    def then(self, op: Operation, dtype: DType, rank: int) -> "Node":
        """`op` has `...` for its parameters."""
        key = self, op.key(), dtype
        if (node := KNOWN.get(key)) is None:
            link = self.link
            for part in _parts_of(op, rank):
                link = Link(dtype, part, (link,), None, op.name)
            node = remember(key, self._with(link))
        return node

    def calculating(self, later: Conversion, step: str) -> "Node":
        """Consecutive arithmetic is one operation, which the line does a chunk at a time."""
        link = self.link
        if type(link.op) in (Calculate, Copy):
            (source,) = link.inputs
            earlier = Conversion(source.dtype, link.dtype, getattr(link.op, "steps", ()))
            if earlier.is_generated and (both := earlier.then(later)).is_short:
                link, later = source, both
        op: Operation = Copy()
        if later.steps:
            op = Calculate(later.arithmetic).bind([...] * len(later.parameters))
        return self._with(Link(later.dst, op, (link,), None, step))

    @staticmethod
    def joining(nodes: Sequence["Node"], order: Shape, op: Operation, dtype: DType) -> "Node":
        return nodes[0]._with(Link(dtype, op, [node.link for node in nodes], order, op.name))


def input_node(library: Library, device: str, dtype: Any, rank: int) -> Node:
    key = library, device, dtype, getattr(dtype, "char", ""), rank  # Long equals long long.
    return KNOWN.get(key) or remember(key, Node(Link(as_dtype(dtype)), library, device, dtype))


def after_view(node: Node, whole: NDArray, view: NDArray) -> tuple[Any, Node]:
    """An input is sliced by its own library, with the index that this gives beside the node."""
    index: tuple[slice, ...] = ()
    for kind, arguments in steps_between(whole, view):
        op, is_input = kind(*arguments), node.link.op is None
        if is_input and type(op) is Crop:
            index = op.index()
        elif is_input and type(op) is Flip and node.library.has_negative_strides:
            spans = index or [slice(0, extent, 1) for extent in whole.shape]
            index = tuple(
                slice(span.stop - 1, span.start - 1 if span.start else None, -span.step)
                if axis in arguments[0]
                else span
                for axis, span in enumerate(spans)
            )
        else:
            node = node.then(op, node.link.dtype, whole.ndim)
    return index, node


def after_arithmetic(
    node: Node, whole: NDArray, form: str, operands: Sequence[Any]
) -> tuple[Node | None, Shape]:
    """The node, or None for arithmetic that only the library has, and the operands that it uses."""
    sample = node.library.sample(node.dtype, whole.ndim)
    found = find_steps(FORMS[form], sample, operands, node.library)
    if found is None or any(type(n) is int and abs(n) >= EXACT for n in operands):
        return None, ()
    later = Conversion(node.link.dtype, found.dtype, found.steps)
    return node.calculating(later, form.removeprefix("reflected ")), found.used


def checked(op: Operation, x: Any, node: Node, dtype: Any) -> tuple[Shape, DType]:
    """Raises the errors that the call would, and gives the shape and the dtype of its result."""
    shape, result = check_shapes(op, x, None if dtype is None else as_dtype(dtype))
    require_allocatable(shape, result, "the result")
    return shape, as_dtype(node.library.dtype(result))


def _parts_of(op: Operation, rank: int) -> list[Operation]:
    if type(op) is not Pad or op.mode == "constant":
        return [op]
    widths = [pair for pair in enumerate(op.widths.per_axis(rank)) if any(pair[1])]
    if len(widths) <= _MAX_PADDED_AXES:
        return [op]
    return [Pad({axis: pair}, op.mode) for axis, pair in widths]
