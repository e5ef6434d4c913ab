"""The way from a public function on one array: a repeat if it is one, and else the whole call."""

from collections.abc import Callable
from typing import Any

from restride._arrays.describe import describe
from restride._ir.operands import Arrays
from restride._ops.operation import Operation
from restride._support.errors import Naming

from .call import call_for_recipe
from .repeats import glance, is_plain, remember, repeat, request_for


def apply(
    name: str,
    kind: Callable[..., Operation],
    arguments: tuple[Any, ...],
    x: Any,
    out: Any,
    dtype: Any = None,
    x_name: str = "x",
    read: Callable[[Any, str], Arrays] = describe,
) -> Any:
    """The public function `name`: the operation `kind(*arguments)` on `x`."""
    seen = glance(x, out)
    request = seen and request_for(kind, arguments, dtype)
    if seen and request and (result := repeat(request, seen)) is not None:
        return result
    with Naming(name):
        result, recipe = call_for_recipe(kind(*arguments), read(x, x_name), out, dtype)
    if seen and request and recipe and is_plain(arguments):
        remember(request, seen, recipe)
    return result
