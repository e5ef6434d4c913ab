"""One call of a public function: find its recipe, get an output, run."""

from typing import Any

import numpy as np

from restride._arrays.describe import describe
from restride._core.errors import mismatch
from restride._core.operands import Arrays
from restride._core.overlap import has_gaps, share_bytes
from restride._core.view import View, dense_strides
from restride._ops.operation import Operation
from restride._ops.transpose import Copy

from .recipe import Recipe, build, count_of, infer, member_of
from .recipe_cache import RECIPES
from .references import move_references


def call(op: Operation, inputs: Arrays, out: Any = None, *, fortran: bool = False) -> Any:
    target = None if out is None else describe_target(out, inputs.device)
    dst = None if target is None else target.views[0]
    key = (op.key(), inputs.views, dst, fortran, inputs.device)
    recipe = RECIPES.get(key)
    if recipe is None:
        dst = infer(op, inputs.views, dst, "out")
        if fortran and target is None:
            dst = dst._replace(strides=dense_strides(dst.shape[::-1], dst.dtype.itemsize)[::-1])
        if dst.dtype.hasobject:
            result = move_references(op, inputs, dst, target, call)
            return result if out is None else out
        recipe = RECIPES.put(key, build(op, inputs.views, dst, inputs.device, allow_numpy=True))
    result = run(op, recipe, inputs, target)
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


def run(op: Operation, recipe: Recipe, inputs: Arrays, target: Arrays | None) -> Any:
    """Runs a recipe, into a new array if there is no target, and gives that array."""
    if target is None:
        # Equal dtypes share a recipe, but may differ in their metadata.
        dst, dtype = recipe.dst, inputs.views[0].dtype
        target = inputs.library.allocate(
            dst if dst.dtype is dtype else dst._replace(dtype=dtype), inputs
        )
    elif overlaps(recipe, inputs, target):
        return call(Copy(), describe(call(op, inputs), "x"), target.items[0])
    else:
        target.library.written(target.items[0])
    recipe.program.run(target, inputs)
    return target.items[0]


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
        members += [member_of(run_of_inputs)] * count_of(run_of_inputs)
    return any(share_bytes(recipe.dst, members[at], addresses[at] - start) for at in near)
