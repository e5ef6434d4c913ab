"""A caller's `out`: whether it can be written, and whether it overlaps what is read."""

from typing import Any

import numpy as np

from restride._arrays.describe import describe
from restride._ir.operands import Arrays
from restride._ir.overlap import has_gaps, share_bytes
from restride._ir.view import members
from restride._support.errors import mismatch

from .plan import Plan

# From this many arrays up, NumPy compares their addresses sooner than Python does.
_LONG_LIST = 48


def describe_out(out: Any, device: str) -> Arrays:
    into = describe(out, "out", True)
    if into.device != device:
        raise mismatch("the device of out", into.device, device)
    dtype = into.views[0].dtype
    if dtype.names and not dtype.hasobject and has_gaps(dtype):
        given = "a record array with gaps between its fields"
        raise mismatch("out", given, "packed fields, as the gaps may hold other data")
    return into


def meets(given: Arrays, into: Arrays) -> bool:
    """Whether one array, such as a parameter, shares bytes with the output."""
    if given.device != into.device:
        return False
    distance, dst, src = given.addresses[0] - into.addresses[0], into.views[0], given.views[0]
    (dst_low, dst_high), (low, high) = dst.span(), src.span()
    return dst_low - high < distance < dst_high - low and share_bytes(dst, src, distance)


def overlaps(plan: Plan, inputs: Arrays, into: Arrays) -> bool:
    """Whether any of a plan's inputs shares bytes with the output."""
    start, addresses = into.addresses[0], inputs.addresses
    after, before = start + plan.nearest, start + plan.farthest
    if len(addresses) == 1 and not after < addresses[0] < before:
        return False
    if len(addresses) < _LONG_LIST:
        near = [at for at, address in enumerate(addresses) if after < address < before]
    else:
        table = np.asarray(addresses)
        near = np.flatnonzero((after < table) & (table < before)).tolist()
    if not near:
        return False
    layouts = members(inputs.views)
    return any(share_bytes(plan.dst, layouts[at], addresses[at] - start) for at in near)
