"""Describes and allocates PyTorch tensors, on the CPU and on CUDA."""

import ctypes
import mmap
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

from restride._arrays.library import (
    UNMETERED,
    Eager,
    Library,
    Signature,
    TensorAccess,
    as_items,
    one_array,
)
from restride._arrays.numpy.memory import HUGE_OUTPUT, empty_pool
from restride._ir.operands import Arrays
from restride._ir.view import DType, Room, View
from restride._ops.namespace import DeclinedError
from restride._ops.operation import Arguments, Call, Operation
from restride._support.arguments import as_dtype
from restride._support.errors import ValidationError, mismatch
from restride._support.lazy_import import lazy_import
from restride._support.lock import BUILD_LOCK
from restride._support.narrow_types import raw_dtype

from . import operators
from .casts import FLOAT8, MOVED_DTYPES, WIDE_UNSIGNED
from .namespace import BitsNamespace, ByteNamespace, TorchNamespace
from .state import (
    IDLE_STATE,
    PLAIN_TYPES,
    has_forward_gradients,
    has_saving_hooks,
    has_tangent,
    is_capturing,
    is_recording,
    is_watched,
    is_wrapper,
    lacks_memory,
    require_strided,
    without_subclass,
)

_TRACING = f"{__package__}.tracing"
_EAGER_DTYPES = MOVED_DTYPES - {torch.bool, *WIDE_UNSIGNED, *FLOAT8}
_NAMESPACE, _BYTES, _BITS = TorchNamespace(), ByteNamespace(), BitsNamespace()
_HAS_CUDA = torch.version.cuda is not None
# In a CUDA graph, a smaller call gains too little from generated code to be worth asking.
_MIN_CAPTURED_BYTES = 16 << 20


@cache
def _described(dtype: torch.dtype) -> DType:
    return as_dtype(dtype, "the tensor's dtype")


