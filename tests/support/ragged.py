"""A plain loop for `pad_stack`, and batches that reach each branch of its GPU code.

`python -m tests.support.ragged` runs those on OpenCL, which is how Oclgrind is given them.
"""

from functools import partial

import numpy as np

import restride as rs

from .arrays import DENSE, Layout, random_array, raw
from .devices import OpenClDevice


def by_loop(arrays, shape=None, fill=0, dtype=None):
    if shape is None:
        shape = np.max([x.shape for x in arrays], 0).astype(int)
    batch = np.zeros((len(arrays), *shape), dtype or arrays[0].dtype)
    if not (type(fill) is int and fill == 0):
        batch[...] = fill
    for at, x in enumerate(arrays):
        with np.errstate(all="ignore"):
            raw(batch)[(at, *map(slice, x.shape), ...)] = raw(x.astype(dtype) if dtype else x)
    return batch


def check(device, arrays, out_layout=DENSE, **options):
    expected, converts = by_loop(arrays, **options), options.get("dtype") is not None
    device.check(partial(rs.pad_stack, **options), arrays, expected, out_layout, any_nan=converts)


def batch_of(shapes, dtype, *layouts):
    layouts = layouts or [DENSE]
    return [
        random_array(shape, dtype, layouts[at % len(layouts)], at)
        for at, shape in enumerate(shapes)
    ]


def check_samples(device):
    shifted = [Layout(offset=offset) for offset in (0, 1, 2, 3)]
    images = [(2, 19, 3), (3, 11, 3), (0, 4, 3), (1, 23, 3), (3, 1, 3)]
    check(device, batch_of([(30, 80), (1, 80), (13, 80)], "f4"), fill=-1.5)
    check(device, batch_of([(n,) for n in range(21)], "f4"), Layout(offset=4))
    check(device, batch_of(images, "u1", *shifted), Layout(offset=5), fill=114)
    check(device, batch_of(images, "u1", Layout((2, 0, 1), (1, 1, -1))), Layout((3, 0, 2, 1)))
    check(device, batch_of(images, "u1", *shifted), fill=0.5, dtype="f4")
    check(device, batch_of([(3, 19), (2, 30)], "V3"), fill=np.void(b"abc"))


if __name__ == "__main__":
    check_samples(OpenClDevice())
    print("all samples are right")
