"""Streams of several libraries, zero points on a GPU, and old GPUs."""

import sys

import numpy as np
import pytest
import torch

import restride as rs
from tests.support import internals

SIDE, PAUSE = 512, 300_000_000
# Each takes a tensor of ones and a CuPy array that is about to be all ones, and gives only ones.
READS = {
    "list": lambda x, late: rs.stack([x, late]),
    "ragged list": lambda x, late: rs.pad_stack([x, late]),
    "parameter": lambda x, late: rs.dequantize(x, late),
    "indices": lambda x, late: rs.take(x.cumsum(1) - 1, late[0]),
    "clipped indices": lambda x, late: rs.take(x.cumsum(1) - 1, late[0], mode="clip"),
}


@pytest.fixture
def streams():
    """PyTorch and CuPy each work on a side stream. It gives CuPy's, as PyTorch sees it."""
    import cupy

    with cupy.cuda.Stream(non_blocking=True) as own, torch.cuda.stream(torch.cuda.Stream()):
        yield torch.cuda.ExternalStream(own.ptr)
    torch.cuda.synchronize()


def pause(stream):
    with torch.cuda.stream(stream):
        torch.cuda._sleep(PAUSE)


def ready(name):
    """Arrays for a call that has been made, since compiling and allocating may wait."""
    import cupy

    x, late = torch.ones(SIDE, SIDE, device="cuda"), cupy.ones((SIDE, SIDE), "f4")
    late = late.astype("i4") if "indices" in name else late
    for _ in range(3):
        READS[name](x, late)
        late.fill(0)
    torch.cuda.synchronize()
    return x, late


@pytest.mark.gpu
@pytest.mark.usefixtures("mode")
@pytest.mark.parametrize("name", READS)
def test_a_call_waits_for_another_library_s_writes(streams, name, recwarn):
    x, late = ready(name)
    pause(streams)
    late.fill(1)
    y = READS[name](x, late)
    assert name == "indices" or not streams.query(), "the host must not wait"
    assert bool((y == 1).all())
    assert not [str(one.message) for one in recwarn if "__array__" in str(one.message)]


@pytest.mark.gpu
@pytest.mark.usefixtures("mode")
@pytest.mark.parametrize("name", READS)
def test_another_library_waits_before_it_reuses_an_input(streams, name):
    x, late = ready(name)
    late.fill(1)
    torch.cuda.synchronize()
    pause(torch.cuda.current_stream())
    y = READS[name](x, late)
    late.fill(0)
    assert bool((y == 1).all())


@pytest.mark.gpu
@pytest.mark.usefixtures("mode")
def test_another_library_s_out_is_ready_on_its_stream(streams):
    x, out = ready("list")
    halves, mine = (out[: SIDE // 2], out[SIDE // 2 :]), torch.empty_like(x[: SIDE // 2])
    for call, written in [
        (lambda: rs.transpose(x, out=out), out),
        (lambda: rs.split(x, 2, out=[mine, halves[1]]), halves[1]),
    ]:
        call()
        out.fill(0)
        torch.cuda.synchronize()
        pause(torch.cuda.current_stream())
        call()
        assert (written.get() == 1).all()


@pytest.mark.gpu
@pytest.mark.usefixtures("mode")
@pytest.mark.parametrize(
    ("dtype", "own", "bad"),
    [
        ("int8", torch.int64, 128),
        ("int8", torch.bfloat16, 128),
        ("float8_e4m3fn", torch.int8, 1),
        (rs.Bits("uint4"), torch.uint8, 16),
    ],
)
def test_a_zero_point_on_the_gpu_is_checked_at_every_call(dtype, own, bad):
    x, zero_point = torch.ones(4, 8, device="cuda"), torch.zeros(4, dtype=own, device="cuda")
    expected = rs.quantize(np.ones((4, 8), "f4"), 1.0, dtype=dtype).view("u1").tolist()
    for _ in range(8):
        y = rs.quantize(x, 1.0, zero_point, axis=0, dtype=dtype)
        assert y.view(torch.uint8).tolist() == expected
    zero_point[2] = bad
    with pytest.raises(rs.ValidationError, match="zero_point is"):
        rs.quantize(x, 1.0, zero_point, axis=0, dtype=dtype)


@pytest.mark.gpu
@pytest.mark.usefixtures("mode")
def test_a_zero_point_that_cannot_be_out_of_range_needs_no_wait():
    x, zero_point = torch.ones(4, 8, device="cuda"), torch.ones(4, dtype=torch.int8, device="cuda")
    for _ in range(8):
        rs.quantize(x, 1.0, zero_point, axis=0)
    torch.cuda.synchronize()
    torch.cuda._sleep(PAUSE)
    y = rs.quantize(x, 1.0, zero_point, axis=0)
    assert not torch.cuda.current_stream().query()
    assert bool((y == 2).all())


@pytest.mark.gpu
@pytest.mark.usefixtures("mode")
@pytest.mark.parametrize("scale_dtype", ["float32", "float16", "bfloat16", "float8_e5m2"])
def test_nan_scales_and_left_padding_of_tensors(scale_dtype):
    x = torch.arange(600.0).view(6, 100)
    x[2, 7] = -torch.nan
    for call in (
        lambda x: rs.calibrate(x, "int8", axis=0, scale_dtype=scale_dtype)[0],
        lambda x: rs.pad_stack([x[0, :n] for n in range(100)] * 3, side="left"),
    ):
        assert torch.equal(call(x.cuda()).cpu().view(torch.uint8), call(x).view(torch.uint8))


@pytest.mark.gpu
def test_a_large_call_pays_for_code_with_the_gpu_s_time(rates):
    """The host's time for these calls would never do so."""
    rates.line = rates.plan = 0
    x = torch.ones(5000, 5001, device="cuda")
    assert any(internals.generates(lambda: rs.transpose(x)) for _ in range(4000))


@pytest.mark.skipif(sys.platform != "linux", reason="the tests install NVRTC only on Linux")
def test_a_gpu_below_7_0_is_not_asked_for_a_grid_constant():
    """NVRTC 13 has no such target, so the text is made to see one that lacks the attribute."""
    kernel = internals.gpu_transpose((301, 275), "u1", cuda_capability=61)
    for text in (kernel.text, internals.cuda_upload_text()):
        text = text.replace("__grid_constant__", "not an attribute")
        assert internals.nvrtc.compile_source(text.replace("__CUDA_ARCH__", "610"), "sm_80")
        with pytest.raises(rs.DeviceError):
            internals.nvrtc.compile_source(text.replace("__CUDA_ARCH__", "700"), "sm_80")
