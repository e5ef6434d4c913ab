"""The operations as kernels, to validate, configure once and run many times."""

import typing as _typing

from ._api import indexing as _indexing
from ._api import joining as _joining
from ._api import layout as _layout
from ._api import patches as _patches
from ._api import resizing as _resizing
from ._api.kernel import Kernel as _Kernel
from ._ops.rearrange import Rearrange as _Rearrange

__all__ = [
    "Col2Im",
    "Concat",
    "Flip",
    "Fold",
    "Im2Col",
    "Interleave4x4",
    "Pad",
    "Rearrange",
    "Repeat",
    "Reshape",
    "Resize",
    "Roll",
    "Split",
    "Stack",
    "Take",
    "Tile",
    "Transpose",
    "Transpose1xW",
    "Unfold",
    "Unstack",
]


class Transpose(_Kernel, function=_layout.transpose):
    """`rs.transpose` as a kernel.

    >>> rs.kernels.Transpose((2, 0, 1)).configure(rs.TensorInfo((4, 6, 3), "uint8")).dst.shape
    (3, 4, 6)
    """


class Reshape(_Kernel, function=_layout.reshape):
    """`rs.reshape` as a kernel.

    >>> rs.kernels.Reshape((2, -1)).configure(rs.TensorInfo((4, 6), "uint8")).dst.shape
    (2, 12)
    """


class Stack(_Kernel, function=_joining.stack):
    """`rs.stack` as a kernel. It takes a sequence of infos, and its plan a sequence of arrays.

    >>> rs.kernels.Stack(-1).configure([rs.TensorInfo((4, 6), "uint8")] * 3).dst.shape
    (4, 6, 3)
    """


class Col2Im(_Kernel, function=_patches.col2im, by_position=True):
    """`rs.col2im` as a kernel.

    >>> rs.kernels.Col2Im((3, 4)).configure(rs.TensorInfo((8, 12, 64), "float32")).dst.shape
    (8, 64, 3, 4)
    """


class Transpose1xW(_Kernel, function=_layout.transpose_1xw, by_position=True):
    """`rs.transpose_1xw` as a kernel.

    >>> rs.kernels.Transpose1xW().configure(rs.TensorInfo((5, 10), "float32")).dst.shape
    (3, 20)
    """


class Rearrange(_Kernel):
    """`rs.rearrange` as a kernel. It takes one info, or a sequence of them.

    >>> rs.kernels.Rearrange("a ... -> ... a").configure(rs.TensorInfo((1, 2, 4), "int8")).dst.shape
    (2, 4, 1)
    """

    # Unlike the function, it can take the size of an axis called `out` or `dtype` as a keyword.
    def __init__(
        self,
        pattern: str,
        /,
        *,
        sizes: _typing.Mapping[str, _typing.SupportsIndex] | None = None,
        **axis_sizes: _typing.SupportsIndex,
    ) -> None:
        self._parse(_Rearrange, (pattern, sizes, axis_sizes))


class Concat(_Kernel, function=_joining.concat):
    """`rs.concat` as a kernel. It takes a sequence of infos.

    >>> rs.kernels.Concat(1).configure([rs.TensorInfo((2, 3), "int8")] * 2).dst.shape
    (2, 6)
    """


class Unstack(_Kernel, function=_joining.unstack):
    """`rs.unstack` as a kernel. Its `dst` is a tuple, and its plan takes no `out` or window.

    >>> len(rs.kernels.Unstack(2).configure(rs.TensorInfo((1, 2, 4), "int8")).dst)
    4
    """


class Split(_Kernel, function=_joining.split):
    """`rs.split` as a kernel. Its `dst` is a tuple, and its plan takes no `out` or window.

    >>> [d.shape for d in rs.kernels.Split(2).configure(rs.TensorInfo((5, 4), "int8")).dst]
    [(3, 4), (2, 4)]
    """


class Take(_Kernel, function=_indexing.take):
    """`rs.take` as a kernel. It keeps a copy of the indices, and checks them as it configures.

    >>> rs.kernels.Take([2, 1, 0], -1).configure(rs.TensorInfo((4, 6, 4), "uint8")).dst.shape
    (4, 6, 3)
    """


class Resize(_Kernel, function=_resizing.resize):
    """`rs.resize` as a kernel.

    >>> rs.kernels.Resize({0: 2, 1: 3}).configure(rs.TensorInfo((8, 9, 3), "uint8")).dst.shape
    (2, 3, 3)
    """


class Roll(_Kernel, function=_indexing.roll):
    """`rs.roll` as a kernel.

    >>> rs.kernels.Roll(-3, (1, 2)).configure(rs.TensorInfo((1, 7, 7), "int8")).dst.shape
    (1, 7, 7)
    """


class Repeat(_Kernel, function=_indexing.repeat):
    """`rs.repeat` as a kernel.

    >>> rs.kernels.Repeat(3, 1).configure(rs.TensorInfo((1, 2, 4), "int8")).dst.shape
    (1, 6, 4)
    """


class Flip(_Kernel, function=_layout.flip):
    """`rs.flip` as a kernel.

    >>> rs.kernels.Flip(-1).configure(rs.TensorInfo((1, 2, 4), "int8")).dst.shape
    (1, 2, 4)
    """


class Tile(_Kernel, function=_joining.tile):
    """`rs.tile` as a kernel.

    >>> rs.kernels.Tile((3, 1)).configure(rs.TensorInfo((1, 2, 4), "int8")).dst.shape
    (1, 6, 4)
    """


class Pad(_Kernel, function=_joining.pad):
    """`rs.pad` as a kernel.

    >>> rs.kernels.Pad(1, "edge").configure(rs.TensorInfo((1, 2, 4), "int8")).dst.shape
    (3, 4, 6)
    """


class Unfold(_Kernel, function=_patches.unfold):
    """`rs.unfold` as a kernel.

    >>> rs.kernels.Unfold(3).configure(rs.TensorInfo((1, 2, 4), "int8")).dst.shape
    (1, 6, 2)
    """


class Fold(_Kernel, function=_patches.fold):
    """`rs.fold` as a kernel.

    >>> rs.kernels.Fold((5,), 2).configure(rs.TensorInfo((1, 2, 4), "int8")).dst.shape
    (1, 1, 5)
    """


class Im2Col(_Kernel, function=_patches.im2col):
    """`rs.im2col` as a kernel.

    >>> rs.kernels.Im2Col(3).configure(rs.TensorInfo((1, 2, 4), "int8")).dst.shape
    (1, 2, 6)
    """


class Interleave4x4(_Kernel, function=_layout.interleave_4x4, by_position=True):
    """`rs.interleave_4x4` as a kernel.

    >>> rs.kernels.Interleave4x4().configure(rs.TensorInfo((1, 2, 4), "int8")).dst.shape
    (1, 1, 16)
    """
