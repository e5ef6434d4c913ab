"""Instruction sets other than the host's: run where they can be, and read where they cannot."""

import os
import platform
import re
import subprocess
import sys
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pytest

import restride as rs
from tests.kernels.test_conversions import INTEGERS, NARROW, NUMBERS
from tests.support import internals
from tests.support.processes import run_script

x86_only = pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="not x86")

SHUFFLES = {
    "neon": r"\t(?:zip|uzp|trn|tbl|ext)\d?\t",
    "avx512": r"\tv(?:p?unpck|pshuf|shuf|perm).*zmm",
}
# Moves of under 16 bytes. LLVM writes NEON's `zip1 .2d` as `mov .d[1], .d[0]`, so that is not one.
ELEMENT_MOVES = {
    "neon": r"\.[bhs](?: \})?\[|\.d \}\[|\t(?:ld|st)u?[rp]\t[bhsdw]\d|\t(?:ld|st)u?rs?[bhw]\t"
    r"|\t[usf]mov\t|\tmov\t(?:x\d+, v|v.*, x)|\tstu?[rp]\tx(?!.*\[(?:sp|x29))",
    "avx512": r"\tv(?:pinsr|pextr|insertps|extractps|mov(?:[dq]|s[sd]|[lh]p[sd])\t|p?gather"
    r"|p?scatter)|\tmov(?:[bw]|[zs][bw][lq])\t.*\(|\tmov[lq]\t%\w+, [^%]*\((?!%r[sb]p)",
}


@x86_only
def test_sse2_alone_uses_no_later_instruction():
    script = "print(rs.kernels.Transpose().configure(rs.TensorInfo((99, 99), 'u1')).explain(True))"
    explained = run_script(script, RESTRIDE_ISA="sse2")
    assert "instruction set: sse2" in explained
    assert "xmm" in explained
    assert not re.search(r"[yz]mm|pshufb|\tv[a-z]", explained)


@x86_only
@pytest.mark.long
def test_the_kernels_on_sse2_alone():
    files = ["five_kernels", "edge_cases", "wider_family", "tiles"]
    sweeps = (
        "ragged or leave_the_cache or many_s or (test_channels and not 3-u) or rows_at or misal"
    )
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-k", f"cpu and not (cpu-numpy or {sweeps})"]
        + [f"tests/kernels/test_{name}.py" for name in files],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"RESTRIDE_ISA": "sse2", "RESTRIDE_TEST_EXAMPLES": "4"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout


def test_an_instruction_set_that_the_host_lacks_is_refused():
    script = """
        try:
            large_call_is_right()
        except rs.DeviceError as error:
            print(error)
    """
    foreign = "sse2" if platform.machine() in ("aarch64", "arm64") else "neon"
    assert f"RESTRIDE_ISA is '{foreign}'" in run_script(script, RESTRIDE_ISA=foreign)


@pytest.mark.parametrize("size", [1, 2, 4, 8])
@pytest.mark.parametrize(
    ("rows", "columns"),
    [(256, 256), (3, 4096), (4096, 3)],
    ids=["transpose", "interleave", "deinterleave"],
)
@pytest.mark.parametrize("isa", ["neon", "avx512"])
def test_the_main_tiles_are_vector_shuffles(isa, rows, columns, size):
    loops = (columns, (rows * size, size)), (rows, (size, columns * size))
    code = internals.assembly(internals.plain_ir(loops, size, isa), isa)
    assert re.search(SHUFFLES[isa], code)
    assert [line for line in code.splitlines() if re.search(ELEMENT_MOVES[isa], line)] == []


@pytest.mark.parametrize("isa", ["neon", "avx512"])
def test_a_move_of_one_element_would_be_noticed(isa):
    for size in (1, 2, 4, 8):
        far_apart = [(1, (1000, 3000))]
        code = internals.assembly(internals.plain_ir(far_apart, size, isa), isa)
        assert any(re.search(ELEMENT_MOVES[isa], line) for line in code.splitlines()), code


def converting_calls():
    """Each type on each side of a cast, each formula, and each way that an operand can lie."""
    x, vector = partial(np.zeros, (4, 256)), np.ones(256, "f4")
    for dtype, hub in product(NUMBERS, ["f4", "f8", "i8"]):
        yield partial(rs.copy, x(dtype), dtype=hub)
        yield partial(rs.copy, x(hub), dtype=dtype)
    for src, dst in product(NARROW, NARROW):
        yield partial(rs.copy, x(src), dtype=dst)
    for dtype in [*INTEGERS, *NARROW[2:]]:
        yield partial(rs.quantize, x("f4"), 0.5, dtype=dtype)
        yield partial(rs.dequantize, x(dtype), vector, axis=1, offset=1.0)
    for dtype in ["f2", "bfloat16", "f4", "f8"]:
        yield partial(rs.normalize, x("u1"), divisor=255, mean=vector, std=vector, dtype=dtype)
        yield partial(rs.copy, x(dtype), dtype="i2", out=np.zeros((4, 512), "i2")[:, ::2])
        yield partial(rs.fold, np.zeros((1, 3, 49), dtype), (99,), 3, stride=2)
    for dtype, side in product(["u1", "i8", "f2", "bfloat16", "f4", "f8"], [2, 17]):
        yield partial(rs.fold, np.zeros((1, side, 101 - side), dtype), (100,), side)


@pytest.mark.parametrize("isa", ["neon", "avx512", "sse2"])
@pytest.mark.long(when=lambda isa: isa != "neon")
def test_every_kind_of_conversion_compiles_with_no_helper(isa, monkeypatch):
    kernels = internals.converting_kernels(monkeypatch, converting_calls(), isa)
    assert {kernel.formula for kernel in kernels} == {"cast", "quantize", "sum"}
    assert {kernel.streams for kernel in kernels} == {False, True}
    assert {access for kernel in kernels for access in kernel.accesses} == internals.all_accesses()
    for kernel in kernels:
        assert internals.machine_code(kernel.ir, isa), kernel.ir


@pytest.mark.parametrize("is_windows", [False, True])
@pytest.mark.parametrize("isa", ["neon", "avx512"])
def test_code_that_needs_a_helper_is_refused(isa, is_windows):
    ir = "define double @function(double %x) {\n %y = frem double %x, 3.1\n ret double %y\n}"
    with pytest.raises(rs.DeviceError, match="fmod"):
        internals.machine_code(ir, isa, is_windows)
    assert internals.machine_code(ir.replace("frem", "fmul"), isa, is_windows)
