"""The functions of the other moves."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, SupportsIndex

from restride._arrays.describe import as_sequence, describe, describe_list, describe_one_or_list
from restride._dispatch.apply import apply
from restride._dispatch.call import call
from restride._ir.arguments import Integers
from restride._ops.concat import Concat
from restride._ops.flip import Flip
from restride._ops.fold import Fold
from restride._ops.geometry import Padding
from restride._ops.im2col import Im2Col
from restride._ops.interleave import Interleave
from restride._ops.pad import Pad
from restride._ops.rearrange import Rearrange, steps_for
from restride._ops.tile import Tile
from restride._ops.unfold import Unfold
from restride._ops.unstack import Unstack
from restride._support.errors import Naming

from .entry import entry
from .small import is_small


@entry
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
    if out is None and dtype is None and is_small(x) and x.size:
        try:
            known = Rearrange(pattern, sizes, axis_sizes).sizes
            split, axes, merged = steps_for(pattern, known, x.shape)
            return x.reshape(split).transpose(axes).copy().reshape(merged)
        except ValueError:  # The pattern does not fit, or has more axes than NumPy allows.
            pass
    arguments = pattern, sizes, axis_sizes
    return apply("rearrange", Rearrange, arguments, x, out, dtype, read=describe_one_or_list)


@entry
def concat(
    arrays: Sequence[Any], axis: SupportsIndex | None = 0, *, out: Any = None, dtype: Any = None
) -> Any:
    """Joins arrays along an axis that they have, or flattened if `axis` is None.

    >>> rs.concat([np.array([1, 2]), np.array([3])])
    array([1, 2, 3])
    """
    with Naming("concat"):
        return call(
            Concat(axis), describe_list(as_sequence(arrays, "arrays"), "arrays"), out, dtype
        )


@entry
def unstack(x: Any, axis: SupportsIndex = 0) -> tuple[Any, ...]:
    """A dense array for each index of an axis, from one pass over `x`.

    >>> rs.unstack(np.array([[1, 2], [3, 4]]), axis=1)
    (array([1, 3]), array([2, 4]))
    """
    with Naming("unstack"):
        return tuple(call(Unstack(axis), describe(x, "x")))


@entry
def flip(x: Any, axis: Integers | None = None, *, out: Any = None) -> Any:
    """A dense copy of `x` with some axes reversed; by default all.

    >>> rs.flip(np.array([1, 2, 3]))
    array([3, 2, 1])
    """
    return apply("flip", Flip, (axis,), x, out)


@entry
def tile(x: Any, reps: Integers, *, out: Any = None) -> Any:
    """Repeats `x` along each axis, as `np.tile`.

    >>> rs.tile(np.array([1, 2]), 2)
    array([1, 2, 1, 2])
    """
    return apply("tile", Tile, (reps,), x, out)


@entry
def pad(
    x: Any,
    pad_width: Any,
    mode: Literal["constant", "edge", "reflect", "symmetric", "wrap"] = "constant",
    *,
    constant_values: Any = 0,
    out: Any = None,
) -> Any:
    """Adds a border, as `np.pad`. A constant that the dtype cannot hold is refused.

    >>> rs.pad(np.array([1, 2, 3]), (2, 1), "reflect")
    array([3, 2, 1, 2, 3, 2])
    """
    return apply("pad", Pad, (pad_width, mode, constant_values), x, out)


@entry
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
    return apply("unfold", Unfold, (kernel_size, stride, padding, dilation), x, out)


@entry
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
    return apply("fold", Fold, (output_size, kernel_size, stride, padding, dilation), x, out)


@entry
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
    return apply("im2col", Im2Col, (kernel_size, stride, padding, dilation, layout, fill), x, out)


@entry
def interleave_4x4(a: Any, *, height: SupportsIndex = 4, out: Any = None) -> Any:
    """Packs `(..., M, K)` into panels of H rows, `(..., ceil(M / H), K * H)`.

    H is `height`. Zero bytes complete the last panel.

    >>> rs.interleave_4x4(np.array([[1, 2], [3, 4], [5, 6]]), height=2)
    array([[1, 3, 2, 4],
           [5, 0, 6, 0]])
    """
    return apply("interleave_4x4", Interleave, (height,), a, out, x_name="a")
