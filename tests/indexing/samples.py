"""One call for each kind of indexed move. As a script, it runs the short ones on OpenCL."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

import restride as rs
from tests.support.arrays import DENSE, Layout, random_array, raw
from tests.support.devices import OpenClDevice


def random_indices(shape, low, high, dtype="i8", layout=DENSE, seed=0):
    indices = random_array(shape, dtype, layout)
    indices[...] = np.random.default_rng(seed).integers(low, high, shape)
    return indices


def numbers(shape, dtype):
    return np.random.default_rng(0).integers(0, 100, shape).astype(dtype)


class Sample(NamedTuple):
    x: Any
    indices: Any
    axis: Any
    mode: Any = "raise"  # None stands for `take_along_axis`.
    dtype: Any = None
    out_layout: Layout = DENSE

    def expected(self):
        x, indices = raw(self.x), self.indices.astype("i8")
        if self.mode is None:
            picked = np.take_along_axis(x, indices, self.axis)
        else:
            picked = np.take(x, indices, self.axis, mode=self.mode)
        return np.asarray(picked).view(self.x.dtype).astype(self.dtype or self.x.dtype)

    def function(self, indices):
        function = partial(rs.take, mode=self.mode) if self.mode else rs.take_along_axis
        return partial(function, indices=indices, axis=self.axis, dtype=self.dtype)

    def check(self, device):
        device.check(
            self.function(device.put(self.indices)), self.x, self.expected(), self.out_layout
        )


ODD, STEPPED = Layout(offset=1), Layout(steps=(-2, 1))
SAMPLES = {
    "long rows": Sample(random_array((50, 300), "f4"), random_indices((70,), -50, 50), 0),
    "odd long rows": Sample(
        random_array((9, 1201), "u1"), random_indices((30,), 0, 9, "u2"), 0, out_layout=ODD
    ),
    "rows cut into blocks": Sample(
        random_array((3, 40_003), "u1"), random_indices((2,), 0, 3), 0, "clip"
    ),
    "short rows": Sample(
        random_array((900, 8), "f4"), random_indices((700,), -2000, 2000), 0, "wrap"
    ),
    "one row": Sample(random_array((9, 50), "f4"), random_indices((), 0, 9), 0),
    "pixels": Sample(random_array((256, 3), "u1"), random_indices((40, 70), 0, 256, "u1"), 0),
    "columns": Sample(random_array((131, 128), "f4"), random_indices((48,), 0, 128), 1),
    "halves": Sample(
        random_array((22, 403), "f2"), random_indices((403,), -9, 420, "i4"), 1, "clip"
    ),
    "permuted bytes": Sample(random_array((37, 70), "u1"), random_indices((77,), -70, 70), 1),
    "few columns": Sample(random_array((21, 300), "f4"), random_indices((35,), 0, 300), 1),
    "channels": Sample(random_array((3001, 4), "u1"), np.array([2, 1, 0]), 1),
    "more channels": Sample(random_array((777, 3), "u2"), np.array([0, 0, 2, 1, 1]), -1),
    "table": Sample(random_array((256,), "f8"), random_indices((5003,), -256, 256, ">i2"), None),
    "bytes": Sample(random_array((5,), "u1"), random_indices((4100,), 0, 99, "u8"), 0, "wrap"),
    "flattened view": Sample(
        random_array((30, 21), "i2", STEPPED), random_indices((9, 77), 0, 630, layout=STEPPED), None
    ),
    "padded rows": Sample(
        random_array((20, 7, 50), "f4", Layout(padding=(0, 0, 3))), random_indices((33,), 0, 20), 0
    ),
    "cast rows": Sample(numbers((40, 100), "f4"), random_indices((90,), 0, 40), 0, dtype="f2"),
    "cast elements": Sample(numbers((9, 99), "u1"), random_indices((150,), 0, 99), 1, dtype="f4"),
    "along rows": Sample(
        random_array((37, 200), "f4"), random_indices((37, 72), -200, 200), 1, None
    ),
    "along columns": Sample(random_array((30, 90), "i2"), random_indices((50, 90), 0, 30), 0, None),
}

if __name__ == "__main__":
    rs.set_jit("always")
    device = OpenClDevice()
    for sample in SAMPLES.values():
        if sample.expected().size < 5500:  # Oclgrind is slow.
            sample.check(device)
    print("all samples are right")
