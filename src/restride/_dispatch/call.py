"""The one path that every public function takes, for every array library and device.

A call is served in the first of these ways that applies:

1. The native entry knows it, and runs its plan with no Python at all.
2. Its request has a plan for these layouts, or can replay the planning of similar ones.
3. Its request has allowance left, and the library's own operations take it. Nothing is checked
   beforehand: if they raise for any reason, the call goes on to the next step.
4. It is examined. That raises its errors, and decides between the library and generated code.

The smallest calls spend most of their time in this function, which is why it is written flat.
The public functions pass all six arguments, as Python makes such a call faster.
"""

from marshal import dumps
from sys import modules
from typing import Any

from numpy import ndarray

from restride._arrays.libraries import tracing_compiler
from restride._ops.operation import Arguments, Operation

from . import native
from .examine import examine
from .native import ENTRIES
from .planned import run_planned
from .ragged.examine import examine_ragged
from .request import CALL_BYTES, Intercepted, find_request
from .table import TABLE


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
        request = TABLE[kind, holder, dumps(arguments, 2), dtype is None or (dtype, id(dtype))]
    except (KeyError, TypeError, ValueError):
        request = None
    if request is None:
        if holder is Intercepted:
            return Arguments(kind, arguments, x.value, out, dtype, parameters)
        request, plain = find_request(kind, arguments, x, dtype, call)
        if request is None:
            return call(kind, arguments, plain, out, dtype, parameters)

    try:
        if type(holder) is tuple:
            size, floor = request.measure_list(x)
        else:
            size, floor = request.meter(x), 0
            if parameters:
                size = request.op.weigh(size, x, parameters)
    except Exception:
        size, floor = 0, 1 << 62
    request.allowance = allowance = request.allowance - size - CALL_BYTES
    may_rent = allowance > floor and size <= request.largest

    if request.planned_sizes and size.bit_length() in request.planned_sizes:
        given = Arguments(kind, arguments, x, out, dtype, parameters)
        if (result := run_planned(request, given, size, may_rent)) is not None:
            return result
        if native.is_loaded(request.library):  # It knows this size's plans, so stop looking here.
            request.planned_sizes.discard(size.bit_length())
    if may_rent:
        try:
            if out is not None:
                request.namespace.accept_out(out, x)
            op = request.op.bind(parameters) if parameters else request.op
            return request.eager(op, request.namespace, x, request.dtype, out)
        except Exception:
            pass
    given = Arguments(kind, arguments, x, out, dtype, parameters)
    return (examine_ragged if kind.is_ragged else examine)(request, given, size)
