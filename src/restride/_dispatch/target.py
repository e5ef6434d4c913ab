"""A caller's `out`: whether it can be written, and whether it overlaps what is read."""

from typing import Any

import numpy as np

from restride._arrays.describe import LONG_LIST, describe
from restride._ir.operands import Arrays
from restride._ir.overlap import has_gaps, share_bytes
from restride._ir.view import View
from restride._support.errors import mismatch

from .recipe import Recipe


def describe_target(out: Any, device: str) -> Arrays:
    target = describe(out, "out", True)
    if target.device != device:
        raise mismatch("the device of out", target.device, device)
    dtype = target.views[0].dtype
    if dtype.names and not dtype.hasobject and has_gaps(dtype):
        given = "a record array with gaps between its fields"
        raise mismatch("out", given, "packed fields, as the gaps may hold other data")
    return target


def meets(given: Arrays, target: Arrays) -> bool:
    """Whether one array, such as a parameter, shares bytes with the target."""
    distance = given.addresses[0] - target.addresses[0]
    views = target.views[0], given.views[0]
    near = abs(distance) < sum(view.room()[1] for view in views)
    return given.device == target.device and near and share_bytes(*views, distance)


def overlaps(recipe: Recipe, inputs: Arrays, target: Arrays) -> bool:
    """Whether any of a recipe's inputs does."""
    start, addresses = target.addresses[0], inputs.addresses
    after, before = start + recipe.nearest, start + recipe.farthest
    if len(addresses) == 1 and not after < addresses[0] < before:
        return False
    if len(addresses) < LONG_LIST:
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
