"""The same results as PyTorch and ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest
import torch
import torch.nn.functional as F
from onnx import helper

import restride as rs
from tests.support.arrays import assert_same

RNG = np.random.default_rng(0)


def with_onnx(operator, inputs, dtype, **attributes):
    def declared(name, dtype):
        return helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), None
        )

    named = {f"input{at}": np.asarray(value) for at, value in enumerate(inputs)}
    node = helper.make_node(operator, list(named), ["y"], **attributes)
    graph = helper.make_graph(
        [node], "g", [declared(n, v.dtype) for n, v in named.items()], [declared("y", dtype)]
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, named)[0]


@pytest.mark.parametrize(
    ("size", "window"),
    [
        ((4, 8), {"kernel_size": 2, "padding": 1}),
        (
            (33, 40),
            {"kernel_size": (3, 5), "stride": (2, 3), "padding": (1, 2), "dilation": (2, 1)},
        ),
    ],
)
def test_pytorch_s_unfold_and_fold(device, size, window):
    x = RNG.normal(size=(64, 3, *size)).astype("f4")
    columns = F.unfold(torch.from_numpy(x), **window)
    assert_same(device.get(rs.unfold(device.put(x), **window)), columns.numpy())
    summed = device.get(rs.fold(device.put(columns.numpy().copy()), size, **window))
    assert_same(summed, F.fold(columns, size, **window).numpy())


def test_im2col_and_col2im_make_a_convolution():
    x, weight = RNG.normal(size=(2, 5, 20, 22)), RNG.normal(size=(7, 5, 3, 3))
    y = rs.col2im(rs.im2col(x, 3, stride=2, padding=1) @ weight.reshape(7, -1).T, (10, 11))
    assert np.allclose(y, F.conv2d(torch.from_numpy(x), torch.from_numpy(weight), None, 2, 1))


def test_onnx_s_col2im(device):
    x = RNG.integers(-99, 99, (2, 3 * 6, 29 * 14)).astype("f4")
    options = {"strides": [1, 2], "pads": [1, 0, 0, 2], "dilations": [1, 2]}
    expected = with_onnx("Col2Im", [x, [29, 30], [2, 3]], "f4", **options)
    window = {"stride": (1, 2), "padding": [(1, 0), (0, 2)], "dilation": (1, 2)}
    assert_same(device.get(rs.fold(device.put(x), (29, 30), (2, 3), **window)), expected)


@pytest.mark.parametrize(
    ("shape", "options"),
    [((), {}), ((70,), {"axis": 0}), ((70, 10), {"axis": 1, "block_size": 32})],
)
@pytest.mark.parametrize("dtype", ["i1", "u1"])
def test_onnx_s_quantization(device, shape, options, dtype):
    x = RNG.normal(size=(70, 300)).astype("f4")
    scale = np.array(RNG.uniform(0.005, 0.05, shape), "f4")
    zero_point = np.array(RNG.integers(0, 50, shape), dtype)
    stored = with_onnx("QuantizeLinear", [x, scale, zero_point], dtype, **options)
    assert_same(
        device.get(rs.quantize(device.put(x), scale, zero_point, dtype=dtype, **options)), stored
    )
    restored = with_onnx("DequantizeLinear", [stored, scale, zero_point], "f4", **options)
    assert_same(
        device.get(rs.dequantize(device.put(stored.copy()), scale, zero_point, **options)), restored
    )
