"""Makes the plan of an examined call, and notes what has been bought for it."""

from collections.abc import Hashable

from restride._arrays.libraries import library_of

from . import native, policy
from .check import Operands
from .classes import Kin, LayoutClass, class_key
from .estimate import LLVM, native_entry
from .plan import Plan, build
from .planned import Layout, Signature
from .request import Request
from .table import charge


def replayable_class(signature: Signature | None, operands: Operands) -> Hashable | None:
    """None for a call whose planning is never replayed."""
    op = operands.op
    if not signature or operands.inputs.device != "cpu" or op.has_indices or not op.is_replayable:
        return None
    return class_key(*signature.parts())


def _plan_in_class(
    request: Request, layout: Layout, operands: Operands, signature: Signature, size: int
) -> Plan | None:
    op, inputs, out, _, dst, needs_gradient = operands
    if (key := replayable_class(signature, operands)) is None:
        return None
    x = inputs.items if inputs.views[0].is_list else inputs.items[0]
    kin = request.kin = request.kin or Kin.of(request.kin_key(x))
    libraries = [request.library, *([library_of(out.items[0])] if out else [])]
    known = kin.classes.get(key) or kin.add(
        key, LayoutClass(op, inputs.views[0], dst, libraries, needs_gradient)
    )
    known.admit(size, layout.estimate)
    if size >= known.least_size:
        kin.sizes.add(size.bit_length())
    plan = known.plan(request.op, *signature.parts()[:2], False)
    known.tally.replays += plan is not None
    known.tally.plannings += plan is None
    plan = plan or known.plan(request.op, *signature.parts()[:2], True)
    # Another thread may have changed an array in place since it was described.
    return plan if plan and (plan.sources, plan.dst) == (inputs.views, dst) else None


def make_plan(
    request: Request,
    layout: Layout,
    operands: Operands,
    buys: bool,
    signature: Signature | None,
    size: int,
) -> None:
    op, inputs, _, _, dst, _ = operands
    plan = (
        _plan_in_class(request, layout, operands, signature, size) if buys and signature else None
    )
    plan = plan or build(op, inputs.views, dst, inputs.device, generate=buys)
    charge(plan.weight)
    if buys and plan.is_generated:
        purchases = (LLVM,) if layout.estimate is None else layout.estimate.purchases
        is_forced = policy.get_jit() == "always" and plan.device == "cpu"
        if is_forced or native_entry(request.library.name) in purchases:
            native.load(request.library)
        policy.own(purchases if plan.device == "cpu" or layout.estimate else ())
        layout.gain = max(int(layout.estimate.gain), 0) if layout.estimate else 0
    layout.plan, layout.is_bought = plan, buys
