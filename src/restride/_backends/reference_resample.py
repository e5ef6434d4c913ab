"""Reads a `Resample` with NumPy."""

from collections.abc import Callable, Sequence
from itertools import product

import numpy as np

from restride._ir.evaluate import converted
from restride._ir.filters import FRACTION_BITS, NEAREST, taps_of
from restride._ir.move import SRC, Move
from restride._ir.resample import UINT8, Axis, Resample, resizing_order, weight_name
from restride._ir.view import NDArray, View


def resampled(move: Move, read: Resample, opened: Callable[[View], NDArray]) -> NDArray:
    """The values at the move's points, as raw bytes. It takes one image or plane at a time."""
    number = len(move.origin) - read.operands  # The operand that is the image's number.
    outer = [at for at, (_, s) in enumerate(move.loops) if s[SRC] or s[number]]
    values = np.empty([loop.extent for loop in move.loops], f"V{move.src_itemsize}")
    for turns in product(*[range(move.loops[at].extent) for at in outer]):
        part, index = move, [slice(None)] * len(move.loops)
        for at, turn in zip(outer, turns, strict=True):
            part, index[at] = part.narrow(at, turn, turn + 1), slice(turn, turn + 1)
        coordinates = range(number + 1, len(move.origin))
        wanted = [range(low, high + 1) for low, high in map(part.reach, coordinates)]
        box = _box(read, read.images[part.origin[number]], part, wanted, opened)
        grids = np.indices([loop.extent for loop in part.loops], sparse=True)
        places = [
            sum(grid * loop.strides[at] for grid, loop in zip(grids, part.loops, strict=True))
            + (part.origin[at] - own.start)
            for at, own in zip(coordinates, wanted, strict=True)
        ]
        values[tuple(index)] = box.view(values.dtype)[(*places, 0)]
    return values


def _box(
    read: Resample,
    axes: Sequence[Axis],
    move: Move,
    wanted: Sequence[range],
    opened: Callable[[View], NDArray],
) -> NDArray:
    """The resized image at these coordinates, with a last axis for the numbers of an element."""
    sums, parts = read.stored, move.src_itemsize // read.stored.itemsize
    box = np.empty((*map(len, wanted), parts), sums)
    if read.fill:
        box[...] = np.frombuffer(read.fill, sums).reshape(-1, parts)[wanted[-1]]
    inside, indices = [], []
    for (_, _, extent, first, step), own in zip(axes, wanted, strict=True):
        low, high = sorted([-first * step, (extent - 1 - first) * step])
        low, high = max(low, own.start), min(high + 1, own.stop)
        if low >= high:
            return box
        inside.append(slice(low - own.start, high - own.start))
        indices.append(range(first + low * step, first + high * step, step))
    sizes, strides, resized, _, _ = zip(*axes, strict=True)
    x = opened(View((*sizes, parts), (*strides, read.dtype.itemsize), read.dtype, move.origin[SRC]))
    order, taps = resizing_order(sizes, resized), {}
    for at, own in enumerate(indices):
        if at in order:
            name = "int32" if read.filter == NEAREST else weight_name(sums)
            places, weights = taps_of(sizes[at], resized[at], read.filter, name, own)
            low, high = places.min(), places[places < sizes[at]].max()
            taps[at] = places - low, weights
            own = range(low, high + 1)
        x = x[
            (slice(None),) * at + (slice(own.start, own.stop if own.stop >= 0 else None, own.step),)
        ]
    x = x if read.dtype == sums else converted(x, sums)
    for at in order:
        x = x.take(taps[at][0][0], at) if read.filter == NEAREST else _summed(x, at, *taps[at])
    box[tuple(inside)] = x
    return box


def _summed(x: NDArray, axis: int, places: NDArray, weights: NDArray) -> NDArray:
    x = np.moveaxis(x, axis, -1)
    total: NDArray = x[..., places[0]] * weights[0]
    for own, factors in zip(places[1:], weights[1:], strict=True):
        term = x.take(own, -1, mode="clip") * factors
        np.add(total, term, total, where=own < x.shape[-1])
    if x.dtype == UINT8:
        total = (total + (1 << FRACTION_BITS - 1) >> FRACTION_BITS).clip(0, 255).astype(UINT8)
    return np.moveaxis(total, -1, axis)
