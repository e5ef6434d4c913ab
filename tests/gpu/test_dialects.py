"""The generated source is sound in both dialects. None of this needs a GPU."""

import sys
from functools import partial

import numpy as np
import pytest

import restride as rs
from tests.gpu.samples import run_all
from tests.support import internals
from tests.support.arrays import random_array
from tests.support.devices import OpenClDevice
from tests.support.internals import gpu_transpose
from tests.support.oclgrind import assert_right_under_oclgrind, needs_oclgrind


@pytest.fixture
def device():
    internals.forget_plans()
    yield OpenClDevice()
    internals.forget_plans()


@pytest.mark.skipif(sys.platform != "linux", reason="the tests install NVRTC only on Linux")
@pytest.mark.long
def test_nvrtc_compiles_every_sample(device, monkeypatch):
    texts = internals.watch_cuda_texts(monkeypatch)
    run_all(device)
    assert len(texts) > 10
    for text in texts:
        assert internals.nvrtc.compile_source(text, "sm_90").startswith(b"\x7fELF")


@needs_oclgrind
@pytest.mark.long
def test_no_race_and_no_access_out_of_bounds():
    assert_right_under_oclgrind(
        "tests.gpu.samples", "opencl", options=["--local-mem-size", "16384"]
    )


def test_a_small_device_and_a_small_grid(device, monkeypatch):
    internals.pretend_small_opencl_device(monkeypatch)
    run_all(device)


def test_64_bit_indices(device, monkeypatch):
    internals.tune(monkeypatch, gpu_32_bit_limit=0)
    run_all(device)


def test_index_width_follows_count_and_span():
    assert "32-bit" in gpu_transpose((4096, 4096), "u1").summary
    assert "64-bit" in gpu_transpose((32769, 65536), "u1").summary
    assert "64-bit" in gpu_transpose((3, 4), "u1", (0, 1), strides=(1 << 30, 1)).summary


def test_large_sizes_share_their_code():
    assert len({gpu_transpose(shape, "f4").text for shape in [(8192, 4096), (12800, 6400)]}) == 1


def test_sectors_are_written_whole():
    even, odd = (4096, 4096), (4100, 4096)
    assert "shifted" not in gpu_transpose(even, "f4").summary
    assert "shifted 16-byte stores" in gpu_transpose(even, "f4", alignments=(16, 16)).summary
    assert "shifted 16-byte stores" in gpu_transpose(odd, "f4").summary


def test_a_source_with_gaps_is_not_fetched_in_whole_lines():
    given = (512, 101, 20), "f4", (1, 2, 0)
    assert "load_with_line" in gpu_transpose(*given).text
    assert "load_with_line" not in gpu_transpose(*given, strides=(16160, 160, 4)).text


@pytest.mark.skipif(sys.platform != "linux", reason="the tests install NVRTC only on Linux")
def test_the_hints_of_a_tile_compile_for_every_gpu():
    capabilities = internals.nvrtc.supported_capabilities()
    assert 90 in capabilities
    for capability in capabilities:
        text = gpu_transpose((512, 1001), "f4", cuda_capability=capability).text
        assert "load_with_line" in text
        assert internals.nvrtc.compile_source(text, f"sm_{capability}").startswith(b"\x7fELF")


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


@pytest.mark.skipif(sys.platform != "linux", reason="the tests install NVRTC only on Linux")
def test_the_target_for_an_unlisted_gpu_has_that_gpu_s_instructions():
    """Kernels are written for the GPU itself, so that cached code is found without NVRTC."""
    for capability in range(min(internals.nvrtc.supported_capabilities()), 200):
        target = int(internals.nvrtc.architecture_for(capability, "").partition("_")[2])
        assert internals.cuda_abilities(target) == internals.cuda_abilities(capability)


@pytest.mark.parametrize("widths", [2, [(1, 2), (3, 4)]])
@pytest.mark.parametrize(("dtype", "launches"), [("u4", 1), ("u2", 2)])
def test_borders_share_a_launch(device, monkeypatch, widths, dtype, launches):
    """The inside joins them unless it is tiled, as misaligned rows of small elements are."""
    counts = internals.watch_gpu_launch_counts(monkeypatch)
    x, fills = random_array((45, 37), dtype), [(7, 7), (8, 9)]
    expected = np.pad(x, widths, constant_values=fills)
    device.check(partial(rs.pad, pad_width=widths, constant_values=fills), x, expected)
    assert set(counts) == {launches}
