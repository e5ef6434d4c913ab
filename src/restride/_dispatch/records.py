"""Makes the native entry's records, and finishes the calls that it hands back to Python.

A parameter is known to the entry in one of two ways. A number or a small NumPy array is among the
words, so the record keeps a copy. A tensor, or an array of indices, is *read in place*: its layout
is among the words, and its address is taken from each call.
"""

from array import array
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from restride._arrays.describe import readable
from restride._arrays.library import Library, as_items
from restride._arrays.numpy.library import NUMPY
from restride._arrays.numpy.memory import ALIGNED_OUTPUT, LINE, POOLED_OUTPUT
from restride._ir.operands import Arrays
from restride._ir.view import View, dense_strides
from restride._ops.namespace import DeclinedError
from restride._ops.operation import Arguments, Operation
from restride._support.budget import Budget, NotAtHandError, within
from restride._support.errors import Naming
from restride._support.narrow_types import numpy_dtype

from . import native
from .look import Signature, signature_of
from .mode import get_jit
from .native import code
from .parameters import describe_parameters
from .plan import Plan
from .request import is_constant_dtype
from .run import run
from .snapshots import arguments_for, snapshot
from .state import STATE, Layout

# Loading the entry pays once Python has found plans for this many arrays; compiling it, for this
# many.
_ARRAYS_TO_LOAD, _ARRAYS_TO_COMPILE = 200, 50_000
# A call that the entry keeps missing is offered to it once in this many runs. Some can never hit,
# as when a scale changes each time.
_OFFER_PERIOD = 31


class Offer(NamedTuple):
    """A call that has passed its checks. Its arrays were the same before and after `words`."""

    given: Arguments
    words: bytes
    library: Library
    plan: Plan
    addresses: Sequence[int]  # The output's comes first, and is 0 for a new result.
    parameters: Sequence[Arrays] = ()  # Of `with_own_values`, since the record keeps them.


