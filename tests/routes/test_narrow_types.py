"""bfloat16 and float8 give the same bits without ml_dtypes, and with any version of it."""

import ml_dtypes
import numpy as np
import pytest
import torch

from tests.support.internals import Conversion, as_dtype, evaluate
from tests.support.processes import run_script

NAMES = [name for name in dir(ml_dtypes) if name.startswith(("bfloat16", "float8"))]


@pytest.mark.parametrize("mode", ["auto", "always", "never"])
@pytest.mark.long(when=lambda mode: mode != "auto")
def test_tensors_need_no_ml_dtypes_and_a_later_import_changes_nothing(mode):
    script = """
        from tests.routes.narrow_calls import BF16, X, bits, check_all, same
        check_all()
        x = X.to(BF16)
        info = rs.TensorInfo.of(x)
        plan = rs.kernels.Transpose().configure(info)
        print("ml_dtypes" in sys.modules)

        array = rs.copy(X.numpy(), dtype=BF16)
        assert array.dtype == info.dtype and isinstance(info.dtype, np.dtype)
        assert {info} == {rs.TensorInfo.of(array)}
        for _ in range(20):  # The later calls take the shortest path.
            same(plan.run(x), x.T)
            y = plan.run(array)
            assert y.dtype == array.dtype and y.tobytes() == bits(x.T).numpy().tobytes()
            same(rs.concat([x[:5], x[5:]], out=x * 0), x)
            same(rs.copy(array, out=x * 0), x)
            assert rs.calibrate(array, "int8", scale_dtype="bf16")[0].dtype == array.dtype
        check_all()
        print("ml_dtypes" in sys.modules)
    """
    assert run_script(script, RESTRIDE_JIT=mode).split() == ["False", "True"]


@pytest.mark.parametrize("name", NAMES)
def test_raw_bits_convert_as_ml_dtypes_does(name):
    own, real = as_dtype(name), np.dtype(getattr(ml_dtypes, name))
    codes = np.arange(256**real.itemsize).astype(f"u{real.itemsize}")
    high = np.arange(1 << 16, dtype="u4") << 16
    x = np.concatenate([high + low for low in (0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF)]).view("f4")
    with np.errstate(all="ignore"):
        expected = codes.view(real).astype("f4")
        np.testing.assert_array_equal(evaluate.as_numbers(codes.view(own.raw)), expected)
        if name != "float8_e8m0fnu" or ml_dtypes.__version__ >= "0.7":
            assert evaluate.converted(x, own).tobytes() == x.astype(real).tobytes()


@pytest.mark.parametrize("mode", ["auto", "always", "never"])
def test_numpy_arrays_are_rounded_once(mode):
    script = """
        x = np.full((3, 20_000), 1 + 2**-8 + 2**-40)
        for y in rs.transpose(x, dtype="bf16"), rs.stack([x, x], dtype="bf16"):
            assert (y.view("u2") == 0x3F81).all()
        assert rs.pad(y[0], 1, constant_values=x[0, 0]).view("u2")[0, 0] == 0x3F81
        assert rs.copy(np.array(2**40 + 2**32 + 1), dtype="bf16").view("u2") == 0x5381
        assert rs.copy(np.array(1 + 2**-4 + 2**-40), dtype="fp8_e4m3fn").view("u1") == 0x39
        assert rs.copy(np.array([3, 6], "f4"), dtype="fp8_e8m0fnu").tobytes() == bytes([129, 130])
    """
    run_script(script, RESTRIDE_JIT=mode)


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_a_conversion_prints_alike_for_a_tensor_and_an_array(name):
    real, single = np.dtype(getattr(ml_dtypes, name)), np.dtype("f4")
    own = as_dtype(getattr(torch, name))
    assert repr(Conversion(own, single)) == repr(Conversion(real, single))
    assert repr(Conversion(own, single)) != repr(Conversion(real.newbyteorder(), single))
