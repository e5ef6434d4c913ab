"""Tells which route a call would take."""

from collections.abc import Callable
from functools import partial
from typing import Any

from restride._dispatch.call import call
from restride._dispatch.explain import explain_call
from restride._ops.operation import first_deferred
from restride._support.arguments import shown
from restride._support.errors import Naming, mismatch

from .intercept import arguments_of
from .plans import Plan


def explain(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> str:
    """Which route `function(*args, **kwargs)` would take now, why, and its plan. It runs nothing.

    It raises the errors that the call would. The wording may change.

    >>> print(rs.explain(rs.transpose, np.zeros((2, 3), "int8")))  # doctest: +ELLIPSIS
    transpose: ...
    Why: ...
    Result: (3, 2) int8, 6 bytes
    Plan: copy 1-byte elements, loops 3(2, 1) x 2(1, 3)
    """
    while isinstance(function, partial):
        args, kwargs = (*function.args, *args), {**function.keywords, **kwargs}
        function = function.func
    module = getattr(function, "__module__", None)
    if isinstance(plan := getattr(function, "__self__", None), Plan):
        return f"run: generated code\nWhy: a plan always runs it.\nPlan:\n{plan.explain()}"
    if module == f"{__package__}.products":
        return f"{function.__name__}: generated code on cpu\nWhy: a product always runs it."
    if getattr(function, "__globals__", {}).get("call") is not call or function is explain:
        with Naming("explain"):
            raise mismatch("function", shown(function), "one of restride's, such as rs.transpose")
    given = arguments_of(function, *args, **kwargs)
    if (deferred := first_deferred(given.x)) is not None and not given.kind.gives_list:
        return deferred._record(given._replace(out=None)).explain()  # type: ignore[no-any-return]
    return explain_call(given, call)
