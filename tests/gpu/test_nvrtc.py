"""NVRTC compiles for GPUs that it does not list, or says why it cannot. It needs no GPU."""

import sys

import pytest

import restride as rs
from tests.support import internals

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the tests install NVRTC on Linux")
TEXT = 'extern "C" __global__ void kernel(int *x) { *x = 1; }'


@pytest.fixture
def nvrtc():
    return internals.nvrtc


def test_a_listed_gpu_gets_machine_code(nvrtc):
    assert nvrtc.compile_source(TEXT, nvrtc.architecture_for(80, "A100")).startswith(b"\x7fELF")


def test_a_newer_gpu_gets_ptx(nvrtc):
    newest = max(nvrtc.supported_capabilities())
    code = nvrtc.compile_source(TEXT, nvrtc.architecture_for(newest + 10, "a later GPU"))
    assert f".target sm_{newest}".encode() in code


def test_an_older_gpu_is_named_with_the_cure(nvrtc):
    with pytest.raises(rs.DeviceError, match=r"Tesla K80 has compute capability 3\.7.* `cuda12`"):
        nvrtc.architecture_for(37, "Tesla K80")


def test_a_compiler_error_has_its_log(nvrtc):
    with pytest.raises(rs.DeviceError, match="nonsense"):
        nvrtc.compile_source("nonsense", "sm_80")


def test_a_bare_cuda_is_the_current_device(monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 2)
    names = [internals.device_named(monkeypatch, name, count=4) for name in ("cuda", "cuda:0")]
    assert names == ["cuda:2", "cuda:0"]
