"""Makes the plan of a checked call, and notes what has kept it from being made."""

from restride._arrays.libraries import library_of
from restride._support.budget import TooManyMovesError

from .classes import LayoutClass
from .gathered import gathered_plan
from .look import Sighting
from .plan import Plan, build, obstacle_to
from .route import planning_price

_MAX_CLASSES = 64


def make_plan(call: Sighting) -> Plan | None:
    """None for a call that generated code can never serve."""
    assert call.operands is not None
    op, inputs, _, _, dst, _ = call.operands
    layout, kind = call.layout, call.request.kind
    if dst.dtype.hasobject:
        layout.obstacle = "references"
        return None
    work = op, inputs.views, dst, inputs.device
    plan = _plan_in_class(call) or gathered_plan(*work) or build(*work)
    if not plan.is_generated:
        layout.obstacle = obstacle_to(plan.moves, plan.device)
        return None
    if kind.lacks_code:  # The rent has been spent on compiling.
        kind.rent, kind.lacks_code = 0, False
    price = planning_price(1 if op.is_ragged else len(plan.moves), call.class_key is not None)
    if not price / 4 < kind.price < price * 4:
        kind.price = price
    return plan


def _plan_in_class(call: Sighting) -> Plan | None:
    if call.class_key is None or call.signature is None or call.operands is None:
        return None
    (op, inputs, out, _, dst, needs_gradient), request = call.operands, call.request
    classes = request.kind.classes
    if (known := classes.get(call.class_key)) is None:
        if len(classes) >= _MAX_CLASSES:
            classes.clear()
        libraries = [request.library, *([library_of(out.items[0])] if out else [])]
        known = LayoutClass(op, inputs, dst, libraries, needs_gradient)
    plan = known.plan(request.op, *call.signature.key[1:3], True)
    if plan is not None and plan.is_generated:
        classes.setdefault(call.class_key, known)
    return plan


def note_failure(call: Sighting, error: Exception) -> None:
    """Records why planning has exceeded its budget, so that `choose` waits until more is saved."""
    layout, kind = call.layout, call.request.kind
    if isinstance(error, TooManyMovesError):
        layout.price = kind.price = planning_price(error.args[0], call.class_key is not None)
    else:
        layout.lacks_code = kind.lacks_code = True
