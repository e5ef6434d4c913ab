"""The one path that every public function takes, for every array library and device.

A call is served in the first of these ways that applies:

1. The native entry knows it, and runs its plan with no Python at all.
2. It is small, and not due for a look, so the array library's own line takes it. Nothing is checked
   beforehand: if the line raises for any reason, the call goes on to the next step.
3. It is looked at, and takes the route that `route.choose` gives.

The smallest calls spend most of their time in this function, which is why it is written flat.
The public functions pass all six arguments, as Python makes such a call faster.
"""

from marshal import dumps
from sys import modules
from time import perf_counter_ns
from typing import Any

from numpy import ndarray

from restride._arrays.libraries import tracing_compiler
from restride._arrays.library import UNMETERED
from restride._ops.operation import Arguments, Operation, first_deferred

from . import native
from .native import ENTRIES
from .request import find_request
from .serve import serve
from .state import STATE, Request

# Small calls are looked at once their line has taken this many nanoseconds, so that a layout that
# repeats is noticed. A look reads each array of a list, which these many bytes or nanoseconds pay
# for.
_LOOK_TIME, _ARRAY_BYTES, _ARRAY_TIME = 2_000_000, 16 << 10, 40_000
_REQUESTS, _COUNTS = STATE.requests, STATE.counts


def call(
    kind: type[Operation],
    arguments: tuple[Any, ...],
    x: Any,
    out: Any = None,
    dtype: Any = None,
    parameters: tuple[Any, ...] = (),
) -> Any:
    """The operation `kind(*arguments)` on one array or a list of them."""
    if type(x) is ndarray and native.numpy_entry:
        result = native.numpy_entry(kind, arguments, x, out, dtype, parameters)
        if result is not None:
            return result
    if "torch._dynamo" in modules and (compiler := tracing_compiler()):
        return compiler.call(call, kind, arguments, x, out, dtype, parameters)
    holder: Any = type(x)
    if holder is list or holder is tuple:
        holder = (type(x[0]),) if x else ()
    if holder in ENTRIES:
        result = ENTRIES[holder](kind, arguments, x, out, dtype, parameters)
        if result is not None:
            return result
    try:  # This key is `spelling` in request.py, without the cost of calling it.
        request = _REQUESTS[kind, holder, dumps(arguments, 2), dtype is None or (dtype, id(dtype))]
    except (KeyError, TypeError, ValueError):
        request = None
    if request is None:
        if (deferred := first_deferred(x)) is not None:
            return deferred._record(Arguments(kind, arguments, x, out, dtype, parameters))
        request, plain = find_request(kind, arguments, x, dtype, call)
        if request is None:
            return call(kind, arguments, plain, out, dtype, parameters)

    size, goes_unseen = measure(request, x, type(holder) is tuple, parameters)
    if goes_unseen:
        try:
            start = perf_counter_ns()
            if out is not None:
                request.namespace.accept_out(out, x)
            op = request.op.bind(parameters) if parameters else request.op
            result = request.eager(op, request.namespace, x, request.dtype, out)
        except Exception:
            pass
        else:
            request.kind.unseen += perf_counter_ns() - start
            _COUNTS["line"] += 1
            return result
    given = Arguments(kind, arguments, x, out, dtype, parameters)
    if type(holder) is tuple and (deferred := first_deferred(x)) is not None:
        return deferred._record(given)
    return serve(request, given, size)


def measure(request: Request, x: Any, is_list: bool, parameters: Any) -> tuple[int, bool]:
    """Roughly the bytes that a call moves, and whether it may take the line without a look.

    A list is judged by its two ends, since reading every array would slow a short call.
    """
    kind = request.kind
    try:
        if is_list:
            first, last, count = request.meter(x[0]), request.meter(x[-1]), len(x)
            size = (first + last >> 1) * count
            if request.op.line_rate:  # Such a line takes far longer for each array than a look.
                return request.op.weigh(size, x, parameters), False
            is_small = size < kind.least_size + _ARRAY_BYTES * count and kind.least_size > 0
            is_due = kind.unseen > _LOOK_TIME + _ARRAY_TIME * count
        else:
            size = request.meter(x)
            if parameters and size < UNMETERED:
                size = request.op.weigh(size, x, parameters)
            is_small, is_due = size < kind.least_size, kind.unseen > _LOOK_TIME
    except Exception:
        return UNMETERED, False
    is_small = is_small or size in kind.line_sizes
    return size, is_small and not is_due and size.bit_length() not in kind.planned_sizes
