"""A part of a source, or its decoded values, read in small tiles of the source's own chunks."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np

from restride._ir.view import DType, NDArray, Shape
from restride._support.integers import ceil_div

from ..boxes import Box, block_for, boxes, cut, extents_of, slices_of
from ..factors import Factors
from ..selection import Selection, kept_axes
from .base import Allowance, Store, StoredArray, view_of
from .sliced import MAX_CHUNKS_IN_PORTION, SlicedArray

# Reading this much in passing costs less than seeking past it.
_SKIPPED_BYTES = 16 << 10
# Decoding makes several copies of its elements, which should stay in the cache.
_DECODED_AT_ONCE = 1 << 15


class Decoder(NamedTuple):
    """`apply` gives values of `dtype`. With a palette, they have a last axis of `components`."""

    apply: Callable[[NDArray], NDArray]
    dtype: DType
    components: int | None = None


class DerivedArray(SlicedArray):
    _store: Store
    _allowance: Allowance

    def __init__(self, source: StoredArray, selection: Selection, decoder: Decoder | None) -> None:
        self._source, self._decoder, self._kept = source, decoder, kept_axes(selection)
        self._taken = [
            side if isinstance(side, range) else range(side, side + 1) for side in selection
        ]
        taken = [self._taken[axis] for axis in self._kept]
        components = (decoder.components,) if decoder and decoder.components else ()
        shape, chunks = (*map(len, taken), *components), None
        if source.chunks is not None:
            own = (
                max(1, min(len(side), ceil_div(source.chunks[axis], abs(side.step))))
                for axis, side in zip(self._kept, taken, strict=True)
            )
            chunks = (*own, *components)
        dtype = decoder.dtype if decoder else source.dtype
        super().__init__(source, shape, dtype, chunks, max(1, source.max_threads))
        self.threading = getattr(source, "threading", self.threading)
        order = [self._kept.index(axis) for axis in source.order if axis in self._kept]
        self.order, self.access = [*range(len(taken), len(shape)), *order], source.access

    @property
    def chunk_bytes(self) -> int:
        """A chunk is decoded whole, however little of it is taken."""
        return self._source.chunk_bytes

    def finish(self) -> None:
        self._source.finish()

    def by_factors(self, factors: Factors, allowance: Allowance) -> Store:
        bound, shape = copy(self), self._source.shape
        axes = Factors(shape, tuple((axis,) for axis in range(len(shape))))
        bound._store = self._source.by_factors(axes, allowance._replace(threads=1))
        bound._allowance, bound.threading = allowance, bound._store.threading
        # Only `read` knows where the source's chunks lie, so it takes a block whole.
        bound.chunks, whole = None, prod(self.shape) * self.dtype.itemsize
        return SlicedArray.by_factors(bound, factors, Allowance(whole, 1))

    def read(self, box: Box, place: NDArray) -> None:
        wanted = list(self._taken)
        for axis, side in zip(self._kept, box, strict=False):
            wanted[axis] = wanted[axis][side.start : side.stop]
        # With the source's axes, each in rising order, a stream is read forwards.
        single = tuple(axis for axis in range(len(wanted)) if axis not in self._kept)
        turns = tuple(slice(None, None, -1 if side.step < 0 else 1) for side in wanted)
        place = view_of(np.expand_dims(place, single), turns)
        wanted = [side[turn] for side, turn in zip(wanted, turns, strict=True)]
        components = slices_of(box[len(self._kept) :])
        outermost_first = list(reversed(self._source.order))
        sides = [
            _tiles_along(side, extent)
            for side, extent in zip(wanted, self._tile(wanted), strict=True)
        ]

        def fill(corner: tuple[range, ...]) -> None:
            tile = tuple(side for _, side in sorted(zip(outermost_first, corner, strict=True)))
            values = self._values(
                [side[t.start : t.stop] for side, t in zip(wanted, tile, strict=True)]
            )
            self._put(values, view_of(place, slices_of(tile)), components)

        with ThreadPoolExecutor(self._allowance.threads, "restride") as threads:
            each: Any = threads.map if self._allowance.threads > 1 else map
            list(each(fill, product(*(sides[axis] for axis in outermost_first))))

    def _tile(self, wanted: list[range]) -> Shape:
        """Whole chunks. Along an axis whose step may pass over a chunk, it is only one."""
        source = self._source
        most = self._allowance.portion_bytes // source.dtype.itemsize
        span = [side[-1] - side[0] + 1 for side in wanted]
        if source.chunks is None:
            for axis in self._short_axes():
                span[axis] = source.shape[axis]
            return block_for(tuple(span), (1,) * len(span), most, source.order)
        for axis, (side, n) in enumerate(zip(wanted, source.chunks, strict=True)):
            span[axis] = n if side.step > n else (side[-1] // n - side[0] // n + 1) * n
        most = min(most, MAX_CHUNKS_IN_PORTION * prod(source.chunks))
        return block_for(tuple(span), source.chunks, most, source.order)

    def _short_axes(self) -> list[int]:
        """The innermost axes of a source without chunks, which are read whole."""
        source, found = self._source, []
        size, most = source.dtype.itemsize, min(_SKIPPED_BYTES, self._allowance.portion_bytes)
        for axis in source.order if source.chunks is None else ():
            size *= source.shape[axis]
            if size > most:
                break
            found.append(axis)
        return found

    def _values(self, wanted: list[range]) -> NDArray:
        bounds = [range(side[0], side[-1] + 1) for side in wanted]
        for axis in self._short_axes():
            bounds[axis] = range(self._source.shape[axis])
        buffer = np.empty(prod(map(len, bounds)) * self._source.dtype.itemsize, np.uint8)
        (piece,) = self._store.read(tuple(bounds), buffer)
        slices = tuple(
            slice(side[0] - bound.start, side[-1] - bound.start + 1, side.step)
            for side, bound in zip(wanted, bounds, strict=True)
        )
        return view_of(piece.values.reshape(extents_of(tuple(bounds))), slices)

    def _put(self, values: NDArray, place: NDArray, components: tuple[slice, ...]) -> None:
        if self._decoder is None:
            place[...] = values
            return
        order = self._source.order
        step = block_for(values.shape, (1,) * values.ndim, _DECODED_AT_ONCE, order)
        for part in map(slices_of, boxes(values.shape, step, order)):
            # The added axis keeps NumPy from turning an array with no axes into a scalar.
            physical = self._decoder.apply(view_of(values, part)[np.newaxis])[0, ...]
            index: Any = (..., *components)
            view_of(place, part)[...] = physical[index]


def _tiles_along(side: range, extent: int) -> list[range]:
    """The places in `side` of the indices that fall into each tile, if any do."""
    if side.step >= extent:
        return [range(at, at + 1) for at in range(len(side))]
    return [
        range(
            ceil_div(part.start - side.start, side.step),
            ceil_div(part.stop - side.start, side.step),
        )
        for part in cut(range(side[0], side[-1] + 1), extent)
    ]
