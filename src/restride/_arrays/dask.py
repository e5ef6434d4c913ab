"""Dask arrays. Dask arranges the blocks, as views, and restride makes each one dense.

This module is imported only after Dask is.
"""

from collections.abc import Callable, Sequence
from math import isnan
from typing import Any

import dask.array
import numpy as np

from restride._ir.conversion import FLOAT32, Cast
from restride._ir.indexed import positions, require_in_range
from restride._ir.operands import Arrays
from restride._ir.view import DType, Room, Shape, View
from restride._ops.namespace import DeclinedError, Namespace, Steps
from restride._ops.operation import Arguments, Call
from restride._ops.repeat import Repeat
from restride._ops.resize import Resize
from restride._ops.scaling import Calculate
from restride._ops.transpose import Copy
from restride._support.arguments import as_numpy_dtype
from restride._support.errors import NotAnArrayError, mismatch
from restride._support.thread_count import single_threaded

from .library import Library, as_items, check_shapes
from .numpy.coercion import as_plain_array

da: Any = dask.array


def _on_block(block: Any, *parameters: Any, call: Call, kind: Any, given: Any, to: DType) -> Any:
    with single_threaded():  # Dask already runs a task on each processor.
        return call(kind, given, block, None, to, parameters)


def _without_empty_chunks(x: Any) -> Any:
    """Dask's slicing loses elements beside an empty chunk, so these are merged away first."""
    for axis, chunks in enumerate(x.chunks):
        if 0 in chunks and len(chunks) > 1:
            kept = [at for at, extent in enumerate(chunks) if extent] or [0]
            x = x.blocks[(slice(None),) * axis + (kept,)]
    return x


class _DaskNamespace(Namespace):
    def __init__(self, call: Call) -> None:
        self._call = call

    def _map(
        self, kind: Any, given: Any, dtype: DType, x: Any, *parameters: Any, new: Any = None
    ) -> Any:
        """`new` is the result's chunks, if they are not those of `x`."""
        options = {"call": self._call, "kind": kind, "given": given, "to": dtype, "dtype": dtype}
        meta = da.utils.meta_from_array(x, dtype=dtype)
        return da.map_blocks(
            _on_block, x, *parameters, chunks=new or x.chunks, meta=meta, **options
        )

    def permute(self, x: Any, axes: Shape) -> Any:
        return da.transpose(x, axes)

    def reverse(self, x: Any, axes: Shape) -> Any:
        return da.flip(x, axes)

    def broadcast(self, x: Any, shape: Shape) -> Any:
        return np.broadcast_to(x, shape)

    def dense(self, x: Any, dtype: Any, out: Any, shape: Shape | None = None) -> Any:
        if shape is not None:
            raise DeclinedError
        return self._map(Copy, ("C",), x.dtype if dtype is None else dtype, x)

    def _joined(self, join: Any, arrays: Sequence[Any], axis: int | None, dtype: Any) -> Any:
        parts = [self.dense(item, dtype, None) for item in arrays]
        whole = join(parts, axis)
        # Dask drops a foreign byte order, by a swap that keeps the bits.
        return whole if whole.dtype == parts[0].dtype else self.dense(whole, parts[0].dtype, None)

    def concat(self, arrays: Sequence[Any], axis: int | None, dtype: Any, out: Any) -> Any:
        return self._joined(da.concatenate, arrays, axis, dtype)

    def stack(self, arrays: Sequence[Any], axis: int, dtype: Any, out: Any) -> Any:
        return self._joined(da.stack, arrays, axis, dtype)

    def take(self, x: Any, indices: Any, axis: int, mode: str, dtype: Any, out: Any) -> Any:
        axis, extent = axis % x.ndim, x.shape[axis]
        if isinstance(indices, da.Array):  # They could not be checked without computing them.
            raise NotAnArrayError("indices is a lazy Dask Array, expected an array in memory")
        indices = as_plain_array(indices, "indices", must_share=False)
        if mode == "raise":
            require_in_range(indices, extent)
        places = positions(indices, extent or 1, mode).reshape(-1)
        picked = _without_empty_chunks(x[(slice(None),) * axis + (places,)])
        shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
        return self.dense(picked.reshape(shape), dtype, out)

    def repeated(self, x: Any, count: int, axis: int, dtype: Any, out: Any) -> Any:
        extents = tuple([count * extent for extent in x.chunks[axis]])
        chunks = (*x.chunks[:axis], extents, *x.chunks[axis + 1 :])
        return self._map(Repeat, (count, axis), x.dtype if dtype is None else dtype, x, new=chunks)

    def resized(self, x: Any, extents: dict[int, int], method: str, antialias: bool) -> Any:
        """A block must have the whole of each resized axis."""
        if any(x.numblocks[axis] > 1 for axis in extents):
            x = x.rechunk([-1 if axis in extents else "auto" for axis in range(x.ndim)])
        chunks = [(extents[at],) if at in extents else own for at, own in enumerate(x.chunks)]
        return self._map(Resize, (extents, method, antialias), x.dtype, x, new=tuple(chunks))

    def calculate(self, x: Any, steps: Steps, values: Sequence[Any], dtype: Any, out: Any) -> Any:
        if type(steps[-1]) is Cast:
            raise DeclinedError

        def in_blocks(value: Any) -> Any:
            chunks = [own if n > 1 else (1,) for own, n in zip(x.chunks, value.shape, strict=True)]
            return da.from_array(value, tuple(chunks))

        values = [in_blocks(value) if value.ndim else value[()] for value in values]
        return self._map(Calculate, (steps,), dtype, x, *values)

    def dtype(self, given: Any) -> DType:
        return as_numpy_dtype(given)

    def parameter(self, value: Any, like: Any, dtype: DType = FLOAT32) -> Any:
        """A copy, since the caller may change theirs before the graph runs."""
        array = as_plain_array(value, "a parameter", must_share=False)
        return self._call(Copy, ("C",), array, None, dtype)


class _Dask(Library):
    name = "Dask"

    def describe(self, array: Any, name: str, is_output: bool) -> Arrays:
        raise NotAnArrayError(f"{name} is a lazy Dask Array, expected an array in memory")

    def allocate(self, view: View, like: Arrays, room: Room | None = None) -> Arrays:
        raise NotImplementedError("a Dask array is never described, so no plan runs on one")

    def meter_for(self, array: Any) -> Callable[[Any], int]:
        return self.unmetered

    def is_followed(self, arrays: Sequence[Any]) -> bool:
        return True

    def follow(self, given: Arguments) -> Any:
        kind, arguments, x, out, dtype, parameters = given
        if out is not None:
            raise mismatch("out", "given", "none, as a Dask array is lazy")
        for item in as_items(x):
            if not isinstance(item, da.Array):
                raise mismatch("an input", f"of type {type(item).__name__}", "Dask arrays only")
            if any(map(isnan, item.shape)):
                raise mismatch(
                    "the shape of x", item.shape, "a known one; call compute_chunk_sizes"
                )
        op, dtype = (
            kind(*arguments).bind(parameters),
            None if dtype is None else as_numpy_dtype(dtype),
        )
        check_shapes(op, x, dtype)
        x = tuple(map(_without_empty_chunks, x)) if type(x) is tuple else _without_empty_chunks(x)
        try:
            return op.eager(_DaskNamespace(self.call), x, dtype, None)
        except (DeclinedError, NotImplementedError):
            raise NotAnArrayError(
                "a Dask array is taken only by calls that permute, flip, stack, concatenate, "
                "split, scale, resize, roll or repeat it, and by `take`; "
                "for others, compute it first"
            ) from None


LIBRARY = _Dask()
