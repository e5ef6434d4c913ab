"""`pad_stack` against a plain loop, on every route and device."""

import sys
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.utils.rnn import pad_sequence

import restride as rs
from tests.support import internals
from tests.support.arrays import Layout, arrays, assert_same, layouts, random_array, shapes
from tests.support.devices import Device, OpenClDevice
from tests.support.fenced import fenced
from tests.support.oclgrind import assert_right_under_oclgrind, needs_oclgrind
from tests.support.ragged import batch_of, by_loop, check

from .marks import fewer_examples, on_devices

FILLS = {
    "u1": 114,
    "i2": -2,
    "f4": -0.0,
    "c16": 1 + 2j,
    "V3": np.void(b"abc"),
    "V70": np.void(bytes(range(70))),
}


@st.composite
def batches(draw, dtypes):
    row, dtype = draw(shapes(max_rank=4, max_size=6000)), draw(st.sampled_from(dtypes))
    extents = [st.integers(0, n) | st.just(n) if draw(st.booleans()) else st.just(n) for n in row]
    listed = draw(st.lists(st.tuples(*extents), min_size=1, max_size=5))
    if draw(st.booleans()):
        items = batch_of(listed, dtype)
    else:
        items = [draw(arrays(shape, np.dtype(dtype))) for shape in listed]
    options = {"shape": draw(st.sampled_from([None, row]))}
    return items, {**options, "fill": draw(st.sampled_from([0, FILLS[dtype]]))}


@fewer_examples
@given(st.data())
def test_any_batch(device, data):
    is_opencl = isinstance(device, OpenClDevice)  # PoCL takes a second for each element size.
    items, options = data.draw(batches(["u1", "V3"] if is_opencl else list(FILLS)))
    check(device, items, data.draw(layouts(items[0].ndim + 1)), **options)


@pytest.mark.parametrize("unstaged", [64, 1 << 30])
def test_long_runs_on_several_threads(monkeypatch, threads, unstaged):
    threads(3)
    internals.tune(
        monkeypatch, stream_bytes=0, bytes_per_thread=4096, ragged_min_unstaged_run=unstaged
    )
    for dtype in ("f4", "V3"):
        items = batch_of([(n, 81) for n in (300, 1, 0, 77, 299)], dtype)
        for layout in (Layout(), Layout(offset=3), Layout(padding=(0, 1, 0))):
            check(Device(), items, layout, fill=FILLS[dtype])


def test_conversions_and_mixed_dtypes(device):
    lengths = [(n, 5) for n in (40, 0, 1, 13)]
    mixed = [*batch_of(lengths, "u1"), *batch_of(lengths, "f4"), *batch_of(lengths[:1], "u1")]
    check(device, mixed, fill=0.5, dtype="f4")
    if not isinstance(device, OpenClDevice):
        views = batch_of(lengths, "f4", Layout(), Layout((1, 0)), Layout(offset=1))
        check(device, views, Layout(steps=(1, -1, 1)), fill=-np.inf, dtype="f2")
        check(device, views, dtype="f2")


def test_empty_inputs_and_results(device):
    check(device, batch_of([(0, 3), (2, 0)], "u1"), fill=7)
    check(device, batch_of([(0, 3), (0, 1)], "u1"))
    check(device, batch_of([(1, 0, 1), (1, 1, 1), (0, 1, 1)], "u1"), fill=7)
    check(device, batch_of([(), ()], "u1"))


def test_a_list_longer_than_one_launch(device):
    check(device, batch_of([(n % 7, n % 5) for n in range(300)], "u1"), fill=9)


def test_an_out_that_overlaps_the_inputs(device):
    whole = random_array((3, 50), "u1")
    parts = [whole[2, 10:], whole[0, ::-1], whole[1, :7]]
    placed = device.put(whole)
    for _ in range(3):
        expected = by_loop([device.get(device.view_of(placed, part)).copy() for part in parts])
        rs.pad_stack([device.view_of(placed, part) for part in parts], out=placed)
        assert_same(device.get(placed), expected)


@pytest.mark.parametrize("at_end", [False, True])
def test_nothing_outside_the_arrays_is_touched(at_end):
    items = [fenced((n,), "u1", at_end) for n in (*range(1, 70), 4096)]
    for dtype in (None, "f4"):
        out = fenced((len(items), 4096), dtype or "u1", at_end)
        assert_same(rs.pad_stack(items, out=out, dtype=dtype), by_loop(items, dtype=dtype))