@lru_cache(maxsize=256)
def _in_torch_terms(view: View) -> tuple[torch.dtype, tuple[int, ...], int]:
    """A result's dtype, its strides in elements, and its bytes."""
    size = view.dtype.itemsize
    if any(stride < 0 or stride % size for stride in view.strides):
        raise mismatch("the result's strides", view.strides, "ones that PyTorch can have")
    strides = tuple(stride // size for stride in view.strides)
    return _NAMESPACE.dtype(view.dtype), strides, view.nbytes


def _ask_for_huge_pages(address: int, nbytes: int) -> None:
    """NumPy does this and PyTorch does not. It makes writing a new output three times faster."""
    if hasattr(mmap, "MADV_HUGEPAGE"):
        start = ctypes.c_void_p(address - address % mmap.PAGESIZE)
        _c_library().madvise(start, ctypes.c_size_t(nbytes), mmap.MADV_HUGEPAGE)


@cache
def _c_library() -> ctypes.CDLL:
    return ctypes.CDLL(None)


_device = cache(torch.device)


def _is_served(tensor: Tensor) -> bool:
    """Whether restride generates code for a tensor's device."""
    return tensor.is_cpu or (_HAS_CUDA and tensor.is_cuda)


def _eager(op: Operation, xp: Any, x: Any, dtype: Any, out: Any) -> Any:
    if x.requires_grad and has_saving_hooks():
        return _as_one_node(_eager, op, xp, x, dtype, out)
    if x.dtype in _EAGER_DTYPES and x.data_ptr():
        try:
            return op.eager(xp, x, dtype, out)
        except RuntimeError:
            if not torch.is_autocast_enabled("cpu"):
                raise
    return _eager_on_unusual(op, x, dtype, out)


def _eager_on_list(op: Operation, xp: Any, x: Any, dtype: Any, out: Any) -> Any:
    try:
        have_memory = all(list(map(Tensor.data_ptr, x)))
    except TypeError:  # The list also holds something else.
        raise DeclinedError from None
    if has_saving_hooks() and any(item.requires_grad for item in x):
        return _as_one_node(_eager_on_list, op, xp, x, dtype, out)
    if x[0].dtype in _EAGER_DTYPES and have_memory:
        try:
            return op.eager(xp, x, dtype, out)
        except RuntimeError:
            if not torch.is_autocast_enabled("cpu"):
                raise
    return _eager_on_unusual(op, x, dtype, out)


def _as_one_node(eager: Eager, op: Operation, xp: Any, x: Any, dtype: Any, out: Any) -> Any:
    """Saves no tensor, as generated code saves none: a checkpoint may recompute on either route."""
    op.check_gradient()
    if any(getattr(value, "requires_grad", False) for value in op.parameters().values()):
        raise DeclinedError
    return LIBRARY.with_gradient(op, x, partial(eager, op, xp, x, dtype, out))


def _eager_on_unusual(op: Operation, x: Any, dtype: Any, out: Any) -> Any:
    """For booleans, for dtypes that lack some kernels, and for tensors without memory.

    PyTorch crashes on the last unless they are empty.
    """
    if torch.is_autocast_enabled("cpu"):  # It makes `cat` refuse the narrow floats but its own.
        with torch.autocast("cpu", enabled=False):
            return _eager_on_unusual(op, x, dtype, out)
    items = as_items(x)
    own = items[0].dtype
    if own not in MOVED_DTYPES or any(map(lacks_memory, items)):
        raise DeclinedError
    is_alike = all(item.dtype is own for item in (*items, *([] if out is None else [out])))
    only_moves = is_alike and not op.default_dtype and dtype in (None, own)
    if own is torch.bool and only_moves:
        return _eager_as(torch.uint8, _BYTES, op, x, out)
    try:
        return op.eager(_NAMESPACE, x, dtype, out)
    except NotImplementedError:
        if not only_moves or any(item.requires_grad for item in items):
            raise DeclinedError from None
    return _eager_as(getattr(torch, f"int{8 * own.itemsize}"), _BITS, op, x, out)


def _eager_as(integer: torch.dtype, xp: Any, op: Operation, x: Any, out: Any) -> Any:
    """Moves the elements as integers of their size."""
    items = as_items(x)
    own, raw = items[0].dtype, [item.view(integer) for item in items]
    y = op.eager(
        xp, raw if items is x else raw[0], None, None if out is None else out.view(integer)
    )
    if out is not None:
        return out
    return tuple([part.view(own) for part in y]) if op.gives_list else y.view(own)


class _Torch(Library):
    name = "PyTorch"
    has_byte_strides = has_negative_strides = False
    has_threads = True
    namespace = _NAMESPACE

    def __init__(self) -> None:
        exchange = vars(Tensor).get("__dlpack_c_exchange_api__")  # Older releases have none.
        if exchange is not None:
            self.tensor_access = TensorAccess(
                *PLAIN_TYPES,
                exchange,
                IDLE_STATE,
                Tensor.is_neg,
                torch.is_grad_enabled,
                torch.autograd.graph.increment_version,
            )

    def connect(self, call: Call) -> None:
        with BUILD_LOCK:
            if not hasattr(self, "call"):
                self._operators, self.call = operators.register(call), call

    def plain(self, value: Any, name: str, is_output: bool = False) -> Any:
        require_strided(value, name)
        value = without_subclass(value)
        if value.is_conj() or value.is_neg():
            if is_output:
                raise mismatch(name, "a conjugate or negated view", "a plain tensor")
            value = value.resolve_conj().resolve_neg()
        return value

    def describe(self, array: Any, name: str, is_output: bool) -> Arrays:
        if is_recording():
            untraceable = "`out`, a plan, a product, or counts that decide the result's shape"
            expected = f"a real run; a trace cannot follow {untraceable}"
            raise mismatch(name, "a tensor in a trace", expected)
        if array.requires_grad and torch.is_grad_enabled():
            raise ValidationError(f"{name} needs a gradient, expected a tensor that does not")
        if has_tangent(array):
            raise mismatch(name, "a dual tensor", "one without a forward-mode gradient")
        if not _is_served(array):
            raise mismatch(f"the device of {name}", array.device, "the CPU or an NVIDIA GPU")
        dtype, address = _described(array.dtype), _address_of(array, name)
        strides = tuple([stride * dtype.itemsize for stride in array.stride()])
        device = "cpu" if array.is_cpu else str(array.device)
        return one_array(array, address, tuple(array.shape), strides, dtype, device, self)

    def signature(self, array: Any, is_output: bool) -> Signature | None:
        if type(array) not in PLAIN_TYPES or array.is_conj() or array.is_neg():
            return None
        if is_output and self.is_recording():  # The input may be of another library.
            return None
        needs_gradient = array.requires_grad and torch.is_grad_enabled()
        address = array.data_ptr()
        if not address and array.numel():
            return None
        return (array.shape, array.stride(), array.dtype, array.device, needs_gradient), address

    def allocate(self, view: View, like: Arrays, room: Room | None = None) -> Arrays:
        (dtype, strides, nbytes), device = _in_torch_terms(view), _device(like.device)
        try:
            if room is None:
                tensor = torch.empty_strided(view.shape, strides, dtype=dtype, device=device)
            else:
                padded = torch.empty(room[1] // dtype.itemsize, dtype=dtype, device=device)
                tensor = padded.as_strided(view.shape, strides, room[0] // dtype.itemsize)
        except RuntimeError as error:
            if like.device != "cpu":
                raise
            if empty_pool():
                return self.allocate(view, like, room)
            raise MemoryError(str(error)) from None
        address = _address_of(tensor, "the result")
        if nbytes >= HUGE_OUTPUT and like.device == "cpu":
            _ask_for_huge_pages(address, nbytes)
        return Arrays((tensor,), (address,), (view,), like.device, self)

    def allocator_for(self, view: View, device: str) -> Callable[[], Any]:
        dtype, strides, _ = _in_torch_terms(view)
        like = torch.empty(0, dtype=dtype, device=device)
        return partial(like.new_empty_strided, view.shape, strides)

    def stream(self, arrays: Arrays) -> Any:
        # The public call builds a Stream object, which takes ten times as long.
        return torch._C._cuda_getCurrentRawStream(_device(arrays.device).index)

    def written(self, array: Any) -> None:
        torch.autograd.graph.increment_version(array)

    def shows_strides(self, array: Any) -> bool:
        is_plain = type(array) in PLAIN_TYPES and array.layout is torch.strided
        return is_plain and not array.is_nested and not is_recording()

    def meter_for(self, array: Any) -> Callable[[Any], int]:
        return _meter if type(array) in PLAIN_TYPES else self.unmetered

    def sample(self, dtype: Any, rank: int) -> Any:
        return torch.ones((1,) * (rank > 0), dtype=_NAMESPACE.dtype(dtype), device="cpu")

    def eager_for(self, op: Operation, dtype: Any, is_list: bool) -> Eager:
        return _eager_on_list if is_list else _eager

    def is_recording(self) -> bool:
        return is_watched() or has_forward_gradients()

    def device_of(self, x: Any) -> str:
        return str(as_items(x)[0].device)

    def is_followed(self, arrays: Sequence[Any]) -> bool:
        return is_watched() or _needs_own_operations(arrays)

    def follow(self, given: Arguments) -> Any:
        if is_recording() or _needs_own_operations((*as_items(given.x), *given.parameters)):
            return lazy_import(_TRACING).follow(given)
        # The operators differ by route, and selective checkpointing needs the same ones twice.
        with _disable_current_modes():
            return self.call(*given)

    def needs_gradient(self, arrays: Sequence[Any]) -> bool:
        return (
            all(isinstance(item, Tensor) for item in arrays)
            and any(item.requires_grad for item in arrays)
            and torch.is_grad_enabled()
        )

    def detached(self, array: Any) -> Any:
        return array.detach()

    def with_gradient(self, op: Operation, x: Any, run: Callable[[], Any]) -> Any:
        inputs = as_items(x)
        gradients = lazy_import(operators.GRADIENTS)
        adjoint = gradients.Adjoint(op, inputs, inputs is x, self.call)
        return gradients.Recorded.apply(run, adjoint, *inputs)

    def current_gpu(self) -> int:
        return torch.cuda.current_device() if torch.cuda.is_initialized() else 0  # type: ignore[no-untyped-call]

    def to_host(self, array: Any) -> Any:
        host = array.detach().cpu()
        dtype = raw_dtype(_described(host.dtype))  # PyTorch gives NumPy none of its narrow floats.
        return host.view(getattr(torch, f"int{8 * dtype.itemsize}", host.dtype)).numpy().view(dtype)

    def is_capturing(self, array: Any) -> bool:
        return is_capturing(array)


def _address_of(tensor: Tensor, name: str) -> int:
    try:
        address = tensor.data_ptr()
    except RuntimeError:
        address = 0
    if not address and tensor.numel():
        raise mismatch(name, "a tensor without memory of its own", "a plain one")
    return address


def _needs_own_operations(arrays: Sequence[Any]) -> bool:
    for item in arrays:
        if isinstance(item, Tensor) and (is_wrapper(item) or has_tangent(item)):
            return True
    return not _is_served(arrays[0])


def _meter(tensor: Tensor) -> int:
    """A watched call is always examined, so that what is seen never depends on earlier calls."""
    if is_watched():
        return UNMETERED
    nbytes = tensor.nbytes
    return UNMETERED if nbytes >= _MIN_CAPTURED_BYTES and is_capturing(tensor) else nbytes


LIBRARY = _Torch()
