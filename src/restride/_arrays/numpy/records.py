"""Moves records as raw bytes. NumPy copies them field by field, slowly and without their gaps."""

from typing import Any

import numpy as np

from restride._ir.overlap import has_gaps
from restride._ir.view import DType, NDArray
from restride._ops.fill_value import FillValue
from restride._ops.namespace import DeclinedError
from restride._ops.operation import Operation

from .namespace import NumPyNamespace


class _RecordNamespace(NumPyNamespace):
    """For the bytes of records. A fill still means a value of the record's own dtype."""

    def __init__(self, record: DType) -> None:
        self._record = record

    def constant(self, fill: FillValue, like: NDArray) -> NDArray:
        return np.ndarray((), like.dtype, fill.as_bytes(self._record))


def eager_on_records(op: Operation, x: Any, dtype: Any, out: Any) -> Any:
    is_list = type(x) is not np.ndarray
    record = x[0].dtype if is_list else x.dtype
    if record.hasobject or not record.itemsize or (dtype is not None and dtype != record):
        raise DeclinedError
    if out is not None and has_gaps(record):
        raise DeclinedError
    raw = np.dtype((np.void, record.itemsize))

    def as_bytes(array: Any) -> NDArray:
        if type(array) is not np.ndarray or array.dtype != record:
            raise DeclinedError
        return array.view(raw)

    x = list(map(as_bytes, x)) if is_list else as_bytes(x)
    y = op.eager(_RecordNamespace(record), x, None, None if out is None else as_bytes(out))
    if out is not None:
        return out
    dtype = record if dtype is None else dtype
    return tuple([part.view(dtype) for part in y]) if op.gives_list else y.view(dtype)
