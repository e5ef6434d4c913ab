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
from restride._backends.cpu import tuning
from restride._backends.cpu.kernels.convert_kernel import Access, ConvertKernel
from restride._backends.cpu.llvm import compiler
from restride._backends.cpu.llvm.builder import ENTRY
from restride._backends.cpu.llvm.processor import INSTRUCTION_SETS, Processor
from restride._backends.cpu.schedule import stores as schedule
from restride._backends.cpu.schedule.strategy import first_strategy
from restride._dispatch import plan, table
from restride._ir.conversion import Formula
from restride._ir.move import Loop, Move
from restride._ir.view import BUFFER
from tests.kernels.test_conversions import INTEGERS, NARROW, NUMBERS
from tests.support.processes import run_script

TARGETS = {isa.name: Processor.generic(isa) for isa in INSTRUCTION_SETS}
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
def test_the_kernels_on_sse2_alone():
    script = "print(rs.kernels.Transpose().configure(rs.TensorInfo((99, 99), 'u1')).explain(True))"
    explained = run_script(script, RESTRIDE_ISA="sse2")
    assert "instruction set: sse2" in explained
    assert not re.search(r"[yz]mm|pshufb|\tv[a-z]", explained)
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


def kernels_for(moves, target):
    strategy = first_strategy(moves, 1, schedule.traffic(moves), target, 1)
    nests = schedule.schedule(moves, target, strategy, 0).nests
    return list(dict.fromkeys(pass_.microkernel for nest in nests for pass_ in nest.passes))


@pytest.mark.parametrize("size", [1, 2, 4, 8])
@pytest.mark.parametrize(
    ("rows", "columns"),
    [(256, 256), (3, 4096), (4096, 3)],
    ids=["transpose", "interleave", "deinterleave"],
)
@pytest.mark.parametrize("isa", ["neon", "avx512"])
def test_the_main_tiles_are_vector_shuffles(isa, rows, columns, size):
    loops = Loop(columns, (rows * size, size)), Loop(rows, (size, columns * size))
    (kernel,) = kernels_for([Move(loops, (0, BUFFER), size)], TARGETS[isa])
    code = compiler.assembly(kernel.emit(TARGETS[isa]), TARGETS[isa])
    assert re.search(SHUFFLES[isa], code)
    assert [line for line in code.splitlines() if re.search(ELEMENT_MOVES[isa], line)] == []


@pytest.mark.parametrize("isa", ["neon", "avx512"])
def test_a_move_of_one_element_would_be_noticed(isa):
    for size in (1, 2, 4, 8):
        far_apart = Move((Loop(1, (1000, 3000)),), (0, BUFFER), size)
        (kernel,) = kernels_for([far_apart], TARGETS[isa])
        code = compiler.assembly(kernel.emit(TARGETS[isa]), TARGETS[isa])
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
def test_every_kind_of_conversion_compiles_with_no_helper(isa, monkeypatch):
    class Scheduled(Exception):
        """Ends a call before it compiles for the host."""

    def record(moves, *_):
        has_steps = any(move.conversion and move.conversion.scalar_ops for move in moves)
        for stream_bytes in (1 << 40, 0) if has_steps else (1 << 40,):
            monkeypatch.setattr(tuning, "STREAM_BYTES", stream_bytes)
            kernels.update(kernels_for(moves, target))
        raise Scheduled

    target, kernels = TARGETS[isa], set()
    monkeypatch.setattr(plan, "compile_moves", record)
    table.forget_all()
    for call in converting_calls():
        with pytest.raises(Scheduled):
            call()
    converting = [kernel for kernel in kernels if isinstance(kernel, ConvertKernel)]
    assert {kernel.conversion.formula for kernel in converting} == {
        Formula.CAST,
        Formula.QUANTIZE,
        Formula.SUM,
    }
    assert {kernel.stream for kernel in converting} == {False, True}
    assert {access for kernel in converting for access in kernel.accesses} == set(Access)
    for kernel in converting:
        assert compiler.compile_object(kernel.emit(target), target), kernel.describe()


@pytest.mark.parametrize("system", ["unknown-linux-gnu", "apple-darwin"])
@pytest.mark.parametrize("isa", ["neon", "avx512"])
def test_code_that_needs_a_helper_is_refused(isa, system):
    target = TARGETS[isa]._replace(triple=f"{TARGETS[isa].isa.architecture}-{system}")
    ir = f"define double @{ENTRY}(double %x) {{\n %y = frem double %x, 3.1\n ret double %y\n}}"
    with pytest.raises(rs.DeviceError, match="fmod"):
        compiler.compile_object(ir, target)
    assert compiler.compile_object(ir.replace("frem", "fmul"), target)
