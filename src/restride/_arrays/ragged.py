"""Describes a list of arrays of different shapes, without a `View` for each."""

from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from restride._ir.operands import Arrays
from restride._ir.ragged import RaggedList


class RaggedInputs(NamedTuple):
    arrays: Arrays  # Its `views` may be left empty.
    lists: Sequence[RaggedList]  # One for each stretch of inputs that share a dtype.
    needs_gradient: bool = False


def as_ragged(arrays: Arrays, needs_gradient: bool) -> RaggedInputs:
    """For a list that has been described array by array."""
    members = [view for run in arrays.views for view in [run.member()] * run.array_count]
    lists, first = [], 0
    for dtype, group in groupby(members, attrgetter("dtype")):
        shapes, strides, _, _ = zip(*group, strict=True)
        lists.append(RaggedList(shapes, strides, 1, dtype, first))
        first += len(shapes)
    return RaggedInputs(arrays, lists, needs_gradient)
