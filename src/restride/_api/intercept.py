"""Finds what a public function would pass to `call`, without running it."""

from collections.abc import Callable
from types import FunctionType
from typing import Any

from restride._ops.operation import Arguments


class _ReachedCallError(Exception):
    pass


def _stop(*arguments: Any) -> None:
    raise _ReachedCallError(*arguments)


def arguments_of(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Arguments:
    """It runs the function's code with another `call`, which stops it."""
    names = {**function.__globals__, "call": _stop}
    twin = FunctionType(function.__code__, names, None, function.__defaults__)
    twin.__kwdefaults__ = function.__kwdefaults__
    try:
        twin(*args, **kwargs)
    except _ReachedCallError as reached:
        return Arguments(*reached.args)
    raise AssertionError(f"{function.__name__} makes no call")
