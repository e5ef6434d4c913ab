"""What an array library's adapter provides."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from restride._ir.operands import Allocator, Arrays
from restride._ir.view import BUFFER, DType, Shape, View
from restride._ops.namespace import Namespace
from restride._ops.operation import Arguments, Call, Operation, Takes
from restride._support.arguments import as_dtype, as_numpy_dtype
from restride._support.errors import mismatch
from restride._support.named_tuple import NamedTuple

Eager = Callable[[Any, Any, Any, Any, Any], Any]  # The arguments of `Operation.eager`, with self.
# All of an array that a plan depends on, starting with its shape and its strides; and its address.
Signature = tuple[tuple[Any, ...], int]
UNMETERED = 1 << 62


class TensorAccess(NamedTuple):
    """How the native entry reads a library's arrays, through DLPack's C interface."""

    tensor: type
    parameter: type  # A second type that it takes.
    exchange: Any  # The capsule of C functions.
    idle_state: tuple[Any, ...]  # Functions, each followed by its answer while nothing is traced.
    is_negated: Callable[[Any], bool]
    wants_gradients: Callable[[], bool]
    written: Callable[[Any], None]  # As `Allocator.written`.


class Library(Allocator):
    name: str
    namespace: Namespace | None = None  # Without one, no operation has an `eager` on these arrays.
    tensor_access: TensorAccess | None = None
    has_byte_strides = True  # Otherwise the strides in its signatures count elements.
    has_negative_strides = True
    has_threads = False  # Its line has threads of its own on the CPU.
    is_asynchronous = False  # Its line returns before the work is done, even on the CPU.
    has_chains = True  # `rs.lazy` may record the steps on its arrays.
    call: Call

    def connect(self, call: Call) -> None:
        """Hands over `call`, which gradients and lazy blocks need to run further operations."""
        self.call = call

    def allocator_for(self, view: View, device: str) -> Callable[[], Any]:
        """With `tensor_access`, the quickest function that makes a result."""
        raise NotImplementedError

    # Reading an array

    def plain(self, value: Any, name: str, is_output: bool = False) -> Any:
        """The same values as the library's ordinary array. An output shares its memory."""
        return value

    @abstractmethod
    def describe(self, array: Any, name: str, is_output: bool) -> Arrays:
        """A plain array's layout and address. It refuses one that generated code cannot use."""

    def signature(self, array: Any, is_output: bool) -> Signature | None:
        """A quick `describe`, to find a plan. For an unusual array it may raise or give None."""
        described = self.describe(array, "", is_output)
        return (*described.views[0], described.device), described.addresses[0]

    def shows_strides(self, array: Any) -> bool:
        """Whether this is a plain tensor outside any trace, whose views have a `stride()`."""
        return False

    def meter_for(self, array: Any) -> Callable[[Any], int]:
        """The function that gives the bytes of an array of this one's type."""
        return attrgetter("nbytes")

    @staticmethod
    def unmetered(array: Any) -> int:
        """Counts as so many bytes that the call is always examined."""
        return UNMETERED

    def device_of(self, x: Any) -> str:
        return self.describe(self.detached(as_items(x)[0]), "x", False).device

    def dtype(self, given: Any) -> Any:
        """A `dtype=` argument as this library's namespace takes it."""
        return as_numpy_dtype(given) if self.namespace is None else self.namespace.dtype(given)

    def sample(self, dtype: Any, rank: int) -> Any:
        """Ones on the host, to which arithmetic gives the dtype that it gives such an array."""
        return np.ones((1,) * (rank > 0), dtype)

    # The library's own operations

    def eager_for(self, op: Operation, dtype: Any, is_list: bool) -> Eager:
        """`op.eager`, with any checks that this library needs around it."""
        return type(op).eager

    def is_recording(self) -> bool:
        """Whether the library is following all calls at present, whatever their arrays."""
        return False

    def is_followed(self, arrays: Sequence[Any]) -> bool:
        """Whether a call must consist of the library's operations, as in a trace or a graph."""
        return False

    def follow(self, given: Arguments) -> Any:
        """Makes such a call."""
        raise NotImplementedError

    def needs_gradient(self, arrays: Sequence[Any]) -> bool:
        return False

    def detached(self, array: Any) -> Any:
        return array

    def with_gradient(self, op: Operation, x: Any, run: Callable[[], Any]) -> Any:
        """The result of `run`, which writes by address, recorded as `op` of `x`."""
        raise NotImplementedError

    def current_gpu(self) -> int:
        return 0

    def to_host(self, array: Any) -> Any:
        """A device array's values as a NumPy array. It waits for the device."""
        return np.asarray(array)

    def is_capturing(self, array: Any) -> bool:
        """Whether work on this array goes into a CUDA graph, which will be run many times."""
        return False


def one_array(
    array: Any,
    address: int,
    shape: Shape,
    strides: Shape,
    dtype: DType,
    device: str,
    library: Library,
) -> Arrays:
    if not address and dtype.itemsize and 0 not in shape:
        raise mismatch("an array", "one without memory of its own", "a plain one")
    return Arrays((array,), (address,), (View(shape, strides, dtype),), device, library)


def as_items(x: Any) -> Sequence[Any]:
    """One array, or the arrays of a list."""
    return x if type(x) in (list, tuple) else (x,)


def check_shapes(op: Operation, x: Any, dtype: DType | None) -> tuple[Shape, DType]:
    """Raises a call's errors from shapes and dtypes alone, and gives those of its result."""

    def view_of(value: Any) -> View:
        if not hasattr(value, "shape"):  # A number, a tracer's symbol for one, or nested numbers.
            value = np.asarray(value if isinstance(value, (Sequence, complex)) else 0.0)
        return View(tuple(value.shape), (0,) * len(value.shape), as_dtype(value.dtype))

    op = op.with_parameters([view_of(value) for value in op.for_checking().parameters().values()])
    sources = [view_of(item) for item in as_items(x)]
    if type(x) in (list, tuple):
        sources = [view.listed(1).in_buffer(at) for at, view in enumerate(sources)]
    if dtype is None and op.default_dtype:
        dtype = as_dtype(op.default_dtype)
    return op.result_shape(sources), result_dtype(op, sources, dtype)


def adjoints(
    op: Operation, xp: Namespace, call: Call, gradient: Any, shapes: list[Shape], is_list: bool
) -> Sequence[Any]:
    """One gradient for each input."""
    if op.takes is Takes.LIST:
        return op.adjoint(xp, call, gradient, shapes)  # type: ignore[no-any-return]
    if is_list:
        return xp.unbind(op.adjoint(xp, call, gradient, (len(shapes), *shapes[0])))
    return [op.adjoint(xp, call, gradient, shapes[0])]


def result_dtype(op: Operation, sources: Sequence[View], dtype: DType | None) -> DType:
    result, checked = sources[0].dtype if dtype is None else dtype, None
    for source in sources:
        if source.dtype is checked:
            continue
        if dtype is None and source.dtype != result:
            position = source.origin // BUFFER
            raise mismatch(f"the dtype of input {position}", source.dtype, f"{result}, as input 0")
        op.check_dtypes(checked := source.dtype, result)
    return result
