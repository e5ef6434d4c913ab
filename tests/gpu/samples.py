"""One call for each way that a GPU kernel can be written. As a script, it runs them on a device."""

import sys
from functools import partial

import ml_dtypes  # noqa: F401  It names the float8 dtypes.
import numpy as np

import restride as rs
from tests.support import references
from tests.support.arrays import DENSE, Layout, random_array
from tests.support.devices import CudaDevice, OpenClDevice


def samples(divides):
    """Each is a function, its input, the expected result and the layout of `out`."""
    for shape, dtype, axes in [
        ((160, 144), "f4", (1, 0)),
        ((301, 275), "u1", (1, 0)),
        ((1283, 257), "u1", (1, 0)),
        ((387, 129), "f4", (1, 0)),
        ((131, 141), "f2", (1, 0)),
        ((70, 67), "c16", (1, 0)),
        ((2, 3000, 3), "u1", (0, 2, 1)),
        ((3, 2048), "f4", (1, 0)),
        ((40, 50, 3), "u1", (1, 0, 2)),
        ((5, 6, 64), "f2", (1, 0, 2)),
        ((3, 5, 7, 70), "u1", (3, 2, 1, 0)),
        ((4, 5, 6, 7, 8), "f4", (4, 3, 2, 1, 0)),
        ((37, 21, 28), "f4", (1, 0, 2)),
    ]:
        x = random_array(shape, dtype)
        yield partial(rs.transpose, axes=axes), x, x.transpose(axes), DENSE
    x = random_array((96, 40), "c16")
    yield rs.transpose, x, x.T, Layout(offset=16)
    padded = Layout(padding=(0, 3), offset=4)
    x = random_array((50, 51), "f4", padded)
    yield partial(rs.reshape, shape=(51, 50)), x, x.reshape(51, 50), padded
    yield rs.transpose_1xw, x, references.transpose_1xw(x, 4), DENSE
    flipped = random_array((999, 3), "u1")[:, ::-1]
    yield rs.copy, flipped, flipped, Layout(offset=1)
    image = random_array((2, 3, 20, 24), "i2")
    window = {"kernel_size": (3, 3), "stride": (1, 1), "padding": [(1, 1)] * 2, "dilation": (1, 1)}
    columns = references.unfold(image, **window)
    yield partial(rs.unfold, **window), image, columns, DENSE
    window["output_size"] = (20, 24)
    yield partial(rs.fold, **window), columns, references.fold(columns, **window), DENSE
    values = (np.arange(150 * 131).reshape(150, 131) / 8).astype("f4")
    yield partial(rs.transpose, dtype="f2"), values, values.T.astype("f2"), DENSE
    yield partial(rs.copy, dtype=">f8"), values, values.astype(">f8"), Layout(offset=1)
    scales = np.arange(1, 151, dtype="f4")
    function = partial(rs.dequantize, scale=scales, axes=(1, 0), axis=1, dtype="u1")
    yield function, values, references.cast(values.T * scales, "u1"), DENSE
    for dtype in ("i1", "float8_e4m3fn") * divides:
        function = partial(rs.quantize, scale=scales, axes=(1, 0), axis=1, dtype=dtype)
        yield function, values, references.quantize(values.T, scales, 0, dtype), DENSE
    for count, axis in [(3, 1), (20, 0)]:
        planes = [random_array((333,), "u1", seed=seed) for seed in range(count)]
        yield partial(rs.stack, axis=axis), planes, references.stack(planes, axis), DENSE


def run_all(device, divides=True):
    for function, x, expected, layout in samples(divides):
        device.check(function, x, expected, layout, fresh=False)


if __name__ == "__main__":
    from tests.support import arrays

    arrays.GUARD = 0  # So that a checker sees the first byte past a view.
    if sys.argv[1] == "cuda":
        import cupy

        cupy.cuda.set_allocator(None)  # A pool would hide the ends of allocations.
        run_all(CudaDevice())
    else:  # Oclgrind does not promise correctly rounded division.
        run_all(OpenClDevice(), divides=False)
    print("all samples are right")
