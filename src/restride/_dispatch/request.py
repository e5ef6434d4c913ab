"""Finds the request for a call's arguments, and its kind."""

import marshal
from collections.abc import Hashable
from typing import Any

import numpy as np

from restride._arrays.describe import plain_inputs
from restride._arrays.libraries import library_of
from restride._arrays.library import as_items
from restride._ops.operation import Call, Operation
from restride._support.errors import Naming

from .mode import get_jit
from .snapshots import arguments_for
from .state import STATE, Kind, Request

_PLAIN_SCALARS = {type(None), bool, int, float, str}
_CONTAINERS = {tuple, list, dict}
_KEPT_REQUESTS = 16


def holder_of(x: Any) -> Any:
    """The type of an input. That of a list is a tuple of its first item's."""
    if type(x) in (list, tuple):
        return (type(x[0]),) if x else ()
    return type(x)


def spelling(kind: type[Operation], arguments: tuple[Any, ...], x: Any, dtype: Any) -> Hashable:
    """The key of a request as it was written. Unlike the arguments, the bytes tell 1 from 1.0."""
    return kind, holder_of(x), marshal.dumps(arguments, 2), dtype is None or (dtype, id(dtype))


def find_request(
    operation: type[Operation], arguments: tuple[Any, ...], x: Any, dtype: Any, call: Call
) -> tuple[Request | None, Any]:
    """The request for a call, or None and the input to call again with, if it is not plain."""
    with Naming(operation.name):
        plain, holder = plain_inputs(operation, x), holder_of(x)
        if plain is not x and holder_of(plain) != holder:
            return None, plain
        library = library_of(as_items(plain)[0])
        library.connect(call)
        op, own_dtype = operation(*arguments), None if dtype is None else library.dtype(dtype)
        has_line = library.namespace is not None and get_jit() != "always"
        rest = holder, dtype is None or exact(own_dtype)
        try:  # Several spellings may mean the same, and then share their plans.
            meaning = op.key(), rest
            request = STATE.requests.get(meaning)
        except TypeError:  # A tracer's symbolic extents have no hash.
            return Request(op, library, x, own_dtype, Kind(has_line)), plain
        if request is None:
            key = op.without_numbers(), rest
            kind = STATE.kinds.get(key) or STATE.add_kind(key, Kind(has_line, op.line_rate))
            request = Request(op, library, x, own_dtype, kind)
            # Some programs make a new request at every call, as when each photograph gets its own
            # padding. Once that shows, a request is kept only when it comes again.
            kind.requests += 1
            if kind.requests > _KEPT_REQUESTS and (mark := hash(meaning)) not in STATE.seen_once:
                STATE.note(mark)
                return request, plain
            STATE.remember(STATE.requests, meaning, request)
        if is_plain(arguments) and is_constant_dtype(dtype):
            own = arguments_for(op, arguments)
            if own is not None:
                STATE.remember(STATE.requests, spelling(operation, own, x, dtype), request)
        return request, plain


def exact(dtype: Any) -> Hashable:
    """Equal NumPy dtypes may differ in their metadata, or as long and long long."""
    if not isinstance(dtype, np.dtype):
        return (dtype,)
    return dtype, id(dtype) if dtype.metadata or dtype.names else dtype.char


def is_constant_dtype(dtype: Any) -> bool:
    """Whether a `dtype=` argument will always mean the same."""
    return isinstance(dtype, (type(None), str, type, np.dtype)) or type(dtype).__name__ == "dtype"


def is_plain(value: Any) -> bool:
    """Whether arguments are safe in a cache key. `marshal` forgets the type of a buffer."""
    for item in value.items() if type(value) is dict else value:
        kind = type(item)
        if kind not in _PLAIN_SCALARS and not (kind in _CONTAINERS and is_plain(item)):
            return False
    return True
