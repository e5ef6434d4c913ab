"""The read that resizes: a weighted sum along each of several axes, one axis after another.

The move's last operands are coordinates in the resized array: an image's number, an index for each
resized axis, and a channel. They are as linear as any operand, so whatever crops, flips or reorders
the result only changes which coordinates are asked for. Generated code reads all sizes and strides
at run time, and works out the weights itself, so new sizes need no new code.
"""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from .filters import NEAREST, Filter
from .view import DType

MAX_AXES = 10  # Each coordinate takes one of a pass's cursors.
UINT8 = np.dtype(np.uint8)


class Axis(NamedTuple):
    """Coordinate `j` stands for index `first + j * step` of the axis once it has been resized.

    An axis whose size stays is not filtered.
    """

    size: int
    stride: int
    resized: int
    first: int = 0
    step: int = 1  # Or -1, which only the last resized axis and the channels may have.


class Resample(NamedTuple):
    """`SRC` is the address of an image's first element. Each image has at least two resized axes,
    of which one may keep its size, and then its channels.

    The value that is read has the type that `stored` gives for `dtype`. An element may be several
    such numbers, as a complex one is. They then lie next to each other, and count as channels.
    """

    filter: Filter
    dtype: DType
    images: Sequence[Sequence[Axis]]
    fill: bytes = b""  # Each channel's value outside a resized image. Such images have two axes.

    @property
    def operands(self) -> int:
        return 1 + len(self.images[0])

    @property
    def stored(self) -> DType:
        return stored(self.dtype, self.filter)

    def shrinkage(self) -> int:
        """Roughly how many elements are read for each that is written, in the first image."""
        axes = self.images[0]
        return prod([axis.size for axis in axes]) // prod([axis.resized for axis in axes]) + 1


def stored(dtype: DType, filter_: Filter) -> DType:
    """The type of the sums once they are complete, and of what lies between two axes."""
    if filter_ == NEAREST or dtype == UINT8:
        return dtype
    return np.dtype(np.float64 if dtype.name == "float64" else np.float32)


def weight_name(sums: DType) -> str:
    return "int32" if sums == UINT8 else sums.name


def goes_first(first_shrinks: int, second_shrinks: int) -> bool:
    """Whether the first of just two axes, which shrink by so many entries, is resized first."""
    return first_shrinks > 0 and first_shrinks > 2 * second_shrinks


def resizing_order(sizes: Sequence[int], resized: Sequence[int]) -> list[int]:
    """The axes that change, in the order in which they are resized."""
    axes = [axis for axis, size in enumerate(sizes) if size != resized[axis]]
    is_forward = len(axes) == 2 and goes_first(*[sizes[at] - resized[at] for at in axes])
    return axes if is_forward else axes[::-1]
