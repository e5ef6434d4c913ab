"""What planning may spend. A planner that would spend more raises instead."""

from collections.abc import Callable
from contextvars import ContextVar, copy_context
from math import inf
from typing import Any, NamedTuple, TypeVar

Result = TypeVar("Result")


class Budget(NamedTuple):
    moves: float = inf
    may_compile: bool = True


class TooManyMovesError(Exception):
    """Its argument is the number of moves."""


class NotAtHandError(Exception):
    """Some code would have to be compiled."""


UNLIMITED, NO_COMPILING = Budget(), Budget(may_compile=False)
_BUDGET = ContextVar("budget", default=UNLIMITED)


def within(budget: Budget, function: Callable[..., Result], *arguments: Any) -> Result:
    """The call has a context of its own, so that not even Ctrl-C leaves the budget in force."""
    context = copy_context()
    context.run(_BUDGET.set, budget)
    return context.run(function, *arguments)


def require_moves(count: int) -> None:
    if count > _BUDGET.get().moves:
        raise TooManyMovesError(count)


def require_compiler() -> None:
    if not _BUDGET.get().may_compile:
        raise NotAtHandError
