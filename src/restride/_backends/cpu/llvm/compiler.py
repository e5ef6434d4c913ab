"""Compiles IR to machine code, loads it, and remembers it in memory and on disk."""

import ctypes
from collections.abc import Callable, Hashable
from functools import cache
from typing import Any, NamedTuple, TypeVar

import llvmlite
import llvmlite.binding as llvm

from restride._support import disk_cache
from restride._support.errors import DeviceError
from restride._support.lock import BUILD_LOCK

from .builder import ENTRY
from .processor import Processor, host

Spec = TypeVar("Spec")

# A loaded function takes about 13 KiB, and an engine cannot unload one. So a new engine is started
# after this many, and the old one is freed with the last plan that uses it.
_FUNCTIONS_PER_ENGINE = 1024
_SYMBOL_PREFIX = "restride_"


class Function(NamedTuple):
    """Machine code at `address`, which stays valid for as long as this object is held."""

    address: int
    engine: Any


class Callee:
    """Lets Python call a function, through `call`. It releases the GIL unless `keep_gil` is set."""

    def __init__(self, function: Function, argument_count: int, keep_gil: bool = False) -> None:
        prototype = ctypes.PYFUNCTYPE if keep_gil else ctypes.CFUNCTYPE
        self.function = function
        self.call = prototype(ctypes.c_int64, *[ctypes.c_void_p] * argument_count)(function.address)


class _Engine:
    def __init__(self) -> None:
        self.by_spec: dict[Hashable, Function] = {}
        self._by_symbol: dict[str, Function] = {}
        context = llvm.create_context()
        empty = llvm.parse_assembly("", context)
        # The engine takes ownership of its LLVM machine, so it cannot share the cached one.
        self._native = llvm.create_mcjit_compiler(empty, _new_machine(host()))

    def load(self, ir: str) -> Function:
        key = disk_cache.key_for(ir, repr(host()), llvmlite.__version__)
        symbol = _SYMBOL_PREFIX + key
        if symbol not in self._by_symbol:
            code = disk_cache.load(key)
            if code is None:
                code = compile_object(ir.replace(ENTRY, symbol), host())
                disk_cache.store(key, code)
            self._native.add_object_file(llvm.ObjectFileRef.from_data(code))
            self._native.finalize_object()
            address = self._native.get_function_address(symbol)
            self._by_symbol[symbol] = Function(address, self._native)
        return self._by_symbol[symbol]


_engine: _Engine | None = None


def function_for(emit: Callable[[Spec, Processor], str], spec: Spec) -> Function:
    """Returns the function whose IR is `emit(spec, host())`, cached by `emit` and `spec`."""
    global _engine
    with BUILD_LOCK:
        function = _engine.by_spec.get((emit, spec)) if _engine else None
        if function is None:
            if _engine is None or len(_engine.by_spec) >= _FUNCTIONS_PER_ENGINE:
                _engine = _Engine()
            function = _engine.by_spec[emit, spec] = _engine.load(emit(spec, host()))
        return function


def compile_object(ir: str, cpu: Processor) -> bytes:
    with BUILD_LOCK, llvm.create_context() as context, _optimized(ir, cpu, context) as module:
        code: bytes = _machine(cpu).emit_object(module)
        _require_no_helpers(code)
        return code


def assembly(ir: str, cpu: Processor) -> str:
    with BUILD_LOCK, llvm.create_context() as context, _optimized(ir, cpu, context) as module:
        return str(_machine(cpu).emit_assembly(module))


def _optimized(ir: str, cpu: Processor, context: Any) -> Any:
    module = llvm.parse_assembly(ir, context)
    module.triple = cpu.triple
    module.data_layout = str(_machine(cpu).target_data)
    module.verify()
    # The emitters already choose their instructions, so only clean-up is needed. LLVM's full
    # pipeline would merge their shuffles into slower ones.
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    options = llvm.create_pipeline_tuning_options()
    passes.run(module, llvm.create_pass_builder(_machine(cpu), options))
    return module


def _new_machine(cpu: Processor) -> Any:
    if cpu.triple == llvm.get_process_triple():
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
    else:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(cpu.triple).create_target_machine(
        cpu=cpu.model, features=cpu.features, opt=2, jit=True
    )


_machine = cache(_new_machine)


def _require_no_helpers(code: bytes) -> None:
    """Refuses code that calls a helper library, since a missing helper would crash the process.

    LLVM emits such calls for operations that the processor has no instruction for.
    """
    # The object must outlive the iteration over its sections.
    with llvm.ObjectFileRef.from_data(code) as unit:
        tables = [part.data() for part in unit.sections() if part.name() == b".strtab"]
    ours = (b".", b"$", b"<", _SYMBOL_PREFIX.encode(), ENTRY.encode())
    for name in b"\0".join(tables).split(b"\0"):
        if name and not name.startswith(ours):
            raise DeviceError(f"the generated code needs the helper {name!r} on this processor")
