"""What every back end needs to know of the indices that a `Lookup` reads.

Indices are checked in a pass of their own, before a caller's array is written. The move then clamps
each one again, so an index that another thread changes meanwhile cannot lead outside the source.
"""

from collections.abc import Sequence

import numpy as np

from restride._support.errors import BadIndexError

from .move import Move
from .operands import Arrays
from .overlap import as_numpy
from .view import NDArray, split_address


def positions(indices: NDArray, extent: int, mode: str) -> NDArray:
    """A new array of the indices as places from 0 up to `extent`. Unless it wraps, it clamps."""
    wide = indices.astype(np.uint64 if indices.dtype.kind == "u" else np.int64)
    if mode == "wrap":
        np.remainder(wide, wide.dtype.type(extent), wide)
    else:
        if mode == "raise" and indices.dtype.kind == "i":
            np.add(wide, extent, wide, where=wide < 0)
        np.clip(wide, 0, extent - 1, wide)
    return wide.view(np.int64)


def host_indices(indices: Arrays) -> NDArray:
    """The values of an executable's indices. It waits for those on a device."""
    if indices.device != "cpu":
        return np.asarray(indices.library.to_host(indices.items[0]))
    view = indices.views[0]
    return as_numpy(view, indices.addresses[0], indices.items).view(view.dtype)


def indices_of(move: Move, operands: Sequence[Arrays]) -> NDArray:
    """The values of the array in which a lookup move finds its indices."""
    by_buffer = [arrays for arrays in operands for _ in arrays.addresses]
    return host_indices(by_buffer[split_address(move.origin[-1])[0]])


def require_in_range(indices: NDArray, extent: int) -> None:
    if indices.size and not -extent <= int(indices.min()) <= int(indices.max()) < extent:
        raise first_out_of_range(indices, extent)


def first_out_of_range(indices: NDArray, extent: int) -> BadIndexError:
    wide = indices.astype(np.uint64 if indices.dtype.kind == "u" else np.int64)
    is_bad = wide >= extent if wide.dtype.kind == "u" else (wide >= extent) | (wide < -extent)
    if not is_bad.any():
        return BadIndexError("indices had an entry out of range, and has changed during the call")
    place = np.unravel_index(is_bad.argmax(), wide.shape)
    name = f"indices{list(map(int, place))}" if place else "indices"
    return BadIndexError(f"{name} is {wide[place]}, expected one from {-extent} to {extent - 1}")
