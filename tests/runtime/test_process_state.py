"""Calls neither change the state of the user's process nor depend on it."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import restride as rs
from tests.support import references
from tests.support.arrays import assert_same


def test_warning_filters_are_never_touched(device, monkeypatch):
    monkeypatch.delattr(warnings, "catch_warnings")
    filters, x = list(warnings.filters), device.put(np.ones((3, 7), "f4"))
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda n: rs.pad(x, (1, 0), constant_values=n + 0j), range(8)))
    monkeypatch.undo()
    assert [device.get(y)[0, 0] for y in results] == list(range(8))
    assert warnings.filters == filters


@pytest.mark.filterwarnings("error")
def test_results_do_not_depend_on_errstate(device):
    x = device.put(np.float32([[[1e30, np.nan, -1e30, 1e-40, 0]]]))
    calls = [
        lambda: rs.copy(x, dtype="f2"),
        lambda: rs.copy(x, dtype="i4"),
        lambda: rs.normalize(x, std=0, mean=[1e300] * 5),
        lambda: rs.quantize(x, 1e-30, 1),
        lambda: rs.pad(x, 1, constant_values=1e-60),
        lambda: rs.stack([x, x], dtype="f2"),
    ]
    with np.errstate(all="raise"):
        strict = [device.get(call()) for call in calls]
        assert set(np.geterr().values()) == {"raise"}
    for got, call in zip(strict, calls, strict=True):
        assert_same(got, device.get(call()))


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
def test_results_do_not_depend_on_flushing_subnormals(convert, jit, threads):
    threads(3)
    x = np.full((1, 2, 200_000), 1e-39, "f4")
    wide, ones, scale = x.astype("f8"), x > 0, np.float64([3e-39])
    calls = {
        lambda: rs.normalize(convert(x), std=2): x / np.float32(2),
        lambda: rs.copy(convert(wide), dtype="f4"): x,
        lambda: rs.copy(convert(x), dtype=bool): np.ones(x.shape, bool),
        lambda: rs.dequantize(convert(ones), scale): np.full(x.shape, scale[0], "f4"),
        lambda: rs.fold(convert(x), (200_001,), 2): references.fold(
            x, (200_001,), (2,), (1,), [(0, 0)], (1,)
        ),
    }
    torch.set_flush_denormal(True)
    try:
        results = [np.asarray(call()) for call in calls for _ in range(3)][2::3]
        assert float(x[0, 0, 0]) == 0, "the caller's mode must stay"
    finally:
        torch.set_flush_denormal(False)
    for got, expected in zip(results, calls.values(), strict=True):
        assert_same(got, expected)


def test_a_product_does_not_depend_on_flushing_subnormals():
    a, b = np.full((300, 300), 1e-39, "f4"), np.eye(300, dtype="f4")
    torch.set_flush_denormal(True)
    try:
        product = rs.matmul(a, b)
    finally:
        torch.set_flush_denormal(False)
    assert_same(product, a)
