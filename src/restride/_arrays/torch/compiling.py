"""A call inside torch.compile.

The compiler's front end reads Python code symbolically. It is shown only `call`, which puts one
node in its graph. The compiler's next stage runs that node on fake tensors, and so records the
PyTorch operations that `tracing.follow` chooses, which it can then fuse with their neighbours.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from restride._arrays.library import as_items
from restride._ops.operation import KINDS, Arguments, Call, Deferred, Operation
from restride._support.errors import OWN_ERRORS

from .library import LIBRARY
from .tracing import TRACED, WILL_BE_FUSED


def call(
    door: Call,
    kind: type[Operation],
    arguments: tuple[Any, ...],
    x: Any,
    out: Any,
    dtype: Any,
    parameters: tuple[Any, ...],
) -> Any:
    items = x if isinstance(x, (list, tuple)) else [x]
    for item in items:
        if isinstance(item, Deferred):
            return item._record(Arguments(kind, arguments, x, out, dtype, parameters))
    are_tensors = len(items) > 0 and all(isinstance(item, Tensor) for item in items)
    if out is None and are_tensors and not _holds_arrays(arguments):
        spelled = dtype if dtype is None or isinstance(dtype, (str, torch.dtype)) else _name(dtype)
        parameters = tuple([list(value) if type(value) is range else value for value in parameters])
        return _in_graph(_connected(door, kind), arguments, x, spelled, parameters)
    return outside_graph(door, kind, arguments, x, out, dtype, parameters)


def _holds_arrays(value: Any) -> bool:
    """The compiler treats even a NumPy integer as data, whose value a graph cannot depend on."""
    if isinstance(value, (list, tuple)):
        return any(_holds_arrays(entry) for entry in value)
    return isinstance(value, (np.ndarray, np.generic, Tensor))


@torch.compiler.disable  # type: ignore[untyped-decorator]
def outside_graph(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    return function(*arguments, **options)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def constant(function: Callable[..., Any], *arguments: Any) -> Any:
    """Runs a function of constants now, out of the compiler's sight."""
    return function(*arguments)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _connected(door: Call, kind: type[Operation]) -> str:
    LIBRARY.connect(door)
    return kind.__name__


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _name(dtype: Any) -> str:
    return TRACED.name_of(TRACED.dtype(dtype))


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _in_graph(name: str, arguments: Any, x: Any, dtype: Any, parameters: Any) -> Any:
    return outside_graph(_run_node, name, arguments, x, dtype, parameters)


def _run_node(name: str, arguments: Any, x: Any, dtype: Any, parameters: Any) -> Any:
    x, token = _builtin(x), WILL_BE_FUSED.set(not torch.compiler.is_exporting())
    try:
        return LIBRARY.call(KINDS[name], _builtin(arguments), x, None, dtype, _builtin(parameters))
    except OWN_ERRORS as error:
        if not LIBRARY.is_followed(as_items(x)):  # The graph is being run as it is.
            raise
        # This breaks the graph. The call then runs on real tensors, and raises its own error.
        raise NotImplementedError(str(error)) from None
    finally:
        WILL_BE_FUSED.reset(token)


def _builtin(value: Any) -> Any:
    """A graph has list types of its own."""
    return tuple(map(_builtin, value)) if isinstance(value, (list, tuple)) else value
