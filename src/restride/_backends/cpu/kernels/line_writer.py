"""Writes a run of bytes, with its stores aligned to the output's cache lines."""

from collections.abc import Callable
from contextlib import nullcontext

from restride._backends.cpu.llvm.builder import Builder, Value, ValueLike, vector
from restride._backends.cpu.sizes import LANE, LINE


class LineWriter:
    """The *head* and the *tail* are the run's bytes in the lines that it shares with neighbours.

    `source` gives the address of the bytes for an offset in the run. `prefetch` is called with the
    offset of each vector before it is loaded.
    """

    def __init__(
        self,
        dst: Value,
        length: Value,
        source: Callable[[Value], Value],
        prefetch: Callable[[Value], None] = lambda offset: None,
    ) -> None:
        self._b, self._dst, self._length = dst.builder, dst, length
        self._source, self._prefetch = source, prefetch
        self._head = -dst & (LINE - 1)

    def _read(self, offset: ValueLike, width: int = LINE) -> Value:
        self._prefetch(offset := self._b.word(offset))
        return self._b.load(vector(width, "i8"), self._source(offset))

    def store(self, width: int = LINE, aligned: bool = True) -> None:
        """The run must have at least `width` bytes. Its two end vectors overlap the others."""
        b, dst, last = self._b, self._dst, self._length - width
        if aligned:
            b.store(self._read(0, width), dst)
        with b.loop(last, self._head if aligned else 0, width) as offset:
            b.store(self._read(offset, width), dst + offset)
        b.store(self._read(last, width), dst + last)

    def stream(self, joins: bool = False, claim: Callable[[], None] = lambda: None) -> None:
        """The run must reach the end of its first line. With `joins`, its ends are streamed too.

        Otherwise a shared line must be read before it is written, and a store that waits for that
        holds up the stores behind it. So if there is such a line, `claim` may prefetch it.
        """
        b, dst, length, head = self._b, self._dst, self._length, self._head
        tail, write_end = (dst + length) & (LINE - 1), _stream_short if joins else copy_short
        with nullcontext() if joins else b.when((head | tail).differs(0)):
            claim()
            write_end(b, dst, self._source(b.word(0)), head)
        with b.loop(length - tail, head, LINE) as offset:
            b.stream(self._read(offset), dst + offset)
        write_end(b, dst + (length - tail), self._source(length - tail), tail)

    def write(self, streams: Value | bool, claim: Callable[[], None] = lambda: None) -> None:
        """Writes a run of any length. Whether it streams may be decided at run time."""
        b, done = self._b, self._b.label()
        with b.when(self._length < LINE):
            copy_short(b, self._dst, self._source(b.word(0)), self._length)
            b.jump(done)
        if isinstance(streams, Value):
            with b.when(streams):
                self.stream(claim=claim)
                b.jump(done)
        if streams is True:
            self.stream(claim=claim)
        else:
            self.store()
        b.place(done)


def _stream_short(b: Builder, dst: Value, src: Value, length: Value) -> None:
    """Emits a copy of fewer than 64 bytes, which is streamed if it is in whole, aligned lanes."""
    misfit = (dst | length) & (LANE - 1)
    with b.when(misfit.equals(0)), b.loop(length, 0, LANE) as offset:
        b.stream(b.load(vector(LANE, "i8"), src + offset), dst + offset)
    with b.when(misfit.differs(0)):
        copy_short(b, dst, src, length)


def copy_short(b: Builder, dst: Value, src: Value, length: Value) -> None:
    """Emits a copy of fewer than 64 bytes, as two loads and stores that may overlap."""
    done = b.label()
    b.jump_if(length.equals(0), done)
    for width in (32, 16, 8, 4, 2, 1):
        kind = vector(width, "i8") if width > 8 else f"i{8 * width}"
        with b.when(length >= width):
            for offset in (0, length - width):
                b.store(b.load(kind, src + offset), dst + offset)
            b.jump(done)
    b.place(done)


def copy_bytes(b: Builder, dst: Value, src: Value, length: Value) -> None:
    """Emits a copy of any number of bytes."""
    kind, last = vector(LINE, "i8"), length - LINE
    with b.when(last < 0):
        copy_short(b, dst, src, length)
    with b.when(last >= 0):
        with b.loop(last, 0, LINE) as offset:
            b.store(b.load(kind, src + offset), dst + offset)
        b.store(b.load(kind, src + last), dst + last)
