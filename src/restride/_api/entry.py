"""The door of every function that takes arrays. PyTorch and Dask may turn a call aside.

A Dask array goes to `dask_arrays`. A tensor that autograd, the compiler or a tracer follows goes to
`pytorch.tracing`, and a small one on the CPU to `pytorch.small_tensors`. All else goes straight on.
"""

from collections.abc import Callable
from functools import wraps
from sys import modules
from typing import Any, TypeVar, cast

from numpy import ndarray

from restride._support.lock import BUILD_LOCK

from .small import WITH_SHORTCUT

Function = TypeVar("Function", bound=Callable[..., Any])

_small_tensors: Any = None


def entry(function: Function) -> Function:
    has_numpy_shortcut = function.__name__ in WITH_SHORTCUT

    @wraps(function)
    def enter(*arguments: Any, **options: Any) -> Any:
        if "torch" not in modules and "dask.array" not in modules:
            return function(*arguments, **options)
        torch = modules.get("torch")
        if (
            arguments
            and type(arguments[0]) is ndarray
            and not (torch and torch.compiler.is_compiling())
        ):
            return function(*arguments, **options)
        dask = modules.get("dask.array")
        x = arguments[0] if arguments else options.get("x", options.get("arrays"))
        if dask is not None and isinstance(_first(x), getattr(dask, "Array", ())):
            from .dask_arrays import call_lazily

            return call_lazily(function, x, arguments, options)
        if torch is None:
            return function(*arguments, **options)
        if torch.compiler.is_compiling() or _is_followed(x, torch):
            from restride._api.pytorch.tracing import call_traced

            return call_traced(function, x, arguments, options)
        if has_numpy_shortcut and type(x) is torch.Tensor and arguments and "out" not in options:
            return (_small_tensors or _load_small_tensors())(function, arguments, options)
        return function(*arguments, **options)

    return cast(Function, enter)


def _first(x: Any) -> Any:
    return x[0] if isinstance(x, (list, tuple)) and x else x


def _is_followed(x: Any, torch: Any) -> bool:
    """By a tracer, a dispatch mode or autograd, none of which sees a write to an address."""
    if torch._C._is_tracing() or torch._C._len_torch_dispatch_stack():
        return True
    if isinstance(x, (list, tuple)) and hasattr(_first(x), "requires_grad"):
        return any(getattr(item, "requires_grad", False) for item in x) and torch.is_grad_enabled()
    return getattr(x, "requires_grad", False) and torch.is_grad_enabled()


def _load_small_tensors() -> Any:
    global _small_tensors
    with BUILD_LOCK:
        from restride._api.pytorch.small_tensors import call_on_tensor
    _small_tensors = call_on_tensor
    return call_on_tensor
