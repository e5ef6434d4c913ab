"""Says, in a user's words, which route a call would take and why. It runs and changes nothing."""

from copy import copy

from restride._arrays.describe import plain_arguments, plain_inputs
from restride._arrays.library import as_items, check_shapes
from restride._ir.move import describe
from restride._ir.simplify import simplify
from restride._ops.operation import Arguments, Call
from restride._ops.parts import PartsOperation
from restride._support.arguments import as_dtype
from restride._support.errors import Naming

from . import policy
from .buying import replayable_class
from .check import Operands, check, layout_key
from .choice import Verdict, decide, postpones
from .classes import Tally
from .planned import Layout, signature_of
from .ragged.examine import layout_to_explain
from .request import Request, find_request
from .table import TABLE

_REASONS = {
    "planned": "it has already been planned for these layouts",
    "always": 'the JIT mode is "always"',
    "never": 'the JIT mode is "never"',
    "no operations": "arrays of this library always run generated code",
    "huge": f"a call of {policy.HUGE_BYTES >> 20} MiB or more generates code at once",
    "captured": "a CUDA graph is being captured, and will be run many times",
    "paid": "the time that it would save has reached the price of generating it",
    "unpaid": "calls like this one have not yet lost enough time to pay for generating code",
    "no gain": "generated code would be no faster for this call",
    "references": "the elements are references to objects, which only NumPy may copy",
    "no compiler": "restride cannot compile for this device; `set_jit('always')` will say why",
    "rare": "no code generator has this conversion",
}


def explain_call(given: Arguments, call: Call) -> str:
    kind = given.kind
    with Naming(kind.name):
        given = given._replace(x=plain_inputs(kind, given.x))
        request, _ = find_request(kind, given.arguments, given.x, given.dtype, call)
        assert request is not None
        given = plain_arguments(given, request.library)
        library, op = request.library, request.op.bind(given.parameters)
        own = f"{library.name}'s own operations"
        if library.is_followed((*as_items(given.x), *given.parameters)):
            check_shapes(op, given.x, None if request.dtype is None else as_dtype(request.dtype))
            why = f"{library.name} is tracing or deferring it, or restride lacks its device"
            return f"{kind.name}: {own}\nWhy: {why}."
        size, _ = request.measure(given.x, given.parameters)
        is_postponed = postpones(request, given, size, 1, commit=False)
        operands = check(request, op, given)
        layout = copy(TABLE.get(layout_key(request, op, operands)) or Layout())
        signature = signature_of(request, library, given.x, given.out, operands.parameters)
        if replayable_class(signature, operands) is not None:
            layout.share_of_misses = Tally.of(op).share_of_misses()
        if kind.is_ragged:
            layout = layout_to_explain(request, operands)
        verdict = _verdict(request, layout, operands, given, is_postponed)
        moves = _moves(layout, operands)
    if layout.plan is not None and not layout.plan.is_generated:
        own = "NumPy's own operations, on one box of the result at a time"
    route = f"generated code on {operands.inputs.device}" if verdict.buys else own
    lines = [f"{kind.name}: {route}", f"Why: {_REASONS[verdict.reason]}."]
    if verdict.reason == "unpaid" and layout.estimate:
        lines.append(_prices(layout.estimate))
    dst = operands.dst
    results = [dst]
    if isinstance(op, PartsOperation):
        results = list(op.parts(operands.inputs.views[0].shape, dst.dtype))
    shapes = ", ".join(
        f"{v.shape[0]} of {v.shape[1:]}" if v.is_list else str(v.shape) for v in results
    )
    nbytes = sum([view.nbytes for view in results])
    return "\n".join([*lines, f"Result: {shapes} {dst.dtype}, {nbytes:,} bytes", *moves])


def _verdict(
    request: Request, layout: Layout, operands: Operands, given: Arguments, is_postponed: bool
) -> Verdict:
    if operands.dst.dtype.hasobject:
        return Verdict(False, "references")
    if operands.dst.nbytes and operands.inputs.device == "cpu":
        conversion = operands.op.outline(operands.inputs.views, operands.dst).typical.conversion
        if conversion and not conversion.is_generated:
            return Verdict(False, "rare")
    calls = request.calls_since_granted(given.x, given.parameters, pending=True)
    verdict = decide(request, layout, operands, calls, commit=False)
    is_unexamined = not layout.is_bought and (
        is_postponed or request.lets_pass(given.x, given.parameters)
    )
    if verdict.reason == "no gain":  # At most, a shorter way to the library is bought.
        return Verdict(False, "no gain")
    return Verdict(False, "unpaid") if verdict.buys and is_unexamined else verdict


def _moves(layout: Layout, operands: Operands) -> list[str]:
    if layout.plan is not None:
        return ["Plan:", layout.plan.executable.explain(False)]
    if not operands.dst.nbytes or operands.dst.dtype.hasobject:
        return []
    typical, count, *_ = operands.op.outline(operands.inputs.views, operands.dst)
    others = f" (and about {count - 1} more)" if count > 1 else ""
    return [f"Plan: {describe(simplify(typical))}{others}"]


def _prices(estimate: policy.Estimate) -> str:
    prices = [f"{estimate.planning / 1e6:.1f} ms for planning"]
    prices += [f"{price / 1e6:.0f} ms for {what}" for _, price, what in policy.missing(estimate)]
    saving = f"Generated code would save about {estimate.gain / 1e3:.1f} us a call"
    return f"{saving}, and cost {', '.join(prices)}."
