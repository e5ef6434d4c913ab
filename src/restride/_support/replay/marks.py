"""Marks for pure functions that a script calls again, instead of following what they do.

Their arguments are positional, and may hold unknowns inside tuples and lists.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

from .unknown import RUNNING_TAPE, Unknown

Function = TypeVar("Function", bound=Callable[..., Any])

_WORD = (-1 << 63, 1 << 63)


def opaque(function: Function) -> Function:
    """The result becomes an unknown, and so does each item of a tuple, whose length must not vary.

    An unknown that is not an integer of a word can only be passed on.
    """
    return _marked(function, is_tied=False)


def decisive(function: Function) -> Function:
    """The result is a plain value, and the script holds only where it is the same."""
    return _marked(function, is_tied=True)


def _marked(function: Function, is_tied: bool) -> Function:
    @wraps(function, updated=())
    def marked(*arguments: Any) -> Any:
        tape = RUNNING_TAPE.get()
        if tape is None:
            return function(*arguments)
        token = RUNNING_TAPE.set(None)
        try:
            value = function(*_values_in(arguments))
        finally:
            RUNNING_TAPE.reset(token)
        if not _holds_unknown(arguments):
            return value
        formula = "{}(" + "{}, " * len(arguments) + ")"
        if is_tied:
            tape.add(formula + " == {}", (function, *arguments, value), 1, (0, 1)).narrow(1, 1)
            return value
        result = tape.add(formula, (function, *arguments), value, _WORD)
        if type(value) is not tuple:
            return result
        return tuple([tape.add("{}[{}]", (result, at), n, _WORD) for at, n in enumerate(value)])

    return marked  # type: ignore[return-value]


def _holds_unknown(structure: Any) -> bool:
    if type(structure) is Unknown:
        return structure.low != structure.high
    return isinstance(structure, (tuple, list)) and any(map(_holds_unknown, structure))


def _values_in(structure: Any) -> Any:
    kind = type(structure)
    if kind is Unknown:
        return structure.value
    if kind is list:
        return list(map(_values_in, structure))
    if isinstance(structure, tuple):
        return tuple.__new__(kind, map(_values_in, structure))
    return structure
