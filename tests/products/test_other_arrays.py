"""Products of tensors, and of arrays that are not on the CPU."""

import pytest
import torch
import torch.nn.functional as F

import restride as rs


def test_conv2d_of_tensors_is_pytorch_s():
    x, weight, bias = torch.randn(2, 8, 30, 31), torch.randn(40, 4, 3, 5), torch.randn(40)
    options = {"stride": (2, 1), "padding": (1, 3), "dilation": (2, 1), "groups": 2}
    expected = F.conv2d(x, weight, bias, **options)
    torch.testing.assert_close(rs.conv2d(x, weight, bias, **options), expected, atol=1e-4, rtol=0)
    torch.testing.assert_close(rs.matmul(x, x.mT), x @ x.mT, atol=1e-4, rtol=0)


def test_a_gpu_array_is_refused_with_the_way_to_do_it():
    x = rs.empty(rs.TensorInfo((4, 4), "f4"), "opencl:0")
    with pytest.raises(rs.ValidationError, match="on a GPU, use im2col"):
        rs.matmul(x, x)
