"""Products on the packed layouts: float32, on the CPU."""

from collections.abc import Callable
from functools import lru_cache, wraps
from typing import Any, Literal, SupportsIndex, TypeVar, cast

import numpy as np

from restride._arrays.describe import describe, opened
from restride._arrays.libraries import tracing_compiler
from restride._gemm.operands import (
    FLOAT32,
    PackedFilters,
    PackedMatrix,
    bias_for,
    broadcast,
    operand,
    write,
)
from restride._ir.operands import Arrays
from restride._ir.view import Shape
from restride._ops.geometry import Geometry, Padding
from restride._ops.im2col import is_channels_last
from restride._support.arguments import Integers, as_integer, require_allocatable, require_rank
from restride._support.errors import Naming, mismatch
from restride._support.lazy_import import lazy_import

Function = TypeVar("Function", bound=Callable[..., Any])


def _gemm(module: str) -> Any:
    return lazy_import(f"restride._gemm.{module}")


def _outside_graph(function: Function) -> Function:
    """A product works with addresses, which torch.compile cannot follow."""

    @wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if compiler := tracing_compiler():
            return compiler.outside_graph(function, *args, **kwargs)
        return function(*args, **kwargs)

    return cast(Function, wrapper)


@_outside_graph
def pack(b: Any) -> PackedMatrix:
    """Packs a matrix, or a batch of them, once for many calls of `matmul`.

    >>> rs.matmul(np.ones((2, 3), "float32"), rs.pack(np.ones((3, 1), "float32"))).tolist()
    [[3.0], [3.0]]
    """
    with Naming("pack"):
        matrix = opened(operand(b, "b"))
        require_rank(matrix.shape, 1, "b")
        panels = _gemm("matmul").pack_columns(matrix if matrix.ndim > 1 else matrix[:, None])
        return PackedMatrix(matrix.shape, panels)


@_outside_graph
def matmul(a: Any, b: Any, *, bias: Any = None, out: Any = None) -> Any:
    """`a @ b + bias`, with NumPy's rules for vectors and batches. `b` may come from `pack`.

    >>> a = np.float32([[1, 2], [3, 4]])
    >>> rs.matmul(a, a, bias=np.float32([0, 100])).tolist()
    [[7.0, 110.0], [15.0, 122.0]]
    """
    with Naming("matmul"):
        is_packed = isinstance(b, PackedMatrix)
        inputs = [operand(a, "a"), operand(b._panels if is_packed else b, "b")]
        left, right = map(opened, inputs)
        b_shape = b.shape if is_packed else right.shape
        require_rank(left.shape, 1, "a")
        require_rank(b_shape, 1, "b")
        if b_shape[-2:][0] != left.shape[-1]:
            raise mismatch(
                "the shape of b", b_shape, f"{left.shape[-1]} rows, for a of {left.shape}"
            )
        try:
            batch = np.broadcast_shapes(left.shape[:-2], b_shape[:-2])
        except (ValueError, RuntimeError):
            raise mismatch("the shape of b", b_shape, f"a batch that fits {left.shape}") from None
        rows, columns = left.shape[-2:-1], b_shape[1:][-1:]
        shape = (*batch, *rows, *columns)
        require_allocatable(shape, FLOAT32, "the result")
        addend = bias_for(bias, shape, inputs)
        # Vectors and a missing batch get an axis of their own.
        full = (None, ..., *[slice(None) if side else None for side in (rows, columns)])

        def compute(result: Arrays) -> None:
            matrices = (
                left if rows else left[None],
                right if columns or is_packed else right[:, None],
            )
            operands = [broadcast(m, (1, *batch, *m.shape[-2:])) for m in matrices]
            _gemm("matmul").matmul(*operands, is_packed, addend[full], opened(result)[full])

        return write(compute, shape, inputs, out)


@_outside_graph
def pack_filters(weight: Any, groups: SupportsIndex = 1) -> PackedFilters:
    """Packs OIHW weights once for many calls of `conv2d`, in either layout.

    >>> rs.pack_filters(np.ones((8, 3, 3, 3), "float32"))
    <PackedFilters (8, 3, 3, 3)>
    """
    with Naming("pack_filters"):
        return _pack_filters(weight, as_integer(groups, "groups", 1))


def _pack_filters(weight: Any, groups: int) -> PackedFilters:
    filters = opened(operand(weight, "weight"))
    if filters.ndim != 4 or filters.shape[0] % groups or 0 in filters.shape[2:]:
        raise mismatch("the shape of weight", filters.shape, f"(a multiple of {groups}, I, H, W)")
    return PackedFilters(filters.shape, _gemm("convolution").pack_filters(filters, groups), groups)


@_outside_graph
def conv2d(
    x: Any,
    weight: Any,
    bias: Any = None,
    *,
    stride: Integers = 1,
    padding: Padding = 0,
    dilation: Integers = 1,
    groups: SupportsIndex = 1,
    layout: Literal["NCHW", "NHWC"] = "NCHW",
    out: Any = None,
) -> Any:
    """PyTorch's `conv2d`. `weight` is OIHW in either layout, or comes from `pack_filters`.

    >>> x, weight = np.ones((1, 3, 8, 8), "float32"), np.ones((4, 3, 3, 3), "float32")
    >>> rs.conv2d(x, weight, stride=2, padding=1).shape
    (1, 4, 4, 4)
    """
    with Naming("conv2d"):
        inputs, groups = [operand(x, "x")], as_integer(groups, "groups", 1)
        to_nhwc = (0, 1, 2, 3) if is_channels_last(layout) else (0, 2, 3, 1)
        filters = weight if isinstance(weight, PackedFilters) else _pack_filters(weight, groups)
        if groups not in (1, filters._groups):
            raise mismatch("groups", groups, f"{filters._groups}, as the filters were packed")
        outputs, channels = filters.shape[0], filters.shape[1] * filters._groups
        images = inputs[0].views[0]
        if len(images.shape) != 4 or images.shape[to_nhwc[3]] != channels:
            raise mismatch("the shape of x", images.shape, f"{layout} with {channels} channels")
        images = images.permute(to_nhwc)
        geometry = Geometry.parse(filters.shape[2:], stride, padding, dilation)
        extents = (images.shape[0], *_positions(geometry, images.shape[1:3]), outputs)
        shape = tuple([extents[to_nhwc.index(axis)] for axis in range(4)])
        require_allocatable(shape, FLOAT32, "the result")
        panels, addend = (
            describe(array, "") for array in (filters._panels, bias_for(bias, (outputs,), inputs))
        )

        def compute(result: Arrays) -> None:
            views = images, *panels.views, *addend.views, result.views[0].permute(to_nhwc)
            addresses = [given.addresses[0] for given in (inputs[0], panels, addend, result)]
            _gemm("convolution").convolve(views, addresses, geometry)

        return write(compute, shape, inputs, out)


@lru_cache(maxsize=256)
def _positions(geometry: Geometry, spatial: Shape) -> Shape:
    return tuple(slide.positions for slide in geometry.over(spatial))
