"""Pads an array with its library's own operations: one allocation, and assignments of slices."""

from collections.abc import Iterator, Sequence
from typing import Any

from .fill_value import ZERO, FillValue
from .namespace import DeclinedError, Namespace, Widths


def padded(xp: Namespace, x: Any, widths: Widths, fill: FillValue, out: Any = None) -> Any:
    """`x` with one constant all around it, in a library's own operations."""
    if out is None and (y := xp.pad(x, widths, "constant", fill)) is not None:
        return y
    value = xp.constant(fill, x)
    return constant_border(xp, x, widths, [(value, value)] * len(widths), out)


def _with_inside(xp: Namespace, x: Any, widths: Widths, out: Any) -> tuple[Any, list[slice]]:
    """The result with only `x` written, and where that lies."""
    shape, inside = [], []
    for extent, (before, after) in zip(x.shape, widths, strict=True):
        shape.append(before + extent + after)
        inside.append(slice(before, before + extent))
    return xp.assign(xp.empty(x, tuple(shape), out), (*inside, ...), x), inside


def constant_border(
    xp: Namespace, x: Any, widths: Widths, values: Sequence[tuple[Any, Any]], out: Any
) -> Any:
    """In a corner, the later axis's value wins. With one value, a corner is written only once."""
    y, inside = _with_inside(xp, x, widths, out)
    is_uniform = len({id(value) for pair in values for value in pair}) == 1
    whole: tuple[slice, ...] = ()
    for (before, after), (first, last), kept in zip(widths, values, inside, strict=True):
        if before:
            y = xp.assign(y, (*whole, slice(before)), first)
        if after:
            y = xp.assign(y, (*whole, slice(kept.stop, None)), last)
        whole += (kept if is_uniform else slice(None),)
    return y


def repeating_border(xp: Namespace, x: Any, widths: Widths, mode: str, out: Any) -> Any:
    if 0 in x.shape:
        raise DeclinedError
    if out is None and (y := xp.pad(x, widths, mode, ZERO)) is not None:
        return y
    y, inside = _with_inside(xp, x, widths, out)
    for axis, (extent, pair) in enumerate(zip(x.shape, widths, strict=True)):
        # The earlier axes are complete, and the later ones have only their inside.
        whole, later = (slice(None),) * axis, inside[axis + 1 :]
        for border, source in border_copies(mode, extent, *pair):
            part = y[(*whole, source, *later)]
            if mode in ("reflect", "symmetric"):
                part = xp.reverse(part, (axis,))
            y = xp.assign(y, (*whole, border, *later), part)
    return y


def border_copies(mode: str, extent: int, before: int, after: int) -> Iterator[tuple[slice, slice]]:
    """Pairs of a part of the border and the part of the result that it repeats or mirrors.

    Each pair copies whole periods of what is already there, so a wide border doubles at each step.
    """
    low, high, end = before, before + extent, before + extent + after
    if mode == "edge" or extent == 1:
        if before:
            yield slice(0, low), slice(low, low + 1)
        if after:
            yield slice(high, end), slice(high - 1, high)
        return
    skip = int(mode == "reflect")  # The edge itself is not mirrored.
    period = extent - skip
    while low > 0:
        span = (high - low - skip) // period * period
        count = low if low < span else span
        start = low + span - count if mode == "wrap" else low + skip
        yield slice(low - count, low), slice(start, start + count)
        low -= count
    while high < end:
        span = (high - skip) // period * period
        count = end - high if end - high < span else span
        start = high - span if mode == "wrap" else high - skip - count
        yield slice(high, high + count), slice(start, start + count)
        high += count
