"""Runs moves with NumPy, a bounded chunk at a time: those of small calls, and rare conversions."""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np

from restride._ir.bounds import resolve_limits
from restride._ir.conversion import Conversion, Formula
from restride._ir.move import DST, PARAMETERS, SRC, Loop, Move, Unravel, advance, describe
from restride._ir.operands import Arrays, Executable
from restride._ir.overlap import as_numpy
from restride._ir.simplify import simplify
from restride._ir.view import DType, NDArray, View, split_address

_CHUNK_ELEMENTS = 1 << 16


class ReferenceExecutable(Executable):
    def __init__(self, moves: Sequence[Move]) -> None:
        boxes = [simplify(box) for move in moves for box in resolve_limits(move)]
        self._moves = [part for box in boxes for part in _one_array_each(box)]

    def prepare(self) -> None:
        pass

    def run(self, *operands: Arrays) -> None:
        addresses = [address for arrays in operands for address in arrays.addresses]
        with np.errstate(all="ignore"):
            for move in self._moves:
                for chunk in _chunks(move):
                    _run(chunk, addresses)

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
        slot, offset = split_address(view.origin)
        return as_numpy(view, addresses[slot] + offset).view(view.dtype)

    def column(at: int, dtype: DType, origin: tuple[int, ...] = move.origin) -> NDArray:
        return opened(
            View(shape, tuple([loop.strides[at] for loop in move.loops]), dtype, origin[at])
        )

    def unravelled(unravel: Unravel, dtype: DType) -> NDArray:
        counts = np.array(move.origin[SRC])
        for extent, strides in move.loops:
            counts = np.add.outer(counts, np.arange(extent) * strides[SRC])
        extents, strides = zip(*unravel.digits, strict=True)
        whole = opened(View(extents, strides, np.dtype((np.void, dtype.itemsize)), unravel.origin))
        return whole[np.unravel_index(counts, extents)].view(dtype)

    if move.fill is not None:
        column(DST, raw)[...] = np.frombuffer(move.fill, raw)[0]
    elif conversion and conversion.formula is Formula.SUM:
        total = np.zeros(shape, conversion.dst)
        for turns in product(*(range(term.extent) for term in move.reduce_loops)):
            origin = move.origin
            for term, turn in zip(move.reduce_loops, turns, strict=True):
                origin = advance(origin, term, turn)
            np.add(total, column(SRC, conversion.src, origin), out=total)
        column(DST, conversion.dst)[...] = total
    else:
        dtype = conversion.src if conversion else raw
        values = unravelled(move.unravel, dtype) if move.unravel else column(SRC, dtype)
        if conversion:
            parameters = [column(*pair) for pair in enumerate(conversion.parameters, PARAMETERS)]
            values = _converted(values, conversion, parameters)
        column(DST, values.dtype)[...] = values


def _converted(values: NDArray, conversion: Conversion, parameters: list[NDArray]) -> NDArray:
    dst, quantizes = conversion.dst, conversion.formula is Formula.QUANTIZE
    if values.dtype.kind == "b":  # ml_dtypes would take a true byte of 5 for the number 5.
        values = values.view(np.uint8) != 0
    if conversion.scalar_ops or quantizes:
        values = values.astype(np.float32)
    for operation, parameter in conversion.scalar_ops:
        others = [] if parameter is None else [parameters.pop(0).astype(np.float32)]
        getattr(np, operation)(values, *others, out=values)
    if dst.kind in "iu" and values.dtype.kind not in "biu":
        return _saturated(values, dst, np.iinfo(dst).min if quantizes else 0)
    if quantizes:
        import ml_dtypes

        largest = float(ml_dtypes.finfo(dst).max)  # type: ignore[no-untyped-call]
        values = np.clip(values, -largest, largest)
    if not np.can_cast(values.dtype, dst, "unsafe"):  # ml_dtypes lacks some pairs of its own types.
        values = values.astype(np.float32)
    return values.astype(dst)


def _saturated(values: NDArray, dtype: DType, for_nan: int) -> NDArray:
    limits = np.iinfo(dtype)
    wide = values if values.itemsize >= 8 else values.astype(np.float64)
    too_high, too_low, is_nan = wide >= float(limits.max + 1), wide <= limits.min, np.isnan(wide)
    result = np.where(too_high | too_low | is_nan, 0, wide).astype(dtype)
    for where, value in ((too_high, limits.max), (too_low, limits.min), (is_nan, for_nan)):
        np.copyto(result, dtype.type(value), where=where)
    return result
