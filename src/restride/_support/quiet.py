"""Runs NumPy with its floating-point warnings off, whatever the caller's `np.errstate`."""

from collections.abc import Callable
from contextvars import Context
from typing import Any, TypeVar

import numpy as np

Result = TypeVar("Result")

# NumPy keeps its error state in a context variable. Entering a copy of a prepared context costs a
# fifth of `with np.errstate()`.
_QUIET = Context()
_QUIET.run(np.seterr, all="ignore")


def quietly(function: Callable[..., Result], *arguments: Any) -> Result:
    return _QUIET.copy().run(function, *arguments)
