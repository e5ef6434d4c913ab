"""The functions on Dask arrays. Dask arranges the blocks, as views; restride makes each dense.

Each takes its public twin's arguments. This module is imported only after Dask is.
"""

from collections.abc import Callable
from math import isnan
from typing import Any

import dask.array
import numpy as np

from restride._backends.cpu.runtime.thread_count import single_threaded
from restride._dispatch.checking import checking_only
from restride._ir.arguments import as_dtype, as_integers
from restride._support.errors import Naming, NotAnArrayError, mismatch

from . import conversions, five_kernels

da: Any = dask.array


def call_lazily(
    function: Callable[..., Any], x: Any, arguments: tuple[Any, ...], options: dict[str, Any]
) -> Any:
    twin = _BY_NAME.get(function.__name__)
    rest = {name: value for name, value in options.items() if name not in ("x", "arrays")}
    with Naming(function.__name__):
        if twin is None:
            raise NotAnArrayError(f"a Dask array is taken only by {', '.join(_BY_NAME)}")
        if rest.pop("out", None) is not None:
            raise mismatch("out", "given", "none, as a Dask array is lazy")
        stand_in = [_stand_in(item) for item in x] if isinstance(x, (list, tuple)) else _stand_in(x)
    with checking_only():
        function(stand_in, *arguments[1:], **rest)
    return twin(x, *arguments[1:], **rest)


def _stand_in(x: Any) -> Any:
    """An array with the same shape and dtype, and no memory."""
    if not isinstance(x, da.Array):
        raise mismatch("an input", f"of type {type(x).__name__}", "Dask arrays only")
    if any(map(isnan, x.shape)):
        raise mismatch("the shape of x", x.shape, "a known one; call compute_chunk_sizes")
    return np.broadcast_to(np.zeros((), x.dtype), x.shape)


def _copy_block(block: Any, order: Any, to: Any) -> Any:
    with single_threaded():  # Dask already runs a task on each processor.
        return five_kernels.copy(block, order=order, dtype=to)


def _normalize_block(block: Any, divisor: Any, mean: Any, std: Any, axis: int, to: Any) -> Any:
    with single_threaded():
        return conversions.normalize(
            block, divisor=divisor, mean=mean, std=std, axis=axis, dtype=to
        )


def _meta(x: Any, dtype: Any) -> Any:
    return da.utils.meta_from_array(x, dtype=dtype)


def copy(x: Any, *, order: str = "C", dtype: Any = None) -> Any:
    dtype = x.dtype if dtype is None else as_dtype(dtype)
    return x.map_blocks(_copy_block, order=order, to=dtype, dtype=dtype, meta=_meta(x, dtype))


def transpose(x: Any, axes: Any = None, *, dtype: Any = None) -> Any:
    return copy(da.transpose(x, None if axes is None else as_integers(axes, "axes")), dtype=dtype)


def matrix_transpose(x: Any, *, dtype: Any = None) -> Any:
    return copy(x.swapaxes(-1, -2), dtype=dtype)


def _flipped(x: Any, axes: Any) -> Any:
    return da.flip(x, as_integers(axes, "axis"))


def flip(x: Any, axis: Any = None) -> Any:
    return copy(_flipped(x, range(x.ndim) if axis is None else axis))


def _joined(join: Any, arrays: Any, axis: int | None, dtype: Any) -> Any:
    parts = [copy(item, dtype=dtype) for item in arrays]
    whole = join(parts, axis)
    # Dask drops a foreign byte order, by a swap that keeps the bits.
    return whole if whole.dtype == parts[0].dtype else copy(whole, dtype=parts[0].dtype)


def stack(arrays: Any, axis: int = 0, *, dtype: Any = None) -> Any:
    return _joined(da.stack, arrays, axis, dtype)


def concat(arrays: Any, axis: int | None = 0, *, dtype: Any = None) -> Any:
    return _joined(da.concatenate, arrays, axis, dtype)


def normalize(
    x: Any,
    *,
    divisor: Any = 1,
    mean: Any = 0,
    std: Any = 1,
    axis: int = -1,
    dtype: Any = None,
    flip: Any = None,
    axes: Any = None,
) -> Any:
    if not isinstance(x, da.Array):  # Dask would promote mixed dtypes, and round twice.
        x = stack(x, dtype="float32") if len({item.dtype for item in x}) > 1 else da.stack(x)
    x = x if flip is None else _flipped(x, flip)
    x = x if axes is None else da.transpose(x, as_integers(axes, "axes"))
    dtype, index = as_dtype("float32" if dtype is None else dtype), tuple(range(x.ndim))
    parameters: list[Any] = []
    for value in (divisor, mean, std):
        value = value if np.isscalar(value) else np.array(value)  # The caller may change theirs.
        if np.size(value) > 1:  # Each block gets its own channels.
            parameters += da.from_array(np.asarray(value), (x.chunks[axis],)), (index[axis],)
        else:
            parameters += value, None
    options = {"axis": axis, "to": dtype, "dtype": dtype, "meta": _meta(x, dtype)}
    return da.blockwise(_normalize_block, index, x, index, *parameters, **options)


_BY_NAME: dict[str, Any] = {
    twin.__name__: twin
    for twin in (transpose, matrix_transpose, copy, stack, concat, flip, normalize)
}
