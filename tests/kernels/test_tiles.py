"""Sizes swept across the edges of tiles and blocks."""

from functools import partial

import numpy as np
import pytest

import restride as rs
from tests.support import references
from tests.support.arrays import Layout, random_array


@pytest.mark.parametrize("itemsize", [1, 2, 3, 4, 8, 16])
@pytest.mark.long(when=lambda device, itemsize: device == "opencl" and itemsize not in (1, 4))
def test_every_ragged_edge_of_a_matrix(device, itemsize):
    side = max(32 // itemsize, 8)
    # A GPU compiles each of these sizes, and its tiles are larger.
    for extent in range(1, 2 * side + 2) if device.name == "cpu" else (side - 1, 17 * side + 1):
        for shape in [(extent, 2 * side + 1), (2 * side + 3, extent)]:
            x = random_array(shape, f"V{itemsize}")
            device.check(rs.transpose, x, x.T, fresh=False)


@pytest.mark.parametrize("dtype", ["u1", "u2", "u4", "u8"])
@pytest.mark.parametrize("channels", range(2, 9))
@pytest.mark.long(when=lambda device, channels, **_: device == "opencl" and channels != 3)
def test_channels(device, dtype, channels):
    pixels = random_array((1543, channels), dtype)
    planes = [pixels[:, channel].copy() for channel in range(channels)]
    if device.name != "cpu" and channels not in (2, 3, 8):
        device.check(rs.transpose, pixels, pixels.T, fresh=False)
        return
    device.check(rs.transpose, pixels, pixels.T)
    device.check(rs.transpose, pixels.T.copy(), pixels)
    device.check(rs.copy, pixels[:, ::-1], pixels[:, ::-1])
    device.check(rs.copy, pixels[::-1], pixels[::-1])
    device.check(partial(rs.stack, axis=1), planes, references.stack(planes, 1))


@pytest.mark.parametrize("length", [17, 31, 32, 63, 64, 65, 127, 255, 256, 257, 1023, 1024, 70_001])
@pytest.mark.long(when=lambda device, length: device == "opencl" and length not in (17, 256, 257))
def test_rows_at_each_alignment(device, length):
    x = random_array((3, 5, length), "u1")
    for offset in (0, 1, 16, 33, 63):
        for padding in [(), (0, 0, 5)]:
            layout = Layout(padding=padding, offset=offset)
            device.check(partial(rs.transpose, axes=(1, 0, 2)), x, x.swapaxes(0, 1), layout, False)


@pytest.mark.parametrize("dtype", ["u1", "f4", "c8"])
def test_tiles_from_many_short_axes(device, dtype):
    for seed in range(4):
        axes = np.random.default_rng(seed).permutation(14)
        x = random_array((2,) * 12 + (3, 3), dtype)
        device.check(partial(rs.transpose, axes=axes), x, x.transpose(axes))


@pytest.mark.parametrize("shape", [(150, 131), (37, 1000), (259, 33), (1030, 259)])
def test_misaligned_outputs_are_written_to_their_ends(device, shape):
    x = random_array(shape, "u1")
    device.check(rs.transpose, x, x.T, Layout(offset=1))


@pytest.mark.parametrize("dtype", ["u1", "f4", "c16"])
@pytest.mark.parametrize(("row_bytes", "offset"), [(1024, 16), (1040, 0), (80, 16)])
def test_outputs_that_are_aligned_to_half_a_sector(device, dtype, row_bytes, offset):
    length, layout = row_bytes // np.dtype(dtype).itemsize, Layout(offset=offset)
    x = random_array((length, 144), dtype)
    device.check(rs.transpose, x, x.T, layout, fresh=False)
    rows = random_array((23, 9, length), dtype)
    device.check(partial(rs.transpose, axes=(1, 0, 2)), rows, rows.swapaxes(0, 1), layout, False)


def test_images_of_many_sizes(device):
    for height, width in np.random.default_rng(0).integers(
        200, 330, (12 if device.name == "cpu" else 2, 2)
    ):
        image = random_array((height, width, 3), "u1")
        planes = image.transpose(2, 0, 1)
        device.check(partial(rs.transpose, axes=(2, 0, 1)), image, planes, fresh=False)
        device.check(partial(rs.transpose, axes=(1, 2, 0)), planes.copy(), image, fresh=False)


@pytest.mark.parametrize(
    ("shape", "dtype", "axes"),
    [
        ((2051, 1999), "f4", (1, 0)),
        ((3, 2048, 2304), "u1", (0, 2, 1)),
        ((2100, 2050, 3), "u1", (1, 0, 2)),
        ((4, 1024, 32, 64), "f2", (0, 2, 1, 3)),
        ((31, 15, 15, 5, 112), "f4", (4, 3, 2, 1, 0)),
    ],
)
def test_sizes_that_leave_the_cache(device, shape, dtype, axes):
    x = random_array(shape, dtype)
    device.check(partial(rs.transpose, axes=axes), x, x.transpose(axes), Layout(offset=16), False)
