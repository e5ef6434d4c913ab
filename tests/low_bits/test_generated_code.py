"""The kernels on processors and GPUs that this machine may not have."""

import platform
import re
import sys
from functools import cache

import numpy as np
import pytest

import restride as rs
from tests.support import internals
from tests.support.arrays import assert_same
from tests.support.devices import Device, OpenClDevice
from tests.support.fenced import fenced
from tests.support.oclgrind import assert_right_under_oclgrind, needs_oclgrind
from tests.support.processes import run_script

from . import references
from .samples import AWQ, GPTQ, GPTQ3, ONNX, Q4_0, SAMPLES


@cache
def first_move(name):
    with pytest.MonkeyPatch.context() as patch:
        return internals.first_low_bit_move(patch, lambda: SAMPLES[name].check(Device()))


@pytest.mark.parametrize(
    ("isa", "name", "instruction"),
    [
        ("avx512", "decode awq", "vpsrlvd"),
        ("avx512", "encode int4", "vpmovwb"),
        ("avx2", "decode mxfp4", "vperm"),
        ("avx2", "pack flags", "vpmovmskb"),
        ("avx2", "groups", "vmaxps"),
        ("avx512", "decode nf4", "vperm"),
        ("avx512", "unpack int6", "vpsrlvw"),
        ("avx2", "decode int3", "vpshufb"),
        ("avx2", "encode nf4", "vperm"),
        ("neon", "decode nf4", "tbl"),
        ("neon", "decode int3", "ushl"),
        ("neon", "decode q4_0", "ushl"),
        ("neon", "unpack mask", "tbl"),
        ("neon", "encode float4", "fdiv"),
    ],
)
def test_whole_vectors_are_used(isa, name, instruction):
    code = internals.assembly(internals.low_bit_ir(first_move(name), isa), isa)
    assert re.search(rf"\t{instruction}", code)


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="not x86")
@pytest.mark.parametrize("isa", ["avx2", "sse2"])
def test_a_lower_instruction_set(isa):
    script = """
        from tests.low_bits.samples import SAMPLES
        from tests.support.devices import Device
        for sample in SAMPLES.values():
            sample.check(Device())
        print(rs.kernels.Transpose().configure(rs.TensorInfo(3, "u1")).explain())
    """
    assert f"instruction set: {isa}" in run_script(script, RESTRIDE_ISA=isa)


@pytest.mark.skipif(sys.platform == "win32", reason="it needs mprotect")
@pytest.mark.parametrize("at_end", [True, False])
def test_nothing_is_read_beyond_an_array(at_end):
    for bits in (ONNX, AWQ, GPTQ, Q4_0):
        codes = fenced((21, 203), "u1", at_end)
        words = fenced(references.pack(codes, bits).shape, bits.word, at_end)
        assert_same(rs.pack_bits(codes, bits, out=words), references.pack(codes, bits))
        assert_same(rs.unpack_bits(words, bits, dtype="u1")[:21, :203] & 15, codes & 15)
    for bits in (GPTQ3, rs.Bits("uint3"), rs.Bits("uint5", word="int16"), rs.Bits("uint6")):
        expected = references.pack(codes[:, :192], bits)
        words = fenced(expected.shape, bits.word, at_end)
        assert_same(rs.pack_bits(codes[:, :192], bits, out=words), expected)
        assert_same(rs.unpack_bits(words, bits), references.unpack(expected, bits))
    assert_same(rs.calibrate(codes, "int2", axis=0)[0], codes.max(1).astype("f4"))


def test_offsets_beyond_32_bits():
    x = np.zeros((5, 1 << 30), "u1")  # Only the pages that are touched take memory.
    x[:, 7] = range(5)
    assert rs.pack_bits(x[:, 7], ONNX).tolist() == [0x10, 0x32, 0x04]
    assert rs.calibrate(x[:, :64], "int2")[0] == 4


@pytest.mark.skipif(sys.platform != "linux", reason="the tests install NVRTC only on Linux")
def test_nvrtc_compiles_every_sample():
    for name in SAMPLES:
        texts = internals.low_bit_cuda_texts(first_move(name))
        assert texts
        for text in texts:
            assert internals.nvrtc.compile_source(text, "sm_90").startswith(b"\x7fELF")


@needs_oclgrind
def test_no_race_and_no_access_out_of_bounds():
    names = ["encode ragged", "decode q4_0", "columns", "whole", "decode uint5", "decode nf4"]
    assert_right_under_oclgrind("tests.low_bits.samples", *names)


def test_a_small_device_with_64_bit_offsets(monkeypatch):
    internals.pretend_small_opencl_device(monkeypatch)
    internals.tune(monkeypatch, gpu_32_bit_limit=0)
    internals.forget_plans()
    for name in ("decode q4_0", "groups"):
        SAMPLES[name].check(OpenClDevice())
    internals.forget_plans()


@pytest.mark.skipif(not internals.has_native_entry(), reason="there is no native entry")
def test_a_small_call_that_repeats_runs_with_no_python(monkeypatch):
    rng, runs = np.random.default_rng(0), internals.watch(monkeypatch, "threads used")
    internals.forget_plans()
    for turn in range(40):
        assert runs or turn != 1
        runs.clear()
        codes = rng.integers(0, 16, (9, 70), "u1")
        assert_same(rs.pack_bits(codes, ONNX), references.pack(codes, ONNX))
    assert not runs
