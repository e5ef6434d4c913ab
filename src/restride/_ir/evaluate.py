"""Conversions in NumPy's own operations, with the results that generated code gives.

Callers run these `quietly`, as overflow and NaN are ordinary here.
"""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import numpy as np

from restride._support.lazy_import import lazy_import

from .view import DType, NDArray

FLOAT32 = np.dtype(np.float32)


def calculate_into(
    out: NDArray, values: NDArray, chain: Iterable[tuple[str, Any]], quantizes: bool
) -> None:
    """Takes values through float32 and a chain of (operation, float32 parameter or None)."""
    work = out if out.dtype == FLOAT32 else np.empty(out.shape, FLOAT32)
    convert_into(work, values)
    for operation, parameter in chain:
        if parameter is None:
            getattr(np, operation)(work, work)
        else:
            getattr(np, operation)(work, parameter, work)
    if quantizes and out.dtype.kind in "iu":
        _saturate_into(out, work, nan_is_lowest=True)
    elif quantizes:
        largest = float(lazy_import("ml_dtypes").finfo(out.dtype).max)
        out[...] = np.clip(work, -largest, largest, work)
    elif work is not out:
        convert_into(out, work)


def convert_into(out: NDArray, values: NDArray) -> None:
    src, dst = values.dtype, out.dtype
    if is_plain_cast(src, dst):
        out[...] = values
    elif src.kind == "b":  # ml_dtypes would take a true byte of 5 for the number 5.
        out[...] = np.asarray(values.view(np.uint8) != 0)
    elif dst.kind in "iu":
        _saturate_into(
            out, values.astype(np.result_type(FLOAT32, src) if src.num < 24 else FLOAT32)
        )
    else:  # ml_dtypes lacks some pairs of its own types.
        out[...] = values.astype(FLOAT32)


@lru_cache(maxsize=1024)
def is_plain_cast(src: DType, dst: DType) -> bool:
    """Whether assigning one array to the other converts as restride does."""
    if src.kind == "b":
        return dst.type.__module__ == "numpy"
    return (dst.kind not in "iu" or src.kind in "iu") and np.can_cast(src, dst, "unsafe")


@lru_cache(maxsize=64)
def _limits(src: DType, dst: DType) -> tuple[Any, Any, int]:
    """The lowest integer and the highest that `src` holds, both as `src`, and the true highest."""
    limits = np.iinfo(dst)
    spare = max(limits.max.bit_length() - np.finfo(src).nmant - 1, 0)
    return np.array(limits.min, src), np.array(limits.max >> spare << spare, src), limits.max


def _saturate_into(out: NDArray, work: NDArray, nan_is_lowest: bool = False) -> None:
    """Truncates floats, which it may overwrite, to the range of `out`. NaN gives 0 by default."""
    lowest, highest, true_highest = _limits(work.dtype, out.dtype)
    too_high = work > highest if int(highest) < true_highest else None
    if not nan_is_lowest:
        np.copyto(work, 0, where=np.isnan(work))
    out[...] = np.minimum(np.fmax(work, lowest, work), highest, out=work)
    if too_high is not None:
        np.copyto(out, out.dtype.type(true_highest), where=too_high)
