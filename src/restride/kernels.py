"""The operations as kernels, to validate, configure once and run many times."""

from typing import SupportsIndex as _Index

from ._api.kernel import Kernel as _Kernel
from ._core.arguments import Integers as _Integers
from ._ops import col2im as _col2im
from ._ops import reshape as _reshape
from ._ops import stack as _stack
from ._ops import transpose as _transpose
from ._ops import transpose_1xw as _transpose_1xw

__all__ = ["Col2Im", "Reshape", "Stack", "Transpose", "Transpose1xW"]


class Transpose(_Kernel):
    """`rs.transpose` as a kernel.

    >>> rs.kernels.Transpose((2, 0, 1)).configure(rs.TensorInfo((4, 6, 3), "uint8")).dst.shape
    (3, 4, 6)
    """

    def __init__(self, axes: _Integers | None = None) -> None:
        super().__init__(_transpose.Transpose, axes)


class Reshape(_Kernel):
    """`rs.reshape` as a kernel.

    >>> rs.kernels.Reshape((2, -1)).configure(rs.TensorInfo((4, 6), "uint8")).dst.shape
    (2, 12)
    """

    def __init__(self, shape: _Integers) -> None:
        super().__init__(_reshape.Reshape, shape)


class Stack(_Kernel):
    """`rs.stack` as a kernel. It takes a sequence of infos, and its plan a sequence of arrays.

    >>> rs.kernels.Stack(-1).configure([rs.TensorInfo((4, 6), "uint8")] * 3).dst.shape
    (4, 6, 3)
    """

    _takes_list = True

    def __init__(self, axis: _Index = 0) -> None:
        super().__init__(_stack.Stack, axis)


class Col2Im(_Kernel):
    """`rs.col2im` as a kernel.

    >>> rs.kernels.Col2Im((3, 4)).configure(rs.TensorInfo((8, 12, 64), "float32")).dst.shape
    (8, 64, 3, 4)
    """

    def __init__(self, size: _Integers, groups: _Index = 1) -> None:
        super().__init__(_col2im.Col2Im, size, groups)


class Transpose1xW(_Kernel):
    """`rs.transpose_1xw` as a kernel.

    >>> rs.kernels.Transpose1xW().configure(rs.TensorInfo((5, 10), "float32")).dst.shape
    (3, 20)
    """

    def __init__(self, width: _Index | None = None) -> None:
        super().__init__(_transpose_1xw.Transpose1xW, width)
