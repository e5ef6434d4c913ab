"""The indexed move on processors and GPUs that this machine may not have."""

import platform
import re
import sys

import numpy as np
import pytest
import torch

import restride as rs
from tests.support import internals
from tests.support.devices import OpenClDevice
from tests.support.oclgrind import assert_right_under_oclgrind, needs_oclgrind
from tests.support.processes import run_script

from .samples import SAMPLES


def move_of(sample):
    return internals.indexed_move(sample.x, sample.indices, sample.axis, sample.mode, sample.dtype)


@pytest.mark.parametrize(
    ("isa", "name", "instruction"),
    [
        ("avx512", "few columns", "vpgatherdd"),
        ("avx512", "halves", "vpunpcklwd"),
        ("neon", "permuted bytes", "zip1"),
        ("avx512", "long rows", "vmovnt"),
        ("avx512", "short rows", "vmovnt"),
        ("avx2", "channels", "vpshufb"),
        ("neon", "channels", "tbl"),
    ],
)
def test_the_instructions(isa, name, instruction, monkeypatch):
    internals.tune(monkeypatch, stream_bytes=0)
    moving, _ = internals.indexed_ir(move_of(SAMPLES[name]), isa)
    assert re.search(rf"\t{instruction}", internals.assembly(moving, isa))


def test_every_sample_compiles_for_neon_with_no_helper():
    texts = {ir for s in SAMPLES.values() for ir in internals.indexed_ir(move_of(s), "neon")}
    assert len(texts) > len(SAMPLES) // 2
    for text in texts:
        assert internals.machine_code(text, "neon")


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="not x86")
@pytest.mark.parametrize("isa", ["avx2", "sse2"])
def test_a_lower_instruction_set(isa):
    script = """
        from tests.indexing.samples import SAMPLES
        from tests.support.devices import Device
        for name in ("odd long rows", "columns", "halves", "channels", "table", "cast elements"):
            SAMPLES[name].check(Device())
        print(rs.kernels.Take([0]).configure(rs.TensorInfo(3, "u1")).explain())
    """
    assert f"instruction set: {isa}" in run_script(script, RESTRIDE_ISA=isa)


@pytest.mark.skipif(sys.platform != "linux", reason="the tests install NVRTC only on Linux")
def test_nvrtc_compiles_every_sample():
    texts = {text for s in SAMPLES.values() for text in internals.indexed_cuda_texts(move_of(s))}
    assert len(texts) > len(SAMPLES) // 2
    for text in texts:
        assert internals.nvrtc.compile_source(text, "sm_90").startswith(b"\x7fELF")


@needs_oclgrind
def test_no_race_and_no_access_out_of_bounds():
    assert_right_under_oclgrind("tests.indexing.samples")


def test_a_small_device_with_64_bit_offsets(monkeypatch):
    internals.pretend_small_opencl_device(monkeypatch)
    internals.tune(monkeypatch, gpu_32_bit_limit=0)
    internals.forget_plans()
    for name in ("columns", "flattened view"):
        SAMPLES[name].check(OpenClDevice())
    internals.forget_plans()


def test_offsets_beyond_32_bits():
    x = np.zeros((5, 1 << 30), "u1")  # Only the pages that are touched take memory.
    x[:, 7] = range(5)
    indices = np.arange(40) % 5
    assert rs.take(x[:, 7], indices).tolist() == indices.tolist()
    assert rs.take(x, indices << 30 | 7).tolist() == indices.tolist()


@pytest.mark.gpu
@pytest.mark.parametrize("mode", ["raise", "clip", "wrap"])
def test_only_raise_waits_for_the_stream(mode):
    x, indices = torch.zeros(512, 64, device="cuda"), torch.zeros(99, dtype=int, device="cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        rs.take(x.add_(0), indices.add_(0), 0, mode=mode)  # Loading a kernel may wait.
        torch.cuda.synchronize()
        x[5].add_(7)
        torch.cuda._sleep(500_000_000)
        slept = torch.cuda.current_stream().record_event()
        y = rs.take(x, indices.add_(5), 0, mode=mode)
        assert slept.query() == (mode == "raise")
        assert bool((y == 7).all())


@pytest.mark.gpu
@pytest.mark.parametrize("route", ["always", "auto"])
def test_a_bad_index_leaves_the_gpu_usable(route):
    rs.set_jit(route)
    x = torch.randn(50, 8, device="cuda", requires_grad=True)
    with pytest.raises(IndexError, match=r"indices\[1\] is 50"):
        rs.take(x, torch.tensor([0, 50], device="cuda"), 0)
    for indices in ([3, -1, 3], torch.tensor([3, -1, 3]), torch.tensor([3, -1, 3], device="cuda")):
        y = rs.take(x, indices, 0)
        assert torch.equal(y, x[[3, 49, 3]])
        assert torch.autograd.grad(y.sum(), x)[0][[3, 49, 0], 0].tolist() == [2, 1, 0]


@pytest.mark.gpu
def test_graph_capture():
    x, indices = torch.randn(300, 64, device="cuda"), torch.zeros(70, dtype=int, device="cuda")
    calls = [lambda: rs.take(x, indices, 0, mode="clip"), lambda: rs.take(x, [4, 2], 0)]
    for call in [*calls, lambda: rs.take(x, indices, 0)]:
        call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = [call() for call in calls]
        with pytest.raises(rs.ValidationError, match="a graph cannot wait"):
            rs.take(x, indices, 0)
    indices.random_(300)
    graph.replay()
    assert torch.equal(results[0], x[indices])
    assert torch.equal(results[1], x[[4, 2]])


@pytest.mark.gpu
@pytest.mark.parametrize("route", ["always", "auto"])
def test_repeated_calls_on_tensors_with_new_index_values(route):
    rs.set_jit(route)
    x, out = torch.randn(300, 70, device="cuda"), torch.empty(50, 70, device="cuda")
    for _ in range(8):
        rows, along = (torch.randint(70, shape, device="cuda") for shape in [(50,), (300, 9)])
        assert torch.equal(rs.take(x, rows - 300, 0), x[rows])
        assert torch.equal(rs.take(x, rows, 0, out=out), x[rows])
        assert torch.equal(rs.take(x, rows.cpu(), 1, dtype=torch.float16), x[:, rows].half())
        assert torch.equal(rs.take_along_axis(x, along), x.gather(1, along))
        assert torch.equal(rs.repeat(x[:50], rows, 0), x[:50].repeat_interleave(rows, 0))
        assert torch.equal(rs.roll(x, (4, -9), (0, 1)), x.roll((4, -9), (0, 1)))
        assert torch.equal(rs.split(x, axis=1, sizes=[64, 6])[1], x[:, 64:])
    before, bad = out.clone(), rows.index_fill(0, rows.new_tensor([49]), 300)
    with pytest.raises(IndexError, match=r"^take: indices\[49\] is 300"):
        rs.take(x, bad, 0, out=out)
    assert torch.equal(out, before)
    assert torch.equal(rs.take(x, rows.flip(0), 0, out=out), before.flip(0))
