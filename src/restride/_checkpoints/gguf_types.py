"""The block types of GGUF that run in generated code. A block is a record of a few fields."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from restride._ir.codes import FLOAT4_VALUES
from restride._ir.conversion import FLOAT32
from restride._ir.view import NDArray
from restride._ops.low_bits.bits import Bits

from .dequantized import BYTE, Parameter, dequantize, unpack
from .workspace import Workspace

# The scale and any offset of each block, or of each of its parts.
_Parameters = tuple[NDArray, Parameter]


class _Plane(NamedTuple):
    """Some bits of every code. In each `run` of bytes, the lowest fields come first."""

    start: int
    stop: int
    bits: Bits
    run: int

    def words(self, blocks: NDArray) -> NDArray:
        return blocks[:, self.start : self.stop].reshape(len(blocks), -1, 1, self.run)

    def shaped(self, values: NDArray) -> NDArray:
        return values.reshape(len(values), (self.stop - self.start) // self.run, -1, self.run)


def _halves(blocks: NDArray, at: int) -> NDArray:
    return blocks[:, at : at + 2].view(np.float16)


def _scale(blocks: NDArray, space: Workspace) -> _Parameters:
    return _halves(blocks, 0), None


def _scale_and_offset(blocks: NDArray, space: Workspace) -> _Parameters:
    return _halves(blocks, 0), _halves(blocks, 2)


def _power_of_two(blocks: NDArray, space: Workspace) -> _Parameters:
    return _HALVED_POWERS.take(blocks[:, :1]), None


def _product(codes: NDArray, scale: NDArray, space: Workspace) -> NDArray:
    return dequantize(codes, None, None, space.empty(codes.shape, FLOAT32), scale)


def _six_bit_scales(blocks: NDArray, space: Workspace) -> _Parameters:
    """Eight scales and eight minima. The last four of each have their top bits in the others."""
    scales, minima, last = blocks[:, 4:16].view("<u4").T.copy()
    products = []
    for first, rest, at in ((scales, last, 0), (minima, last >> 4, 2)):
        pair = first & 0x3F3F3F3F, rest & 0x0F0F0F0F | first >> 2 & 0x30303030
        products.append(_product(np.stack(pair, 1).view(BYTE), _halves(blocks, at), space))
    return products[0], np.negative(products[1], out=products[1])


def _byte_scales(blocks: NDArray, space: Workspace) -> _Parameters:
    return _product(blocks[:, 192:208].view(np.int8), _halves(blocks, 208), space), None


class BlockType(NamedTuple):
    """`low` is a slice if the codes are whole bytes, and `high` has any bits above the fourth."""

    length: int  # In elements,
    size: int  # and in bytes.
    parameters: Callable[[NDArray, Workspace], _Parameters]
    low: _Plane | slice
    high: _Plane | None = None
    zero_point: int = 0

    def decode(self, blocks: NDArray, space: Workspace, out: NDArray) -> None:
        """Both arrays have one row for each block."""
        (scale, offset), low = self.parameters(blocks, space), self.low
        if isinstance(low, slice):
            codes, bits = blocks[:, low].view(np.int8), None
        elif self.high is None:
            codes, bits, out = low.words(blocks), low.bits, low.shaped(out)
        else:
            codes, high = (space.empty(out.shape, BYTE) for _ in range(2))
            unpack(low.words(blocks), low.bits, low.shaped(codes))
            unpack(self.high.words(blocks), self.high.bits, self.high.shaped(high))
            codes |= np.multiply(high, 16, out=high)
            codes, out = (array.reshape(*scale.shape, -1) for array in (codes, out))
            bits = None
        shape = (*out.shape[:-1], 1) if scale.shape[1] > 1 else (-1, *(1,) * (out.ndim - 1))
        offset = offset.reshape(shape) if isinstance(offset, np.ndarray) else offset
        dequantize(codes, bits, None, out, scale.reshape(shape), self.zero_point, offset)


_HALVED_POWERS = np.ldexp(1.0, np.arange(256) - 128).astype(np.float32)
_ONE, _TWO, _FOUR = (Bits(f"uint{width}", axis=2) for width in (1, 2, 4))
# ggml stores twice the values of float4, with no negative zero, and halves the scale.
_DOUBLED_FLOAT4 = Bits("uint4", axis=2, values=[int(2 * value) for value in FLOAT4_VALUES])
BLOCK_TYPES = {
    "Q8_0": BlockType(32, 34, _scale, slice(2, 34)),
    "Q4_0": BlockType(32, 18, _scale, _Plane(2, 18, _FOUR, 16), zero_point=8),
    "Q4_1": BlockType(32, 20, _scale_and_offset, _Plane(4, 20, _FOUR, 16)),
    "Q5_0": BlockType(32, 22, _scale, _Plane(6, 22, _FOUR, 16), _Plane(2, 6, _ONE, 1), 16),
    "Q5_1": BlockType(32, 24, _scale_and_offset, _Plane(8, 24, _FOUR, 16), _Plane(4, 8, _ONE, 1)),
    "Q4_K": BlockType(256, 144, _six_bit_scales, _Plane(16, 144, _FOUR, 32)),
    "Q5_K": BlockType(
        256, 176, _six_bit_scales, _Plane(48, 176, _FOUR, 32), _Plane(16, 48, _ONE, 32)
    ),
    "Q6_K": BlockType(
        256, 210, _byte_scales, _Plane(0, 128, _FOUR, 64), _Plane(128, 192, _TWO, 32), 32
    ),
    "MXFP4": BlockType(32, 17, _power_of_two, _Plane(1, 17, _DOUBLED_FLOAT4, 16)),
}
