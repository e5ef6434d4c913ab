"""The functions of the five kernels, and of the plain copy."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Literal, SupportsIndex

from restride._arrays.describe import as_sequence, describe_list
from restride._dispatch.apply import apply
from restride._dispatch.call import call
from restride._ir.arguments import Integers, shown
from restride._ops.col2im import Col2Im
from restride._ops.reshape import Reshape
from restride._ops.stack import Stack
from restride._ops.transpose import Copy, FortranCopy, MatrixTranspose, Transpose
from restride._ops.transpose_1xw import Transpose1xW
from restride._support.errors import Naming, mismatch

from .entry import entry
from .small import are_small_axes, is_small

_SEQUENCES = (tuple, list)


@entry
def transpose(x: Any, axes: Integers | None = None, *, out: Any = None, dtype: Any = None) -> Any:
    """A dense copy of `x` whose axis `i` is `axes[i]`. By default the axes are reversed.

    >>> rs.transpose(np.zeros((480, 640, 3), "uint8"), (2, 0, 1)).shape
    (3, 480, 640)
    """
    if out is None and dtype is None and is_small(x):
        try:  # Unlike `suppress`, this costs a tiny call nothing.
            if axes is None or (type(axes) in _SEQUENCES and are_small_axes(*axes)):  # type: ignore[misc]
                return x.transpose(axes).copy()
        except (ValueError, TypeError, OverflowError):
            pass
    return apply("transpose", Transpose, (axes,), x, out, dtype)


@entry
def matrix_transpose(x: Any, *, out: Any = None, dtype: Any = None) -> Any:
    """A dense copy of `x` with its last two axes swapped.

    >>> rs.matrix_transpose(np.zeros((8, 2, 3))).shape
    (8, 3, 2)
    """
    if out is None and dtype is None and is_small(x) and x.ndim >= 2:
        return x.mT.copy()
    return apply("matrix_transpose", MatrixTranspose, (), x, out, dtype)


@entry
def copy(x: Any, *, order: Literal["C", "F"] = "C", out: Any = None, dtype: Any = None) -> Any:
    """A dense copy of any view, in C or Fortran order. An `out` keeps its own layout.

    >>> rs.copy(np.array([[1, 2, 3]])[:, ::-1])
    array([[3, 2, 1]])
    """
    if not isinstance(order, str) or order not in ("C", "F"):
        with Naming("copy"):
            raise mismatch("order", shown(order), "'C' or 'F'")
    if out is None and dtype is None and is_small(x):
        return x.copy(order)
    return apply("copy", FortranCopy if order == "F" else Copy, (), x, out, dtype)


@entry
def reshape(x: Any, shape: Integers, *, out: Any = None, dtype: Any = None) -> Any:
    """A dense copy of `x` with its elements, in C order, in a new shape. One extent may be -1.

    >>> rs.reshape(np.arange(6).reshape(2, 3).T, -1)
    array([0, 3, 1, 4, 2, 5])
    """
    if out is None and dtype is None and is_small(x):
        with suppress(ValueError, OverflowError):
            return x.reshape(Reshape(shape).shape).copy()
    return apply("reshape", Reshape, (shape,), x, out, dtype)


@entry
def stack(
    arrays: Sequence[Any], axis: SupportsIndex = 0, *, out: Any = None, dtype: Any = None
) -> Any:
    """Joins arrays of one shape and dtype along a new axis. They may differ in strides.

    >>> rs.stack([np.array([1, 2]), np.array([3, 4])], axis=-1)
    array([[1, 3],
           [2, 4]])
    """
    with Naming("stack"):
        return call(Stack(axis), describe_list(as_sequence(arrays, "arrays"), "arrays"), out, dtype)


@entry
def col2im(x: Any, size: Integers, *, groups: SupportsIndex = 1, out: Any = None) -> Any:
    """Lays a matrix product out as an image: `(..., H*W, C)` to `(..., C, H, W)`.

    `size` is `(H, W)`. With `groups=G > 1` it takes `(..., G, H*W, C)` to `(..., G*C, H, W)`.
    It sums nothing.

    >>> rs.col2im(np.zeros((8, 12, 64)), (3, 4)).shape
    (8, 64, 3, 4)
    """
    return apply("col2im", Col2Im, (size, groups), x, out)


@entry
def transpose_1xw(b: Any, *, width: SupportsIndex | None = None, out: Any = None) -> Any:
    """Packs `(..., K, N)` into panels of W columns, `(..., ceil(N / W), K * W)`.

    W is `width`, by default as many elements as fill 16 bytes. Zero bytes complete the last panel.

    >>> rs.transpose_1xw(np.array([[1, 2, 3], [4, 5, 6]]), width=2)
    array([[1, 2, 4, 5],
           [3, 0, 6, 0]])
    """
    return apply("transpose_1xw", Transpose1xW, (width,), b, out, x_name="b")
