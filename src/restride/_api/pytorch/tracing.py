"""A call that autograd, torch.compile or a tracer is following."""

from collections.abc import Callable
from typing import Any

import torch

from restride._arrays.torch.tensors import is_recording
from restride._dispatch.checking import checking_only

from .differentiable import BY_NAME


def call_traced(
    function: Callable[..., Any], x: Any, arguments: tuple[Any, ...], options: dict[str, Any]
) -> Any:
    twin, out = BY_NAME.get(function.__name__), options.get("out")
    inputs = list(x) if isinstance(x, (list, tuple)) else [x]
    on_tensors = len(inputs) > 0 and all(isinstance(item, torch.Tensor) for item in inputs)
    rest = {name: value for name, value in options.items() if name != "out"}
    if twin is None or not on_tensors or out is not None:
        # Code that works with addresses cannot be followed. It refuses a gradient or a trace.
        return _outside_the_graph(function, arguments, options)
    if not torch.compiler.is_compiling() and not is_recording():
        with torch.no_grad(), checking_only():
            _outside_the_graph(function, arguments, options)
    return twin(*arguments, **rest)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _outside_the_graph(
    function: Callable[..., Any], arguments: tuple[Any, ...], options: dict[str, Any]
) -> Any:
    return function(*arguments, **options)
