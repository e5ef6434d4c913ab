"""Imports a module at its first use, which keeps `import restride` short."""

from functools import cache
from importlib import import_module
from typing import Any

from .lock import BUILD_LOCK


@cache
def lazy_import(name: str) -> Any:
    """The lock keeps a fork from copying a module that another thread has half imported."""
    with BUILD_LOCK:
        return import_module(name)
