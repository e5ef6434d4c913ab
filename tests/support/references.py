"""The operations that NumPy lacks, written from their definitions."""

import numpy as np

from .arrays import raw


def transpose_1xw(b, width):
    *batch, rows, columns = b.shape
    packed = np.zeros((*batch, -(-columns // width), rows * width), raw(b).dtype)
    for column in range(columns):
        packed[..., column // width, column % width :: width] = raw(b)[..., column]
    return packed.view(b.dtype)


def col2im(x, size, groups=1):
    batch = x.shape[: -3 if groups > 1 else -2]
    return raw(x).swapaxes(-1, -2).reshape(*batch, groups * x.shape[-1], *size).view(x.dtype)


def stack(arrays, axis):
    return np.stack([raw(array) for array in arrays], axis).view(arrays[0].dtype)
