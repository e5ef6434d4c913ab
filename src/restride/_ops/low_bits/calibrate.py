"""Finds the scale and the zero point of each block from its least and greatest value.

The extremes of some extremes are the same as those of the values. So `Extremes` can go first, to
share a long block among threads or to read the data once for both parameters, and a `Calibrate`
over its small result then finishes the work.
"""

from collections.abc import Iterator, Sequence
from itertools import product
from math import prod
from typing import Any

import numpy as np

from restride._ir.calibration import SCALE_DTYPES, calibrated
from restride._ir.conversion import FLOAT32, FLOAT_FORMATS, POWER_OF_TWO, Calibration, Conversion
from restride._ir.move import SRC, Loop, Move
from restride._ir.view import DType, Shape, View
from restride._ops.affine import Affine
from restride._ops.blocks import in_blocks, parts_of
from restride._ops.namespace import DeclinedError, Namespace
from restride._ops.operation import Call
from restride._support.arguments import as_dtype, shown
from restride._support.errors import ValidationError, mismatch
from restride._support.integers import ceil_div

from .bits import code_named, with_codebook
from .shifts import zero_padded

_PAIR = np.dtype(np.uint64)  # Two float32, as one element.
# `Extremes` cuts a block into pieces of at least this many values, until a GPU has enough.
_MIN_PIECE, _MAX_PIECES, _ENOUGH_PIECES = 1024, 512, 16384


def describe_calibration(
    dtype: Any, symmetric: Any, scale_dtype: Any, nan: Any = "ignore", codebook: str = ""
) -> tuple[Calibration, str]:
    """Checks `calibrate`'s options. It also gives the dtype of the zero point.

    A saved graph that has no `nan` among these means "ignore".
    """
    if not isinstance(nan, str) or nan not in ("propagate", "ignore"):
        raise mismatch("nan", shown(nan), "'propagate' or 'ignore'")
    calibration, zero_point_dtype = _for_types(dtype, symmetric, scale_dtype, codebook)
    return calibration._replace(keeps_nan=nan == "propagate"), zero_point_dtype


def _for_types(
    dtype: Any, symmetric: Any, scale_dtype: Any, codebook: str
) -> tuple[Calibration, str]:
    if not isinstance(symmetric, (bool, np.bool_)):
        raise mismatch("symmetric", shown(symmetric), "True or False")
    scale_name, code = as_dtype(scale_dtype, "scale_dtype").name, code_named(dtype)
    if scale_name not in SCALE_DTYPES:
        raise mismatch("scale_dtype", scale_name, f"one of {', '.join(SCALE_DTYPES)}")
    code = code and with_codebook(code, codebook)
    name = code.label if code else as_dtype(dtype, "dtype").name
    if code.is_float if code else name.startswith("float8") and name in FLOAT_FORMATS:
        if not symmetric:
            raise mismatch("symmetric", False, f"True, as {name} has no zero point")
        largest = max(map(abs, code.values)) if code else FLOAT_FORMATS[name].largest
        if not largest:
            raise mismatch("dtype", "a codebook of zeros", "one with some other value to scale")
        if largest < 1 and scale_name == POWER_OF_TWO:
            raise mismatch("scale_dtype", scale_name, "another, as the codebook does not reach 1")
        return Calibration("scale", True, largest, 0, scale_name), "int8"
    if code:
        lowest, highest, own = code.lowest, code.highest, "int8" if code.lowest else "uint8"
    elif name.startswith(("int", "uint")):
        lowest, highest, own = np.iinfo(name).min, np.iinfo(name).max, name
    else:
        raise mismatch("dtype", name, "an integer, a float8, or the `Bits` of a smaller type")
    if not symmetric:
        if scale_name == POWER_OF_TWO:
            raise mismatch("symmetric", False, f"True, as the scales are {POWER_OF_TWO}")
        return Calibration("scale", False, highest - lowest, lowest, scale_name), own
    middle = 0 if lowest else highest // 2 + 1
    if middle == highest:
        raise mismatch("symmetric", True, f"False, as {name} has only two values")
    return Calibration("scale", True, highest - middle, middle, scale_name), own


