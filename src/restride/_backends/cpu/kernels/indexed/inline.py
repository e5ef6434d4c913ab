"""Lets the native entry run a short indexed move, with its check, in one call.

The job is the words of each pass, then `Footer`, and then the arrays' addresses.
"""

from restride._backends.cpu.code.processor import Processor
from restride._backends.cpu.llvm.builder import Builder
from restride._backends.cpu.specs.indexed import Footer, Job
from restride._ir.operands import REFUSED


def emit(cpu: Processor) -> str:
    b = Builder(2)
    (footer, scratch), done = b.arguments, b.label()
    for at in (Footer.CHECK, Footer.MOVE):
        function, job = b.field(footer, at), footer + b.field(footer, at + 1)
        with b.when(function.differs(0)):
            for operand in (Job.DST, Job.SRC, Job.INDEX):
                address = b.field(footer, Footer.ADDRESSES + operand)
                b.set_field(job, operand, b.field(job, operand) + address)
            b.call(function, job, scratch)
            if at == Footer.CHECK:
                with b.when(b.field(job, Job.FAILED).differs(0)):
                    b.set_field(footer, Footer.ADDRESSES, REFUSED)
                    b.jump(done)
    b.place(done)
    return b.finish()
