"""Functions that change the order of one array's elements."""

from collections.abc import Mapping
from typing import Any, Literal, SupportsIndex

from restride._dispatch.call import call
from restride._ops.flip import Flip
from restride._ops.interleave import Interleave
from restride._ops.rearrange import Rearrange
from restride._ops.reshape import Reshape
from restride._ops.transpose import Copy, MatrixTranspose, Transpose
from restride._ops.transpose_1xw import Transpose1xW
from restride._support.arguments import Integers


def transpose(x: Any, axes: Integers | None = None, *, out: Any = None, dtype: Any = None) -> Any:
    """A dense copy of `x` whose axis `i` is `axes[i]`. By default the axes are reversed.

    >>> rs.transpose(np.zeros((480, 640, 3), "uint8"), (2, 0, 1)).shape
    (3, 480, 640)
    """
    return call(Transpose, (axes,), x, out, dtype, ())


def matrix_transpose(x: Any, *, out: Any = None, dtype: Any = None) -> Any:
    """A dense copy of `x` with its last two axes swapped.

    >>> rs.matrix_transpose(np.zeros((8, 2, 3))).shape
    (8, 3, 2)
    """
    return call(MatrixTranspose, (), x, out, dtype, ())


def copy(x: Any, *, order: Literal["C", "F"] = "C", out: Any = None, dtype: Any = None) -> Any:
    """A dense copy of any view, in C or Fortran order. An `out` keeps its own layout.

    >>> rs.copy(np.array([[1, 2, 3]])[:, ::-1])
    array([[3, 2, 1]])
    """
    return call(Copy, (order,), x, out, dtype, ())


def reshape(x: Any, shape: Integers, *, out: Any = None, dtype: Any = None) -> Any:
    """A dense copy of `x` with its elements, in C order, in a new shape. One extent may be -1.

    >>> rs.reshape(np.arange(6).reshape(2, 3).T, -1)
    array([0, 3, 1, 4, 2, 5])
    """
    return call(Reshape, (shape,), x, out, dtype, ())


def rearrange(
    x: Any,
    pattern: str,
    /,
    *,
    out: Any = None,
    dtype: Any = None,
    sizes: Mapping[str, SupportsIndex] | None = None,
    **axis_sizes: SupportsIndex,
) -> Any:
    """`einops.rearrange` as a dense copy, in one pass. A list of arrays is stacked on the way.

    An axis that is named like a keyword gets its size in `sizes`.

    >>> rs.rearrange(np.zeros((2, 8, 8, 3)), "b (h p) (w q) c -> b (h w) (p q c)", p=4, q=4).shape
    (2, 4, 48)
    """
    return call(Rearrange, (pattern, sizes, axis_sizes), x, out, dtype, ())


def flip(x: Any, axis: Integers | None = None, *, out: Any = None) -> Any:
    """A dense copy of `x` with some axes reversed; by default all.

    >>> rs.flip(np.array([1, 2, 3]))
    array([3, 2, 1])
    """
    return call(Flip, (axis,), x, out, None, ())


def transpose_1xw(b: Any, *, width: SupportsIndex | None = None, out: Any = None) -> Any:
    """Packs `(..., K, N)` into panels of W columns, `(..., ceil(N / W), K * W)`.

    W is `width`, by default as many elements as fill 16 bytes. Zero bytes complete the last panel.

    >>> rs.transpose_1xw(np.array([[1, 2, 3], [4, 5, 6]]), width=2)
    array([[1, 2, 4, 5],
           [3, 0, 6, 0]])
    """
    return call(Transpose1xW, (width,), b, out, None, ())


def interleave_4x4(a: Any, *, height: SupportsIndex = 4, out: Any = None) -> Any:
    """Packs `(..., M, K)` into panels of H rows, `(..., ceil(M / H), K * H)`.

    H is `height`. Zero bytes complete the last panel.

    >>> rs.interleave_4x4(np.array([[1, 2], [3, 4], [5, 6]]), height=2)
    array([[1, 3, 2, 4],
           [5, 0, 6, 0]])
    """
    return call(Interleave, (height,), a, out, None, ())
