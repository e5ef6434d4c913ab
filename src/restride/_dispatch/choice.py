"""Chooses the route of a call that is examined, and how long until the next one is."""

from typing import NamedTuple

from restride._arrays.library import UNMETERED
from restride._ops.operation import Arguments

from . import native, policy
from .check import Operands
from .estimate import estimate
from .planned import Layout
from .policy import HUGE_BYTES, Estimate, Purchase
from .request import CALL_BYTES, Request

# Examining takes about this many nanoseconds, and this many more for each array and each run.
_EXAMINING, _EXAMINING_AN_ARRAY, _EXAMINING_A_RUN = 80_000, 500, 5000
# Calls pass unexamined until the library's own operations have taken this many times as long.
_PATIENCE = 32
# Describing a narrow float needs ml_dtypes. Until its import has paid, only bytes are counted.
_ML_DTYPES = Purchase("ml_dtypes", 800e6, "loading ml_dtypes")
_GUESSED_LOSS_PER_BYTE = 0.2
# Python must run the plan if the native entry cannot read the indices where they lie.
_DESCRIBING_INDICES = 25_000


class Verdict(NamedTuple):
    buys: bool
    reason: str  # Its name in `explain.py`.


def postpones(request: Request, given: Arguments, size: int, calls: float, commit: bool) -> bool:
    """Whether even describing the arrays would cost more than could yet be gained."""
    if not request.library.needs_ml_dtypes(given.x, request.dtype) or size >= HUGE_BYTES:
        return False
    guess = Estimate(size * _GUESSED_LOSS_PER_BYTE, 0, 0, 0, (_ML_DTYPES,))
    return policy.get_jit() != "always" and not policy.pay(guess, 0, calls, commit=commit)[0]


def decide(
    request: Request, layout: Layout, operands: Operands, calls: float, commit: bool
) -> Verdict:
    """Without `commit`, no savings change."""
    mode, inputs, dst = policy.get_jit(), operands.inputs, operands.dst
    if layout.is_bought:
        return Verdict(True, "planned")
    if mode == "always" or (mode == "never" and inputs.device == "cpu"):
        return Verdict(mode == "always", mode)
    if request.namespace is None:
        return Verdict(True, "no operations")
    if policy.has_given_up_on(inputs.device):
        return Verdict(False, "no compiler")
    if not dst.nbytes:
        return Verdict(False, "no gain")
    if layout.estimate is None:
        layout.estimate = _estimate(request, layout, operands)
    has_lead = layout.estimate.gain > 0 and not layout.estimate.keeps_library
    if max(dst.nbytes, 0 if operands.op.has_indices else inputs.views[0].nbytes) >= HUGE_BYTES:
        if inputs.device == "cpu" or has_lead:
            layout.estimate = layout.estimate._replace(keeps_library=False)
            return Verdict(True, "huge")
    elif request.library.is_capturing(inputs.items[0]) and has_lead:
        return Verdict(True, "captured")
    buys, saved = policy.pay(layout.estimate, layout.saved, calls, commit=commit)
    if commit:
        layout.saved = saved
    if layout.estimate.keeps_library:
        return Verdict(buys, "no gain")
    return Verdict(buys, "paid" if buys else "unpaid" if layout.estimate.gain > 0 else "no gain")


def _estimate(request: Request, layout: Layout, operands: Operands) -> Estimate:
    op, inputs, _, _, dst, needs_gradient = operands
    library = request.library
    x = inputs.items if inputs.views[0].is_list else inputs.items[0]
    may_call_singly = layout.may_call_singly and operands.out is None and not operands.parameters
    outline = op.outline(inputs.views, dst)
    if op.has_indices:
        indices = operands.parameters[0]
        if not (op.has_index_array and indices.library is library and native.serves(library)):
            outline = outline._replace(generated_time=outline.generated_time + _DESCRIBING_INDICES)
    return estimate(
        outline,
        inputs.views,
        dst,
        inputs.device,
        library.costs,
        native=library.name if native.serves(library) else None,
        has_eager=layout.plan is None,
        has_single_call=may_call_singly and bool(library.single_call(request.op, x, request.dtype)),
        needs_gradient=needs_gradient,
        share_of_misses=layout.share_of_misses,
    )


def renew_allowance(request: Request, layout: Layout, operands: Operands, size: int) -> None:
    count, runs = len(operands.inputs.items), len(operands.inputs.views)
    if layout.estimate is None:
        request.renew(HUGE_BYTES, size)
        return
    examining = _EXAMINING + _EXAMINING_AN_ARRAY * count + _EXAMINING_A_RUN * runs
    calls = _PATIENCE * examining / layout.estimate.rented
    # If planning one such call would already pay, it is worth examining each of them.
    is_worth_it = layout.estimate.gain >= layout.estimate.planning + examining
    pays_at_once = is_worth_it and not policy.missing(layout.estimate)
    nbytes = size if size < UNMETERED else operands.dst.nbytes
    request.renew(nbytes // 4 if pays_at_once else int(calls * (nbytes + CALL_BYTES)), size)
