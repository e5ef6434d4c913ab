"""Convolution as a matrix product, in which pixels are rows and output channels are columns.

The output is computed a block at a time. The input that a block needs is padded, its patches are
interleaved straight into panels, and the product is either written in place (NHWC) or copied into
the image's layout (NCHW). A patch has the order (ky, kx, c) in both layouts, so the same packed
filters serve both.

Planning these stages takes as long as running a small layer, so it is done on views and cached.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import product
from math import prod

import numpy as np

from restride._arrays.numpy.memory import address_of, aligned_bytes
from restride._ir.view import NDArray, Shape, View
from restride._ops.geometry import Geometry, Slide
from restride._ops.interleave import Interleave
from restride._ops.pad import Pad
from restride._ops.transpose import Copy
from restride._ops.transpose_1xw import Transpose1xW
from restride._support.integers import ceil_div, round_up
from restride._support.thread_count import get_num_threads

from .multiply import multiply_stage, panel_height, panel_width
from .packing import WORKSPACE, Stage, move, move_stage, spans

# A block's patches should stay in the last-level cache from packing until use. Much smaller blocks
# are slower.
BLOCK_BYTES = 8 << 20
# The buffer numbers of the three temporary arrays, which follow the call's four arrays.
_PATCHES, _PADDED, _RESULT = range(4, 7)


def pack_filters(weight: NDArray, groups: int) -> NDArray:
    """Packs OIHW weights into an array of shape `(groups, panels, depth * width)`."""
    outputs, channels, *kernel = weight.shape
    width, outputs = panel_width(), outputs // groups
    shape = groups, ceil_div(outputs, width), *kernel, channels * width
    panels = aligned_bytes(4 * prod(shape)).view(np.float32).reshape(shape)
    columns = weight.reshape(groups, outputs, channels, *kernel).transpose(0, 3, 4, 2, 1)
    move(Transpose1xW(width), columns, panels.transpose(0, 2, 3, 1, 4))
    return panels.reshape(*shape[:2], prod(shape[2:]))


def convolve(views: tuple[View, ...], addresses: Sequence[int], geometry: Geometry) -> None:
    """Convolves. `views` are `x`, the packed filters, the bias and the result, with NHWC images."""
    stages, nbytes = _plan(views, geometry, get_num_threads())
    buffers = [WORKSPACE.buffer(number, nbytes) for number in range(3)]
    bases = [*addresses, *map(address_of, buffers)]
    for stage in stages:
        stage(bases)


@lru_cache(maxsize=128)
def _plan(views: tuple[View, ...], geometry: Geometry, threads: int) -> tuple[list[Stage], int]:
    """Returns the stages of all blocks, and the bytes that each temporary array needs."""
    x, filters, bias, out = (view.in_buffer(buffer) for buffer, view in enumerate(views))
    slides, height = geometry.over(x.shape[1:3]), panel_height(out.shape[2])
    parts, nbytes = _blocks(x, slides, out, height)
    stages: list[Stage] = []
    for block in product(*parts):
        images, part = x.narrow(0, block[0].start, block[0].stop - block[0].start), out
        for axis, span in enumerate(block):
            part = part.narrow(axis, span.start, span.stop - span.start)
        padded, padding = _padded(images, slides, block[1:])
        stages += (*padding, *_block_stages(padded, filters, bias, part, slides, height, threads))
    return stages, nbytes


def _reach(slide: Slide, positions: int) -> int:
    return (positions - 1) * slide.stride + (slide.kernel - 1) * slide.dilation + 1


def _blocks(
    x: View, slides: Sequence[Slide], out: View, height: int
) -> tuple[list[list[slice]], int]:
    """Halves the block, outermost axis first, until each temporary array fits in `BLOCK_BYTES`."""
    channels, extents = x.shape[3], list(out.shape[:3])

    def nbytes(images: int, rows: int, columns: int) -> int:
        columns = round_up(columns, height)
        per_pixel = max(channels * slides[0].kernel * slides[1].kernel, out.shape[3])
        padded = channels * _reach(slides[0], rows) * _reach(slides[1], columns)
        return 4 * images * max(rows * columns * per_pixel, padded)

    for axis, least in enumerate((1, 1, height)):
        while extents[axis] > least and nbytes(*extents) > BLOCK_BYTES:
            extents[axis] = ceil_div(extents[axis], 2)
    multiples = 1, 1, height if extents[2] < out.shape[2] else 1
    extents[2] = round_up(extents[2], height)
    return list(map(spans, out.shape, extents, multiples)), nbytes(*extents)


def _buffer(buffer: int, shape: Shape) -> View:
    return View.dense(shape, np.dtype(np.float32)).in_buffer(buffer)


def _padded(x: View, slides: Sequence[Slide], block: Sequence[slice]) -> tuple[View, list[Stage]]:
    """Returns the zero-padded input that a block needs, and the stage that makes it, if any."""
    widths, sides = [], []
    for axis, (slide, span) in enumerate(zip(slides, block, strict=True), 1):
        start, length = (
            span.start * slide.stride - slide.before,
            _reach(slide, span.stop - span.start),
        )
        low, high = (min(max(end, 0), slide.extent) for end in (start, start + length))
        before = min(max(-start, 0), length)
        x = x.narrow(axis, low, high - low)
        widths.append((before, length - before - (high - low)))
        sides.append(length)
    if widths == [(0, 0), (0, 0)]:
        return x, []
    count, _, _, channels = x.shape
    if abs(x.strides[3]) <= abs(x.strides[2]):  # The copy keeps the input's order in memory.
        padded = _buffer(_PADDED, (count, *sides, channels))
    else:
        padded = _buffer(_PADDED, (count, channels, *sides)).move_axis(1, 3)
    return padded, [move_stage(Pad(((0, 0), *widths, (0, 0))), x, padded)]


def _block_stages(
    x: View,
    filters: View,
    bias: View,
    out: View,
    slides: Sequence[Slide],
    height: int,
    threads: int,
) -> Iterator[Stage]:
    """Yields one block's stages. Each group is a matrix, and each image row is a band of it."""
    (count, rows, columns, outputs), groups = out.shape, filters.shape[0]
    kernel, panels = tuple(slide.kernel for slide in slides), ceil_div(columns, height)
    patches = x.split(3, (groups, x.shape[3] // groups))
    for axis, slide in ((2, slides[1]), (1, slides[0])):
        steps = slide.stride * x.strides[axis], slide.dilation * x.strides[axis]
        patches = patches.replace_axis(axis, (out.shape[axis], slide.kernel), steps)
    patches = patches.permute((5, 0, 1, 2, 4, 3, 6))
    packed = _buffer(_PATCHES, (groups, count, rows, panels, *kernel, patches.shape[-1] * height))
    yield move_stage(Interleave(height), patches, packed.move_axis(3, 5))

    in_place = out.strides[3] == 4 and (count == 1 or out.strides[0] == rows * out.strides[1])
    result = out if in_place else _buffer(_RESULT, out.shape)
    shape = groups, count * rows, columns, outputs // groups
    by_group = result._replace(shape=shape, strides=(4 * shape[3], *result.strides[1:]))
    addend = bias._replace(shape=shape, strides=(shape[3] * bias.strides[0], 0, 0, bias.strides[0]))
    bands = _buffer(_PATCHES, (*shape[:2], panels, prod(packed.shape[4:])))
    yield multiply_stage(bands, height, filters, by_group, addend, threads)
    if not in_place:
        yield move_stage(Copy(), result, out)
