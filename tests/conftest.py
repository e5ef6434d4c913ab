import pytest
from hypothesis import settings

import restride as rs

from .support import internals
from .support.devices import CudaDevice, Device, OpenClDevice


def pytest_collection_modifyitems(items):
    needing_gpu = [item for item in items if item.get_closest_marker("gpu")]
    if needing_gpu and "cuda:0" not in rs.devices():
        for item in needing_gpu:
            item.add_marker(pytest.mark.skip(reason="no NVIDIA GPU"))


@pytest.fixture(
    params=[
        "cpu",
        "cpu-streaming",
        "cpu-numpy",
        "opencl",
        pytest.param("cuda", marks=pytest.mark.gpu),
    ]
)
def device(request, monkeypatch):
    """Each way that a call can run. Small arrays are made to use threads and to stream too."""
    rs.set_jit("never" if request.param == "cpu-numpy" else "always")
    if request.param != "cpu-numpy":
        internals.tune(monkeypatch, bytes_per_thread=4096, min_peeled_bytes=0)
    if request.param == "cpu-streaming":
        internals.tune(monkeypatch, stream_bytes=0)
    if request.param == "opencl" and hasattr(request.function, "hypothesis"):
        # Each example is a new kernel, and PoCL takes half a second to build one.
        fewer = settings(max_examples=max(settings().max_examples // 6, 4))
        monkeypatch.setattr(request.function, "_hypothesis_internal_use_settings", fewer)
    internals.forget_plans()
    yield {"opencl": OpenClDevice, "cuda": CudaDevice}.get(request.param, Device)()
    internals.forget_plans()


@pytest.fixture(params=["always", "never"])
def jit(request):
    """Generated code, and the array library's own operations."""
    rs.set_jit(request.param)
    return request.param


@pytest.fixture
def rates(monkeypatch):
    """The default mode, on a simulated clock. The test may change each route's time for a byte."""
    rs.set_jit("auto")
    yield internals.simulate_time(monkeypatch)
    internals.forget_plans()


@pytest.fixture
def no_code_at_hand(monkeypatch, tmp_path):
    monkeypatch.setenv("RESTRIDE_CACHE_DIR", str(tmp_path / "code"))
    internals.hide_stock(monkeypatch)
    internals.forget_code()


@pytest.fixture
def threads():
    """Sets the number of threads for one test."""
    before = rs.get_num_threads()
    yield rs.set_num_threads
    rs.set_num_threads(before)
