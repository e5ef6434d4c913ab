"""Finds what is known of a call's layout, as cheaply as it can. It changes nothing."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from restride._arrays.describe import plain_arguments
from restride._arrays.libraries import library_of
from restride._arrays.library import Library, as_items
from restride._ir.operands import Arrays
from restride._ops.operation import Arguments, Operation

from .check import Operands, check, layout_key
from .classes import ArrayLayout, class_key
from .mode import get_jit
from .parameters import recognize_parameters
from .state import Dispatcher, Layout, Request


class Signature(NamedTuple):
    """A key that says all about a call's arrays that a plan depends on, and their addresses."""

    # The request, and the layouts of the inputs, of `out` and of the parameters.
    key: tuple[Hashable, tuple[ArrayLayout, ...], ArrayLayout | None, Hashable]
    items: Sequence[Any]
    addresses: Sequence[int]
    out_address: int
    parameters: Sequence[Arrays]


class Sighting(NamedTuple):
    request: Request
    given: Arguments
    op: Operation  # With the call's parameters.
    size: int
    array_count: int
    layout: Layout
    is_repeat: bool = False
    is_followed: bool = False
    key: Hashable = None  # Of the layout, if that has yet to be remembered.
    class_key: Hashable = None
    signature: Signature | None = None
    operands: Operands | None = None  # Unusual arrays have no signature, and are checked in full.


def look(request: Request, given: Arguments, size: int, state: Dispatcher) -> Sighting:
    library, operands = request.library, None
    layout: Layout | None
    if given.parameters and (op := _better_by_line(request, given, size)):
        layout = Layout(library.device_of(given.x))
        layout.obstacle = "line is better"
        return Sighting(request, given, op, size, 1, layout)
    op, signature = _recognized(request, given)
    if signature and (layout := state.layouts.get(signature.key)):
        count = len(signature.items)
        return Sighting(request, given, op, size, count, layout, True, signature=signature)
    if signature is None:
        given = plain_arguments(given, library)
    items = as_items(given.x)
    if library.is_followed((*items, *given.parameters)):
        given = plain_arguments(given, library)
        return Sighting(request, given, op, size, len(items), Layout(""), is_followed=True)
    if signature is None:
        op, signature = _recognized(request, given)
    if signature is None:
        operands = check(request, op := request.op.bind(given.parameters), given)
        key, device = layout_key(request, operands), operands.inputs.device
    else:
        key, device = signature.key, library.device_of(given.x)
    if layout := state.layouts.get(key):
        fields: tuple[Any, ...] = layout, True, False, None, None
    else:
        layout, time = Layout(device), state.seen_once.get(hash(key))
        if time is not None:
            layout.line_time = time
        is_replayed = op.is_ragged or (device == "cpu" and op.is_replayable)
        in_class = signature and is_replayed and class_key(*signature.key[1:], op.is_ragged)
        fields = layout, time is not None, False, key, in_class or None
    return Sighting._make((request, given, op, size, len(items), *fields, signature, operands))


def checked(call: Sighting) -> Sighting:
    """The call with its operands. It raises all of the call's errors."""
    request, signature = call.request, call.signature
    if call.operands is None:
        given = plain_arguments(call.given, request.library)
        if (cheaper := call.op.for_checking()) is not call.op:
            check(request, cheaper, given)
        call = call._replace(given=given, operands=(operands := check(request, call.op, given)))
        now = signature_of(request, call.op, request.library, *given[2:4], operands.parameters)
        # Another thread may have changed an array in place. Then nothing must be remembered.
        if signature and (now is None or now.key != signature.key):
            layout = Layout(call.layout.device)
            call = call._replace(layout=layout, key=None, class_key=None, signature=None)
    assert call.operands is not None
    call.layout.needs_gradient = call.operands.needs_gradient
    return call


def _better_by_line(request: Request, given: Arguments, size: int) -> Operation | None:
    """The bound operation, if even describing its parameters would cost more than its line."""
    if (
        request.op.prefers_library(size)
        and request.namespace
        and (get_jit() != "always" or not size)
        and not request.library.is_followed((*as_items(given.x), *given.parameters))
    ):
        return request.op.bind(given.parameters)
    return None


def _recognized(request: Request, given: Arguments) -> tuple[Operation, Signature | None]:
    library, op = request.library, request.op
    if library.is_recording():
        return op, None
    parameters: Sequence[Arrays] = ()
    if given.parameters:
        try:
            op = op.bind(given.parameters)
            parameters = recognize_parameters(op, library, library.device_of(given.x))
        except Exception:
            return op, None
    return op, signature_of(request, op, library, given.x, given.out, parameters)


def signature_of(
    owner: object, op: Operation, library: Library, x: Any, out: Any, parameters: Sequence[Arrays]
) -> Signature | None:
    """None for unusual arrays."""
    # A tuple keeps the arrays alive, whatever another thread does to the caller's list.
    items = tuple(x) if type(x) in (list, tuple) else (x,)
    out_layout, out_address, read = None, 0, library.signature
    try:
        layouts, addresses = zip(*[read(item, False) for item in items], strict=True)
        if out is not None:
            out_layout, out_address = library_of(out).signature(out, True)  # type: ignore[misc]
    except Exception:
        return None
    # Parameters with neutral values are left out, so the same request may use different ones.
    named = (*op.parameters(), *[(p.views, p.device) for p in parameters]) if parameters else ()
    key = owner, layouts, out_layout, named
    return tuple.__new__(Signature, (key, items, addresses, out_address, parameters))
