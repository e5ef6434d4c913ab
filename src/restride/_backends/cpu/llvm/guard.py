"""Calls into LLVM so that an exception at any line, as from Ctrl-C, does no lasting harm."""

from collections.abc import Callable
from contextlib import suppress
from traceback import walk_tb
from typing import Any, TypeVar

from llvmlite.binding import ffi

from restride._support.lock import BUILD_LOCK

Result = TypeVar("Result")

_abandoned: list[Any] = []


def guarded(function: Callable[..., Result], *arguments: Any) -> Result:
    with BUILD_LOCK:
        try:
            return function(*arguments)
        except BaseException as error:
            # LLVM's objects own one another, and freeing a half-built set of them crashes.
            for frame, _ in walk_tb(error.__traceback__):
                _abandoned.extend(
                    v for v in frame.f_locals.values() if isinstance(v, ffi.ObjectRef)
                )
            raise
        finally:
            # llvmlite takes and leaves its lock in Python, so an interruption can leave it held.
            with suppress(RuntimeError):
                while True:
                    ffi.lib._lock._lock.release()
