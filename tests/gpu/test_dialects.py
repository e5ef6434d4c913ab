"""The generated source is sound in both dialects. None of this needs a GPU."""

import sys

import numpy as np
import pytest

import restride as rs
from restride._backends.gpu import launch, opencl, source
from restride._backends.gpu.schedule import schedule
from restride._ir.simplify import simplify
from restride._ir.view import View
from restride._ops.transpose import Copy, Transpose
from tests.conftest import forget_plans
from tests.gpu.samples import run_all
from tests.support.arrays import random_array
from tests.support.devices import OpenClDevice
from tests.support.oclgrind import assert_right_under_oclgrind, needs_oclgrind

LIMITS = opencl.Limits(opencl.OPENCL, threads=256, shared_bytes=32768, arrays=16, values=80)


@pytest.fixture
def device():
    forget_plans()
    yield OpenClDevice()
    forget_plans()


@pytest.mark.skipif(sys.platform != "linux", reason="the tests install NVRTC only on Linux")
def test_nvrtc_compiles_every_sample(device, monkeypatch):
    from restride._backends.gpu import cuda, nvrtc

    texts = set()

    def both(moves, alignments, limits):
        texts.update(kernel.text for kernel in schedule(moves, alignments, cuda.limits_for((9, 0))))
        return schedule(moves, alignments, limits)

    monkeypatch.setattr(opencl, "schedule", both)
    run_all(device)
    assert len(texts) > 10
    for text in texts:
        assert nvrtc.compile_source(text, "sm_90").startswith(b"\x7fELF")


@needs_oclgrind
def test_no_race_and_no_access_out_of_bounds():
    assert_right_under_oclgrind(
        "tests.gpu.samples", "opencl", options=["--local-mem-size", "16384"]
    )


def test_a_small_device_and_a_small_grid(device, monkeypatch):
    small = opencl.Limits(opencl.OPENCL, threads=32, shared_bytes=2048, arrays=2, values=6)
    monkeypatch.setattr(opencl, "limits_for", lambda _: small)
    monkeypatch.setattr(launch, "MAX_GROUPS", 3)
    run_all(device)


def test_64_bit_indices(device, monkeypatch):
    monkeypatch.setattr(source, "_INT_LIMIT", 0)
    run_all(device)


def kernel_for(op, src, alignments=launch.ALIGNED, limits=LIMITS):
    moves = op.lower(src.in_buffer(1), View.dense(op.infer(src.shape), src.dtype))
    (kernel,) = schedule([simplify(move) for move in moves], alignments, limits)
    return kernel


def test_index_width_follows_count_and_span():
    u8 = np.dtype("u1")
    assert "32-bit" in kernel_for(Transpose(), View.dense((4096, 4096), u8)).summary
    assert "64-bit" in kernel_for(Transpose(), View.dense((32769, 65536), u8)).summary
    assert "64-bit" in kernel_for(Copy(), View((3, 4), (1 << 30, 1), u8)).summary


def test_large_sizes_share_their_code():
    f32 = np.dtype("f4")
    shapes = [(8192, 4096), (12800, 6400)]
    assert len({kernel_for(Transpose(), View.dense(shape, f32)).text for shape in shapes}) == 1


def test_sectors_are_written_whole():
    f32 = np.dtype("f4")
    even, odd = (View.dense((rows, 4096), f32) for rows in (4096, 4100))
    assert "shifted" not in kernel_for(Transpose(), even).summary
    assert "shifted 16-byte stores" in kernel_for(Transpose(), even, (16, 16)).summary
    assert "shifted 16-byte stores" in kernel_for(Transpose(), odd).summary


def test_a_source_with_gaps_is_not_fetched_in_whole_lines():
    f32 = np.dtype("f4")
    dense = View.dense((512, 101, 20), f32)
    spaced = View(dense.shape, (16160, 160, 4), f32)
    assert "load_with_line" in kernel_for(Transpose((1, 2, 0)), dense).text
    assert "load_with_line" not in kernel_for(Transpose((1, 2, 0)), spaced).text


@pytest.mark.skipif(sys.platform != "linux", reason="the tests install NVRTC only on Linux")
def test_the_hints_of_a_tile_compile_for_every_gpu():
    from restride._backends.gpu import cuda, nvrtc

    src = View.dense((512, 1001), np.dtype("f4"))
    for capability in nvrtc.supported_capabilities():
        text = kernel_for(Transpose(), src, limits=cuda.limits_for(divmod(capability, 10))).text
        assert "load_with_line" in text
        assert nvrtc.compile_source(text, f"sm_{capability}").startswith(b"\x7fELF")


def test_explain(device):
    plan = rs.kernels.Transpose().configure(rs.TensorInfo((4096, 4096), "f2"), device="opencl")
    assert plan.device == "opencl:0"
    assert "16-byte loads, 16-byte stores" in plan.explain()
    assert "__kernel" in plan.explain(assembly=True)


@pytest.mark.parametrize("tiles", [7, 16, 211])
def test_bundles_of_tiles_cover_the_source(device, tiles):
    """No count near a bundle's divides 211, so some groups are spare."""
    x = random_array((97, 64 * tiles - 3), "u4")
    device.check(rs.transpose, x, x.T)