class _OverBlocks(Affine):
    """Gives something for each block of the flipped and permuted input."""

    name = "calibrate"
    is_replayable = False
    calibration: Calibration

    def check_dtypes(self, src: DType, dst: DType) -> None:
        super().check_dtypes(src, FLOAT32)

    def check_gradient(self) -> None:
        raise ValidationError("x needs a gradient, which calibrating does not have; detach it")

    def adjoint(self, xp: Namespace, call: Call, gradient: Any, shape: Shape) -> Any:
        return self.check_gradient()

    def _blocks(self, shape: Shape) -> tuple[Shape, Shape, Shape]:
        """A block's extents, the number of blocks on each axis, and the shape of a parameter."""
        if (blocks := self._block_extents(shape)) is not None:
            counts = tuple(map(ceil_div, shape, blocks))
            return blocks, counts, counts
        axis = None if self.axis is None or not shape else self.axis % len(shape)
        blocks = tuple([1 if at == axis else extent for at, extent in enumerate(shape)])
        counts = tuple([extent if at == axis else 1 for at, extent in enumerate(shape)])
        return blocks, counts, () if axis is None else (shape[axis],)

    def _reductions(self, src: View, dst: View) -> Iterator[Move]:
        """`dst` has the shape of a parameter."""
        blocks, counts, _ = self._blocks(src.shape)
        if not src.nbytes:
            zero = np.zeros((), FLOAT32)
            yield Move.filling(dst, calibrated(self.calibration, zero, zero, dst.dtype).tobytes())
            return
        conversion = Conversion(src.dtype, dst.dtype, (self.calibration,))
        dst = dst.refine(counts)
        for parts in product(*map(parts_of, src.shape, blocks)):
            origin, loops, reduce_loops = [dst.origin, src.origin], [], []
            for part, entry, step in zip(parts, dst.strides, src.strides, strict=True):
                origin = [origin[0] + part.first_block * entry, origin[1] + part.start * step]
                loops.append(Loop(part.blocks, (entry, part.length * step)))
                reduce_loops.append(Loop(part.length, (0, step)))
            move = Move(tuple(loops), tuple(origin), dst.dtype.itemsize, conversion=conversion)
            yield move._replace(reduce_loops=tuple(reduce_loops))

    def _extremes(self, xp: Namespace, x: Any) -> tuple[Any, Any]:
        """Each has the shape of a parameter."""
        x = self._rearranged_array(xp, x)
        blocks, _, result = self._blocks(tuple(x.shape))
        if 0 in x.shape or getattr(x, "requires_grad", False):
            raise DeclinedError
        for axis, block in enumerate(blocks):
            x = zero_padded(xp, x, axis, block) if block < x.shape[axis] else x
        split = in_blocks(tuple(x.shape), blocks)
        assert split is not None
        axes, place = [], 0
        for block, is_split in zip(blocks, split.is_split, strict=True):
            place += 1 + is_split
            axes += [place - 1] * bool(block > 1)
        low, high = xp.extremes(x.reshape(split.shape), tuple(axes), self.calibration.keeps_nan)
        return low.reshape(result), high.reshape(result)


