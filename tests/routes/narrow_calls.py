"""Calls on narrow tensors, for a process that has not imported ml_dtypes.

Expected values come from PyTorch's decoding of every code, and a search for the nearest one.
"""

import pickle

import pytest
import torch

import restride as rs

BF16, E4M3, E5M2 = torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2
E8M0 = torch.float8_e8m0fnu
SIGNED = BF16, E4M3, E5M2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz
X = torch.randn(16, 64, generator=torch.Generator().manual_seed(0))


def bits(x):
    return x.contiguous().view(torch.int16 if x.dtype is BF16 else torch.uint8)


def same(y, expected):
    assert (y.dtype, y.shape) == (expected.dtype, expected.shape)
    assert torch.equal(bits(y), bits(expected))


def every_code(dtype):
    codes = torch.arange(256**dtype.itemsize)
    return codes.to(torch.int16 if dtype is BF16 else torch.uint8).view(dtype)


def rounding():
    """Numbers at and on each side of every tie, closer to it than float32 can tell."""
    for dtype in SIGNED:
        codes = every_code(dtype)
        codes = codes[: len(codes) // 2]
        codes = codes[: int(codes.double().isfinite().sum())]
        sizes, places = codes.double(), torch.arange(len(codes) - 1)
        ties = (sizes[:-1] + sizes[1:]) / 2
        x = torch.stack([ties * (1 - 2.0**-40), ties, ties * (1 + 2.0**-40)])
        expected = sizes[torch.stack([places, places + places % 2, places + 1])]
        same(rs.copy(x, dtype=dtype), expected.to(dtype))
        same(rs.transpose(-x, dtype=str(dtype)[6:]), (-expected.T).to(dtype))
    for dtype, shift in (torch.int32, 30), (torch.int64, 62):
        tie = (1 << shift) + (1 << shift - 8)
        x = torch.tensor([tie - 1, tie, tie + 1, -tie - 1], dtype=dtype)
        same(
            rs.copy(x, dtype=BF16),
            (torch.tensor([128, 128, 129, -129]) * 2.0 ** (shift - 7)).to(BF16),
        )
    assert bits(rs.copy(torch.tensor([1.4, 1.5, 3, 0, -1]), dtype=E8M0)).tolist() == [
        127,
        128,
        129,
        255,
        255,
    ]
    assert rs.copy(torch.tensor([465.0, -1e9]), dtype=E4M3).float().isnan().all()
    assert rs.copy(torch.tensor([61440.0, -1e9]), dtype=E5M2).float().isinf().all()


def widening():
    for dtype in (*SIGNED, E8M0):
        x = every_code(dtype).reshape(16, -1)
        same(rs.transpose(x), bits(x).T.view(dtype))
        y = rs.copy(x, dtype="float64")
        torch.testing.assert_close(y, x.double(), rtol=0, atol=0, equal_nan=True)
        same(rs.copy(x, dtype="int16"), x.double().nan_to_num().clamp(-32768, 32767).short())
    same(rs.copy(X.to(E4M3), dtype=E5M2), X.to(E4M3).float().to(E5M2))
    same(rs.copy(X > 0, dtype=E4M3), (X > 0).float().to(E4M3))


def fills():
    for dtype in SIGNED:
        x = X.to(dtype)
        for value in 0.1, -3, True:
            expected = torch.nn.functional.pad(x.float(), (1, 1, 1, 1), value=value).to(dtype)
            same(rs.pad(x, 1, constant_values=value), expected)
            expected = torch.stack([x.float(), x.float()])
            expected[1, 3:] = value
            same(rs.pad_stack([x, x[:3]], fill=value), expected.to(dtype))
        assert rs.pad(x, 1, constant_values=float("nan"))[0].float().isnan().all()
        for value in 1e39, "1", None, 1j, [1, 2, 3]:
            with pytest.raises(rs.ValidationError):
                rs.pad(x, 1, constant_values=value)
    assert rs.pad(X.to(BF16), 1, constant_values=1 + 2**-8 + 2**-40)[0, 0] == 1 + 2**-7


def sums():
    for dtype in BF16, E5M2:
        columns, total = X[:2, :6].to(dtype)[None], torch.zeros(7).to(dtype)
        for at in range(2):
            total[at : at + 6] = (total[at : at + 6].float() + columns[0, at].float()).to(dtype)
        same(rs.fold(columns, (1, 7), (1, 2)).reshape(7), total)


def low_bits():
    x, block = X.to(BF16), {"block_size": (1, 32)}
    peaks = x.float().reshape(16, 2, 32).abs().amax(2)
    for own in BF16, E4M3, E8M0:
        scale, _ = rs.calibrate(x, E4M3, symmetric=True, scale_dtype=own, **block)
        powers = 2 ** (peaks.log2().floor() - 8)
        same(scale, (powers if own is E8M0 else peaks / 448).to(own))
        spread = scale.float().repeat_interleave(32, 1)
        codes = rs.quantize(x, scale, dtype=E4M3, **block)
        same(codes, (x.float() / spread).clamp(-448, 448).to(E4M3))
        same(rs.dequantize(codes, scale, dtype=BF16, **block), (codes.float() * spread).to(BF16))
    scale, zero_point = rs.calibrate(x, "uint8", symmetric=False, scale_dtype="bf16")
    expected = ((x.float() / scale.float()).round() + zero_point).clamp(0, 255).byte()
    same(rs.quantize(x, scale, zero_point.to(BF16), dtype="uint8"), expected)
    float4 = rs.Bits("float4_e2m1fn")
    ties = torch.tensor([0.25, 0.75, 1.25, 1.75, 2.5, 3.5, -5, 9], dtype=BF16)
    y = rs.dequantize(rs.quantize(ties, 1, dtype=float4), 1, bits=float4, dtype=BF16)
    same(y, torch.tensor([0, 1, 1, 2, 2, 4, -4, 6], dtype=BF16))


def descriptions():
    x = X.to(BF16)
    info = rs.TensorInfo.of(x)
    assert {info} == {rs.TensorInfo(x.shape, "bf16"), pickle.loads(pickle.dumps(info))}
    assert "dtype=dtype(bfloat16)" in repr(info)
    plan = rs.kernels.Transpose().configure(info)
    assert "bfloat16" in plan.explain()
    same(plan.run(x), x.T)
    assert rs.explain(rs.transpose, x, dtype=E4M3).startswith("transpose: ")
    for message, call in {
        "bfloat16": lambda: plan.run(X),
        "float8_e4m3fn": lambda: rs.copy(x, out=X.to(E4M3)),
        "is bfloat16, expected integers": lambda: rs.take(X, x[0], 0),
        "bfloat16, expected integers": lambda: rs.kernels.Take(x[0], 0).configure(info),
        "repeats": lambda: rs.repeat(X, x[0, :1], 0),
        "one that PyTorch has": lambda: rs.copy(x, dtype="float8_e3m4"),
        "int4": lambda: rs.quantize(x, 1, dtype="int4"),
        "imaginary": lambda: rs.copy(X * 1j, dtype=BF16),
    }.items():
        with pytest.raises(rs.ValidationError, match=message):
            call()


def check_all():
    for check in rounding, widening, fills, sums, low_bits, descriptions:
        check()
