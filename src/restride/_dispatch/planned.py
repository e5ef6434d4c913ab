"""Runs a call whose layouts already have a plan, with none of the checks that they have passed."""

from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple

from restride._arrays.describe import readable
from restride._arrays.libraries import library_of
from restride._arrays.library import Library
from restride._ir.operands import Arrays
from restride._ops.operation import Arguments, Operation
from restride._support.errors import Naming
from restride._support.thread_count import get_num_threads

from . import native, records
from .classes import ArrayLayout, class_key
from .parameters import describe_parameters, recognize_parameters
from .plan import Plan
from .policy import GAINS, Estimate
from .request import Request, is_constant_dtype
from .run import run
from .table import TABLE, is_first_sight, remember

# Calls that the native entry misses are offered to it at first, and then once in this many. Some
# can never hit, as when a scale changes each time.
_OFFER_PERIOD = 31


class Layout:
    """What is known of one request on arrays of one layout."""

    __slots__ = (
        "estimate",
        "gain",
        "is_bought",
        "may_call_singly",
        "needs_gradient",
        "plan",
        "runs",
        "saved",
        "share_of_misses",
    )

    def __init__(self, needs_gradient: bool = False) -> None:
        self.needs_gradient = needs_gradient
        self.estimate: Estimate | None = None
        self.saved: float | None = None  # Towards the price of planning it.
        self.plan: Plan | None = None  # Until it is bought, a plan is one that NumPy runs.
        self.is_bought = False
        self.may_call_singly = True
        self.gain = 0  # Of each run of a bought plan.
        self.runs = 0
        self.share_of_misses = 1.0  # How likely it is that planning it cannot be replayed.


class Signature(NamedTuple):
    """A key that says all about a call's arrays that a plan depends on, and their addresses."""

    key: tuple[Hashable, ...]
    items: Sequence[Any]
    addresses: Sequence[int]
    out_address: int
    parameters: Sequence[Arrays]

    def parts(self) -> tuple[Sequence[ArrayLayout], ArrayLayout | None, Hashable]:
        """The layouts of the inputs and of `out`, and what else sets its class apart."""
        key: Any = self.key
        count, owner = len(self.items), key[0]
        return (
            key[1 : count + 1],
            key[count + 1],
            (type(owner) is tuple and owner[1:], key[count + 2 :], get_num_threads()),
        )


def signature_of(
    owner: object, library: Library, x: Any, out: Any, parameters: Sequence[Arrays] = ()
) -> Signature | None:
    """None for unusual arrays, which must be examined each time."""
    # A tuple keeps the arrays alive, whatever another thread does to the caller's list.
    items = tuple(x) if type(x) in (list, tuple) else (x,)
    key: list[Any] = [owner]
    addresses, out_address = [], 0
    try:
        for item in items:
            layout, address = library.signature(item, False)  # type: ignore[misc]
            key.append(layout)
            addresses.append(address)
        if out is None:
            key.append(None)
        else:
            layout, out_address = library_of(out).signature(out, True)  # type: ignore[misc]
            key.append(layout)
    except Exception:
        return None
    for given in parameters:
        key += (given.views, given.device)
    return tuple.__new__(Signature, (tuple(key), items, addresses, out_address, parameters))


def owner_of(request: Request, op: Operation) -> Hashable:
    """Parameters with neutral values are left out, so the same request may use different ones."""
    return request if op is request.op else (request, *op.parameters())


def run_planned(request: Request, given: Arguments, size: int, may_rent: bool) -> Any:
    """The result, or None if there is no plan for this call, or it is time to examine it."""
    library, op = request.library, request.op
    if library.is_recording():
        return None
    parameters: Sequence[Arrays] = ()
    if given.parameters:
        op = op.bind(given.parameters)
        try:
            parameters = recognize_parameters(op, library, library.device_of(given.x))
        except Exception:
            return None
    signature = signature_of(owner_of(request, op), library, given.x, given.out, parameters)
    if signature is None:
        return None
    layout = TABLE.get(signature.key) or _replayed(request, signature, size)
    if not layout or not layout.plan or not (layout.is_bought or may_rent):
        return None
    if parameters:
        with Naming(op.name):
            op.check_values(layout.plan.dst.dtype.type.__name__, readable)
    return run_layout(layout, library, signature, given, op, request.op)


def _replayed(request: Request, signature: Signature, size: int) -> Layout | None:
    inputs, out, rest = signature.parts()
    known = request.kin and request.kin.classes.get(class_key(inputs, out, rest))
    if not known or size < known.least_size:
        return None
    plan = known.plan(request.op, inputs, out, False)
    if plan is None:
        return None
    known.tally.replays += 1
    layout = Layout(known.needs_gradient)
    layout.plan, layout.is_bought, layout.gain = plan, True, int(known.gain_per_byte * size)
    if is_first_sight(signature.key):
        layout.runs = -1  # The native entry is not offered it either.
        return layout
    return remember(signature.key, layout, plan.weight)


def run_layout(
    layout: Layout,
    library: Library,
    signature: Signature,
    given: Arguments,
    op: Operation,
    unbound: Operation,
) -> Any:
    _, items, addresses, out_address, parameters = signature
    plan, out = layout.plan, given.out
    assert plan is not None
    GAINS[0] += layout.gain
    layout.runs += 1
    if layout.is_bought and layout.runs and (layout.runs <= 4 or not layout.runs % _OFFER_PERIOD):
        _offer(layout, plan, library, signature, given, unbound)
    inputs = Arrays(items, addresses, plan.sources, plan.device, library)
    if out is not None:
        out = Arrays((out,), (out_address,), (plan.dst,), plan.device, library_of(out))
    try:
        if layout.needs_gradient:
            return library.with_gradient(op, given.x, partial(run, plan, inputs, None, parameters))
        return run(plan, inputs, out, parameters)
    except Exception:
        with Naming(plan.op.name):
            raise


def _offer(
    layout: Layout,
    plan: Plan,
    library: Library,
    signature: Signature,
    given: Arguments,
    op: Operation,
) -> None:
    if plan.device != "cpu":
        native.load_once_paid(library, _OFFER_PERIOD if layout.runs > 4 else 1)
    if not is_constant_dtype(given.dtype) or native.spell(given) is None:
        return
    own = records.with_own_values(given, library, op)
    if own is None or (words := native.spell(own)) is None:
        return
    # Another thread may have changed an array's layout in place since the plan was found.
    parameters = signature.parameters and describe_parameters(op.bind(own.parameters), plan.device)
    again = signature_of(signature.key[0], library, given.x, given.out, parameters)
    if again and again.key == signature.key and native.spell(own) == words:
        addresses = again.out_address, *again.addresses
        call = records.Offer(own, words, library, plan, addresses, parameters)
        records.offer(call, layout.gain, layout.needs_gradient)


def keep(layout: Layout, signature: Signature | None) -> None:
    if signature and signature.key not in TABLE:
        remember(signature.key, layout, 1 + len(signature.items) // 4)
