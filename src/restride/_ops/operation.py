"""What every operation provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from enum import Enum
from typing import Any, ClassVar, NamedTuple, Protocol

from restride._ir.clip import clip_to_buffers
from restride._ir.conversion import FLOAT32, require_castable
from restride._ir.move import SRC, Move, Program
from restride._ir.ragged import RaggedList
from restride._ir.view import BUFFER, DType, Shape, View
from restride._support.errors import ValidationError, mismatch

from .namespace import Namespace


class Takes(Enum):
    """What the first argument of an operation's function is."""

    ONE, LIST, EITHER = range(3)


class Call(Protocol):
    """The function that every public function calls. An adjoint runs other operations with it."""

    def __call__(
        self,
        kind: "type[Operation]",
        arguments: tuple[Any, ...],
        x: Any,
        out: Any = None,
        dtype: Any = None,
        parameters: tuple[Any, ...] = (),
    ) -> Any: ...


class Arguments(NamedTuple):
    """The arguments of `Call`, as one value."""

    kind: "type[Operation]"
    arguments: tuple[Any, ...]
    x: Any
    out: Any
    dtype: Any
    parameters: tuple[Any, ...]


class Deferred(ABC):
    """An array that has yet to be computed. `call` hands it every call that has it as an input."""

    __slots__ = ()

    @abstractmethod
    def compute(self, out: Any = None) -> Any: ...

    @abstractmethod
    def explain(self) -> str: ...

    @staticmethod
    @abstractmethod
    def _record(given: Arguments) -> Any:
        """The call's result, which is deferred too if it can be."""


def first_deferred(x: Any) -> Deferred | None:
    """Among one input or a list of them."""
    items = x if type(x) in (list, tuple) else (x,)
    if not any(Deferred in kind.__mro__ for kind in set(map(type, items))):
        return None
    return next(item for item in items if isinstance(item, Deferred))


INDICES = "indices"  # A parameter whose name starts with this keeps its integers.
KINDS: dict[str, "type[Operation]"] = {}  # By class name, which is how a traced graph stores one.


