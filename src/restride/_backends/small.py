"""Runs the moves of a small call with NumPy, so that it never waits for a compiler."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from restride._core.moves import DST, SRC, Move, describe
from restride._core.operands import Arrays
from restride._core.overlap import as_numpy
from restride._core.view import View, split_address


class SmallProgram:
    def __init__(self, moves: Sequence[Move]) -> None:
        self._moves = [part for move in moves for part in _one_array_each(move)]
        self._sides = [(_side(move, DST), _side(move, SRC)) for move in self._moves]

    def run(self, *groups: Arrays) -> None:
        addresses = [address for group in groups for address in group.addresses]

        def opened(view: View) -> np.ndarray[Any, Any]:
            slot, offset = split_address(view.origin)
            return as_numpy(view, addresses[slot] + offset)

        for move, (dst, src) in zip(self._moves, self._sides, strict=True):
            if move.fill is not None:
                values = np.frombuffer(move.fill, src.dtype)[0]
            elif move.unravel:
                shape, strides = zip(*move.unravel.digits, strict=True)
                flat = opened(View(shape, strides, src.dtype, move.unravel.origin)).ravel()
                steps = [stride * flat.itemsize for stride in src.strides]
                values = np.ndarray(src.shape, src.dtype, flat, src.origin * flat.itemsize, steps)
            else:
                values = opened(src)
            opened(dst)[...] = values

    def prepare(self) -> None:
        pass

    def explain(self, assembly: bool) -> str:
        return "\n".join(f"through NumPy: {describe(move)}" for move in self._moves)


def _side(move: Move, column: int) -> View:
    shape = tuple([loop.extent for loop in move.loops])
    strides = tuple([loop.strides[column] for loop in move.loops])
    return View(shape, strides, np.dtype((np.void, move.itemsize)), move.origin[column])


def _one_array_each(move: Move) -> Iterator[Move]:
    """Unrolls the loops that run over a list of arrays."""
    for at, (extent, strides) in enumerate(move.loops):
        if any(split_address(stride)[0] for stride in strides):
            others = move.loops[:at] + move.loops[at + 1 :]
            for turn in range(extent):
                yield from _one_array_each(move.narrow(at, turn, turn + 1)._replace(loops=others))
            return
    yield move
