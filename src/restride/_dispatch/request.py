"""A request is what a call asks for, apart from its arrays: an operation and a dtype.

Examining a call takes longer than moving a small array, so most calls are not examined. Each
request has an *allowance* of bytes that may pass through the library's own operations unseen. The
call that uses it up is examined, stands in for those before it, and sets the next allowance.
"""

import marshal
from collections.abc import Hashable, Sequence
from contextlib import suppress
from math import inf
from typing import Any, NamedTuple

import numpy as np

from restride._arrays.describe import plain_inputs
from restride._arrays.libraries import library_of
from restride._arrays.library import UNMETERED, Library, as_items
from restride._ops.operation import Call, Operation
from restride._support.errors import Naming

from . import policy
from .classes import Kin
from .snapshots import arguments_for
from .table import KINS, TABLE, is_first_sight, remember

# A call, and each array of a list, count as the bytes that could be moved in the same time.
CALL_BYTES = 4096
_ARRAY_BYTES = 512
# Examining a list takes time for each array, and ten times as much if they differ. So a list may
# overdraw its allowance by this much for each.
_UNIFORM_SLACK, _RAGGED_SLACK = 4 << 10, 96 << 10
_MAX_SLACK_ARRAY = 8 << 10  # Larger arrays take longer to move than to examine.
_FIRST_ALLOWANCE = 256 << 10
# A larger call is examined, whatever the allowance, unless one of its size has been.
_LARGEST_UNEXAMINED = policy.HUGE_BYTES * 3 // 4
_MAX_INHERITED = 8 << 20

_PLAIN_SCALARS = {type(None), bool, int, float, str}
_CONTAINERS = {tuple, list, dict}


class Intercepted(NamedTuple):
    """Given as a function's first argument, it makes the function return its `Arguments` unrun."""

    value: Any


