"""The public class of each operation."""

from collections.abc import Mapping
from typing import Any, SupportsIndex

from restride._ir.arguments import Integers
from restride._ops import (
    col2im,
    concat,
    flip,
    fold,
    geometry,
    im2col,
    interleave,
    pad,
    rearrange,
    reshape,
    stack,
    tile,
    transpose,
    transpose_1xw,
    unfold,
    unstack,
)

from .kernel import Kernel


class Transpose(Kernel):
    """`rs.transpose` as a kernel.

    >>> rs.kernels.Transpose((2, 0, 1)).configure(rs.TensorInfo((4, 6, 3), "uint8")).dst.shape
    (3, 4, 6)
    """

    def __init__(self, axes: Integers | None = None) -> None:
        super().__init__(transpose.Transpose, axes)


class Reshape(Kernel):
    """`rs.reshape` as a kernel.

    >>> rs.kernels.Reshape((2, -1)).configure(rs.TensorInfo((4, 6), "uint8")).dst.shape
    (2, 12)
    """

    def __init__(self, shape: Integers) -> None:
        super().__init__(reshape.Reshape, shape)


class Stack(Kernel):
    """`rs.stack` as a kernel. It takes a sequence of infos, and its plan a sequence of arrays.

    >>> rs.kernels.Stack(-1).configure([rs.TensorInfo((4, 6), "uint8")] * 3).dst.shape
    (4, 6, 3)
    """

    _takes_one, _takes_list = False, True

    def __init__(self, axis: SupportsIndex = 0) -> None:
        super().__init__(stack.Stack, axis)


class Col2Im(Kernel):
    """`rs.col2im` as a kernel.

    >>> rs.kernels.Col2Im((3, 4)).configure(rs.TensorInfo((8, 12, 64), "float32")).dst.shape
    (8, 64, 3, 4)
    """

    def __init__(self, size: Integers, groups: SupportsIndex = 1) -> None:
        super().__init__(col2im.Col2Im, size, groups)


class Transpose1xW(Kernel):
    """`rs.transpose_1xw` as a kernel.

    >>> rs.kernels.Transpose1xW().configure(rs.TensorInfo((5, 10), "float32")).dst.shape
    (3, 20)
    """

    def __init__(self, width: SupportsIndex | None = None) -> None:
        super().__init__(transpose_1xw.Transpose1xW, width)


class Rearrange(Kernel):
    """`rs.rearrange` as a kernel. It takes one info, or a sequence of them.

    >>> rs.kernels.Rearrange("a ... -> ... a").configure(rs.TensorInfo((1, 2, 4), "int8")).dst.shape
    (2, 4, 1)
    """

    _takes_list = True

    def __init__(
        self,
        pattern: str,
        /,
        *,
        sizes: Mapping[str, SupportsIndex] | None = None,
        **axis_sizes: SupportsIndex,
    ) -> None:
        super().__init__(rearrange.Rearrange, pattern, sizes, axis_sizes)


class Concat(Kernel):
    """`rs.concat` as a kernel. It takes a sequence of infos.

    >>> rs.kernels.Concat(1).configure([rs.TensorInfo((2, 3), "int8")] * 2).dst.shape
    (2, 6)
    """

    _takes_one, _takes_list = False, True

    def __init__(self, axis: SupportsIndex | None = 0) -> None:
        super().__init__(concat.Concat, axis)


class Unstack(Kernel):
    """`rs.unstack` as a kernel. Its `dst` is a tuple, and its plan takes no `out` or window.

    >>> len(rs.kernels.Unstack(2).configure(rs.TensorInfo((1, 2, 4), "int8")).dst)
    4
    """

    def __init__(self, axis: SupportsIndex = 0) -> None:
        super().__init__(unstack.Unstack, axis)


class Flip(Kernel):
    """`rs.flip` as a kernel.

    >>> rs.kernels.Flip(-1).configure(rs.TensorInfo((1, 2, 4), "int8")).dst.shape
    (1, 2, 4)
    """

    def __init__(self, axis: Integers | None = None) -> None:
        super().__init__(flip.Flip, axis)


class Tile(Kernel):
    """`rs.tile` as a kernel.

    >>> rs.kernels.Tile((3, 1)).configure(rs.TensorInfo((1, 2, 4), "int8")).dst.shape
    (1, 6, 4)
    """

    def __init__(self, reps: Integers) -> None:
        super().__init__(tile.Tile, reps)


class Pad(Kernel):
    """`rs.pad` as a kernel.

    >>> rs.kernels.Pad(1, "edge").configure(rs.TensorInfo((1, 2, 4), "int8")).dst.shape
    (3, 4, 6)
    """

    def __init__(self, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> None:
        super().__init__(pad.Pad, pad_width, mode, constant_values)


class Unfold(Kernel):
    """`rs.unfold` as a kernel.

    >>> rs.kernels.Unfold(3).configure(rs.TensorInfo((1, 2, 4), "int8")).dst.shape
    (1, 6, 2)
    """

    def __init__(
        self,
        kernel_size: Integers,
        *,
        stride: Integers = 1,
        padding: geometry.Padding = 0,
        dilation: Integers = 1,
    ) -> None:
        super().__init__(unfold.Unfold, kernel_size, stride, padding, dilation)


class Fold(Kernel):
    """`rs.fold` as a kernel.

    >>> rs.kernels.Fold((5,), 2).configure(rs.TensorInfo((1, 2, 4), "int8")).dst.shape
    (1, 1, 5)
    """

    def __init__(
        self,
        output_size: Integers,
        kernel_size: Integers,
        *,
        stride: Integers = 1,
        padding: geometry.Padding = 0,
        dilation: Integers = 1,
    ) -> None:
        super().__init__(fold.Fold, output_size, kernel_size, stride, padding, dilation)


class Im2Col(Kernel):
    """`rs.im2col` as a kernel.

    >>> rs.kernels.Im2Col(3).configure(rs.TensorInfo((1, 2, 4), "int8")).dst.shape
    (1, 2, 6)
    """

    def __init__(
        self,
        kernel_size: Integers,
        *,
        stride: Integers = 1,
        padding: geometry.Padding = 0,
        dilation: Integers = 1,
        layout: str = "NCHW",
        fill: Any = 0,
    ) -> None:
        super().__init__(im2col.Im2Col, kernel_size, stride, padding, dilation, layout, fill)


class Interleave4x4(Kernel):
    """`rs.interleave_4x4` as a kernel.

    >>> rs.kernels.Interleave4x4().configure(rs.TensorInfo((1, 2, 4), "int8")).dst.shape
    (1, 1, 16)
    """

    def __init__(self, height: SupportsIndex = 4) -> None:
        super().__init__(interleave.Interleave, height)
