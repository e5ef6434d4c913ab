"""Repeated calls on a real GPU, which the native entry launches with no Python."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import restride as rs
from tests.support import internals

pytestmark = pytest.mark.gpu
INT4 = rs.Bits("uint4")


def warm(call):
    for _ in range(70):
        call()
    assert internals.route_of(call) == "native"


@pytest.fixture(autouse=True)
def _nothing_planned():
    internals.forget_plans()


def unpacked(x, scale, zero_point):
    codes = torch.stack([x & 15, x >> 4], -1).view(len(x), -1, 32)
    return ((codes - zero_point[..., None].float()) * scale[..., None]).flatten(1)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (lambda x, s, z, **out: rs.transpose(x, **out), lambda x, s, z: x.T),
        (lambda x, s, z, **out: rs.stack(x[:40].unbind(), 1, **out), lambda x, s, z: x[:40].T),
        (
            lambda x, s, z, **out: rs.pad(x, 2, constant_values=3, **out),
            lambda x, s, z: torch.nn.functional.pad(x, [2] * 4, value=3),
        ),
        (
            lambda x, s, z, **out: rs.take(x, z[0], 0, mode="clip", **out),
            lambda x, s, z: x[z[0].long()],
        ),
        (
            lambda x, s, z, **out: rs.dequantize(x, s[:, 0], 8, axis=0, offset=0.5, **out),
            lambda x, s, z: (x - 8.0) * s[:, :1] + 0.5,
        ),
        (
            lambda x, s, z, **out: rs.dequantize(x, s, z, bits=INT4, block_size=(1, 32), **out),
            unpacked,
        ),
    ],
)
def test_new_arrays_of_every_alignment(ours, theirs):
    def drawn(*offsets):
        x = torch.randint(256, (64 * 128 + 16,), dtype=torch.uint8, device="cuda")
        scale, zero_point = torch.rand(64 * 8 + 16, device="cuda"), x[: 64 * 8 + 16] % 16
        wholes = zip((x, scale, zero_point), offsets, strict=True)
        return [whole[at : at + len(whole) - 16].view(64, -1) for whole, at in wholes]

    def check(*offsets):
        given = drawn(*offsets[:3])
        expected = theirs(*given)
        out = expected.new_zeros(expected.numel() + offsets[3])[offsets[3] :].view(expected.shape)
        assert torch.equal(ours(*given), expected)
        version = out._version
        assert ours(*given, out=out) is out
        assert torch.equal(out, expected)
        assert out._version > version

    for offsets in [(0, 0, 0, 0), (1, 0, 0, 0), (0, 1, 0, 0), (0, 0, 2, 0), (0, 0, 0, 1)]:
        for _ in range(70):
            check(*offsets)
    for offset in [4, 16] * 70:  # Half a sector, in elements of four bytes and of one.
        check(0, 0, 0, offset)
    assert internals.route_of(lambda: check(0, 0, 0, 0)) == "native"


def test_a_ragged_batch_that_repeats():
    for offset in [0] * 70 + [1] * 70:
        x = torch.rand(2, 100, device="cuda")[:, offset:][:, :64]
        batch = [x[0], x[1, :9]]
        assert torch.equal(rs.pad_stack(batch), torch.nn.utils.rnn.pad_sequence(batch, True))


def test_each_stream_keeps_its_order():
    x = torch.zeros(2048, 1024, device="cuda")
    streams = [torch.cuda.current_stream(), torch.cuda.Stream(), torch.cuda.Stream()]
    for stream in streams:
        with torch.cuda.stream(stream):
            warm(lambda: rs.dequantize(x.fill_(0), 3.0))  # Loading a kernel may wait.
    for value, stream in enumerate(streams, 1):
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            torch.cuda._sleep(200_000_000)
            y = rs.dequantize(x.fill_(value), 3.0)
            assert not stream.query(), "the call must not wait for the device"
            assert bool((y == 3 * value).all())


def test_a_capture_on_the_stream_that_warmed_up():
    x, stream = torch.zeros(300, 200, device="cuda"), torch.cuda.Stream()
    with torch.cuda.stream(stream):
        warm(lambda: rs.dequantize(x, 3.0, axes=(1, 0)))
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=stream):
        y = rs.dequantize(x, 3.0, axes=(1, 0))
    x.normal_()
    graph.replay()
    assert torch.equal(y, 3 * x.T)


def test_threads_that_have_never_used_cuda():
    inputs, outs = torch.rand(4, 300, 200, device="cuda"), torch.zeros(4, 200, 300, device="cuda")
    warm(lambda: rs.transpose(inputs[0], out=torch.empty_like(outs[0])))

    def work(x, out):
        for _ in range(3000):
            rs.transpose(x, out=out)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, inputs.unbind(), outs.unbind()))
    assert torch.equal(outs, inputs.mT)


def test_zero_points_of_the_other_sign_are_checked_at_each_call():
    x, zero_point = torch.rand(4, 64, device="cuda"), torch.zeros(64, device="cuda").byte()
    for _ in range(40):
        rs.quantize(x, 0.1, zero_point, axis=1)
    with pytest.raises(rs.ValidationError, match="zero_point"):
        rs.quantize(x, 0.1, zero_point.fill_(200), axis=1)