class Operation(ABC):
    """One function's arguments, parsed into hashable attributes by `__init__`.

    `result_shape` and `moves` describe the work to the code generators. They see views, never
    arrays or devices. `eager` is the same work in an array library's own operations.
    """

    name: ClassVar[str]  # The public function's, for error messages.
    input_name: ClassVar[str] = "x"
    takes: ClassVar[Takes] = Takes.ONE
    gives_list: ClassVar[bool] = False  # Each index of the result's first axis is its own array.
    default_dtype: ClassVar[str | None] = None  # If set, it serves when `dtype` and `out` do not.
    has_indices: ClassVar[bool] = False  # It has the parameter `INDICES`, and reads part of `x`.
    # The caller gave that parameter as an array, so a plan can read it where it lies.
    has_index_array = False
    is_ragged: ClassVar[bool] = False  # Its inputs' layouts are a table that is read at run time.
    is_replayable: ClassVar[bool] = True  # Its planning can be replayed for other numbers.
    line_rate: float = 0  # Its line's nanoseconds for a byte, if that is far more than a copy's.
    in_fortran_order = False  # The layout of a new result.

    def __init_subclass__(cls) -> None:
        KINDS[cls.__name__] = cls

    def key(self) -> Hashable:
        """Equal for operations that do the same."""
        return (type(self), *vars(self).values())

    def numbers(self) -> Shape:
        """The arguments that tend to change with the input's shape, such as the widths of a pad."""
        return ()

    def with_numbers(self, numbers: Shape) -> "Operation":
        return self

    def without_numbers(self) -> Hashable:
        """Equal for operations that differ only in their numbers."""
        return self.key()

    @abstractmethod
    def result_shape(self, sources: Sequence[View]) -> Shape:
        """Checks the arguments against the sources, which are the `views` of an `Arrays`."""

    def check_dtypes(self, src: DType, dst: DType) -> None:
        require_castable(src, dst)

    @abstractmethod
    def moves(self, sources: Sequence[View], dst: View) -> list[Move]:
        """The moves that write a non-empty `dst`. No loop may run across two of its axes."""

    @abstractmethod
    def eager(self, xp: Namespace, x: Any, dtype: Any, out: Any) -> Any:
        """The result, for one array or a list. It must raise for any input that is an error."""

    def viewed(self, xp: Namespace, x: Any) -> Any:
        """The result for a later step of a chain, which may be a view of `x`."""
        return self.eager(xp, x, None, None)

    def adjoint(self, xp: Namespace, call: Call, gradient: Any, shape: Any) -> Any:
        """The gradient of an input of `shape`, given that of the result. It may be a view.

        `Takes.LIST` gets a list of shapes, and gives one gradient for each. `Takes.EITHER` sees a
        list as one stacked array.
        """
        raise ValidationError(f"{self.input_name} needs a gradient, which this does not have")

    def program(self, sources: Sequence[View], dst: View) -> Program:
        """The moves in passes, for an operation that may need more than one."""
        return Program(self.moves(sources, dst))

    def ragged_moves(self, sources: Sequence[RaggedList], dst: View) -> list[Move]:
        """With `is_ragged`, what generated code runs for a `dst` that is not empty."""
        raise NotImplementedError

    def check_gradient(self) -> None:
        """Refuses an input that needs a gradient, if the operation has none."""
        return

    # Parameters are further inputs, such as scales. Their values may change from call to call.

    def bind(self, values: Sequence[Any]) -> "Operation":
        """The operation with the values that its function was given."""
        return self

    def parameters(self) -> dict[str, Any]:
        """The bound values that the result depends on, by name."""
        return {}

    def with_parameters(self, values: Sequence[Any]) -> "Operation":
        """Replaces those values in order. Before `result_shape` and `moves`, they become views."""
        return self

    def parameter_dtype(self, name: str) -> DType:
        """The dtype to which a parameter other than indices is cast before it is used."""
        return FLOAT32

    def for_checking(self) -> "Operation":
        """The bound operation with parameters that cost nothing to make. It must not be run."""
        return self

    def prefers_library(self, nbytes: int) -> bool:
        """Whether `eager` beats generated code, even code at hand, if the input has `nbytes`."""
        return False

    def weigh(self, nbytes: int, x: Any, parameters: Sequence[Any]) -> int:
        """Roughly the bytes that a call moves, if `x` has `nbytes`. It may raise for bad input."""
        return nbytes

    def check_values(self, dtype_name: str, read: Callable[[Any], Any]) -> None:
        """Checks what a layout does not show.

        `read(value)` waits for a parameter's numbers. It gives None while a CUDA graph is captured.
        """
        return

    # Arrays of references, and quantized channels

    def on_positions(self, itemsize: int, position_of: Callable[[Any], int]) -> "Operation":
        """The operation that moves numbers to where this one moves elements of `itemsize`.

        `position_of` gives the number that stands for a constant.
        """
        return self

    def follow_axis(self, axis: int, shape: Shape) -> int | None:
        """Where an axis of an input with `shape` ends up, or None if it is not kept whole."""
        return None

    def follow_channels(self, axis: int, shape: Shape) -> int:
        place = self.follow_axis(axis, shape)
        if place is None or (self.gives_list and place == 0):
            raise ValidationError(
                f"src is quantized along axis {axis}, which this move splits, merges or reorders; "
                "expected an axis that it keeps whole"
            )
        return place - self.gives_list


def stacked_shape(runs: Sequence[View]) -> Shape:
    """The shape of a list of arrays as one array, with the list's axis first."""
    shape, count = runs[0].shape[1:], 0
    for run in runs:
        if run.shape[1:] != shape:
            raise mismatch(f"the shape of input {count}", run.shape[1:], f"{shape}, as input 0")
        count += run.shape[0]
    return (count, *shape)


class UnaryOperation(Operation):
    """An operation on one array. One that takes a list treats it as if it had been stacked."""

    @abstractmethod
    def infer(self, shape: Shape) -> Shape:
        """Checks the arguments against the input's shape, and gives the result's."""

    @abstractmethod
    def lower(self, src: View, dst: View) -> list[Move]:
        """The moves that write `dst`, which is not empty."""

    def result_shape(self, sources: Sequence[View]) -> Shape:
        return self.infer(stacked_shape(sources) if sources[0].is_list else sources[0].shape)

    def moves(self, sources: Sequence[View], dst: View) -> list[Move]:
        if len(sources) == 1:
            return self.lower(sources[0], dst)
        # Each run is lowered as if the whole list were like it, and keeps its own part.
        shape, moves = stacked_shape(sources), []
        lowered: dict[Hashable, list[Move]] = {}
        for run in sources:
            whole = View(shape, run.strides, run.dtype, sources[0].origin)
            if whole not in lowered:
                lowered[whole] = self.lower(whole, dst)
            first = run.origin // BUFFER
            moves += clip_to_buffers(lowered[whole], SRC, range(first, first + run.shape[0]))
        return moves
