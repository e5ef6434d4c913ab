"""Compiles the stock for each instruction set: `python -m restride._stock.build`.

The ordinary planner runs the catalogue's calls as if on several machines. Each function that it
asks for is noted, and stood in for by one that does nothing, so no array is ever read or written.
"""

import os
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from hashlib import sha256
from importlib.metadata import version
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np

import restride as rs
from restride._backends.cpu.code import functions, stock
from restride._backends.cpu.code.caches import Caches
from restride._backends.cpu.code.loader import Function, python_address
from restride._backends.cpu.code.processor import INSTRUCTION_SETS, Processor, plan_for_processor
from restride._backends.cpu.llvm.compiler import compile_function
from restride._backends.cpu.specs.launcher import LAUNCHER
from restride._dispatch import native
from restride._dispatch.native_code.build import ENTRIES, SPELL
from restride._dispatch.state import STATE

from . import catalogue

TARGETS = ("avx512", "avx2", "neon")
_HUGE = 1 << 40
# A model, its caches and its threads. Together these choose every strategy, whatever the size.
_MACHINES = [
    ("generic", Caches(_HUGE, _HUGE), 2),
    ("Xeon", Caches(_HUGE, _HUGE), 1),
    ("generic", Caches(0, _HUGE), 2),
    *[(model, Caches(0, 0), 2) for model in ("generic", "Zen 3 or earlier", "Ice Lake")],
]
_SETS_OF = {"Xeon": ["avx512"], "Ice Lake": ["avx512"], "Zen 3 or earlier": ["avx2"]}
_NUMPY_OFFSETS = 16, 32  # An array of NumPy's may be aligned to no more than one of these.


def _machines(target: str, is_large: bool) -> Iterator[tuple[Processor, int]]:
    for model, caches, threads in _MACHINES if is_large else _MACHINES[:2]:
        if target in _SETS_OF.get(model, TARGETS):
            permutes_bytes = target == "avx512" and model != "Xeon"
            yield Processor(INSTRUCTION_SETS[target], False, model, permutes_bytes, caches), threads


def _plan(call: Callable[..., Any], is_large: bool) -> None:
    STATE.forget()
    y = call()
    # Only a call with `out` checks its indices first, and a large one depends on its alignment.
    if type(y) is np.ndarray and (is_large or getattr(call, "func", None) is rs.take):
        memory = np.empty(y.nbytes + 64, np.uint8)
        for offset in _NUMPY_OFFSETS:
            call(out=np.ndarray(y.shape, y.dtype, memory, (offset - memory.ctypes.data) % 64))


def wanted_specs(target: str) -> dict[str, functions.Spec]:
    """It leaves the process unable to run any call."""
    specs: dict[str, functions.Spec] = {repr(s): s for s in (SPELL, *ENTRIES, LAUNCHER)}
    idle = Function.__new__(Function)
    idle.address = python_address("Py_IsInitialized")

    def note(spec: functions.Spec) -> Function:
        specs[repr(spec)] = spec
        return idle

    functions.find, native.IS_SUPPORTED = note, False
    rs.set_jit("always")
    for is_large in (False, True):
        for cpu, threads in _machines(target, is_large):
            plan_for_processor(cpu)
            rs.set_num_threads(threads)
            for call in catalogue.calls(is_large):
                _plan(call, is_large)
    return specs


def _build(target: str) -> None:
    cpu = Processor(INSTRUCTION_SETS[target], sys.platform == "win32")
    # One stock holds the code of one compiler, and names its version in an entry.
    code = {"llvmlite": version("llvmlite").encode()}
    may_reuse = stock.load(cpu.target, "llvmlite") in (None, code["llvmlite"])
    for name, spec in wanted_specs(target).items():
        known = stock.load(cpu.target, name) if may_reuse else None
        code[name] = known or compile_function(spec.emit(cpu), cpu)
    draft = Path(f"{stock.path_of(cpu.target)}.{os.getpid()}")
    draft.write_bytes(stock.packed(code))
    draft.replace(stock.path_of(cpu.target))


def _stamp() -> str:
    """It changes with the package's source, and with the stock itself."""
    files = sorted([*Path(stock.PACKAGE).rglob("*.py"), *Path(stock.FOLDER).glob("*.bin")])
    return sha256(b"".join([path.read_bytes() for path in files])).hexdigest()


def main() -> None:
    made_from = Path(stock.FOLDER, "made_from")
    if made_from.exists() and made_from.read_text() == _stamp():
        return
    print("Compiling restride's stock of functions", file=sys.stderr)
    # Each set has a new process, since a process remembers the functions that it has found.
    with ProcessPoolExecutor(len(TARGETS), get_context("spawn"), max_tasks_per_child=1) as pool:
        list(pool.map(_build, TARGETS))
    made_from.write_text(_stamp())


if __name__ == "__main__":
    main()
