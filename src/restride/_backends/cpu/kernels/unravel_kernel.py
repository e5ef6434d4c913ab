"""The unravel microkernel, for a reshape between views whose extents share no factors.

No single loop nest describes both sides of such a move. The loops follow the destination and count
elements, and the microkernel splits each count into the source's digits, as `np.unravel_index`
does.
"""

from enum import IntEnum

from restride._backends.cpu.code.processor import Processor
from restride._backends.cpu.llvm.builder import vector
from restride._backends.cpu.specs.copying import UnravelKernel

from .frame import LoopFrame
from .line_writer import copy_bytes


class _Constant(IntEnum):
    LENGTH, DST_STRIDE, ITEMSIZE, DIGIT_COUNT, DIGITS = range(5)


def emit(cpu: Processor, kernel: UnravelKernel) -> str:
    frame = LoopFrame(kernel.unresolved)
    b = frame.b
    length, dst_stride, itemsize, digits, extent, stride, rows, row_stride = map(
        frame.constant, range(_Constant.DIGITS + 4)
    )
    with frame.places() as (dst, count, origin):
        done, finished = b.variable(0), b.label()
        with b.repeat():
            # Divide once, then walk the two innermost digits until the second one carries.
            at = count + done.get()
            first_row = at // extent % rows
            column = b.variable(at % extent)
            rest, plane = b.variable(at // extent // rows), b.variable(origin)
            with b.loop(digits * 2 + _Constant.DIGITS, _Constant.DIGITS + 4, 2) as digit:
                radix = frame.constant(digit)
                plane.set(plane.get() + rest.get() % radix * frame.constant(digit + 1))
                rest.set(rest.get() // radix)
            with b.loop(rows, first_row) as row:
                take = b.minimum(extent - column.get(), length - done.get())
                to = dst + done.get() * dst_stride
                src = plane.get() + row * row_stride + column.get() * stride
                if kernel.contiguous:
                    copy_bytes(b, to, src, take * itemsize)
                else:
                    with b.loop(take) as index:
                        here, there = src + index * stride, to + index * dst_stride
                        if kernel.known_itemsize:
                            b.store(b.load(vector(kernel.known_itemsize, "i8"), here), there)
                        else:
                            copy_bytes(b, there, here, itemsize)
                done.set(done.get() + take)
                column.set(b.word(0))
                b.jump_if(done.get() >= length, finished)
        b.place(finished)
    return b.finish()
