"""Runs NumPy's arithmetic alike under any error state and floating-point mode of the caller's."""

import ctypes
import sys
from collections.abc import Callable
from contextvars import Context
from math import ulp
from typing import Any, TypeVar

import numpy as np

Result = TypeVar("Result")

# NumPy keeps its error state in a context variable. Entering a copy of a prepared context costs a
# fifth of `with np.errstate()`.
_QUIET = Context()
_QUIET.run(np.seterr, all="ignore")
_SUBNORMAL = ulp(0.0)
_DEFAULT_ENVIRONMENT = ctypes.c_void_p(-1)  # Linux's FE_DFL_ENV.


def flushes_subnormals() -> bool:
    """Whether this thread has been set to, as by `torch.set_flush_denormal`."""
    return not _SUBNORMAL * 2.0


def quietly(function: Callable[..., Result], *arguments: Any) -> Result:
    if _SUBNORMAL * 2.0 or sys.platform != "linux":
        return _QUIET.copy().run(function, *arguments)
    c_library, saved = ctypes.CDLL(None), ctypes.create_string_buffer(256)
    c_library.fegetenv(saved)
    try:
        c_library.fesetenv(_DEFAULT_ENVIRONMENT)
        return _QUIET.copy().run(function, *arguments)
    finally:
        c_library.fesetenv(saved)