def offer_when_due(
    layout: Layout, library: Library, signature: Signature, given: Arguments, op: Operation
) -> None:
    """Has the native entry serve this call from now on. `op` is the request's, and not bound."""
    STATE.arrays_found += len(signature.items)
    if layout.runs < layout.next_offer or not native.serves(library) or layout.plan is None:
        return
    layout.next_offer = layout.runs + min(layout.runs // 2 + 1, _OFFER_PERIOD)
    if not native.is_loaded(library):
        _load_if_paid(library)
    if not is_constant_dtype(given.dtype) or native.spell(given) is None:
        return
    own, plan = with_own_values(given, library, op), layout.plan
    if own is None or (words := native.spell(own)) is None:
        return
    # Another thread may have changed an array's layout in place since the plan was found.
    bound = op.bind(own.parameters) if own.parameters else op
    parameters = signature.parameters and describe_parameters(bound, plan.device)
    again = signature_of(signature.key[0], bound, library, given.x, given.out, parameters)
    if again and again.key == signature.key and native.spell(own) == words:
        call = Offer(own, words, library, plan, (again.out_address, *again.addresses), parameters)
        with suppress(NotAtHandError):
            within(_budget(), offer, call, layout.needs_gradient)


def _load_if_paid(library: Library) -> None:
    mode = get_jit()
    if mode == "always" or (mode == "auto" and STATE.arrays_found >= _ARRAYS_TO_LOAD):
        with suppress(NotAtHandError):
            within(_budget(), native.load, library)


def _budget() -> Budget:
    return Budget(may_compile=get_jit() == "always" or STATE.arrays_found >= _ARRAYS_TO_COMPILE)


def with_own_values(given: Arguments, library: Library, op: Operation) -> Arguments | None:
    """The call with snapshots of the values among its words. None if it no longer asks for `op`."""
    if (arguments := arguments_for(op, given.arguments)) is None:
        return None
    in_place = _types_read_in_place(given, library)
    values = [value if type(value) in in_place else snapshot(value) for value in given.parameters]
    return given._replace(arguments=arguments, parameters=tuple(values))


def _types_read_in_place(given: Arguments, library: Library) -> tuple[type, ...]:
    if (access := library.tensor_access) is not None:
        return access.tensor, access.parameter
    return (np.ndarray,) if given.parameters and given.kind.has_index_array else ()


def offer(call: Offer, needs_gradient: bool) -> None:
    """Makes the record with which the entry will run the plan for a call that has these words."""
    given, words, library, plan, _, parameters = call
    places = _places_of(call)
    if places is None or (places and _reads_values(call, places)):
        return
    kept = [own._replace(items=()) if at in places else own for at, own in enumerate(parameters)]
    fields = None if needs_gradient else _inline_fields(call, kept, places)
    if fields is None:
        finish = partial(_finish_with_gradient if needs_gradient else _finish, library, plan)
        bound = partial(_finish_in_place, finish, kept, places) if places else partial(finish, kept)
        fields = {"finish": bound}
    _keep(given, code("context").Record(words, **fields), (plan, kept))


def _places_of(call: Offer) -> dict[int, int] | None:
    """For each of the plan's parameters that is read in place, its position among the caller's.

    They are in the caller's order. None if the plan reads a converted copy of one, or if one array
    is given twice, which hides which is which.
    """
    types, places = _types_read_in_place(call.given, call.library), {}
    for position, value in enumerate(call.given.parameters):
        if type(value) in types:
            slots = [slot for slot, own in enumerate(call.parameters) if own.items[0] is value]
            if len(slots) != 1:
                return None
            places[slots[0]] = position
    return places


def _reads_values(call: Offer, places: dict[int, int]) -> bool:
    """Whether each call must check the values of a parameter that is read in place."""
    given = call.given

    def read(value: Any) -> Any:
        if any(value is given.parameters[position] for position in places.values()):
            raise DeclinedError
        return readable(value)

    op = given.kind(*given.arguments).bind(given.parameters)
    try:
        op.check_values(call.plan.dst.dtype.type.__name__, read)
    except DeclinedError:
        return True
    return False


def _keep(given: Arguments, record: Any, used: object) -> None:
    # The words hold the addresses of these objects, which no other object may then be given.
    values = given.arguments, given.parameters, given.x, given.out
    named = given.kind, given.dtype, _dtypes_in(values)
    STATE.charge(1 + len(record.words) // 1024)
    entry, records = code("context"), STATE.records
    place = entry.place_of(record.words, len(records))
    records[place : place + 2] = (entry.pack(record), record, used, named), records[place]


def _dtypes_in(value: Any) -> dict[int, Any]:
    if isinstance(value, np.ndarray):
        return {id(value.dtype): value.dtype}
    parts = value.values() if type(value) is dict else value if type(value) in (list, tuple) else ()
    return {place: dtype for part in parts for place, dtype in _dtypes_in(part).items()}


def _inline_fields(
    call: Offer, parameters: Sequence[Arrays], places: dict[int, int]
) -> dict[str, Any] | None:
    """None unless the entry can do all of the call by itself."""
    given, _, library, plan, addresses, _ = call
    dst = plan.dst
    if plan.op.gives_list:
        return None
    if library is not NUMPY:
        allocation = {"allocate": library.allocator_for(dst, plan.device)}
    elif given.out is None and (dst.room() != (0, dst.nbytes) or dst.nbytes >= POOLED_OUTPUT):
        return None
    else:
        allocation = _numpy_result(dst)
    inline = plan.executable.inline_call(
        Arrays((), addresses[:1], (dst,), plan.device, library),
        Arrays((), addresses[1:], plan.sources, plan.device, library),
        *parameters,
    )
    if inline is None:
        return None
    numbers = {slot: number for number, slot in enumerate(places)}
    sources = [numbers.get(slot, own.addresses[0]) for slot, own in enumerate(parameters)]
    (dst_low, dst_high), reaches = dst.span(), [plan.nearest, plan.farthest]
    for slot in places:
        low, high = parameters[slot].views[0].span()
        reaches += dst_low - high, dst_high - low
    return {
        **inline._asdict(),
        **allocation,
        "parameters": array("q", sources).tobytes(),
        "reaches": array("q", reaches).tobytes(),
    }


def _numpy_result(dst: View) -> dict[str, Any]:
    is_c_order = dst.strides == dense_strides(dst.shape, dst.dtype.itemsize)
    return {
        "dtype": numpy_dtype(dst.dtype),
        "shape": array("q", dst.shape).tobytes(),
        "strides": None if is_c_order else array("q", dst.strides).tobytes(),
        "aligned_bytes": dst.nbytes + LINE if dst.nbytes >= ALIGNED_OUTPUT else 0,
    }


def _finish(
    library: Library,
    plan: Plan,
    parameters: Sequence[Arrays],
    addresses: "bytes | array[int]",
    x: Any,
    out: Any,
    given: Sequence[Any],
) -> Any:
    """Runs a plan that has no inline call. The output's address comes first."""
    words = array("q", addresses)
    inputs = Arrays(as_items(x), words[1:], plan.sources, plan.device, library)
    into = None if out is None else Arrays((out,), words[:1], (plan.dst,), plan.device, library)
    try:
        return run(plan, inputs, into, parameters)
    except Exception:
        with Naming(plan.op.name):
            raise


def _finish_with_gradient(
    library: Library, plan: Plan, parameters: Sequence[Arrays], addresses: bytes, x: Any, *rest: Any
) -> Any:
    op = plan.op.with_parameters([parameter.items[0] for parameter in parameters])
    return library.with_gradient(
        op, x, partial(_finish, library, plan, parameters, addresses, x, *rest)
    )


def _finish_in_place(
    finish: Callable[..., Any],
    kept: Sequence[Arrays],
    places: dict[int, int],
    addresses: bytes,
    x: Any,
    out: Any,
    given: Sequence[Any],
) -> Any:
    """The last addresses are those of the parameters that are read in place."""
    words, parameters = array("q", addresses), list(kept)
    for slot, position in reversed(places.items()):
        parameters[slot] = Arrays((given[position],), (words.pop(),), *kept[slot][2:])
    return finish(parameters, words, x, out, given)
