"""Runs a plan: into new arrays, or into a caller's `out`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from restride._arrays.describe import describe
from restride._arrays.libraries import library_of
from restride._ir.operands import Arrays, Executable
from restride._ir.view import NDArray, Room, Shape, View, members
from restride._ops.operation import Operation
from restride._ops.parts import PartsOperation
from restride._ops.transpose import Copy
from restride._support.arguments import as_dtype
from restride._support.budget import UNLIMITED, within
from restride._support.narrow_types import RAW_TYPES

from .out import describe_out, meets, overlaps
from .plan import Plan, build, infer
from .state import STATE

# Below this, NumPy finishes a move before it could be planned.
_MIN_GENERATED_BYTES = 32 << 10


def run(
    plan: Plan,
    inputs: Arrays,
    out: Arrays | None,
    parameters: Sequence[Arrays] = (),
    room: Room | None = None,
) -> Any:
    """Gives the result, which is new if there is no `out`."""
    library = inputs.library
    if plan.op.gives_list:
        return _run_into_parts(plan, inputs, out)
    if out is None:
        result = library.allocate(plan.dst, inputs, room)
        plan.executable.run_into_new(result, inputs, *parameters)
        return library.deliver(result, inputs)
    out.library.written(out.items[0])
    if overlaps(plan, inputs, out) or (parameters and any(meets(p, out) for p in parameters)):
        dense = View.dense(plan.dst.shape, plan.dst.dtype)
        temporary = library.allocate(dense, inputs)
        _like(plan, plan.op, plan.sources, dense).run_into_new(temporary, inputs, *parameters)
        _copy(plan, [temporary], [out])
    else:
        plan.executable.run(out, inputs, *parameters)
    return out.items[0]


def _like(plan: Plan, op: Operation, sources: tuple[View, ...], dst: View) -> Executable:
    """The executable of other work, on the device and the route of `plan`."""
    return plan_for(op, sources, dst, plan.device, generate=plan.is_generated).executable


def _copy(plan: Plan, temporaries: Sequence[Arrays], outputs: Sequence[Arrays]) -> None:
    """It cannot be given up halfway, as an output that overlaps an input would then be spoilt."""
    for temporary, out in zip(temporaries, outputs, strict=True):
        copy = within(UNLIMITED, _like, plan, Copy(), temporary.views, out.views[0])
        within(UNLIMITED, copy.run, out, temporary)


def _run_into_parts(plan: Plan, inputs: Arrays, out: Arrays | None) -> tuple[Any, ...]:
    op, library = plan.op, inputs.library
    assert isinstance(op, PartsOperation)

    def in_new_parts(executable: Executable) -> list[Arrays]:
        views = members(op.into(None).parts(plan.sources[0].shape, plan.dst.dtype))
        return _written(executable, [library.allocate(view, inputs) for view in views], inputs)

    if out is None:
        return tuple([library.deliver(part, inputs) for part in in_new_parts(plan.executable)])
    parts = [
        out._replace(items=(item,), addresses=(address,), views=(view,))
        for item, address, view in zip(out.items, out.addresses, members(out.views), strict=True)
    ]
    for item in out.items:
        library_of(item).written(item)
    if any(meets(inputs, part) for part in parts):
        _copy(plan, in_new_parts(_like(plan, op.into(None), plan.sources, plan.dst)), parts)
    else:
        _written(plan.executable, parts, inputs)
    return tuple(out.items)


def _written(executable: Executable, parts: list[Arrays], inputs: Arrays) -> list[Arrays]:
    filled = next((part for part in parts if 0 not in part.views[0].shape), None)
    if filled is not None:
        # Code may depend on how the first address is aligned, so an empty part must not supply it.
        addresses = [(filled if 0 in p.views[0].shape else p).addresses[0] for p in parts]
        items = [part.items[0] for part in parts]
        executable.run(filled._replace(items=items, addresses=addresses), inputs)
    return parts


def plan_for(
    op: Operation,
    sources: tuple[View, ...],
    dst: View,
    device: str,
    *,
    generate: bool = True,
    window: tuple[range, ...] | None = None,
) -> Plan:
    """`build`, remembered. It is for callers that have chosen the route themselves."""
    key = (op.key(), sources, dst, device, generate, window)
    if (plan := STATE.plans.get(key)) is None:
        plan = build(op, sources, dst, device, generate=generate, window=window)
        STATE.remember(STATE.plans, key, plan, plan.weight)
    return plan


def run_now(
    op: Operation,
    x: NDArray,
    out: NDArray | None = None,
    dtype: Any = None,
    parameters: Sequence[NDArray | int | None] = (),
    *,
    jit: bool = True,
) -> NDArray:
    """One part of a larger job on the host, which is worth compiling for.

    An array with the `raw_dtype` of a narrow float counts as that float.
    """
    inputs = _narrow(describe(x, "x"))
    into = None if out is None else _narrow(describe_out(out, "cpu"))
    given = []
    if parameters:
        op = op.bind(parameters)
        values = [np.float32(v) if type(v) is int else v for v in op.parameters().values()]
        given = [_narrow(describe(value, "a parameter")) for value in values]
        op = op.with_parameters([parameter.views[0] for parameter in given])
    dtype = None if dtype is None else as_dtype(dtype)
    dst = infer(op, inputs.views, into and into.views[0], "out", dtype)
    generate = jit and max(dst.nbytes, inputs.views[0].nbytes) >= _MIN_GENERATED_BYTES
    plan = plan_for(op, inputs.views, dst, "cpu", generate=generate)
    result: NDArray = run(plan, inputs, into, given)
    return result


def _narrow(array: Arrays) -> Arrays:
    view = array.views[0]
    narrow: Any = RAW_TYPES.get(view.dtype)
    return array if narrow is None else array._replace(views=(view._replace(dtype=narrow),))


def run_window_now(
    op: Operation,
    shape: Shape,
    part: NDArray,
    reached: Sequence[range],
    out: NDArray,
    window: Sequence[range],
    *,
    jit: bool = True,
) -> None:
    """Writes to `out` one window of the result for an input of `shape`, which need not exist.

    `part` is the box `reached` of that input, and must hold every element that the window reads.
    """
    inputs = _as_whole(describe(part, "x"), reached, shape)
    into = _as_whole(describe_out(out, "cpu"), window, op.result_shape(inputs.views))
    generate = jit and part.nbytes >= _MIN_GENERATED_BYTES
    plan = build(op, inputs.views, into.views[0], "cpu", generate=generate, window=window)
    plan.executable.run(into, inputs)


def _as_whole(part: Arrays, box: Sequence[range], shape: Shape) -> Arrays:
    """Describes an array of `shape` whose `box` lies in `part`. The rest must not be touched."""
    (view,), (address,) = part.views, part.addresses
    before = sum([side.start * stride for side, stride in zip(box, view.strides, strict=True)])
    return part._replace(addresses=(address - before,), views=(view._replace(shape=shape),))
