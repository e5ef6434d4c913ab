"""Examines a call whose inputs differ in shape from one call to the next.

`examine.py` plans each layout and remembers it. A stream of ragged batches never repeats a layout,
so here nothing is planned, and only the last layout is remembered. Once generated code has been
bought, every call comes here, is checked in bulk, and runs that code on a new table. A batch that
does repeat is offered to the native entry, like any other call.
"""

from functools import partial
from typing import Any

from restride._arrays.describe import describe_list, plain_arguments
from restride._arrays.ragged import RaggedInputs, as_ragged
from restride._dispatch import native, policy, records
from restride._dispatch.check import Operands, check
from restride._dispatch.choice import decide, postpones, renew_allowance
from restride._dispatch.estimate import native_entry
from restride._dispatch.examine import examine, try_eager
from restride._dispatch.out import describe_out
from restride._dispatch.plan import Plan, build, require_fit
from restride._dispatch.planned import Layout
from restride._dispatch.request import Request, is_constant_dtype
from restride._dispatch.run import run
from restride._dispatch.table import TABLE, charge, remember
from restride._ir.conversion import Conversion
from restride._ir.operands import Executable
from restride._ir.view import View
from restride._ops.operation import Arguments
from restride._ops.pad_stack import PadStack
from restride._support.arguments import as_dtype, require_allocatable
from restride._support.errors import DeviceError, Naming

from .estimate import estimate_ragged
from .run import Batch, run_batch

_NO_ALLOWANCE = -(1 << 62)  # It is below what any list may overdraw.
# A batch that the native entry keeps missing is offered to it once in this many repeats.
_OFFER_PERIOD = 31


class _Stream:
    """What is known of the last batch of one request."""

    __slots__ = ("layouts", "repeats")

    def __init__(self) -> None:
        self.layouts: object = None
        self.repeats = 0  # How many of the calls since the first with these layouts generated code.


def examine_ragged(request: Request, given: Arguments, size: int) -> Any:
    library, op = request.library, request.op
    with Naming(op.name):
        given = given._replace(x=tuple(given.x))  # Another thread may change the caller's list.
        is_postponed = library.needs_ml_dtypes(given.x, request.dtype)
        batch = None if is_postponed else _checked_in_bulk(request, given)
        if batch is None:
            given = plain_arguments(given, library)
            if library.is_followed(given.x):
                return library.follow(given)
            calls = request.calls_since_granted(given.x, ())
            if postpones(request, given, size, calls, commit=True):
                request.renew(policy.HUGE_BYTES, size)
                if (result := try_eager(request, op, given)) is not None:
                    return result
            operands = check(request, op, given)
            if operands.dst.dtype.hasobject:
                return examine(request, given, size)
            batch = _as_batch(operands)
        if not batch.dst.nbytes or not _is_generated(batch):
            request.renew(policy.HUGE_BYTES, size)
            return _through_library(request, given)

        stream = TABLE.get((request, _Stream)) or remember((request, _Stream), _Stream())
        layouts = batch.inputs.lists, batch.dst
        is_repeat, stream.layouts = layouts == stream.layouts, layouts
        layout = Layout(batch.inputs.needs_gradient)
        layout.estimate = estimate = estimate_ragged(library, batch.inputs, batch.dst, is_repeat)
        outline, calls = _as_operands(batch), request.calls_since_granted(given.x, ())
        device, is_forced = outline.inputs.device, policy.get_jit() == "always"
        if not decide(request, layout, outline, calls, commit=True).buys:
            renew_allowance(request, layout, outline, size)
            if device == "cpu":
                return _through_library(request, given)
            if (result := try_eager(request, op, given)) is not None:
                return result
        try:
            executable = batch.executable()
            result = _run(request, given, batch, executable)
        except DeviceError:  # The GPU has no compiler here, but its library may do the call.
            may_rent = not is_forced and device != "cpu"
            if not may_rent or (result := try_eager(request, op, given)) is None:
                raise
            policy.give_up_on(device)
            return result

        request.grant(_NO_ALLOWANCE)
        stream.repeats = stream.repeats + 1 if is_repeat else 0
        is_native = is_repeat and (
            native_entry(library.name) in estimate.purchases or native.is_loaded(library)
        )
        if is_native and stream.repeats % _OFFER_PERIOD == 1:
            native.load(library)
            _offer(request, given, batch, executable, max(int(estimate.gain), 0))
        policy.own(estimate.purchases)
        policy.GAINS[0] += max(int(estimate.gain), 0)
        return result


