"""The one look-up of machine code: in memory, then in the stock, then in the cache on disk.

A function is named by its *spec*, which holds all that is compiled in. Only a spec that is found
nowhere imports the emitters and LLVM.
"""

import sys
from collections.abc import Callable, Hashable
from typing import Protocol

from restride._support.budget import require_compiler
from restride._support.lazy_import import lazy_import
from restride._support.lock import BUILD_LOCK
from restride._support.named_tuple import NamedTuple

from . import stock
from .loader import Function
from .processor import Processor, host

COMPILER = "restride._backends.cpu.llvm.compiler"
# Beyond this many, functions stay mapped only while a plan holds them.
_MAX_FUNCTIONS = 1024


class Spec(Protocol):
    """It is hashable, and its `repr` tells it from every other spec."""

    def emit(self, cpu: Processor) -> str: ...


class Routine(NamedTuple):
    """The spec of the IR that `module.function(cpu, *arguments)` gives."""

    module: str
    function: str = "emit"
    arguments: tuple[Hashable, ...] = ()

    def emit(self, cpu: Processor) -> str:
        return str(getattr(lazy_import(self.module), self.function)(cpu, *self.arguments))


_mapped: dict[tuple[type, Spec], Function] = {}


def function_for(spec: Spec) -> Function:
    key = type(spec), spec  # Named tuples compare as plain ones.
    if (function := _mapped.get(key)) is None:
        with BUILD_LOCK:
            if len(_mapped) >= _MAX_FUNCTIONS:
                _mapped.clear()
            function = _mapped[key] = find(spec)
    return function


def _find(spec: Spec) -> Function:
    cpu, name = host(), repr(spec)
    if (code := stock.load(cpu.target, name)) is None:
        disk_cache = lazy_import("restride._support.disk_cache")
        key = disk_cache.key_for(name, cpu.target, str(stock.generator_hash()))
        if (code := disk_cache.load(key)) is None:
            require_compiler()
            code = lazy_import(COMPILER).compile_function(spec.emit(cpu), cpu)
            disk_cache.store(key, code)
    return Function(code)


find: Callable[[Spec], Function] = _find  # The package's build replaces it, to list the specs.


def is_compiler_loaded() -> bool:
    return COMPILER in sys.modules


def assembly(spec: Spec) -> str:
    return str(lazy_import(COMPILER).assembly(spec.emit(host()), host()))
