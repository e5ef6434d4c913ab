"""Whatever is not a step computes its chains first, unless it would write to one."""

import inspect
import math
import operator
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any, NoReturn

import numpy as np

from restride._ops.operation import Deferred
from restride._support.errors import ValidationError

# These write to their first argument. PyTorch's methods that do so end with an underscore.
_WRITERS = {"copyto", "fill_diagonal", "place", "put", "put_along_axis", "putmask", "at"}
_FIRST = {"a", "arr", "dst", "input", "tensor", "x"}  # The names of that argument.
_WRITING_METHODS = {"fill", "partition", "put", "resize", "setfield", "setflags", "sort"}
_BINARY = ["floordiv", "mod", "pow", "matmul", "lshift", "rshift", "and", "or", "xor"]


def refuse_writing() -> NoReturn:
    raise ValidationError("a Lazy cannot be written to; call compute(), and write to its result")


def computed(value: Any) -> Any:
    """The value with each chain in it computed."""
    if isinstance(value, Deferred):
        return value.compute()
    if type(value) in (list, tuple):
        return type(value)(map(computed, value))
    if type(value) is dict:
        return {name: computed(item) for name, item in value.items()}
    return value


def _holds_chain(value: Any) -> bool:
    items = value if type(value) in (list, tuple) else (value,)
    return any(isinstance(item, Deferred) for item in items)


def called(function: Callable[..., Any], arguments: Any, options: dict[str, Any]) -> Any:
    name, named = getattr(function, "__name__", ""), options
    if _holds_chain(arguments[1:]) or (name == "nan_to_num" and arguments[1:]):
        with suppress(TypeError, ValueError):
            named = inspect.signature(function).bind(*arguments, **options).arguments | options
    first = arguments[0] if arguments else next(map(options.get, _FIRST & options.keys()), None)
    writes = name in _WRITERS or name == "__setitem__" or _is_in_place(name)
    writes |= name == "nan_to_num" and not named.get("copy", True)
    if _holds_chain(named.get("out")) or (
        (writes or options.get("inplace")) and _holds_chain(first)
    ):
        refuse_writing()
    return function(*computed(arguments), **computed(options))


def _is_in_place(name: str) -> bool:
    return name.endswith("_") and not name.endswith("__")


def method(chain: Deferred, name: str) -> Callable[..., Any]:
    def bound(*arguments: Any, **options: Any) -> Any:
        if _is_in_place(name) or options.get("inplace") or (name == "byteswap" and any(arguments)):
            refuse_writing()
        x = chain.compute()
        if name in _WRITING_METHODS and isinstance(x.dtype, np.dtype) and hasattr(x, "strides"):
            refuse_writing()
        return called(getattr(type(x), name), (x, *arguments), options)

    return bound


def attribute(chain: Any, name: str) -> Any:
    if name.startswith("_") or not hasattr(kind := type(chain._first_input()), name):
        raise AttributeError(f"'Lazy' object has no attribute {name!r}")
    if callable(getattr(kind, name)):
        return method(chain, name)
    x = chain.compute()
    if name == "flat" and type(x) is np.ndarray:  # `x.flat[0] = 1` would write to a temporary.
        x.flags.writeable = False
    return getattr(x, name)


@cache
def add_attributes(kind: type, array_type: type) -> None:
    """A `__getattr__` would do as well, but would slow every step and every `np.asarray`."""
    for name in dir(array_type):
        if not name.startswith("_") and not hasattr(kind, name):
            setattr(kind, name, property(partial(attribute, name=name)))


def add_other_operators(kind: type) -> None:
    functions: dict[str, Any] = {"divmod": divmod, "bool": bool, "int": int, "float": float}
    functions |= {"complex": complex, "format": format, "bytes": bytes, "reversed": reversed}
    functions |= {"round": partial(_of_scalar, round), "trunc": partial(_of_scalar, math.trunc)}
    functions["rdivmod"] = partial(_reflected, divmod)
    for name in ("lt", "le", "gt", "ge", "eq", "ne", "abs", "pos", "invert", "index", "contains"):
        functions[name] = getattr(operator, name)
    for name in _BINARY:
        functions[name] = getattr(operator, f"__{name}__")
        functions[f"i{name}"] = getattr(operator, f"i{name}")
        functions[f"r{name}"] = partial(_reflected, functions[name])
    for name, function in functions.items():
        setattr(kind, f"__{name}__", _computing(function))
    for name in ("__dlpack__", "__dlpack_device__"):
        setattr(kind, name, property(partial(method, name=name)))


def _reflected(function: Callable[[Any, Any], Any], x: Any, other: Any) -> Any:
    return function(other, x)


def _of_scalar(function: Callable[..., Any], x: Any, *arguments: Any) -> Any:
    """NumPy gives a scalar where a chain gives an array with no axes."""
    return function(x[()], *arguments)


def _computing(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *arguments: function(*computed(arguments))
