"""Runs any move with NumPy, a bounded chunk at a time.

It serves the conversions that no code generator has, and calls that are not yet worth compiling but
for which `Operation.eager` has declined.
"""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np

from restride._ir.bounds import resolve_limits
from restride._ir.evaluate import as_numbers, calculate_into, convert_into
from restride._ir.indexed import indices_of, positions, require_in_range
from restride._ir.move import (
    DST,
    PARAMETERS,
    SRC,
    Constant,
    Lookup,
    Loop,
    Move,
    Unravel,
    advance,
    describe,
)
from restride._ir.operands import Arrays, Executable
from restride._ir.overlap import as_numpy
from restride._ir.resample import Resample
from restride._ir.simplify import simplify
from restride._ir.view import DType, NDArray, View, split_address
from restride._support.narrow_types import raw_dtype
from restride._support.quiet import quietly

from .reference_groups import run_grouped
from .reference_resample import resampled

_CHUNK_ELEMENTS = 1 << 16


class ReferenceExecutable(Executable):
    def __init__(self, moves: Sequence[Move]) -> None:
        boxes = [simplify(box) for move in moves for box in resolve_limits(move)]
        self._moves = [part for box in boxes for part in _one_array_each(box)]

    def prepare(self) -> None:
        pass

    def run(self, *operands: Arrays) -> None:
        addresses = [address for arrays in operands for address in arrays.addresses]
        for move in self._moves:
            if type(move.read) is Lookup and move.read.mode == "raise":
                require_in_range(indices_of(move, operands), move.read.extent)
            for chunk in _chunks(move):
                quietly(_run, chunk, addresses)

    def explain(self, assembly: bool) -> str:
        return "\n".join(f"through NumPy: {describe(move)}" for move in self._moves)


def _one_array_each(move: Move) -> Iterator[Move]:
    """Unrolls the loops that run over a list of arrays."""
    for at, loop in enumerate(move.loops):
        if loop.spans_arrays:
            others = move.loops[:at] + move.loops[at + 1 :]
            for turn in range(loop.extent):
                yield from _one_array_each(move.narrow(at, turn, turn + 1)._replace(loops=others))
            return
    yield move


def _chunks(move: Move) -> Iterator[Move]:
    if move.nbytes <= _CHUNK_ELEMENTS * move.itemsize:
        yield move
        return
    at = max(range(len(move.loops)), key=lambda at: move.loops[at].extent)
    extent = move.loops[at].extent
    yield from _chunks(move.narrow(at, 0, extent // 2))
    yield from _chunks(move.narrow(at, extent // 2, extent))


def _run(move: Move, addresses: Sequence[int]) -> None:
    if not move.loops:  # NumPy would compute scalars, which have no byte order.
        move = move._replace(loops=(Loop(1, (0,) * len(move.origin)),))
    shape, conversion = tuple([loop.extent for loop in move.loops]), move.conversion
    raw = np.dtype((np.void, move.itemsize))

    def opened(view: View) -> NDArray:
        buffer, offset = split_address(view.origin)
        return as_numpy(view, addresses[buffer] + offset).view(raw_dtype(view.dtype))

    def operand(at: int, dtype: DType, origin: tuple[int, ...] = move.origin) -> NDArray:
        return opened(
            View(shape, tuple([loop.strides[at] for loop in move.loops]), dtype, origin[at])
        )

    def unravelled(unravel: Unravel, dtype: DType) -> NDArray:
        counts = np.array(move.origin[SRC])
        for extent, strides in move.loops:
            counts = np.add.outer(counts, np.arange(extent) * strides[SRC])
        extents, strides = zip(*unravel.digits, strict=True)
        whole = opened(View(extents, strides, np.dtype((np.void, dtype.itemsize)), unravel.origin))
        return whole[np.unravel_index(counts, extents)].view(raw_dtype(dtype))

    def picked(lookup: Lookup, dtype: DType) -> NDArray:
        extents, strides = zip(*lookup.digits, strict=True)
        own = tuple([loop.strides[SRC] for loop in move.loops])
        bits = np.dtype((np.void, dtype.itemsize))
        whole = opened(View(shape + extents, own + strides, bits, move.origin[SRC]))
        places = positions(operand(-1, lookup.dtype), lookup.extent, lookup.mode)
        index = (*np.indices(shape, sparse=True), *np.unravel_index(places, extents))
        values: NDArray = whole[index]
        return values.view(raw_dtype(dtype))

    if move.is_grouped:
        run_grouped(move, opened)
    elif conversion and conversion.sums:
        total = np.zeros(shape, raw_dtype(conversion.dst))
        for turns in product(*(range(term.extent) for term in move.reduce_loops)):
            origin = move.origin
            for term, turn in zip(move.reduce_loops, turns, strict=True):
                origin = advance(origin, term, turn)
            addend = as_numbers(operand(SRC, conversion.src, origin))
            convert_into(total, as_numbers(total) + addend)
        operand(DST, conversion.dst)[...] = total
    else:
        dtype = conversion.src if conversion else raw
        if type(read := move.read) is Constant:
            values = np.broadcast_to(np.frombuffer(read.value, raw_dtype(dtype)), shape)
        elif type(read) is Resample:
            values = resampled(move, read, opened).view(raw_dtype(dtype))
        elif type(read) is Lookup:
            values = picked(read, dtype)
        else:
            values = unravelled(read, dtype) if type(read) is Unravel else operand(SRC, dtype)
        if conversion is None:
            operand(DST, raw)[...] = values
        else:
            given = [operand(*pair) for pair in enumerate(conversion.parameters, PARAMETERS)]
            calculate_into(operand(DST, conversion.dst), values, conversion.arithmetic, given)
