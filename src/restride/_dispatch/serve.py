"""Serves a call that is looked at, by the route that `choose` gives."""

from collections.abc import Callable
from functools import partial
from math import inf
from time import perf_counter_ns
from typing import Any

from restride._arrays.describe import plain, readable
from restride._arrays.libraries import library_of
from restride._arrays.library import Library
from restride._arrays.numpy.memory import reclaiming
from restride._ir.operands import Arrays
from restride._ops.namespace import DeclinedError
from restride._ops.operation import Arguments, Operation
from restride._support.budget import Budget, NotAtHandError, TooManyMovesError, within
from restride._support.errors import DeviceError, Naming

from . import records
from .look import Sighting, Signature, checked, look
from .mode import get_jit
from .plan import Plan, build
from .planning import make_plan, note_failure
from .references import move_references
from .route import FOLLOWED, PLANNED, Route, choose, is_on_trial, note_line, note_planning
from .run import run
from .state import STATE, Layout, Request

_NEEDED = Budget()  # For a call that no other route can serve.


def serve(request: Request, given: Arguments, size: int) -> Any:
    """`size` is roughly the bytes that the call moves."""
    with Naming(given.kind.name):
        start = perf_counter_ns()
        call = look(request, given, size, STATE)
        route = choose(call, STATE)
        if route is FOLLOWED:
            STATE.counts["followed"] += 1
            return request.library.follow(call.given)
        layout, kind = call.layout, request.kind
        unseen, kind.unseen = kind.unseen, 0
        kind.rent, STATE.rent = kind.rent + unseen, STATE.rent + unseen
        if call.is_repeat:  # This call stands in for those that went unseen.
            layout.rent, layout.looks = layout.rent + unseen, layout.looks + 1
            _keep(call)
        if route.budget is not None and (result := _generated(call, route, start)) is not None:
            return result
        kind.planned_sizes.discard(size.bit_length())
        return _by_line(call)


