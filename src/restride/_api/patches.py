"""Functions between images and the matrices of their patches."""

from typing import Any, Literal, SupportsIndex

from restride._dispatch.call import call
from restride._ops.col2im import Col2Im
from restride._ops.fold import Fold, Unfold
from restride._ops.geometry import Padding
from restride._ops.im2col import Im2Col
from restride._support.arguments import Integers


def col2im(x: Any, size: Integers, *, groups: SupportsIndex = 1, out: Any = None) -> Any:
    """Lays a matrix product out as an image: `(..., H*W, C)` to `(..., C, H, W)`.

    `size` is `(H, W)`. With `groups=G > 1` it takes `(..., G, H*W, C)` to `(..., G*C, H, W)`.
    It sums nothing.

    >>> rs.col2im(np.zeros((8, 12, 64)), (3, 4)).shape
    (8, 64, 3, 4)
    """
    return call(Col2Im, (size, groups), x, out, None, ())


def unfold(
    x: Any,
    kernel_size: Integers,
    *,
    stride: Integers = 1,
    padding: Padding = 0,
    dilation: Integers = 1,
    out: Any = None,
) -> Any:
    """PyTorch's unfold, `(N, C, *spatial)` to `(N, C * prod(kernel), L)`, for 1 to 3 spatial axes.

    >>> rs.unfold(np.array([[[1, 2, 3]]]), 2)
    array([[[1, 2],
            [2, 3]]])
    """
    return call(Unfold, (kernel_size, stride, padding, dilation), x, out, None, ())


def fold(
    x: Any,
    output_size: Integers,
    kernel_size: Integers,
    *,
    stride: Integers = 1,
    padding: Padding = 0,
    dilation: Integers = 1,
    out: Any = None,
) -> Any:
    """PyTorch's fold: sums the columns of `unfold` into `(N, C, *output_size)`.

    It adds from +0 in rising kernel offset, and rounds to the dtype at each step. Integers wrap.

    >>> rs.fold(np.array([[[1, 2], [2, 3]]]), (3,), 2)
    array([[[1, 4, 3]]])
    """
    return call(Fold, (output_size, kernel_size, stride, padding, dilation), x, out, None, ())


def im2col(
    x: Any,
    kernel_size: Integers,
    *,
    stride: Integers = 1,
    padding: Padding = 0,
    dilation: Integers = 1,
    layout: Literal["NCHW", "NHWC"] = "NCHW",
    fill: Any = 0,
    out: Any = None,
) -> Any:
    """One patch a row, `(N, Ho * Wo, K)`: as `(c, ky, kx)` for NCHW and `(ky, kx, c)` for NHWC.

    >>> rs.im2col(np.zeros((1, 3, 8, 8)), 3, padding=1).shape
    (1, 64, 27)
    """
    return call(Im2Col, (kernel_size, stride, padding, dilation, layout, fill), x, out, None, ())
