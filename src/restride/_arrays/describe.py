"""Finds each argument's library, and describes it as `Arrays`."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np

from restride._ir.operands import Arrays
from restride._ir.view import View
from restride._support.errors import NotAnArrayError, mismatch
from restride._support.lock import BUILD_LOCK

from .libraries import library_of
from .numpy import NUMPY

# From this many arrays up, a list is read by generated code.
LONG_LIST = 48


def describe(value: Any, name: str, output: bool = False) -> Arrays:
    kind: Any = type(value)
    return library_of(kind).describe(value, name, output)


def describe_one_or_list(value: Any, name: str) -> Arrays:
    """A sequence that holds any array is a list of inputs. Nested numbers are one array."""
    if isinstance(value, (list, tuple)) and any(
        getattr(item, "ndim", 0)
        or isinstance(item, np.ndarray)
        or library_of(item.__class__) is not NUMPY
        for item in value
    ):
        return describe_list(tuple(value), name)
    return describe(value, name)


def as_sequence(values: Any, name: str) -> tuple[Any, ...]:
    """The inputs in a list, or along the first axis of an array."""
    if isinstance(values, (str, bytes, memoryview)) or not isinstance(values, Sequence):
        values = describe(values, name).items[0]
        if not values.shape:
            raise NotAnArrayError(f"{name} has no axes, expected a sequence of arrays")
        # The ellipsis keeps NumPy from making scalars, which have no byte order.
        is_numpy = isinstance(values, np.ndarray)
        values = [values[at, ...] if is_numpy else values[at] for at in range(values.shape[0])]
    items = tuple(values)
    if not items:
        raise mismatch(name, "empty", "at least one array")
    return items


def describe_list(items: tuple[Any, ...], name: str, numbers: Sequence[int] = ()) -> Arrays:
    """`numbers` are the items' places in the caller's list, if some have been left out."""
    if len(items) >= LONG_LIST and type(items[0]) is np.ndarray and (plain := _scan(items)):
        return plain
    numbered = zip(numbers or range(len(items)), items, strict=True)
    return join([describe(item, f"{name}[{at}]") for at, item in numbered], name)


def join(members: Sequence[Arrays], name: str) -> Arrays:
    first = members[0]
    for at, member in enumerate(members):
        if member.device != first.device:
            raise mismatch(f"the device of {name}[{at}]", member.device, first.device)
    return Arrays(
        [member.items[0] for member in members],
        [member.addresses[0] for member in members],
        runs_of([(member.views[0], 1) for member in members]),
        first.device,
        first.library,
    )


def runs_of(counted: Sequence[tuple[View, int]]) -> tuple[View, ...]:
    """One view for each run of like arrays, given pairs of a view and how often it comes."""
    runs, slot = [], 0
    for view, group in groupby(counted, key=lambda pair: pair[0]):
        count = sum([repeats for _, repeats in group])
        runs.append(view.listed(count).in_buffer(slot))
        slot += count
    return tuple(runs)


def _scan(items: tuple[Any, ...]) -> Arrays | None:
    with BUILD_LOCK:
        from restride._backends.cpu.runtime.array_scan import scan

    found = scan(items)
    if found is None:
        return None
    addresses, starts = found
    counted = [
        (View(items[start].shape, items[start].strides, items[start].dtype), stop - start)
        for start, stop in zip(starts, [*starts[1:], len(items)], strict=True)
    ]
    return Arrays(items, addresses, runs_of(counted), "cpu", NUMPY)
