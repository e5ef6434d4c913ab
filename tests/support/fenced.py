"""Arrays that start or end at a page which faults when it is touched."""

import ctypes
import mmap
from math import prod

import numpy as np

_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
_rng = np.random.default_rng(0)


def fenced(shape, dtype, at_end=True):
    page, nbytes = mmap.PAGESIZE, prod(shape) * np.dtype(dtype).itemsize
    inside = nbytes + -nbytes % page
    memory = np.frombuffer(mmap.mmap(-1, inside + 2 * page), np.uint8)
    memory[page:-page] = np.frombuffer(_rng.bytes(inside), np.uint8)
    for fence in (0, page + inside):
        assert _mprotect(memory.ctypes.data + fence, page, 0) == 0
    return np.ndarray(shape, dtype, memory, page + (inside - nbytes) * at_end)
