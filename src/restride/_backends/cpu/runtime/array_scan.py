"""Reads the addresses of many NumPy arrays in one native loop. Python takes 30 times as long.

The fields that it reads are part of NumPy 2's binary interface.
"""

from array import array
from enum import IntEnum
from functools import cache
from typing import Any

import numpy as np

from restride._backends.cpu.llvm.builder import WORD_BYTES, Builder
from restride._backends.cpu.llvm.compiler import Callee, function_for
from restride._backends.cpu.llvm.processor import Processor


class _Field(IntEnum):
    """Words from the end of a Python object's header."""

    TYPE, DATA, RANK, SHAPE, STRIDES, BASE, DTYPE = range(-1, 6)


def _emit(header_bytes: int, _: Processor) -> str:
    b = Builder(5)
    items, count, ndarray, addresses, starts = b.arguments
    runs, previous = b.variable(0), b.variable(b.field(items, 0) + header_bytes)
    end = b.label()
    with b.loop(count) as index:
        this, before = b.field(items, index) + header_bytes, previous.get()
        with b.when(b.field(this, _Field.TYPE).differs(ndarray)):
            runs.set(b.word(0))
            b.jump(end)
        b.set_field(addresses, index, b.field(this, _Field.DATA))
        previous.set(this)

        new_run, done = b.label(), b.label()
        rank, rank_before = (b.load("i32", at + _Field.RANK * WORD_BYTES) for at in (this, before))
        same_dtype = b.field(this, _Field.DTYPE).equals(b.field(before, _Field.DTYPE))
        b.jump_if((same_dtype & rank.equals(rank_before) & (index > 0)).equals(0), new_run)
        with b.loop(rank.cast("zext", "i64")) as axis:
            for field in (_Field.SHAPE, _Field.STRIDES):
                own, other = (b.field(b.field(at, field), axis) for at in (this, before))
                b.jump_if(own.differs(other), new_run)
        b.jump(done)
        b.place(new_run)
        b.set_field(starts, runs.get(), index)
        runs.set(runs.get() + 1)
        b.place(done)
    b.place(end)
    return b.finish(runs.get())


@cache
def _scanner() -> Callee:
    return Callee(function_for(_emit, object.__basicsize__), 5, keep_gil=True)


def scan(items: tuple[Any, ...]) -> "tuple[array[int], array[int]] | None":
    """Each array's address, and where each run of like arrays starts. None unless all are plain."""
    addresses = array("q", bytes(WORD_BYTES * len(items)))
    starts = addresses[:]
    runs = _scanner().call(
        id(items) + tuple.__basicsize__,
        len(items),
        id(np.ndarray),
        addresses.buffer_info()[0],
        starts.buffer_info()[0],
    )
    return (addresses, starts[:runs]) if runs else None
