"""What every source and destination offers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from enum import Enum, auto
from math import prod
from typing import Any, NamedTuple

import numpy as np

from restride._dispatch.mode import get_jit
from restride._dispatch.run import run_now
from restride._ir.view import DType, NDArray, Shape, dense_strides
from restride._ops.transpose import Copy

from ..boxes import Box, Order, extents_of
from ..factors import Factors


class Access(Enum):
    """Which blocks a store serves well."""

    ANY = auto()  # Any that are made of whole grains.
    RUNS = auto()  # Those with long runs in its order.
    SEQUENTIAL = auto()  # Only those that are one run, each following the last.


class Threading(Enum):
    """Which threads may call a store's library."""

    FREE = auto()
    # Any, but not beside another store that is not free: both may use one copy of HDF5.
    IN_TURN = auto()
    CALLER = auto()  # In turn too, and only the thread that called us.


class Piece(NamedTuple):
    """Values for the part `region` of a block. They may have axes of it split in two."""

    values: NDArray
    region: tuple[Any, ...] = (...,)


class Store(ABC):
    """An array that is read or written a box at a time, through a buffer of bytes."""

    shape: Shape
    dtype: DType
    order: Order
    access: Access
    threading = Threading.FREE

    @abstractmethod
    def read(self, box: Box, buffer: NDArray) -> list[Piece]: ...

    def write(self, box: Box, buffer: NDArray) -> None:
        raise TypeError(f"{type(self).__name__} is only read")

    def arrange(self, box: Box, buffer: NDArray) -> list[Piece]:
        """Where a box's values lie in the buffer."""
        return [Piece(laid_out(buffer, extents_of(box), self.dtype, self.order))]


class Allowance(NamedTuple):
    """How many bytes a library may be asked for in one call, and by how many threads at once."""

    portion_bytes: int
    threads: int


class StoredArray(ABC):
    """A source or destination in its own axes."""

    shape: Shape
    dtype: DType
    order: Order
    access: Access
    chunks: Shape | None = None
    # How many threads may call its library at once; 0 if no library handles the elements.
    max_threads = 0
    # The best size for a call of its library, if that is not the usual one.
    portion_bytes: int | None = None

    @property
    def chunk_bytes(self) -> int:
        return prod(self.chunks or ()) * self.dtype.itemsize

    def bound_for(self, dtype: DType) -> "StoredArray":
        """The source to read for a result of this dtype."""
        return self

    def finish(self) -> None:  # noqa: B027
        """Tests a source's checksum, if that needs more of it than has been read."""

    @abstractmethod
    def by_factors(self, factors: Factors, allowance: Allowance) -> Store:
        """The same elements, indexed by the factors of its axes."""


def put(values: NDArray, place: NDArray) -> None:
    """Copies and converts. Records go as plain bytes: we may write the gaps in our buffer."""
    if values.dtype == place.dtype:
        values, place = (array.view(f"V{array.itemsize}") for array in (values, place))
    run_now(Copy(), values, place, place.dtype, jit=get_jit() != "never")


def laid_out(buffer: NDArray, shape: Sequence[int], dtype: DType, order: Order) -> NDArray:
    """A dense array at the start of a buffer, with its axes in some order."""
    return np.ndarray(shape, dtype, buffer, 0, strides_in(order, shape, dtype))


def view_of(array: NDArray, slices: tuple[slice, ...]) -> NDArray:
    """It stays a view even with no axes, where plain indexing would give a scalar."""
    index: Any = (*slices, ...)
    view: NDArray = array[index]
    return view


def strides_in(order: Order, shape: Sequence[int], dtype: DType) -> list[int]:
    in_memory = dense_strides(tuple(shape[axis] for axis in reversed(order)), dtype.itemsize)
    return [stride for _, stride in sorted(zip(reversed(order), in_memory, strict=True))]
