"""Convolution as a product: pixels are rows, and output channels are columns.

For a block of the output, the input under it is padded, its patches are interleaved straight into
panels, and the product is written in place (NHWC) or laid out as an image (NCHW). A patch is in
the order (ky, kx, c) in both layouts, so one packing of the filters serves both.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import product
from math import prod

import numpy as np
from numpy.lib.stride_tricks import as_strided

from restride._ops.geometry import Slide
from restride._ops.interleave import Interleave
from restride._ops.pad import Pad
from restride._ops.transpose import Copy
from restride._ops.transpose_1xw import Transpose1xW

from .multiply import NDArray, multiply, panel_height, panel_width
from .packing import WORKSPACE, move, spans

# A block's patches stay in the last-level cache between packing and use.
BLOCK_BYTES = 4 << 20


def pack_filters(weight: NDArray, groups: int) -> NDArray:
    """OIHW weights as `(groups, panels, depth * width)`."""
    outputs, channels, *kernel = weight.shape
    width, outputs = panel_width(), outputs // groups
    shape = groups, -(-outputs // width), *kernel, channels * width
    panels = np.empty(shape, np.float32)
    columns = weight.reshape(groups, outputs, channels, *kernel).transpose(0, 3, 4, 2, 1)
    move(Transpose1xW(width), columns, panels.transpose(0, 2, 3, 1, 4))
    return panels.reshape(*shape[:2], prod(shape[2:]))


def convolve(
    x: NDArray, filters: NDArray, slides: Sequence[Slide], bias: NDArray, out: NDArray
) -> None:
    """`x` and `out` are NHWC views, with any strides."""
    height = panel_height(out.shape[2])
    for images, down, across in product(*_blocks(x, slides, out, height)):
        block = out[images, down, across]
        patches = _patch_panels(
            _padded(x[images], slides, down, across), slides, block, len(filters), height
        )
        in_place = block.strides[3] == 4 and (
            len(block) == 1 or block.strides[0] == block.shape[1] * block.strides[1]
        )
        result = block if in_place else WORKSPACE.take(1, block.shape)
        count, rows, columns, outputs = result.shape
        outputs //= len(filters)
        shape = len(filters), count * rows, columns, outputs
        by_group = as_strided(result, shape, (4 * outputs, *result.strides[1:]))
        addend = as_strided(bias, shape, (outputs * bias.strides[0], 0, 0, bias.strides[0]))
        multiply(patches, height, filters, by_group, addend)
        if not in_place:
            move(Copy(), result, block)


def _reach(slide: Slide, positions: int) -> int:
    return (positions - 1) * slide.stride + (slide.kernel - 1) * slide.dilation + 1


def _blocks(x: NDArray, slides: Sequence[Slide], out: NDArray, height: int) -> list[list[slice]]:
    """Halves the block, outermost axis first, until its three buffers fit."""
    channels, extents = x.shape[3], list(out.shape[:3])

    def nbytes(images: int, rows: int, columns: int) -> int:
        per_pixel = max(channels * slides[0].kernel * slides[1].kernel, out.shape[3])
        padded = channels * _reach(slides[0], rows) * _reach(slides[1], columns)
        return 4 * images * max(rows * (columns + -columns % height) * per_pixel, padded)

    for axis, least in enumerate((1, 1, height)):
        while extents[axis] > least and nbytes(*extents) > BLOCK_BYTES:
            extents[axis] = -(-extents[axis] // 2)
    multiples = 1, 1, height if extents[2] < out.shape[2] else 1
    return list(map(spans, out.shape, extents, multiples))


def _padded(x: NDArray, slides: Sequence[Slide], down: slice, across: slice) -> NDArray:
    """The input under a block of the output, with its zeros."""
    kept, widths = [], []
    for slide, span in zip(slides, (down, across), strict=True):
        start, length = (
            span.start * slide.stride - slide.before,
            _reach(slide, span.stop - span.start),
        )
        low, high = (min(max(end, 0), slide.extent) for end in (start, start + length))
        before = min(max(-start, 0), length)
        kept.append(slice(low, high))
        widths.append((before, length - before - (high - low)))
    x = x[:, kept[0], kept[1]]
    if widths == [(0, 0), (0, 0)]:
        return x
    count, channels = len(x), x.shape[3]
    sides = [n + sum(pair) for n, pair in zip(x.shape[1:3], widths, strict=True)]
    if abs(x.strides[3]) <= abs(x.strides[2]):  # The copy keeps the input's order in memory.
        padded = WORKSPACE.take(2, (count, *sides, channels))
    else:
        padded = WORKSPACE.take(2, (count, channels, *sides)).transpose(0, 2, 3, 1)
    return move(_pad(*widths), x, padded)


@lru_cache(maxsize=256)
def _pad(rows: tuple[int, int], columns: tuple[int, int]) -> Pad:
    return Pad(((0, 0), rows, columns, (0, 0)))


def _patch_panels(
    x: NDArray, slides: Sequence[Slide], block: NDArray, groups: int, height: int
) -> NDArray:
    """`(groups, bands, panels, depth * height)`, where a band is one row of one image."""
    (count, rows, columns, _), channels = block.shape, x.shape[3] // groups
    by_image, by_row, by_column, by_channel = x.strides
    down, across = slides
    kernel, panels = (down.kernel, across.kernel), -(-columns // height)
    patches = as_strided(
        x,
        (groups, count, rows, *kernel, columns, channels),
        (
            *(channels * by_channel, by_image, down.stride * by_row),
            *(down.dilation * by_row, across.dilation * by_column),
            *(across.stride * by_column, by_channel),
        ),
    )
    packed = WORKSPACE.take(0, (groups, count, rows, panels, *kernel, channels * height))
    move(Interleave(height), patches, packed.transpose(0, 1, 2, 4, 5, 3, 6))
    return packed.reshape(groups, count * rows, panels, prod(packed.shape[4:]))
