"""Lets Dask and autograd have a call's errors without its work."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

IS_CHECKING = ContextVar("is_checking", default=False)


@contextmanager
def checking_only() -> Iterator[None]:
    """Within this, a call raises its errors and does nothing else."""
    token = IS_CHECKING.set(True)
    try:
        yield
    finally:
        IS_CHECKING.reset(token)
