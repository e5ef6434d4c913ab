"""Tensors that are computed from codes and scales, of which every quantized layout is made."""

from abc import abstractmethod
from math import gcd, lcm, prod

import numpy as np

from restride._files.boxes import Box, extents_of, within
from restride._ir.conversion import FLOAT32
from restride._ir.view import DType, NDArray, Shape
from restride._ops.low_bits.bits import Bits, spelling_of
from restride._ops.low_bits.packing import DequantizePacked, UnpackBits
from restride._ops.scaling import Dequantize
from restride._support.integers import ceil_div, round_up

from .floats import is_finite, require_no_overflow
from .tensors import Tensor, replaced
from .workspace import Workspace, apply, copy

BYTE = np.dtype(np.uint8)
Parameter = NDArray | int | None


def unpack(words: NDArray, bits: Bits, out: NDArray) -> NDArray:
    return apply(UnpackBits(spelling_of(bits, "unpack_bits"), out.shape[bits.axis]), words, out)


def dequantize(
    codes: NDArray,
    bits: Bits | None,
    block: Shape | None,
    out: NDArray,
    scale: NDArray,
    zero_point: Parameter = 0,
    offset: Parameter = None,
) -> NDArray:
    """Without a `block`, the parameters broadcast."""
    where = None, None, None, block
    op = (
        DequantizePacked(spelling_of(bits, "dequantize"), out.shape[bits.axis], *where)
        if bits
        else Dequantize(*where)
    )
    return apply(op, codes, out, scale, zero_point, offset)


def blocks_of(box: Box, block: Shape) -> Box:
    """The entries of a parameter that a box reads."""
    return tuple(
        range(side.start // n, ceil_div(side.stop, n)) for side, n in zip(box, block, strict=True)
    )


class Decoded(Tensor):
    """It is computed in whole grains."""

    @abstractmethod
    def decode(self, box: Box, space: Workspace, out: NDArray) -> None: ...

    def read(self, box: Box, space: Workspace) -> NDArray:
        outer = tuple(
            range(side.start - side.start % grain, min(round_up(side.stop, grain), extent))
            for side, grain, extent in zip(box, self.grain, self.shape, strict=True)
        )
        out = space.empty(extents_of(outer), self.dtype)
        self.decode(outer, space, out)
        if "float" in self.dtype.name and out.itemsize < 4 and not is_finite(out):
            wide = space.empty(out.shape, FLOAT32)
            self.decode(outer, space, wide)
            require_no_overflow(wide, out)
        return out[within(box, outer)]


class Unpacked(Decoded):
    """`count` codes along an axis, which are fields of `code` in the words of another tensor."""

    def __init__(
        self, words: Tensor, code: str, axis: int, count: int, order: Shape | None = None
    ) -> None:
        self._like(words)
        self._words, self._axis = words, axis % len(words.shape)
        width, word = int(code.removeprefix("uint").removeprefix("float")[0]), words.dtype
        if words.shape[axis] != ceil_div(count * width, 8 * word.itemsize):
            raise ValueError(f"{words.shape} words are not {count} codes of {width} bits")
        # Whole bytes need no `Bits`.
        self.bits = None if width == 8 else Bits(code, axis=self._axis, word=word, order=order)
        self._group_words = width // gcd(width, 8 * word.itemsize)
        self.shape, self.dtype, self.cost = replaced(words.shape, self._axis, count), BYTE, 3
        group = self._group_words * 8 * word.itemsize // width
        self.grain = replaced(words.grain, self._axis, group)

    def words(self, box: Box, space: Workspace) -> NDArray:
        """A last group that is stored without its unused words gets them back."""
        axis, groups = self._axis, blocks_of(box, self.grain)[self._axis]
        wanted = range(groups.start * self._group_words, groups.stop * self._group_words)
        stored = wanted[: self._words.shape[axis] - wanted.start]
        words = self._words.read(replaced(box, axis, stored), space)
        if stored == wanted:
            return words
        return np.pad(words, replaced([(0, 0)] * words.ndim, axis, (0, len(wanted) - len(stored))))

    def decode(self, box: Box, space: Workspace, out: NDArray) -> None:
        words, axis = self.words(box, space), self._axis
        if self.bits:
            unpack(words, self.bits, out)
            return
        fields = np.moveaxis(words.view(BYTE).reshape(*words.shape, -1), -1, axis + 1)
        if fields.size == out.size:
            copy(fields, out.reshape(fields.shape))
        else:
            codes = space.dense(fields, BYTE).reshape(replaced(out.shape, axis, -1))
            copy(codes[tuple(map(slice, out.shape))], out)


class Dequantized(Decoded):
    """`(codes - zero_point) * scale`, with one entry of the parameters for each `block`."""

    def __init__(
        self, codes: Tensor, scale: Tensor, zero_point: Tensor | int, block: Shape, dtype: DType
    ) -> None:
        self._like(codes)
        self._codes, self._scale, self._zero_point, self._block = codes, scale, zero_point, block
        counts, self.dtype = tuple(map(ceil_div, self.shape, block)), dtype
        parameters = [own for own in (scale, zero_point) if isinstance(own, Tensor)]
        if any(own.shape != counts for own in parameters):
            raise ValueError(f"the scales and zero points are not {counts}")
        self.cost += dtype.itemsize + sum(own.cost for own in parameters) / prod(block)
        self.grain = tuple(
            lcm(grain, n if count > 1 else 1)
            for grain, n, count in zip(self.grain, block, counts, strict=True)
        )

    def decode(self, box: Box, space: Workspace, out: NDArray) -> None:
        entries, codes, zero_point = blocks_of(box, self._block), self._codes, self._zero_point
        if isinstance(codes, Unpacked) and codes.bits:
            values, bits = codes.words(box, space), codes.bits
        else:
            values, bits = codes.read(box, space), None
        scale = self._scale.read(entries, space)
        zero = zero_point if isinstance(zero_point, int) else zero_point.read(entries, space)
        dequantize(values, bits, tuple(map(min, self._block, out.shape)), out, scale, zero)
