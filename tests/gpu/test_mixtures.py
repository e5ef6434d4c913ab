"""Any list of moves runs on a GPU as it does in NumPy, and small moves share their launches."""

import sys

import numpy as np
import pytest

from tests.gpu.mixtures import (
    MIXTURES,
    Mixture,
    crops,
    lookups_beside_others,
    picked_images,
)
from tests.support import internals
from tests.support.arrays import assert_same
from tests.support.devices import CudaDevice, Device, OpenClDevice
from tests.support.oclgrind import assert_right_under_oclgrind, needs_oclgrind

needs_nvrtc = pytest.mark.skipif(sys.platform != "linux", reason="NVRTC is installed on Linux")


@pytest.fixture(params=["opencl", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return OpenClDevice() if request.param == "opencl" else CudaDevice()


@pytest.mark.parametrize("make", MIXTURES)
def test_a_mixture(device, make):
    make().check(device)


def test_parts_that_share_code_in_a_small_grid_with_64_bit_offsets(monkeypatch):
    internals.pretend_opencl_shares_like_cuda(monkeypatch)
    internals.tune(monkeypatch, gpu_max_groups=3, gpu_32_bit_limit=0)
    lookups_beside_others().check(OpenClDevice())


@needs_oclgrind
@pytest.mark.long
def test_no_race_and_no_access_out_of_bounds():
    assert_right_under_oclgrind("tests.gpu.mixtures")


def assert_compiles(mixture):
    for launch in internals.cuda_launches(*mixture.moves):
        assert 8 * (len(launch.buffers) + 1 + len(launch.values)) <= 4096
        assert internals.nvrtc.compile_source(launch.text, "sm_90").startswith(b"\x7fELF")


@needs_nvrtc
@pytest.mark.parametrize("make", MIXTURES)
def test_nvrtc_compiles_a_mixture(make):
    assert_compiles(make())


def test_small_moves_share_launches():
    assert len(internals.cuda_launches(*lookups_beside_others().moves)) == 1
    assert len(internals.cuda_launches(*crops(32).moves)) <= 2


def test_the_order_of_parts_does_not_change_their_code():
    moves = crops().moves
    (forwards,), (backwards,) = (internals.cuda_launches(*moves[::step]) for step in (1, -1))
    assert forwards.text == backwards.text
    assert forwards.values != backwards.values


def test_picked_images_are_transposed_in_tiles():
    (launch,) = internals.cuda_launches(*picked_images().moves)
    assert launch.summary.startswith("tile")


def test_a_bad_index_stops_the_tiles(device):
    mixture = picked_images(mode="raise")
    assert_same(mixture.result(device, device.name), picked_images(mode="wrap").result(Device()))
    mixture.buffers[3][1, 1] = 7
    placed = device.put_all(mixture.buffers)
    with pytest.raises(IndexError, match="is 7"):
        internals.run_moves(mixture.moves, device.name, *placed)
    assert device.get(placed[0]).tobytes() == mixture.out.tobytes()


def pairs_of_edges(dtype):
    """Two arrays that hold every pair of some awkward numbers, and of some ordinary ones."""
    rng = np.random.default_rng(0)
    if dtype.kind == "f":
        info = np.finfo(dtype)
        sizes = [0, 0.5, 1.5, 2.5, info.max, info.smallest_subnormal, info.tiny, np.inf, np.nan]
        values = [*sizes, *np.negative(sizes), *rng.normal(0, 30, 14)]
    elif dtype.kind == "b":
        values = [False, True] * 16
    else:
        info = np.iinfo(dtype)
        values = [0, 1, info.min, info.max, *rng.integers(info.min, info.max, 28, dtype)]
    return np.meshgrid(*[np.array(values, dtype)] * 2)


def every_step(dtype):
    dtype = np.dtype(dtype)
    names = ["add", "multiply", "minimum", "maximum"]
    names += ["subtract", "subtract from"] * (dtype.kind != "b")
    names += ["divide", "divide into"] * (dtype.kind == "f")
    mixture = Mixture((16, 32, 32), dtype)
    x, y = (mixture.array((32, 32), dtype, values=values) for values in pairs_of_edges(dtype))
    lines = [[(name, dtype, y)] for name in names]
    lines += [[("multiply", dtype, y), ("add", dtype, x)]]  # It is rounded between the two.
    lines += [[("negative", dtype)]] * (dtype.kind != "b")
    if dtype.kind == "f":
        lines += [[("rint", dtype)]]
        for tie in ("parameter", "sign"):
            lines += [[(name, dtype, y, tie)] for name in ("minimum", "maximum")]
    for out, steps in zip(mixture.out, lines, strict=False):
        mixture.move(out, x, *steps)
    return mixture


DTYPES = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"]


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_step(device, dtype):
    every_step(dtype).check(device)


@needs_nvrtc
@pytest.mark.parametrize("dtype", ["i1", "u8", "f2", "f8"])
def test_nvrtc_compiles_every_step(dtype):
    assert_compiles(every_step(dtype))