def test_axes_that_every_input_fills_are_fused():
    strides = [(320, 4), (0, 0), (12345, 4)]  # Those of an empty or a unit axis mean nothing.
    move = internals.ragged_move([(7, 80), (0, 80), (1, 80)], strides, "f4", (3, 9, 80), "f4")
    assert [loop.extent for loop in move.loops] == [3, 720]
    assert [list(*columns) for columns in move.read[:2]] == [[560, 0, 80], [4, 4, 4]]


@on_devices("cpu", "opencl")
def test_new_lengths_compile_and_remember_nothing(device, monkeypatch):
    rng = np.random.default_rng(0)

    def one_batch(count, longest):
        items = batch_of(rng.integers(1, longest, (count, 2)).tolist(), "u1")
        assert_same(device.get(rs.pad_stack(device.put_all(items))), by_loop(items))

    internals.forget_code()
    loaded = internals.watch(monkeypatch, "loaded")
    one_batch(3, 9)
    one_batch(4, 500)  # This one starts the threads.
    assert loaded or device.name != "cpu"
    loaded.clear()
    texts, remembered = internals.watch(monkeypatch, "ragged GPU text"), internals.remembered()
    for count, longest in [(1, 2), (2, 300), (40, 17), (5, 100)]:
        one_batch(count, longest)
    assert not loaded
    assert len(set(texts)) == (device.name != "cpu")
    assert internals.remembered() == remembered > 0


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
@pytest.mark.parametrize("rows", [3, 4000])
def test_a_batch_that_repeats_runs_no_python(convert, rows):
    def batch(seed):
        return [random_array((n, 80), "f4", seed=seed + n) for n in (rows, 1, 2)]

    for _ in range(3):
        rs.pad_stack([*map(convert, batch(0))], fill=2)
    rs.transpose(convert(np.zeros((2, 2), "f4")))  # Any plan loads the native entry.
    for _ in range(32):
        rs.pad_stack([*map(convert, batch(0))], fill=2)
    assert internals.route_of(lambda: rs.pad_stack([*map(convert, batch(5))], fill=2)) == "native"
    got = rs.pad_stack([*map(convert, batch(9))], fill=2)
    assert_same(np.asarray(got), by_loop(batch(9), fill=2))


def test_a_stream_of_batches_gets_code_and_small_ones_do_not(rates):
    rng, x = np.random.default_rng(0), np.ones((1500, 80), "f4")

    def generates(count, longest):
        batch = [x[:n] for n in rng.integers(1, longest, count)]
        return internals.generates(lambda: rs.pad_stack(batch))

    assert not any(generates(8, 9) for _ in range(300))
    assert all([generates(64, 1500) for _ in range(30)][-10:])


@pytest.mark.parametrize(
    ("items", "options", "message"),
    [
        ([], {}, "arrays is empty"),
        ([(2,), (2, 1)], {}, "the rank of input 1 is 2, expected 1"),
        ([(2,), (4,)], {"shape": 3}, r"input 1 is \(4,\), expected one that fits in shape \(3,\)"),
        ([(2,), (3,)], {"shape": (3, 1)}, r"shape is \(3, 1\), expected one of rank 1"),
        ([(2,), (3,)], {"shape": -1}, "shape is"),
        ([(2,), (3,)], {"fill": 256}, "fill is 256, expected a value that uint8 can hold"),
        ([(3,), (3,)], {"fill": 0.5}, "fill is 0.5"),
        ([(2,), (3,)], {"fill": [1, 2]}, "fill is"),
        ([(2,), (4,)], {}, r"the shape of out is \(2, 3\), expected \(2, 4\)"),
        ([(2,), (3,)], {"dtype": "f4"}, "the dtype of out is uint8"),
    ],
)
@pytest.mark.parametrize("zeros", [partial(np.zeros, dtype="u1"), torch.ByteTensor(1).new_zeros])
def test_errors_come_before_the_first_write(jit, zeros, items, options, message):
    out = zeros((2, 3)) + 5
    with pytest.raises(rs.ValidationError, match=f"pad_stack: .*{message}"):
        rs.pad_stack([zeros(shape) for shape in items], out=out, **options)
    assert (out == 5).all()


def test_other_inputs(jit):
    assert rs.pad_stack([[1, 2], [3]], fill=9).tolist() == [[1, 2], [3, 9]]
    words = [np.array(["a", "b"], object), np.array(["c"], object)]
    assert rs.pad_stack(words, fill=None).tolist() == [["a", "b"], ["c", None]]
    assert rs.pad_stack([np.ones(1), np.ones(2)], dtype="c8").tolist() == [[1, 0], [1, 1]]
    conjugates = [torch.tensor([1j, 2j]), torch.tensor([3j]).conj()]
    assert rs.pad_stack(conjugates).tolist() == [[1j, 2j], [-3j, 0]]
    with pytest.raises(rs.ValidationError, match="the dtype of input 1"):
        rs.pad_stack([np.ones(1), np.ones(2, "f4")])
    with pytest.raises(TypeError):
        rs.pad_stack([np.ones(1), np.ma.masked_all(2)])


