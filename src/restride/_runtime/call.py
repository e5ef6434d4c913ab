"""One call of a public function: find its recipe, get an output, run."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from restride._arrays.describe import describe, join
from restride._core.arguments import as_dtype
from restride._core.errors import mismatch
from restride._core.operands import Arrays
from restride._core.overlap import has_gaps, share_bytes
from restride._core.view import View, dense_strides
from restride._ops.operation import Operation
from restride._ops.transpose import Copy

from .recipe import Recipe, build, infer
from .recipe_cache import RECIPES
from .references import move_references

IS_CHECKING = ContextVar("is_checking", default=False)


@contextmanager
def checking_only() -> Iterator[None]:
    """Within this, a call raises its errors and does nothing else."""
    token = IS_CHECKING.set(True)
    try:
        yield
    finally:
        IS_CHECKING.reset(token)


def call(
    op: Operation,
    inputs: Arrays,
    out: Any = None,
    dtype: Any = None,
    parameters: Sequence[Arrays] = (),
    on_reuse: Callable[[Recipe], None] | None = None,
) -> Any:
    """`on_reuse` gets the recipe if an earlier call has had it too."""
    target = None if out is None else describe_target(out, inputs.device)
    dst = None if target is None else target.views[0]
    dtype = None if dtype is None else as_dtype(dtype)
    if IS_CHECKING.get():
        infer(op, inputs.views, dst, "out", dtype)
        return ()
    key = (op.key(), inputs.views, dst, dtype is None or (dtype,), inputs.device)
    recipe = RECIPES.get(key)
    if recipe is None:
        dst = infer(op, inputs.views, dst, "out", dtype)
        if dst.dtype.hasobject:
            result = move_references(op, inputs, dst, call)
            if target is not None:
                target.items[0][...] = result
                return out
            return result.copy("F") if op.in_fortran_order else result
        if op.in_fortran_order and target is None:
            dst = dst._replace(strides=dense_strides(dst.shape[::-1], dst.dtype.itemsize)[::-1])
        views = [parameter.views[0] for parameter in parameters]
        recipe = build(op, inputs.views, dst, inputs.device, views, allow_numpy=True)
        RECIPES.put(key, recipe)
    elif on_reuse:
        on_reuse(recipe._replace(dst=_like_inputs(recipe.dst, inputs)))
    result = run(op, recipe, inputs, target, parameters)
    return result if out is None else out


def describe_target(out: Any, device: str) -> Arrays:
    target = describe(out, "out", True)
    if target.device != device:
        raise mismatch("the device of out", target.device, device)
    dtype = target.views[0].dtype
    if dtype.names and not dtype.hasobject and has_gaps(dtype):
        given = "a record array with gaps between its fields"
        raise mismatch("out", given, "packed fields, as the gaps may hold other data")
    return target


def run(
    op: Operation,
    recipe: Recipe,
    inputs: Arrays,
    target: Arrays | None,
    parameters: Sequence[Arrays] = (),
) -> Any:
    """Runs a recipe, into a new array if there is no target, and gives that array."""
    if target is None:
        dst = _like_inputs(recipe.dst, inputs)
        if op.gives_list:
            return _run_into_list(recipe, inputs, dst)
        return run_into_new(recipe, inputs, inputs.library.allocate(dst, inputs), parameters)
    if overlaps(recipe, inputs, target) or (
        parameters and any(meets(p, target) for p in parameters)
    ):
        apart = call(op, inputs, None, recipe.dst.dtype, parameters)
        return call(Copy(), describe(apart, "x"), target.items[0])
    target.library.written(target.items[0])
    recipe.program.run(target, inputs, *parameters)
    return target.items[0]


def _like_inputs(dst: View, inputs: Arrays) -> View:
    """Equal dtypes may differ in their metadata."""
    dtype = inputs.views[0].dtype
    return dst._replace(dtype=dtype) if dst.dtype is not dtype and dst.dtype == dtype else dst


def run_into_new(
    recipe: Recipe, inputs: Arrays, result: Arrays, parameters: Sequence[Arrays] = ()
) -> Any:
    recipe.program.run(result, inputs, *parameters)
    return inputs.library.deliver(result, inputs)


def _run_into_list(recipe: Recipe, inputs: Arrays, dst: View) -> tuple[Any, ...]:
    member = dst.member()
    results = [inputs.library.allocate(member, inputs) for _ in range(dst.shape[0])]
    if results:
        recipe.program.run(join(results, "the result"), inputs)
    return tuple([inputs.library.deliver(result, inputs) for result in results])


def meets(given: Arrays, target: Arrays) -> bool:
    distance = given.addresses[0] - target.addresses[0]
    views = target.views[0], given.views[0]
    near = abs(distance) < sum(view.room()[1] for view in views)
    return given.device == target.device and near and share_bytes(*views, distance)


def overlaps(recipe: Recipe, inputs: Arrays, target: Arrays) -> bool:
    start, addresses = target.addresses[0], inputs.addresses
    after = start + recipe.dst_span[0] - recipe.src_span[1]
    before = start + recipe.dst_span[1] - recipe.src_span[0]
    if len(addresses) == 1 and not after < addresses[0] < before:
        return False
    if len(addresses) < 100:
        near = [at for at, address in enumerate(addresses) if after < address < before]
    else:
        table = np.asarray(addresses)
        near = np.flatnonzero((after < table) & (table < before)).tolist()
    if not near:
        return False
    members: list[View] = []
    for run_of_inputs in inputs.views:
        members += [run_of_inputs.member()] * run_of_inputs.array_count
    return any(share_bytes(recipe.dst, members[at], addresses[at] - start) for at in near)