class Extremes(_OverBlocks):
    """A parameter's shape and one more axis, with the two extremes of each piece of the block."""

    def __init__(self, types: Sequence[Any], *arguments: Any) -> None:
        super().__init__(*arguments)
        final, _ = describe_calibration(*types)  # Bad types are refused before the data is read.
        self.calibration = Calibration("extremes", keeps_nan=final.keeps_nan)

    def _pieces(self, shape: Shape) -> int:
        blocks, counts, _ = self._blocks(shape)
        extents = list(map(min, blocks, shape))
        wanted = min(prod(extents) // _MIN_PIECE, _ENOUGH_PIECES // max(prod(counts), 1))
        return max(min(wanted, _MAX_PIECES, max(extents, default=1)), 1)

    def infer(self, shape: Shape) -> Shape:
        shape = super().infer(shape)
        return (*self._blocks(shape)[2], 2 * self._pieces(shape))

    def lower(self, src: View, dst: View) -> list[Move]:
        src = self._rearranged(src)
        pairs, pieces = dst.select(-1, 0)._replace(dtype=_PAIR), self._pieces(src.shape)
        moves = list(self._reductions(src, pairs))
        return moves if pieces == 1 else [cut for move in moves for cut in _cut(move, pieces)]

    def eager(self, xp: Namespace, x: Any, dtype: Any, out: Any) -> Any:
        pieces = self.infer(tuple(x.shape))[-1] // 2
        pair = xp.stack(self._extremes(xp, x), -1, None, None)
        return pair if pieces == 1 else xp.repeated(pair, pieces, pair.ndim - 1, None, None)


def _cut(move: Move, pieces: int) -> Iterator[Move]:
    """Shares one reduce loop among pieces: the outermost in memory that is long enough."""
    loops = move.reduce_loops
    at = max(
        range(len(loops)),
        key=lambda at: (min(loops[at].extent, pieces), abs(loops[at].strides[SRC])),
    )
    extent, (_, stride) = loops[at]
    length, longer = divmod(extent, pieces)
    # If there are more pieces than values, the spare ones all read the first value.
    rest = longer * (length + 1) if length else 0
    for first, count, start, own in (
        (0, longer, 0, length + 1),
        (longer, pieces - longer, rest, length),
    ):
        yield move._replace(
            loops=(*move.loops, Loop(count, (_PAIR.itemsize, own * stride))),
            origin=(move.origin[0] + first * _PAIR.itemsize, move.origin[SRC] + start * stride),
            reduce_loops=(*loops[:at], Loop(own or 1, (0, stride)), *loops[at + 1 :]),
        )


class Calibrate(_OverBlocks):
    """The scales or the zero points. `types` are the arguments of `describe_calibration`."""

    def __init__(self, gives: str, types: Sequence[Any], *arguments: Any) -> None:
        super().__init__(*arguments)
        calibration, zero_point_dtype = describe_calibration(*types)
        self.calibration = calibration._replace(gives=gives)
        own = calibration.scale_dtype if gives == "scale" else zero_point_dtype
        self.default_dtype = own  # type: ignore[misc]

    def infer(self, shape: Shape) -> Shape:
        return self._blocks(super().infer(shape))[2]

    def lower(self, src: View, dst: View) -> list[Move]:
        return list(self._reductions(self._rearranged(src), dst))

    def eager(self, xp: Namespace, x: Any, dtype: Any, out: Any) -> Any:
        low, high = self._extremes(xp, x)
        return xp.calibrated(self.calibration, low, high, xp.dtype(self.default_dtype))


class CalibrateExtremes(Calibrate):
    """The same from the result of `Extremes`."""

    def __init__(self, gives: str, types: Sequence[Any]) -> None:
        super().__init__(gives, types, None, None, None, None)

    def _blocks(self, shape: Shape) -> tuple[Shape, Shape, Shape]:
        return (*[1] * (len(shape) - 1), shape[-1]), (*shape[:-1], 1), shape[:-1]


class MiddleCodes(Calibrate):
    """The zero points of a symmetric calibration, for which it reads no value."""

    def __init__(self, types: Sequence[Any], *arguments: Any) -> None:
        super().__init__("zero_point", types, *arguments)

    def lower(self, src: View, dst: View) -> list[Move]:
        return [Move.filling(dst, np.array(self.calibration.lowest, dst.dtype).tobytes())]

    def eager(self, xp: Namespace, x: Any, dtype: Any, out: Any) -> Any:
        shape = self.infer(tuple(x.shape))
        return xp.full(x, shape, self.calibration.lowest, xp.dtype(self.default_dtype))
