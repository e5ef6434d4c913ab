"""Tensors, tracers, the first call of a process, and real GPUs."""

import numpy as np
import pytest
import torch

import restride as rs
from tests.support.processes import run_script

from .samples import AWQ, FLAGS, FLOAT4, GPTQ, NF4, ONNX, Q4_0

UINT3, JUMBLED = rs.Bits("uint3", word="int32"), rs.Bits("uint2", values=(1, -2, 1, -0.0))


def round_trips(x):
    results = [rs.unpack_bits(rs.pack_bits(x > 0, FLAGS), FLAGS)]
    for bits, options in [
        (AWQ, {"symmetric": False, "scale_dtype": "float16"}),
        (FLOAT4, {"scale_dtype": "float8_e8m0fnu"}),
        (UINT3, {"symmetric": False}),
        (NF4, {}),
        (JUMBLED, {}),
    ]:
        scale, zero_point = rs.calibrate(x, bits, axis=1, block_size=32, **options)
        packed = rs.quantize(x, scale, zero_point, dtype=bits, axis=1, block_size=32)
        back = rs.dequantize(packed, scale, zero_point, bits=bits, axis=1, block_size=32)
        results += [zero_point, packed, back]
    whole = {"axis": 0, "block_size": -1}
    scale, _ = rs.calibrate(x, "int8", **whole)
    codes = rs.quantize((4 * x).round(), 2, rounding="away")
    results += [codes, rs.dequantize(codes, scale, **whole)]
    return [*results, rs.unpack_bits(rs.pack_bits(codes, UINT3), UINT3)]


def assert_equal(got, expected):
    for ours, theirs in zip(got, expected, strict=True):
        assert np.asarray(ours).dtype == theirs.dtype
        assert np.array_equal(ours, theirs)


X = np.random.default_rng(0).normal(size=(6, 64)).astype("f4")


def test_tensors(jit):
    results = round_trips(torch.from_numpy(X))
    assert all(type(result) is torch.Tensor for result in results)
    assert_equal(results, round_trips(X))


def test_torch_compile_has_no_graph_break():
    compiled = torch.compile(round_trips, fullgraph=True, backend="aot_eager")
    assert_equal(compiled(torch.from_numpy(X)), round_trips(X))


def test_meta_tensors_and_vmap():
    results = round_trips(torch.empty(6, 64, device="meta"))
    assert [result.shape for result in results] == [result.shape for result in round_trips(X)]
    batch = np.stack([X, -X])
    results = torch.vmap(round_trips)(torch.from_numpy(batch))
    assert_equal([result[1] for result in results], round_trips(-X))


def test_jax_jit():
    import jax  # Late, as it starts threads that other tests' forks would meet.

    assert_equal(jax.jit(round_trips)(X), round_trips(X))
    traced = str(jax.make_jaxpr(lambda x: rs.pack_bits(x, AWQ))(X.astype("i4")))
    assert "shift_left" in traced
    assert "callback" not in traced


def test_first_calls_do_not_load_llvm():
    script = """
        x, bits = np.ones((64, 256), "f4"), rs.Bits("int4")
        for symmetric in (True, False):
            parameters = rs.calibrate(x, bits, axis=1, block_size=32, symmetric=symmetric)
        packed = rs.quantize(x, *parameters, dtype=bits, axis=1, block_size=32)
        back = rs.dequantize(packed, *parameters, bits=bits, axis=1, block_size=32)
        again = rs.pack_bits(rs.unpack_bits(packed, bits), bits)
        print(np.allclose(back, x), (again == packed).all(), "llvmlite" in sys.modules)
    """
    assert run_script(script, RESTRIDE_JIT="auto") == "True True False"


def test_repeated_calls_see_new_values():
    x, scale = X.copy(), np.ones(6, "f4")
    for turn in range(1, 8):
        x[:], scale[:] = turn * turn, turn
        assert (rs.quantize(x, scale, axis=0, dtype=ONNX) == 17 * turn).all()
        assert rs.calibrate(x, "int2")[0] == turn * turn


def test_explain():
    assert rs.explain(rs.calibrate, X, ONNX, axis=0).startswith("calibrate: generated code")
    rs.quantize(X, 1, dtype=Q4_0)
    assert "along the packed axis" in rs.explain(rs.quantize, X, 1, dtype=Q4_0)


@pytest.mark.gpu
@pytest.mark.parametrize("route", ["always", "auto"])
def test_cuda_tensors_have_the_bits_of_the_cpu(route):
    rs.set_jit(route)
    for x in (torch.from_numpy(X), torch.randn(512, 1024).bfloat16()):
        for ours, theirs in zip(round_trips(x.cuda()), round_trips(x), strict=True):
            assert ours.is_cuda
            assert torch.equal(ours.cpu(), theirs)


@pytest.mark.gpu
def test_a_large_weight_in_a_cuda_graph():
    x, where = torch.randn(4096, 1024, device="cuda"), {"axis": 0, "block_size": 128}

    def encode(x):
        return rs.quantize(x, *rs.calibrate(x, GPTQ, **where), dtype=GPTQ, **where)

    encode(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        packed = encode(x)
    x.normal_()
    graph.replay()
    assert torch.equal(packed.cpu(), encode(x.cpu()))