def test_gradients(jit):
    items = [torch.randn(shape, dtype=torch.float64).requires_grad_() for shape in [(3, 1), (1, 2)]]
    assert torch.autograd.gradcheck(lambda *x: rs.pad_stack(x, fill=1.5), items)
    assert torch.autograd.gradgradcheck(lambda *x: rs.pad_stack(x, shape=(4, 2)) ** 2, items)


def test_torch_compile_takes_new_lengths_in_one_graph():
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    compiled = torch.compile(lambda x: rs.pad_stack(x, fill=-1), backend=backend, fullgraph=True)
    for lengths in [(5, 3, 4), (2, 7, 3), (3, 4, 9)]:
        items = [torch.randn(n, 6) for n in lengths]
        for item in items:
            torch._dynamo.mark_dynamic(item, 0)
        assert torch.equal(compiled(items), pad_sequence(items, True, -1))
    assert len(graphs) == 1


def test_a_compiled_conversion_that_pytorch_lacks_has_a_gradient():
    def function(items):
        return rs.pad_stack(items, fill=2, dtype=torch.float8_e5m2).float()

    items = [torch.ones(n, requires_grad=True) for n in (1, 3)]
    y = torch.compile(function, fullgraph=True, backend="aot_eager")(items)
    assert y.tolist() == [[1, 2, 2], [1, 1, 1]]
    gradients = torch.autograd.grad(y, items, torch.arange(6.0).view(2, 3))
    assert [part.tolist() for part in gradients] == [[0], [3, 4, 5]]


def test_jax(jit):
    import jax

    items = [np.arange(n * 2, dtype="f4").reshape(n, 2) for n in (3, 1)]
    placed, function = jax.device_put(items), partial(rs.pad_stack, fill=7)
    for run in (function, jax.jit(function)):
        assert_same(np.asarray(run(placed)), by_loop(items, fill=7))
    gradients = jax.grad(lambda x: (function(x) ** 2).sum())(placed)
    assert all(np.array_equal(got, 2 * x) for got, x in zip(gradients, items, strict=True))


def test_64_bit_counters_and_a_small_device(monkeypatch):
    internals.tune(
        monkeypatch, gpu_ragged_32_bit_limit=0, opencl_max_threads=32, opencl_max_arrays=2
    )
    check(OpenClDevice(), batch_of([(5, 3, 90), (7, 2, 3), (1, 4, 200)], "u1"), fill=3)


@needs_oclgrind
@pytest.mark.long
def test_no_race_and_no_access_out_of_bounds():
    assert_right_under_oclgrind("tests.support.ragged")


@pytest.mark.skipif(sys.platform != "linux", reason="the tests install NVRTC only on Linux")
@pytest.mark.parametrize(("src", "dst"), [("u1", "u1"), ("f4", "f2")])
def test_nvrtc_compiles_one_launch_that_holds_the_table(src, dst):
    src, dst = np.dtype(src), np.dtype(dst)
    shapes, strides = [(n, 80) for n in range(1, 129)], [(80 * src.itemsize, src.itemsize)] * 128
    move = internals.ragged_move(shapes, strides, src, (128, 128, 80), dst)
    (launch,) = internals.cuda_launches(move)
    sizes = f"at[{len(launch.buffers)}]; i64 first; i64 v[{len(launch.values)}];"
    assert sizes in launch.text
    assert 8 * (len(launch.buffers) + 1 + len(launch.values)) <= 4096
    assert internals.nvrtc.compile_source(launch.text, "sm_90").startswith(b"\x7fELF")


@pytest.mark.gpu
def test_tensors_on_a_gpu_and_in_a_graph(jit):
    items = [torch.randn(n % 50, 80, device="cuda") for n in range(200)]
    for _ in range(3):
        assert torch.equal(rs.pad_stack(items, fill=2), pad_sequence(items, True, 2))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = rs.pad_stack(items[::-1], fill=2)
    for item in items:
        item.normal_()
    graph.replay()
    assert torch.equal(y, pad_sequence(items[::-1], True, 2))


@pytest.mark.gpu
def test_a_row_of_over_2_to_the_31_elements_on_a_gpu():
    long = torch.randint(0, 255, (2**31 + 9,), dtype=torch.uint8, device="cuda")
    y = rs.pad_stack([long[3:-4], long], fill=255)
    assert torch.equal(y[0, :-7], long[3:-4])
    assert y[0, -7:].tolist() == [255] * 7
    assert torch.equal(y[1], long)
