"""Examines a call: raises its errors, chooses its route, and runs it."""

from functools import partial
from typing import Any

from restride._arrays.describe import plain, plain_arguments
from restride._arrays.library import as_items
from restride._arrays.numpy.memory import reclaiming
from restride._ops.operation import Arguments, Operation
from restride._support.errors import DeviceError, Naming

from . import native, policy, records
from .buying import make_plan, replayable_class
from .check import Operands, check, layout_key
from .choice import decide, postpones, renew_allowance
from .classes import Tally
from .planned import Layout, keep, owner_of, signature_of
from .policy import HUGE_BYTES
from .references import move_references
from .request import Request, is_constant_dtype
from .run import run
from .table import TABLE, remember


def examine(request: Request, given: Arguments, size: int) -> Any:
    """`size` is what the request's meter has counted for this call."""
    library = request.library
    with Naming(given.kind.name):
        given = plain_arguments(given, library)
        items = as_items(given.x)
        if library.is_followed((*items, *given.parameters)):
            return library.follow(given)
        op = request.op.bind(given.parameters)
        calls = request.calls_since_granted(given.x, given.parameters)
        if postpones(request, given, size, calls, commit=True):
            request.renew(HUGE_BYTES, size)
            if (result := try_eager(request, op, given)) is not None:
                return result

        operands = check(request, op, given)
        if operands.dst.dtype.hasobject:
            request.renew(HUGE_BYTES, size)
            result = try_eager(request, op, given)
            return _with_references(operands, given.out) if result is None else result
        layout = TABLE.get(key := layout_key(request, op, operands))
        if layout is None:
            layout = Layout(operands.needs_gradient)
            remember(key, layout, 2 + len(operands.inputs.views) // 2)
        signature = signature_of(
            owner_of(request, op), library, given.x, given.out, operands.parameters
        )
        if replayable_class(signature, operands) is not None:
            layout.share_of_misses = Tally.of(op).share_of_misses()
        buys = decide(request, layout, operands, calls, commit=True).buys
        renew_allowance(request, layout, operands, size)
        if buys and layout.estimate and layout.estimate.keeps_library and not layout.is_bought:
            if (result := _call_singly(request, layout, given)) is not None:
                return result
            buys = False
        if not buys and layout.plan is None:
            if (result := try_eager(request, op, given)) is not None:
                return result
            layout.estimate = None  # The rent is higher than it assumed.
            buys = operands.inputs.device != "cpu"
        if layout.plan is None or (buys and not layout.is_bought):
            try:
                make_plan(request, layout, operands, buys, signature, size)
            except DeviceError:  # The GPU has no compiler here, but its library may do the call.
                may_rent = policy.get_jit() != "always" and operands.inputs.device != "cpu"
                if not may_rent or (result := try_eager(request, op, given)) is None:
                    raise
                policy.give_up_on(operands.inputs.device)
                return result
        if buys:  # The next call that misses this plan may now be cheap to plan too.
            request.grant(0)
        request.planned_sizes.add(size.bit_length())
        keep(layout, signature)

        assert layout.plan is not None
        policy.GAINS[0] += layout.gain
        run_it = partial(run, layout.plan, operands.inputs, operands.out, operands.parameters)
        result = library.with_gradient(op, given.x, run_it) if layout.needs_gradient else run_it()
        return result if given.out is None else given.out


def try_eager(request: Request, op: Operation, given: Arguments) -> Any:
    """None if the library's own operations decline."""
    if request.namespace is None:
        return None
    try:
        out = None if given.out is None else plain(given.out, "out", True)
        if out is not None:
            request.namespace.accept_out(out, given.x)
        result = reclaiming(request.eager, op, request.namespace, given.x, request.dtype, out)
    except MemoryError:
        raise
    except Exception:
        return None
    return result if given.out is None else given.out


def _call_singly(request: Request, layout: Layout, given: Arguments) -> Any:
    """Makes the library's one call, and has the native entry make it from now on."""
    library = request.library
    native.load(library)
    if (own := records.with_own_values(given, library, request.op)) is None:
        return None
    words, function = native.spell(own), library.single_call(request.op, given.x, request.dtype)
    try:
        result = function(given.x) if words and function else None
    except (RuntimeError, TypeError):  # The library lacks this kernel for the dtype.
        result = None
    if words and function and layout.estimate and library.is_in_c_order(result):
        if is_constant_dtype(given.dtype) and native.spell(own) == words:
            records.offer_single_call(own, words, function, int(layout.estimate.gain))
        return result
    layout.estimate, layout.may_call_singly = None, False
    return None


def _with_references(operands: Operands, out: Any) -> Any:
    result = move_references(operands.op, operands.inputs, operands.dst, operands.parameters)
    if operands.out is None:
        return result.copy("F") if operands.op.in_fortran_order else result
    for into, values in zip(operands.out.items, as_items(result), strict=True):
        into[...] = values
    return out
