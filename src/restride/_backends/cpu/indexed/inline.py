"""Lets the native entry run a short indexed move, with its check, in one call.

The job is the words of each pass, then `_Footer`, and then the arrays' addresses.
"""

from array import array
from collections.abc import Sequence
from enum import IntEnum

from restride._backends.cpu.code.functions import Routine, function_for
from restride._backends.cpu.code.processor import Processor
from restride._backends.cpu.llvm.builder import WORD_BYTES, Builder
from restride._ir.operands import REFUSED, InlineCall

from .blocks import Job


class _Footer(IntEnum):
    """For each pass, its function and its words' distance from here. A function may be 0."""

    CHECK, CHECK_WORDS, MOVE, MOVE_WORDS, ADDRESSES = range(5)


def emit(cpu: Processor) -> str:
    b = Builder(2)
    (footer, scratch), done = b.arguments, b.label()
    for at in (_Footer.CHECK, _Footer.MOVE):
        function, job = b.field(footer, at), footer + b.field(footer, at + 1)
        with b.when(function.differs(0)):
            for operand in (Job.DST, Job.SRC, Job.INDEX):
                address = b.field(footer, _Footer.ADDRESSES + operand)
                b.set_field(job, operand, b.field(job, operand) + address)
            b.call(function, job, scratch)
            if at is _Footer.CHECK:
                with b.when(b.field(job, Job.FAILED).differs(0)):
                    b.set_field(footer, _Footer.ADDRESSES, REFUSED)
                    b.jump(done)
    b.place(done)
    return b.finish()


class InlinePasses:
    """Holds the code that its `call` points to."""

    def __init__(self, passes: Sequence[tuple[int, "array[int]"]]) -> None:
        """It takes the check and the move, each as a function's address and its words."""
        self._function = function_for(Routine(__name__))
        words, total = array("q"), sum([len(own) for _, own in passes])
        footer: list[int] = []
        for function, own in passes:
            footer += (function, (len(words) - total) * WORD_BYTES)
            words += own
        words.extend(footer)
        self.call = InlineCall(self._function.address, words.tobytes(), total * WORD_BYTES)