def layout_to_explain(request: Request, operands: Operands) -> Layout:
    """What `decide` would be given for this call. It changes nothing."""
    layout = Layout(operands.needs_gradient)
    if operands.dst.nbytes and not operands.dst.dtype.hasobject:
        batch, stream = _as_batch(operands), TABLE.get((request, _Stream))
        shapes = [list(src.shapes) for src in batch.inputs.lists]
        is_repeat = stream is not None and [list(s.shapes) for s in stream.layouts[0]] == shapes
        layout.estimate = estimate_ragged(request.library, batch.inputs, batch.dst, is_repeat)
    return layout


def _checked_in_bulk(request: Request, given: Arguments) -> Batch | None:
    """None for unusual arrays, which `check` must describe one by one."""
    op = request.op
    assert isinstance(op, PadStack)
    inputs = request.library.describe_ragged(given.x)
    if inputs is None or (inputs.needs_gradient and given.out is not None):
        return None
    (src,) = inputs.lists
    out = None if given.out is None else describe_out(given.out, inputs.arrays.device)
    dtype = src.dtype if request.dtype is None else as_dtype(request.dtype)
    shape = (len(src.shapes), *op.row_shape(src.shapes))
    op.check_dtypes(src.dtype, dtype)
    require_allocatable(shape, dtype, "the result")
    if out is None:
        return Batch(op, inputs, None, View.dense(shape, dtype))
    require_fit(out.views[0], shape, dtype, "out")
    return Batch(op, inputs, out, out.views[0])


def _as_batch(operands: Operands) -> Batch:
    op, inputs, out, _, dst, needs_gradient = operands
    assert isinstance(op, PadStack)
    return Batch(op, as_ragged(inputs, needs_gradient), out, dst)


def _as_operands(batch: Batch) -> Operands:
    """For choosing a route. The result's view stands for the inputs', which it bounds."""
    op, (arrays, _, needs_gradient), out, dst = batch
    return Operands(op, arrays._replace(views=(dst,)), out, [], dst, needs_gradient)


def _is_generated(batch: Batch) -> bool:
    dst = batch.dst.dtype
    return all(s.dtype == dst or Conversion(s.dtype, dst).is_generated for s in batch.inputs.lists)


def _run(request: Request, given: Arguments, batch: Batch, executable: Executable) -> Any:
    run_it = partial(run_batch, batch, executable)
    if batch.inputs.needs_gradient:
        return request.library.with_gradient(batch.op, given.x, run_it)
    result = run_it()
    return result if given.out is None else given.out


def _through_library(request: Request, given: Arguments) -> Any:
    """The library's own operations, or else NumPy on one box of the result at a time."""
    if (result := try_eager(request, request.op, given)) is not None:
        return result
    op, inputs, out, _, dst, needs_gradient = check(request, request.op, given)
    run_it = partial(run, build(op, inputs.views, dst, inputs.device, generate=False), inputs, out)
    result = request.library.with_gradient(op, given.x, run_it) if needs_gradient else run_it()
    return result if given.out is None else given.out


def _offer(
    request: Request, given: Arguments, batch: Batch, executable: Executable, gain: int
) -> None:
    if (own := records.with_own_values(given, request.library, request.op)) is None:
        return
    words = native.spell(own) if is_constant_dtype(given.dtype) else None
    # Another thread may have changed an array in place since the table was written.
    again = words and _checked_in_bulk(request, given)
    if not words or not again or native.spell(own) != words:
        return
    if (again.inputs[1:], again.dst) != (batch.inputs[1:], batch.dst):
        return
    plan = _plan(request, batch.inputs, batch.dst, executable)
    charge(1 + len(given.x) // 2)
    addresses = again.out.addresses[0] if again.out else 0, *again.inputs.arrays.addresses
    call = records.Offer(own, words, request.library, plan, addresses)
    records.offer(call, gain, batch.inputs.needs_gradient)


def _plan(request: Request, inputs: RaggedInputs, dst: View, executable: Executable) -> Plan:
    arrays = describe_list(tuple(map(request.library.detached, inputs.arrays.items)), "arrays")
    lows, highs = zip(*[view.member().span() for view in arrays.views], strict=True)
    low, high = dst.span()
    reach = low - max(highs), high - min(lows)
    return Plan(request.op, arrays.views, dst, arrays.device, executable, True, (), *reach)
