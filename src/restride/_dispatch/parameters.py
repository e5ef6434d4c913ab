"""Describes a call's parameters. A repeated call meets the same numbers and layouts again."""

from functools import lru_cache
from typing import Any

from restride._arrays.describe import describe_parameter
from restride._arrays.libraries import library_of
from restride._arrays.library import Library
from restride._ir.operands import Arrays
from restride._ir.view import DType
from restride._ops.operation import Operation

from .state import STATE

_describe_number = lru_cache(maxsize=256, typed=True)(describe_parameter)


def describe_parameters(op: Operation, device: str) -> list[Arrays]:
    return [
        describe_parameter(value, name, device, op.parameter_dtype(name))
        for name, value in op.parameters().items()
    ]


def recognize_parameters(op: Operation, library: Library, device: str) -> list[Arrays]:
    """`describe_parameters`, for a library that is not recording. It skips what it has checked."""
    return [
        _recognize(value, name, library, device, op.parameter_dtype(name))
        for name, value in op.parameters().items()
    ]


def _recognize(value: Any, name: str, library: Library, device: str, dtype: DType) -> Arrays:
    if type(value) is int or (type(value) is float and value):  # The two zeros are equal as keys.
        return _describe_number(value, name, device, dtype)
    signature = library.signature(value, False) if library_of(value) is library else None
    if signature is None:
        return describe_parameter(value, name, device, dtype)
    layout, address = signature
    key = library, name, device, dtype, layout
    if known := STATE.parameters.get(key):
        return Arrays((value,), (address,), *known)
    given = describe_parameter(value, name, device, dtype)
    # A parameter that is converted first is another array each time. One that another thread has
    # changed meanwhile would be remembered wrongly.
    if given.items[0] is value and library.signature(value, False) == signature:
        STATE.remember(STATE.parameters, key, given[2:])
    return given
