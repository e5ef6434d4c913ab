"""Checks the `out` of an operation that gives several arrays, and runs its plan."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

from restride._arrays.describe import join
from restride._arrays.libraries import library_of
from restride._ir.operands import Arrays
from restride._ir.overlap import overlaps_itself, share_bytes
from restride._ir.view import View
from restride._ops.parts import PartsOperation
from restride._ops.transpose import Copy
from restride._support.arguments import shown
from restride._support.errors import mismatch

from .out import describe_out, meets
from .plan import Plan, plan_for, require_fit

# Arrays that interleave unevenly are compared in pairs. After this many, they are refused.
_MAX_PAIRS = 100_000


def members(runs: Sequence[View]) -> Iterator[View]:
    for run in runs:
        yield from [run.member()] * run.array_count


def describe_parts(out: Any, wanted: Sequence[View], inputs: Arrays) -> Arrays:
    """Checks that `out` has an array for each part of `wanted`, and that all are apart."""
    count = sum([run.array_count for run in wanted])
    if type(out) not in (list, tuple):
        raise mismatch(
            "out", f"of type {type(out).__name__}", f"a list or a tuple of {count} arrays"
        )
    if len(out := tuple(out)) != count:
        raise mismatch("the length of out", len(out), count)
    parts = [describe_out(item, inputs.device) for item in out]
    for at, (part, view) in enumerate(zip(parts, members(wanted), strict=True)):
        require_fit(part.views[0], view.shape, view.dtype, f"out[{at}]")
    if _overlap([part for part in parts if part.views[0].nbytes]):
        shapes = shown([part.views[0].shape for part in parts])
        raise mismatch("out", f"arrays of shapes {shapes} that overlap", "ones that are apart")
    return join(parts, "out") if parts else inputs._replace(items=(), addresses=(), views=())


def _overlap(parts: Sequence[Arrays]) -> bool:
    placed = sorted(
        [(part.addresses[0] + part.views[0].span()[0], part.views[0]) for part in parts],
        key=lambda pair: pair[0],
    )
    pitches = {second[0] - first[0] for first, second in pairwise(placed)}
    if len(pitches) == 1 and len({view for _, view in placed}) == 1:
        view = placed[0][1]  # They are the layers of one view, such as the columns of a matrix.
        return overlaps_itself(
            View((len(placed), *view.shape), (*pitches, *view.strides), view.dtype)
        )
    pairs = 0
    for at, (start, view) in enumerate(placed):
        offset, nbytes = view.room()
        for later in range(at + 1, len(placed)):
            other_start, other = placed[later]
            if other_start >= start + nbytes:
                break
            pairs += 1
            distance = other_start + other.room()[0] - start - offset
            if pairs > _MAX_PAIRS or share_bytes(view, other, distance):
                return True
    return False


def run_into_parts(plan: Plan, inputs: Arrays, out: Arrays | None) -> tuple[Any, ...]:
    """Gives the parts, which are new arrays if there is no `out`."""
    library = inputs.library
    if out is None:
        return tuple([library.deliver(part, inputs) for part in _run_into_new(plan, inputs)])
    parts = [
        out._replace(items=(item,), addresses=(address,), views=(view,))
        for item, address, view in zip(out.items, out.addresses, members(out.views), strict=True)
    ]
    for item in out.items:
        library_of(item).written(item)
    if not any(meets(inputs, part) for part in parts):
        _run(plan, parts, inputs)
        return tuple(out.items)
    assert isinstance(plan.op, PartsOperation)
    device, generate = plan.device, plan.is_generated
    into_new = plan_for(plan.op.into(None), plan.sources, plan.dst, device, generate=generate)
    for part, temporary in zip(parts, _run_into_new(into_new, inputs), strict=True):
        copy = plan_for(Copy(), temporary.views, part.views[0], device, generate=generate)
        copy.executable.run(part, temporary)
    return tuple(out.items)


def _run_into_new(plan: Plan, inputs: Arrays) -> list[Arrays]:
    assert isinstance(plan.op, PartsOperation)
    views = members(plan.op.parts(plan.sources[0].shape, plan.dst.dtype))
    parts = [inputs.library.allocate(view, inputs) for view in views]
    _run(plan, parts, inputs)
    return parts


def _run(plan: Plan, parts: Sequence[Arrays], inputs: Arrays) -> None:
    filled = next((part for part in parts if 0 not in part.views[0].shape), None)
    if filled is not None:
        # Code may depend on how the first address is aligned, so an empty part must not supply it.
        addresses = [(filled if 0 in p.views[0].shape else p).addresses[0] for p in parts]
        items = [part.items[0] for part in parts]
        plan.executable.run(filled._replace(items=items, addresses=addresses), inputs)
