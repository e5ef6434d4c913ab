"""Imports the parts of cuda-bindings, and says what to install if they are missing."""

from importlib import import_module
from typing import Any

from restride._support.errors import DeviceError

INSTALL = "install restride's `cuda` extra, or `cuda12` beside a CUDA 12 library"


def module(name: str) -> Any:
    try:
        return import_module(f"cuda.bindings.{name}")
    except ImportError as error:
        raise DeviceError(f"CUDA needs cuda-bindings; {INSTALL} ({error})") from None
