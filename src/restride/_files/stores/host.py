"""NumPy arrays and memory maps."""

import mmap
from typing import Any

import numpy as np

from restride._ir.view import NDArray

from ..boxes import Box, block_for, boxes, slices_of
from ..factors import Factors
from .base import Access, Allowance, Piece, Store, StoredArray, view_of

_MAPPED_BYTES = 4 << 20


def shared_mapping(array: Any) -> mmap.mmap | None:
    """The map behind a memmap, unless it is private: its changes would be lost with its pages."""
    if not isinstance(array, np.memmap) or array.mode == "c":
        return None
    owner: Any = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    return owner if isinstance(owner, mmap.mmap) else None


class HostArray(StoredArray, Store):
    def __init__(self, array: NDArray, mapping: mmap.mmap | None) -> None:
        self.array, self.shape, self.dtype = array, array.shape, array.dtype
        self.order = sorted(range(array.ndim), key=lambda axis: abs(array.strides[axis]))
        self._mapping = mapping
        # A file is mapped in far larger parts than a short run.
        self.access = Access.ANY if mapping is None else Access.SEQUENTIAL

    def by_factors(self, factors: Factors, allowance: Allowance) -> Store:
        own = [factor for group in factors.groups for factor in group]
        split = self.array.reshape([factors.shape[factor] for factor in own])  # Always a view.
        return HostArray(split.transpose(np.argsort(own).tolist()), self._mapping)

    def read(self, box: Box, buffer: NDArray) -> list[Piece]:
        part = view_of(self.array, slices_of(box))
        if self._mapping is None:
            return [Piece(part)]
        pieces = self.arrange(box, buffer)
        self._copy(part, pieces[0].values)
        return pieces

    def write(self, box: Box, buffer: NDArray) -> None:
        self._copy(self.arrange(box, buffer)[0].values, view_of(self.array, slices_of(box)))

    def _copy(self, values: NDArray, place: NDArray) -> None:
        """Mapped pages count as this process's memory, so they are let go a few at a time."""
        step = block_for(
            values.shape, (1,) * values.ndim, _MAPPED_BYTES // values.itemsize, self.order
        )
        for box in boxes(values.shape, step, self.order):
            np.copyto(view_of(place, slices_of(box)), view_of(values, slices_of(box)))
            if self._mapping is not None and hasattr(mmap, "MADV_DONTNEED"):
                self._mapping.madvise(mmap.MADV_DONTNEED)  # They stay in the file.
