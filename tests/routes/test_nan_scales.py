"""`calibrate(nan=)`."""

import ml_dtypes  # noqa: F401  It names the narrow floats.
import numpy as np
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import restride as rs
from tests.low_bits import references
from tests.support.arrays import assert_same

KINDS = [
    ("int8", True, "float32"),
    ("int8", False, "float32"),
    ("uint8", False, "float16"),
    ("int4", False, "bfloat16"),
    ("uint4", True, "float64"),
    ("int4", False, "float8_e4m3fn"),
    ("int8", True, "float8_e5m2"),
    ("float8_e4m3fn", True, "float8_e8m0fnu"),
]
each_kind = pytest.mark.parametrize(("name", "symmetric", "scale_dtype"), KINDS)


def sample(shape, dtype="f4"):
    """It has an infinity, and a NaN of each sign, one of them signalling."""
    x = np.random.default_rng(0).normal(size=shape).astype("f4")
    x[2, 3] = np.inf
    x.view("u4")[0, -1], x.view("u4")[-1, 5] = 0xFFC00001, 0x7FA00000
    with np.errstate(invalid="ignore"):
        return x.astype(dtype)


def check(results, x, name, nan, **options):
    expected = references.calibrate(x, name, nan=nan, **options)
    assert np.isnan(expected[0]).any() == (nan == "propagate")
    for y, wanted in zip(results, expected, strict=True):
        assert_same(y, wanted)


@each_kind
def test_each_kind_on_each_device(device, name, symmetric, scale_dtype):
    x, options = sample((6, 70)), {"symmetric": symmetric, "scale_dtype": scale_dtype, "axis": 0}
    results = [device.get(y) for y in rs.calibrate(device.put(x), name, **options)]
    check(results, x, name, "propagate", **options)


@pytest.mark.parametrize("nan", ["propagate", "ignore"])
@pytest.mark.parametrize(
    ("shape", "dtype", "options"),
    [
        ((40, 70), "f2", {"axis": 1}),
        ((40, 70), "f8", {"block_size": (16, 32), "symmetric": False}),
        ((600, 500), "bfloat16", {}),
        ((4, 70_000), "f4", {"axis": 0, "symmetric": False}),
    ],
)
def test_each_way_to_search(device, shape, dtype, options, nan):
    x = sample(shape, dtype)
    results = rs.calibrate(device.put(x), "int8", nan=nan, **options)
    check([device.get(y) for y in results], x, "int8", nan, **options)


@pytest.mark.usefixtures("mode")
@pytest.mark.parametrize("nan", ["propagate", "ignore"])
@each_kind
def test_tensors_and_graphs_have_numpy_s_bits(name, symmetric, scale_dtype, nan):
    x, options = sample((40, 70)), {"symmetric": symmetric, "scale_dtype": scale_dtype, "axis": 0}

    def call(x):
        return rs.calibrate(x, name, nan=nan, **options)

    check(expected := call(x), x, name, nan, **options)
    tensor = torch.from_numpy(x)
    for results in (call(tensor), make_fx(call)(torch.zeros(x.shape))(tensor)):
        for y, wanted in zip(results, expected, strict=True):
            assert bytes(y.view(torch.uint8).tolist()) == wanted.tobytes()


@pytest.mark.usefixtures("mode")
@pytest.mark.parametrize("nan", ["omit", None, True])
def test_a_bad_choice(nan):
    with pytest.raises(rs.ValidationError, match=r"calibrate: nan is .* 'propagate' or 'ignore'"):
        rs.calibrate(np.ones(3), "int8", nan=nan)
