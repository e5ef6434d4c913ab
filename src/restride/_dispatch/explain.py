"""Says, in a user's words, which route a call would take and why. It runs and compiles nothing."""

from contextlib import suppress
from copy import copy

from restride._arrays.describe import plain_inputs
from restride._arrays.library import as_items, check_shapes
from restride._ir.move import describe
from restride._ir.simplify import simplify
from restride._ir.view import View
from restride._ops.operation import Arguments, Call
from restride._ops.parts import PartsOperation
from restride._support.arguments import as_dtype
from restride._support.budget import NotAtHandError, TooManyMovesError, within
from restride._support.errors import DeviceError, Naming

from .call import measure
from .check import Operands, check
from .look import Sighting, checked, look
from .plan import build, lower, obstacle_to
from .planning import note_failure
from .request import find_request
from .route import FOLLOWED, HUGE_BYTES, Route, choose
from .state import STATE

_REASONS = {
    "planned": "it has already been planned for these layouts",
    "at hand": "its time pays for planning it, and its code needs no compiler",
    "paid": "calls like this one have taken long enough to pay for compiling",
    "always": 'the JIT mode is "always"',
    "no line": "arrays of this library always run generated code",
    "huge": f"on a GPU, a call of {HUGE_BYTES >> 20} MiB or more generates code at once",
    "captured": "a CUDA graph is being captured, and will be run many times",
    "never": 'the JIT mode is "never"',
    "small": "it is too short to pay for planning, until its layout has repeated",
    "many parts": "it has so many parts that planning them would hold it up",
    "not started": "calls have not yet taken long enough to pay for loading the back end",
    "not at hand": "its code must be compiled, and calls like this one have not yet paid for that",
    "trial": "the library's operations are being timed against generated code",
    "line is faster": "they have been faster than generated code for these layouts",
    "line is better": "generated code would need an index for each element",
    "references": "the elements are references to objects, which only NumPy may copy",
    "rare": "no code generator has this conversion",
    "forbidden": "generated code cannot run on this system",
    "no compiler": "restride cannot compile for this device; `set_jit('always')` will say why",
}


def explain_call(given: Arguments, call: Call) -> str:
    name = given.kind.name
    with Naming(name):
        given = given._replace(x=plain_inputs(given.kind, given.x))
        request, x = find_request(given.kind, given.arguments, given.x, given.dtype, call)
        assert request is not None
        size, goes_unseen = measure(request, x, as_items(x) is x, given.parameters)
        seen, library = look(request, given, size, STATE), request.library.name
        own = f"{library}'s own operations"
        if choose(seen, STATE) is FOLLOWED:
            dtype = None if request.dtype is None else as_dtype(request.dtype)
            check_shapes(request.op.bind(seen.given.parameters), x, dtype)
            why = f"{library} is tracing or deferring it, or restride lacks its device"
            return f"{name}: {own}\nWhy: {why}."
        seen = checked(seen)
        assert seen.operands is not None
        route, moves = _tried(seen, seen.operands)
    if route.budget and goes_unseen:
        route = Route("small")
    plan = seen.layout.plan if route.budget else seen.layout.fallback
    if plan is not None and not plan.is_generated:
        own = "NumPy's own operations, on one box of the result at a time"
    return "\n".join(
        [
            f"{name}: {f'generated code on {seen.layout.device}' if route.budget else own}",
            f"Why: {_REASONS[route.reason]}.",
            _result(seen.operands),
            *(["Plan:", plan.executable.explain(False)] if plan else moves),
        ]
    )


def explain_passes(given: Arguments, call: Call) -> str:
    """`explain_call` for a chain, after a line about each of its passes."""
    with Naming(given.kind.name):
        request, _ = find_request(given.kind, given.arguments, given.x, given.dtype, call)
        assert request is not None
        op, inputs, _, _, dst, _ = check(request, request.op.bind(given.parameters), given)
        passes = lower(op, inputs.views, dst, None).passes()
    lines = [f"{len(passes)} pass{'es' * (len(passes) > 1)}"]
    for number, own in enumerate(passes, 1):
        view = own.temporary or dst
        written = f"{'a temporary' if own.temporary else 'the result'} of {view.shape} {view.dtype}"
        lines.append(f"Pass {number} ends with {own.step or 'no step'}, and writes {written}.")
    return "\n".join([*lines, explain_call(given, call)])


def _tried(seen: Sighting, operands: Operands) -> tuple[Route, list[str]]:
    """The route, after a try at planning that leaves no trace; and a line about the moves."""
    op, inputs, _, _, dst, _ = operands
    request, layout = copy(seen.request), copy(seen.layout)
    request.kind = copy(request.kind)
    seen = seen._replace(request=request, layout=layout)
    passes = [] if dst.dtype.hasobject else lower(op, inputs.views, dst, None).passes()
    moves = [move for own in passes for move in own.moves]
    obstacle = "references" if dst.dtype.hasobject else obstacle_to(moves, inputs.device)
    layout.obstacle = obstacle or layout.obstacle
    route = choose(seen, STATE)
    if route.budget and route.reason in ("at hand", "paid"):
        try:
            with suppress(DeviceError):
                within(
                    route.budget._replace(may_compile=False),
                    lambda: build(op, inputs.views, dst, inputs.device).executable.prepare(),
                )
                route = Route("at hand", route.budget)
        except (TooManyMovesError, NotAtHandError) as error:
            note_failure(seen, error)
            route = choose(seen, STATE)
    if not moves:
        return route, []
    others = f" (and {len(moves) - 1} more)" if len(moves) > 1 else ""
    return route, [f"Plan: {describe(simplify(max(moves, key=lambda m: m.nbytes)))}{others}"]


def _result(operands: Operands) -> str:
    op, inputs, _, _, dst, _ = operands
    results: tuple[View, ...] = (dst,)
    if isinstance(op, PartsOperation):
        results = op.parts(inputs.views[0].shape, dst.dtype)
    shapes = ", ".join(
        f"{v.shape[0]} of {v.shape[1:]}" if v.is_list else str(v.shape) for v in results
    )
    return f"Result: {shapes} {dst.dtype}, {sum([view.nbytes for view in results]):,} bytes"