def _keep(call: Sighting) -> None:
    if call.key is not None:
        STATE.remember(STATE.layouts, call.key, call.layout, 2 + call.array_count // 4)


def _generated(call: Sighting, route: Route, start: int) -> Any:
    """None if no plan can be had within the route's budget."""
    request, layout, signature = call.request, call.layout, call.signature
    if (plan := layout.plan) is not None:
        STATE.counts["planned"] += 1
    elif (plan := _replayed(call, start)) is None:
        assert route.budget is not None
        return _planned_anew(checked(call), route.budget, start)
    if signature is None:
        return _run_checked(call, plan)
    if call.is_repeat:
        request.kind.planned_sizes.add(call.size.bit_length())
        if route is not PLANNED or not is_on_trial(layout):
            records.offer_when_due(layout, request.library, signature, call.given, request.op)
    start = perf_counter_ns()
    result = run_recognized(plan, layout, request.library, signature, call.given, call.op)
    layout.plan_time = min(layout.plan_time, perf_counter_ns() - start)
    layout.runs += 1
    return result


def _replayed(call: Sighting, start: int) -> Plan | None:
    request, layout, signature = call.request, call.layout, call.signature
    known = request.kind.classes.get(call.class_key)
    plan = known and signature and known.plan(request.op, *signature.key[1:3], False)
    if not plan or not known:
        return None
    STATE.counts["replayed"] += 1
    layout.needs_gradient, layout.plan = known.needs_gradient, plan
    if call.is_repeat:
        STATE.charge(plan.weight)
    else:
        STATE.note(hash(call.key))
        note_planning(call, STATE, perf_counter_ns() - start)
    return plan


def _planned_anew(call: Sighting, budget: Budget, start: int) -> Any:
    """The first run is within the budget too, as some code depends on where the arrays lie."""
    layout = call.layout
    try:
        if (plan := within(budget, make_plan, call)) is None:
            _keep(call)
            return None
        planned = perf_counter_ns()
        result = within(budget, _run_checked, call, plan)
    except (TooManyMovesError, NotAtHandError) as error:
        note_failure(call, error)
        if isinstance(error, NotAtHandError):
            STATE.started.add(layout.device)
        return None
    except DeviceError:  # A GPU has no compiler here, but its library may do the call.
        if budget is _NEEDED or get_jit() == "always" or layout.device == "cpu":
            raise
        STATE.without_compiler.add(layout.device)
        return None
    STATE.counts["examined"] += 1
    STATE.started.add(layout.device)
    STATE.charge(plan.weight)
    layout.plan = plan
    _keep(call)
    if call.is_repeat:
        call.request.kind.planned_sizes.add(call.size.bit_length())
    else:
        note_planning(call, STATE, planned - start)
    return result


def _by_line(call: Sighting) -> Any:
    """The library's line or, if that declines, NumPy on one box of the result at a time."""
    request, layout, given = call.request, call.layout, call.given
    start, error = perf_counter_ns(), None
    if layout.fallback and call.signature:
        STATE.counts["reference"] += 1
        library = request.library
        result = run_recognized(layout.fallback, layout, library, call.signature, given, call.op)
    else:
        try:
            result = _eager(request, call.op, given)
            STATE.counts["line"] += 1
        except MemoryError:
            checked(call)  # A result too large to address is the caller's mistake, and says so.
            raise
        except Exception as raised:
            result, error = None, type(raised)
    if error is not None:
        call = checked(call)
        if layout.device != "cpu":  # Only generated code can serve it there.
            layout.line_time, layout.line_trials = inf, layout.line_trials + 1
            return _planned_anew(call, _NEEDED, start)
        start, result = perf_counter_ns(), _by_reference(call)
        STATE.counts["reference" if error is DeclinedError else "unexplained"] += 1
    time = perf_counter_ns() - start
    note_line(call, STATE, time)
    if not call.is_repeat:
        STATE.note(hash(call.key), layout.line_time)
    return result


def _eager(request: Request, op: Operation, given: Arguments) -> Any:
    if request.namespace is None or (op.gives_list and given.out is not None):
        raise DeclinedError
    out = None if given.out is None else plain(given.out, "out", True)
    if out is not None:
        request.namespace.accept_out(out, given.x)
    result = reclaiming(request.eager, op, request.namespace, given.x, request.dtype, out)
    return result if given.out is None else given.out


def _by_reference(call: Sighting) -> Any:
    assert call.operands is not None
    (op, inputs, _, _, dst, _), layout = call.operands, call.layout
    if dst.dtype.hasobject:
        return move_references(call.operands, call.given.out)
    if layout.fallback is None:
        layout.fallback = build(op, inputs.views, dst, "cpu", generate=False)
        STATE.charge(layout.fallback.weight * call.is_repeat)
    return _run_checked(call, layout.fallback)


def _run_checked(call: Sighting, plan: Plan) -> Any:
    assert call.operands is not None
    _, inputs, out, parameters, _, needs_gradient = call.operands
    run_it: Callable[[], Any] = partial(run, plan, inputs, out, parameters)
    if needs_gradient:
        return call.request.library.with_gradient(call.op, call.given.x, run_it)
    result = run_it()
    return result if out is None else call.given.out


def run_recognized(
    plan: Plan,
    layout: Layout,
    library: Library,
    signature: Signature,
    given: Arguments,
    op: Operation,
) -> Any:
    """Runs a plan with none of the checks that its layout has passed."""
    _, items, addresses, out_address, parameters = signature
    if parameters:
        op.check_values(plan.dst.dtype.type.__name__, readable)
    inputs, out = Arrays(items, addresses, plan.sources, plan.device, library), given.out
    if out is not None:
        out = Arrays((out,), (out_address,), (plan.dst,), plan.device, library_of(out))
    if layout.needs_gradient:
        return library.with_gradient(op, given.x, partial(run, plan, inputs, None, parameters))
    return run(plan, inputs, out, parameters)
