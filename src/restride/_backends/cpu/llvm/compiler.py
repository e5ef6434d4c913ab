"""Compiles IR to machine code, loads it, and remembers it in memory and on disk."""

import ctypes
from collections.abc import Callable, Hashable
from functools import cache
from typing import Any, NamedTuple, TypeVar

import llvmlite
import llvmlite.binding as llvm

from restride._support import disk_cache
from restride._support.errors import DeviceError

from .builder import ENTRY
from .guard import guarded
from .processor import Processor, host
from .symbols import undefined_symbols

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


@cache
def _lasting_context() -> Any:
    """The collector may free an engine's objects in any order, so their context is never freed."""
    return llvm.create_context()


class _Engine:
    def __init__(self) -> None:
        self.by_spec: dict[Hashable, Function] = {}
        self._by_symbol: dict[str, Function] = {}
        empty = llvm.parse_assembly("", _lasting_context())
        # The engine takes ownership of its LLVM machine, so it cannot share the cached one.
        machine = _new_machine(host())
        self._native = llvm.create_mcjit_compiler(empty, machine)

    def load(self, ir: str) -> Function:
        key = disk_cache.key_for(ir, repr(host()), llvmlite.__version__)
        symbol = _SYMBOL_PREFIX + key
        if symbol not in self._by_symbol:
            code = disk_cache.load(key)
            if code is None:
                code = compile_object(ir.replace(ENTRY, symbol), host())
                disk_cache.store(key, code)
            unit = llvm.ObjectFileRef.from_data(code)
            self._native.add_object_file(unit)
            self._native.finalize_object()
            address = self._native.get_function_address(symbol)
            self._by_symbol[symbol] = Function(address, self._native)
        return self._by_symbol[symbol]


_engine: _Engine | None = None


def function_for(emit: Callable[[Spec, Processor], str], spec: Spec) -> Function:
    """Returns the function whose IR is `emit(spec, host())`, cached by `emit` and `spec`."""
    engine = _engine
    return (engine and engine.by_spec.get((emit, spec))) or guarded(_load, emit, spec)


def is_loaded(emit: Callable[[Spec, Processor], str], spec: Spec) -> bool:
    engine = _engine
    return engine is not None and (emit, spec) in engine.by_spec


def _load(emit: Callable[[Spec, Processor], str], spec: Spec) -> Function:
    global _engine
    engine, _engine = _engine, None  # One that fails in the middle of a load is not used again.
    if engine is None or len(engine.by_spec) >= _FUNCTIONS_PER_ENGINE:
        engine = _Engine()
    function = engine.by_spec[emit, spec] = engine.load(emit(spec, host()))
    _engine = engine
    return function


def compile_object(ir: str, cpu: Processor) -> bytes:
    code: bytes = guarded(_emitted, ir, cpu, "emit_object")
    _require_no_helpers(code)
    return code


def assembly(ir: str, cpu: Processor) -> str:
    return str(guarded(_emitted, ir, cpu, "emit_assembly"))


def _emitted(ir: str, cpu: Processor, method: str) -> Any:
    context = llvm.create_context()
    module = _optimized(ir, cpu, context)
    output = getattr(_machine(cpu), method)(module)
    # These are closed only on success, and the module first, as its context would free it again.
    module.close()
    context.close()
    return output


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
    if names := guarded(undefined_symbols, code):
        raise DeviceError(f"the generated code needs the helper {names[0]!r} on this processor")