class Request:
    __slots__ = (
        "allowance",
        "dtype",
        "eager",
        "granted",
        "is_examined",
        "kin",
        "largest",
        "library",
        "meter",
        "namespace",
        "op",
        "planned_sizes",
    )

    def __init__(self, op: Operation, library: Library, x: Any, dtype: Any) -> None:
        self.op, self.library, self.namespace = op, library, library.namespace
        self.dtype = None if dtype is None else library.dtype(dtype)
        self.eager = library.eager_for(op, self.dtype, as_items(x) is x)
        self.meter = library.meter_for(as_items(x)[0])
        # The bit lengths of the sizes that have a plan. No other call need look for one.
        self.planned_sizes: set[int] = set()
        self.kin: Kin | None = None
        growth = op.growth()
        self.is_examined, self.largest = False, _LARGEST_UNEXAMINED // growth
        self.grant(_FIRST_ALLOWANCE // growth)

    def kin_key(self, x: Any) -> Hashable:
        return self.op.kin(), holder_of(x), self.dtype is None or exact(self.dtype)

    def grant(self, nbytes: int) -> None:
        """Lets about this many bytes pass before the next call is examined."""
        self.granted = nbytes
        may_rent = self.namespace is not None and policy.get_jit() != "always"
        self.allowance = self.granted if may_rent else -inf

    def renew(self, nbytes: int, size: int) -> None:
        """Grants the allowance that an examination has found right.

        Some programs make a new request at every call, as when each photograph gets its own
        padding. So a request's first examination also leaves an allowance for later new ones.
        """
        self.grant(nbytes)
        if size < UNMETERED:
            self.largest = max(self.largest, size)
        if not self.is_examined:
            self.is_examined, TABLE[type(self.op)] = True, min(nbytes, _LARGEST_UNEXAMINED)

    def inherit(self, x: Any) -> bool:
        """Lets a new request's first call pass, if that allowance covers it, or be replayed.

        It gives whether the call is then likely to go unexamined.
        """
        if KINS and (kin := KINS.get(self.kin_key(x))):
            self.kin, self.planned_sizes = kin, set(kin.sizes)
        kind, size = type(self.op), self.measure(x)[0] + CALL_BYTES
        if self.granted <= size < TABLE.get(kind, 0) // 2 and size < _MAX_INHERITED:
            TABLE[kind] = TABLE.get(kind, 0) - size
            self.granted, self.allowance = size + 1, self.allowance - self.granted + size + 1
            return True
        return bool(self.planned_sizes)

    def measure(self, x: Any, parameters: Sequence[Any] = ()) -> tuple[int, int]:
        """The bytes that a call counts as, and the allowance at which it must be examined."""
        if parameters and as_items(x) is not x:
            with suppress(Exception):
                return self.op.weigh(self.meter(x), x, parameters), 0
        return self.measure_list(x) if as_items(x) is x else (self.meter(x), 0)

    def measure_list(self, x: Any) -> tuple[int, int]:
        """A list is judged by its two ends, since reading every array would slow a short call."""
        first, last, count = self.meter(x[0]), self.meter(x[-1]), len(x)
        slack = _UNIFORM_SLACK if first == last else _RAGGED_SLACK
        return (
            (first + last >> 1) + _ARRAY_BYTES
        ) * count, -slack * count if first < _MAX_SLACK_ARRAY else 0

    def lets_pass(self, x: Any, parameters: Sequence[Any]) -> bool:
        size, floor = self.measure(x, parameters)
        return self.allowance - size - CALL_BYTES > floor and size <= self.largest

    def calls_since_granted(
        self, x: Any, parameters: Sequence[Any], pending: bool = False
    ) -> float:
        """How many calls like this have passed. A `pending` one has not been counted yet."""
        size, floor = self.measure(x, parameters)
        spent = self.granted - self.allowance + pending * (size + CALL_BYTES)
        # Calls that had a plan have used up the allowance too, and have lost nothing.
        return max(min(spent, self.granted - floor + size) / (size + CALL_BYTES), 1)


def holder_of(x: Any) -> Any:
    """The type of an input. That of a list is a tuple of its first item's."""
    if type(x) in (list, tuple):
        return (type(x[0]),) if x else ()
    return type(x)


def spelling(kind: type[Operation], arguments: tuple[Any, ...], x: Any, dtype: Any) -> Hashable:
    """The key of a request as it was written. Unlike the arguments, the bytes tell 1 from 1.0."""
    return kind, holder_of(x), marshal.dumps(arguments, 2), dtype is None or (dtype, id(dtype))


def find_request(
    kind: type[Operation], arguments: tuple[Any, ...], x: Any, dtype: Any, call: Call
) -> tuple[Request | None, Any]:
    """The request for a call, or None and the input to call again with, if it is not plain."""
    with Naming(kind.name):
        plain = plain_inputs(kind, x)
        if holder_of(plain) != holder_of(x):
            return None, plain
        library = library_of(as_items(plain)[0])
        library.connect(call)
        op = kind(*arguments)
        try:  # Several spellings may mean the same, and then share their plans.
            meaning = op.key(), holder_of(x), dtype is None or exact(library.dtype(dtype))
            request = TABLE.get(meaning)
        except TypeError:  # A tracer's symbolic extents have no hash.
            return Request(op, library, x, dtype), plain
        if request is None:
            request = Request(op, library, x, dtype)
            if request.inherit(plain) and is_first_sight(meaning):
                return request, plain
            remember(meaning, request)
        if _is_plain(arguments) and is_constant_dtype(dtype):
            own = arguments_for(op, arguments)
            if own is not None:
                remember(spelling(kind, own, x, dtype), request)
        return request, plain


def exact(dtype: Any) -> Hashable:
    """Equal NumPy dtypes may differ in their metadata, or as long and long long."""
    if not isinstance(dtype, np.dtype):
        return (dtype,)
    return dtype, id(dtype) if dtype.metadata or dtype.names else dtype.char


def is_constant_dtype(dtype: Any) -> bool:
    """Whether a `dtype=` argument will always mean the same."""
    return isinstance(dtype, (type(None), str, type, np.dtype)) or type(dtype).__name__ == "dtype"


def _is_plain(value: Any) -> bool:
    """Whether arguments are safe in a cache key. `marshal` forgets the type of a buffer."""
    for item in value.items() if type(value) is dict else value:
        kind = type(item)
        if kind not in _PLAIN_SCALARS and not (kind in _CONTAINERS and _is_plain(item)):
            return False
    return True
