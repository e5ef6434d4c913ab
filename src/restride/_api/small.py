"""Small plain arrays go straight to NumPy, where it has the same call.

If NumPy objects, the call takes the usual way, which words the error.
"""

from functools import lru_cache
from typing import Any

from numpy import ndarray

from restride._dispatch import recipe
from restride._ir.arguments import MAX_RANK

WITH_SHORTCUT = ("transpose", "matrix_transpose", "copy", "reshape", "rearrange")


def is_small(x: Any) -> bool:
    """Records do not qualify: NumPy skips their padding."""
    return type(x) is ndarray and x.nbytes < recipe.SMALL_BYTES and not x.dtype.names


@lru_cache(maxsize=1024)
def are_small_axes(*axes: int) -> bool:
    """NumPy would take only the low 32 bits of a huge axis."""
    return all(-MAX_RANK <= axis < MAX_RANK for axis in axes)
