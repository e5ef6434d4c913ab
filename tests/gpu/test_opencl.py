"""Queues, events, contexts and buffers."""

import pyopencl as cl
import pyopencl.array as cla
import pytest

import restride as rs
from tests.support.arrays import assert_same, random_array
from tests.support.devices import OpenClDevice
from tests.support.processes import run_script

X = random_array((64, 48), "f4").copy()


@pytest.fixture
def queue():
    return OpenClDevice().queue


def test_it_waits_for_events_and_adds_its_own(queue):
    other, gate = cl.CommandQueue(queue.context), cl.UserEvent(queue.context)
    x = cla.zeros(queue, X.shape, X.dtype)
    queue.finish()
    x.add_event(cl.enqueue_copy(other, x.base_data, X, is_blocking=False, wait_for=[gate]))
    other.flush()
    try:
        y = rs.transpose(x)
        assert y.queue is queue
        assert y.events[-1].command_execution_status != cl.command_execution_status.COMPLETE
    finally:
        gate.set_status(cl.command_execution_status.COMPLETE)
    assert_same(y.get(other), X.T)


def test_arrays_must_be_in_one_place(queue):
    x = cla.to_device(queue, X)
    elsewhere = cla.to_device(cl.CommandQueue(cl.Context([queue.device])), X)
    plan = rs.kernels.Transpose().configure(rs.TensorInfo.of(x))
    for call, message in [
        (lambda: rs.stack([x, elsewhere]), "contexts"),
        (lambda: rs.stack([x, X]), r"the device of arrays\[1\] is cpu, expected opencl:0"),
        (lambda: rs.copy(x, out=X.copy()), "the device of out"),
        (lambda: rs.copy(x.with_queue(None)), "queue"),
        (lambda: plan.run(x), "the device of x"),
    ]:
        with pytest.raises(rs.ValidationError, match=message):
            call()


def test_a_sub_buffer_overlaps_its_parent(queue):
    whole = cla.to_device(queue, X)
    part = cla.Array(
        queue, X.shape[::-1], X.dtype, data=whole.base_data.get_sub_region(0, X.nbytes)
    )
    assert_same(rs.transpose(whole, out=part).get(), X.T)


def test_a_buffer_over_misaligned_host_memory(queue):
    host = random_array((X.size + 1,), "f4")[1:].reshape(X.shape)
    flags = cl.mem_flags.READ_ONLY | cl.mem_flags.USE_HOST_PTR
    x = cla.Array(queue, X.shape, X.dtype, data=cl.Buffer(queue.context, flags, hostbuf=host))
    assert_same(rs.transpose(x).get(), host.T)


def test_empty_with_padding():
    info = rs.TensorInfo((3, 5), "f8", padding=[(1, 1), (2, 2)])
    array = rs.empty(info, "opencl:0")
    assert (array.strides, array.offset, array.base_data.size) == (info.strides, 88, 360)


@pytest.mark.parametrize(("module", "device"), [("pyopencl", "opencl"), ("cuda", "cuda")])
def test_a_missing_extra_says_what_to_install(module, device):
    script = f"""
        sys.modules["{module}"] = None
        assert "{device}:0" not in rs.devices()
        try:
            rs.empty(rs.TensorInfo(1, "u1"), "{device}:0")
        except rs.DeviceError as error:
            print(error)
    """
    assert f"`{device}` extra" in run_script(script)


def test_an_unfinished_transfer_into_out_is_not_waited_for():
    script = """
        import pyopencl as cl
        x, out = (rs.empty(rs.TensorInfo(100, "i4"), "opencl:0").fill(7) for _ in range(2))
        rs.copy(x, out=out).finish()
        gate = cl.UserEvent(x.context)
        cl.enqueue_marker(out.queue, [gate])
        out.set(np.zeros(100, "i4"), async_=True)
        for _ in range(3):
            rs.copy(x, out=out)
        kept = len(out.events)
        gate.set_status(cl.command_execution_status.COMPLETE)
        print(out.get().sum(), kept)
    """
    assert run_script(script, timeout=60) == "700 2"
