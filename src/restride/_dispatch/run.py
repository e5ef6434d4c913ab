"""Runs a plan: into a new array, or into a caller's `out`."""

from collections.abc import Sequence
from typing import Any

from restride._arrays.describe import describe
from restride._ir.operands import Arrays
from restride._ir.view import NDArray, Room, View
from restride._ops.operation import Operation
from restride._ops.transpose import Copy
from restride._support.arguments import as_dtype

from .out import describe_out, meets, overlaps
from .parts import run_into_parts
from .plan import Plan, infer, plan_for

# Below this, NumPy finishes a move before a compiler has started.
_MIN_GENERATED_BYTES = 32 << 10


def run(
    plan: Plan,
    inputs: Arrays,
    out: Arrays | None,
    parameters: Sequence[Arrays] = (),
    room: Room | None = None,
) -> Any:
    """Gives the result, which is a new array if there is no `out`."""
    library = inputs.library
    if plan.op.gives_list:
        return run_into_parts(plan, inputs, out)
    if out is None:
        result = library.allocate(plan.dst, inputs, room)
        plan.executable.run_into_new(result, inputs, *parameters)
        return library.deliver(result, inputs)
    if overlaps(plan, inputs, out) or (parameters and any(meets(p, out) for p in parameters)):
        plan, inputs, parameters = _through_temporary(plan, inputs, parameters)
    out.library.written(out.items[0])
    plan.executable.run(out, inputs, *parameters)
    return out.items[0]


def _through_temporary(
    plan: Plan, inputs: Arrays, parameters: Sequence[Arrays]
) -> tuple[Plan, Arrays, tuple[()]]:
    """Writes the result to a new array, and gives the run that copies it to the plan's output."""
    dense, generate = View.dense(plan.dst.shape, plan.dst.dtype), plan.is_generated
    temporary = inputs.library.allocate(dense, inputs)
    into_it = plan_for(plan.op, plan.sources, dense, plan.device, generate=generate)
    into_it.executable.run_into_new(temporary, inputs, *parameters)
    return plan_for(Copy(), (dense,), plan.dst, plan.device, generate=generate), temporary, ()


def run_now(
    op: Operation, x: Any, out: Any = None, dtype: Any = None, *, jit: bool = True
) -> NDArray:
    """One part of a larger job on the host, which has already paid for generating code."""
    inputs, into = describe(x, "x"), None if out is None else describe_out(out, "cpu")
    dtype = None if dtype is None else as_dtype(dtype)
    dst = infer(op, inputs.views, into and into.views[0], "out", dtype)
    generate = jit and dst.nbytes >= _MIN_GENERATED_BYTES
    result: NDArray = run(plan_for(op, inputs.views, dst, "cpu", generate=generate), inputs, into)
    return result
