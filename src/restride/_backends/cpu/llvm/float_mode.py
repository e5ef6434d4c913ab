"""Runs generated code in the default floating-point mode, whatever its thread has been set to.

A program may make its thread flush subnormal numbers, as `torch.set_flush_denormal` does. Results
would then depend on which thread had run each block.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from restride._backends.cpu.code.processor import Processor

from .builder import Builder, Value

# On x86, every exception is masked by default. The six lowest bits only record exceptions.
_X86_DEFAULT, _X86_RECORDS = 0x1F80, 0x3F


@contextmanager
def default_float_mode(b: Builder, cpu: Processor) -> Iterator[None]:
    place = b.reserve("i32")

    def write(mode: Value) -> None:
        if cpu.is_x86:
            b.line(f"store {mode.cast('trunc', 'i32')}, {place}")
            b.intrinsic("void", "llvm.x86.sse.ldmxcsr", place)
        else:
            b.intrinsic("void", "llvm.aarch64.set.fpcr", mode)

    if cpu.is_x86:
        b.intrinsic("void", "llvm.x86.sse.stmxcsr", place)
        saved = b.emit("i32", f"load i32, {place}").cast("zext", "i64")
        default, is_changed = _X86_DEFAULT, (saved & ~_X86_RECORDS).differs(_X86_DEFAULT)
    else:
        saved = b.intrinsic("i64", "llvm.aarch64.get.fpcr")
        default, is_changed = 0, saved.differs(0)
    with b.when(is_changed):
        write(b.word(default))
    yield
    with b.when(is_changed):
        write(saved)
