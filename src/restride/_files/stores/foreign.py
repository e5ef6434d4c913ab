"""Objects of libraries that restride does not know, which may not be safe for threads."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from restride._ir.view import DType, NDArray
from restride._support.errors import ValidationError, mismatch

from ..boxes import Box, slices_of
from .base import StoredArray, Threading, put
from .sliced import SlicedArray, require_shape

_lock = threading.RLock()


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


@contextmanager
def one_at_a_time() -> Iterator[None]:
    """The lock is the whole process's, as a library such as netCDF shares state between files."""
    with _lock:
        yield


@contextmanager
def without_h5py_lock() -> Iterator[None]:
    """h5py holds its one lock throughout a loop over `values()`, and our threads need it too."""
    lock = getattr(sys.modules.get("h5py._objects"), "phil", None)
    with ExitStack() as stack:
        with suppress(RuntimeError):  # This thread does not hold it, or no longer.
            while lock is not None:
                lock.release()
                stack.callback(lock.acquire)
        yield


def values_of(array: Any, slices: tuple[slice, ...]) -> Any:
    """A slice with its mask, which Dask's own conversion to NumPy would drop."""
    with one_at_a_time():
        part = array[slices]
        if part is np.ma.masked:  # The constant is a float64, whatever it stands for.
            return np.ma.MaskedArray(np.zeros((), getattr(array, "dtype", part.dtype)), True)
        if not hasattr(type(part), "__dask_graph__"):
            return np.asanyarray(part)
    # Dask's tasks run in threads of their own, where they may call us and wait for the lock.
    return np.asanyarray(part.compute())


def has_nan(dtype: DType) -> bool:
    if "float" not in dtype.name and dtype.kind != "c":
        return False
    with np.errstate(invalid="ignore"):
        return bool(np.isnan(np.array(np.nan).astype(dtype)))


@dataclass(kw_only=True)
class ForeignArray(SlicedArray):
    """Masked elements become NaN, and are refused if they would end as numbers."""

    threading: Threading = Threading.CALLER
    sliced_dtype: DType
    result_dtype: DType
    # Whether its first slice is a masked array. Any later one may be, even so.
    gives_masks: bool = False

    def bound_for(self, dtype: DType) -> StoredArray:
        """Integers that may be masked are converted as they are read, so that NaN can mark them."""
        converts = self.gives_masks and has_nan(dtype) and not has_nan(self.dtype)
        return replace(self, dtype=dtype if converts else self.dtype, result_dtype=dtype)

    def read(self, box: Box, place: NDArray) -> None:
        part, dtype = values_of(self.array, slices_of(box)), self.sliced_dtype
        require_shape(part, place)
        if not np.can_cast(part.dtype, dtype):
            raise mismatch("the dtype of a slice of src", part.dtype, f"{dtype}, as its first has")
        if dtype == place.dtype:
            place[...] = np.asarray(part)
        else:
            put(np.asarray(part, dtype), place)
        mask = np.ma.getmask(part)
        if np.ascontiguousarray(mask).view(np.uint8).any():  # A record's mask is a record.
            self._require_nan()
            place[mask] = np.nan

    def _require_nan(self) -> None:
        for dtype in (self.result_dtype, self.dtype):
            if not has_nan(dtype):
                converts = self.gives_masks and dtype.kind in "biu"
                cure = "give a float dtype, or fill them first" if converts else "fill them first"
                raise ValidationError(
                    f"src has masked elements, and {dtype} has no NaN to mark them; {cure}"
                )
