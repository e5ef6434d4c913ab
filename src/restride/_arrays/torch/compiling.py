"""A call inside torch.compile.

The compiler's front end reads Python code symbolically. It is shown only `call`, which puts one
node in its graph. The compiler's next stage runs that node on fake tensors, and so records the
PyTorch operations that `tracing.follow` chooses, which it can then fuse with their neighbours.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from restride._ops.operation import KINDS, Arguments, Call, Operation, Takes
from restride._support.errors import OWN_ERRORS, Naming

from .library import LIBRARY
from .tracing import COMPILED, TRACED, follow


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
    if out is None and len(items) > 0 and all(isinstance(item, Tensor) for item in items):
        spelled = dtype if dtype is None or isinstance(dtype, (str, torch.dtype)) else _name(dtype)
        return _in_graph(_connected(door, kind), arguments, x, spelled, parameters)
    return outside_graph(door, kind, arguments, x, out, dtype, parameters)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def outside_graph(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    return function(*arguments, **options)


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
    given = Arguments(
        KINDS[name], _builtin(arguments), _builtin(x), None, dtype, _builtin(parameters)
    )
    is_list = type(given.x) is tuple
    if not LIBRARY.is_followed(given.x if is_list else (given.x,)):  # The graph is run as it is.
        return LIBRARY.call(*given)
    try:
        with Naming(given.kind.name):
            if is_list and given.kind.takes is Takes.ONE:
                raise NotImplementedError("a list where one tensor is expected")
            x = given.x if is_list or given.kind.takes is not Takes.LIST else given.x.unbind()
            return follow(
                given._replace(x=x), TRACED if torch.compiler.is_exporting() else COMPILED
            )
    except OWN_ERRORS as error:
        # This breaks the graph. The call then runs on real tensors, and raises its own error.
        raise NotImplementedError(str(error)) from None


def _builtin(value: Any) -> Any:
    """A graph has list types of its own."""
    return tuple(map(_builtin, value)) if isinstance(value, (list, tuple)) else value
