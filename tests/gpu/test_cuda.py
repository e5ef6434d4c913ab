"""Streams, graphs, libraries and huge arrays on a real GPU."""

import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import restride as rs
from tests.support.devices import CudaDevice, OpenClDevice
from tests.support.processes import run_script

pytestmark = pytest.mark.gpu


def test_pytorch_s_side_stream():
    x = torch.zeros(2048, 1024, device="cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        rs.transpose(x.add_(0))  # Loading a kernel or growing the allocator may wait.
        torch.cuda.synchronize()
        torch.cuda._sleep(500_000_000)
        x += 7
        y = rs.transpose(x)
        assert not torch.cuda.current_stream().query(), "the call must not wait for the device"
        assert bool((y == 7).all())


def test_cupy_s_side_stream():
    import cupy

    x = cupy.zeros((2048, 1024), "f4")
    rs.transpose(x + 7)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
            torch.cuda._sleep(500_000_000)
        y = rs.transpose(x + 7)
        assert isinstance(y, cupy.ndarray)
        assert bool((y == 7).all())


def test_graph_capture():
    planes = [torch.zeros(300, 200, device="cuda") for _ in range(200)]
    rs.transpose(rs.stack(planes, -1))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = rs.transpose(rs.stack(planes, -1))
    for plane in planes:
        plane.normal_()
    graph.replay()
    assert torch.equal(y, torch.stack(planes, -1).permute(2, 1, 0))


def test_graph_capture_with_parameters_from_the_host():
    x, scales = torch.ones(3000, 64, device="cuda"), np.arange(3000, dtype="f4")
    rs.dequantize(x, scales, axis=0)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = rs.dequantize(x, scales, axis=0)
    x += 1
    graph.replay()
    assert y[:, 5].tolist() == (2 * scales).tolist()


def test_more_scales_from_the_host_than_are_kept_on_two_streams():
    x = torch.ones(64, dtype=torch.int8, device="cuda")
    torch.cuda.synchronize()
    for stream in (torch.cuda.Stream(), torch.cuda.current_stream()):
        scales = [*range(2, 700), *range(2, 9)]
        with torch.cuda.stream(stream):
            results = torch.stack([rs.dequantize(x, scale) for scale in scales])
            assert results[:, -1].tolist() == scales


def test_repeated_calls_follow_parameters_and_indices_that_change_on_the_device():
    x = torch.arange(600, dtype=torch.float32, device="cuda").view(100, 6)
    indices, scale = torch.arange(50, device="cuda"), torch.ones(6, device="cuda")
    for _ in range(12):
        assert torch.equal(rs.take(x, indices.add_(1), axis=0), x[indices])
        assert torch.equal(rs.dequantize(x, scale.add_(1), axis=1), x * scale)
    with pytest.raises(IndexError, match="100"):
        rs.take(x, indices.fill_(100), axis=0)


def test_a_thread_that_has_never_used_cuda():
    x = torch.randn(300, 200, device="cuda").bfloat16()
    out = torch.empty(200, 300, device="cuda", dtype=x.dtype)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(rs.transpose, x, out=out).result()
    assert torch.equal(out, x.T)


def test_an_out_from_another_library_and_empty():
    import cupy

    x = torch.randn(30, 20, device="cuda")
    assert torch.equal(torch.from_dlpack(rs.transpose(x, out=cupy.empty((20, 30), "f4"))), x.T)
    padded = rs.empty(rs.TensorInfo((20, 30), "f4", padding=[(1, 1), (2, 2)]), "cuda:0")
    assert (padded.stride(), padded.storage_offset()) == ((34, 1), 36)
    with pytest.raises(rs.ValidationError, match="the device of out is cpu"):
        rs.transpose(x, out=torch.empty(20, 30))


@pytest.mark.huge
@pytest.mark.parametrize("make_device", [CudaDevice, OpenClDevice])
def test_index_width(make_device):
    device, rng = make_device(), np.random.default_rng(0)
    halves = [rng.integers(0, 2**62, (32769, 4096)).view(np.int8) for _ in range(2)]
    joined = rs.stack(device.put_all(halves), axis=1)
    whole = device.get(joined)
    assert all(np.array_equal(whole[:, at], half) for at, half in enumerate(halves))
    whole = whole.reshape(32769, -1)
    assert np.array_equal(
        device.get(rs.transpose(joined.reshape(32769, 65536))), rs.transpose(whole)
    )
    corners = whole[::-8192, ::5000]
    assert np.array_equal(device.get(rs.transpose(device.view_of(joined, corners))), corners.T)


@pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="no compute-sanitizer")
@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
def test_compute_sanitizer(tool):
    checker = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1"]
    checker += ["--report-api-errors", "no"]  # The bindings probe for functions when they load.
    command = [*checker, sys.executable, "-m", "tests.gpu.samples", "cuda"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "all samples are right" in done.stdout


def test_pytorch_s_own_kernels_serve_a_gpu_that_has_no_compiler(tmp_path):
    script = """
        import torch
        internals.nvrtc.supported_capabilities = lambda: [999]
        x = torch.rand(8192, 8192, device="cuda")
        print(all(torch.equal(rs.transpose(x), x.T) for _ in range(3)))
        print("cannot compile" in rs.explain(rs.transpose, x))
    """
    printed = run_script(script, RESTRIDE_JIT="auto", RESTRIDE_CACHE_DIR=str(tmp_path))
    assert printed.split() == ["True", "True"]


def test_cached_code_loads_without_the_compiler(tmp_path):
    script = """
        import torch
        x = torch.rand(300, 200, device="cuda")
        print(torch.equal(rs.transpose(x), x.T))
        print(any(name.startswith("restride") and "nvrtc" in name for name in sys.modules))
    """
    runs = [run_script(script, RESTRIDE_CACHE_DIR=str(tmp_path)) for _ in range(2)]
    assert runs == ["True\nTrue", "True\nFalse"]


def test_ptx_runs_on_a_gpu_that_nvrtc_does_not_list(tmp_path):
    script = """
        import torch
        major, minor = torch.cuda.get_device_capability()
        others = set(internals.nvrtc.supported_capabilities()) - {10 * major + minor}
        internals.nvrtc.supported_capabilities = lambda: others
        x = torch.rand(300, 200, device="cuda")
        y = rs.quantize(x, 0.01, axes=(1, 0), dtype="float8_e4m3fn")
        print(torch.equal(y.float(), rs.quantize(x.cpu().T, 0.01, dtype=y.dtype).float().cuda()))
    """
    if torch.cuda.get_device_capability() <= (8, 9):
        pytest.skip("every NVRTC that can serve this GPU lists it")
    assert run_script(script, RESTRIDE_CACHE_DIR=str(tmp_path)) == "True"


def test_a_capture_buys_generated_code_and_replays_it():
    rs.set_jit("auto")
    x = torch.rand(3000, 3001, device="cuda")
    calls = [lambda: rs.transpose(x), lambda: rs.normalize(x[:9, :3], mean=[1.0, 2, 3], std=7)]
    [call() for call in calls]
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        results = [call() for call in calls]
    assert "generated" in rs.explain(rs.transpose, x)
    x.normal_()
    graph.replay()
    assert all(torch.equal(y, call()) for y, call in zip(results, calls, strict=True))
