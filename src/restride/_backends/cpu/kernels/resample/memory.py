"""Working memory whose size is known only at run time."""

from collections.abc import Iterator
from contextlib import contextmanager

from restride._backends.cpu.kernels.frame import LoopFrame
from restride._backends.cpu.llvm.builder import Value, ValueLike
from restride._backends.cpu.sizes import LINE, SCRATCH_BYTES
from restride._backends.cpu.specs.resample import Header
from restride._backends.cpu.specs.words import ArrayWords


class Memory:
    """It comes from the scratch buffer while that has room, and else from the allocator."""

    def __init__(self, frame: LoopFrame, header: Header) -> None:
        self._b, self._frame, self._header = frame.b, frame, header
        self._used = self._b.variable(header.spare_start)
        self._allocated = self._b.variable(0)  # Each allocation starts with the one before it.
        self._end = self._b.label()

    def take(self, nbytes: ValueLike) -> Value:
        """Emits the address of aligned bytes. Without them, the pass ends and fails."""
        b, start = self._b, self._used.get()
        size = b.word(nbytes) + (2 * LINE - 1) & -LINE
        address, fits = b.variable(self._frame.scratch() + start), start + size < SCRATCH_BYTES
        self._used.set(b.select(fits, start + size, start))
        with b.when(fits.equals(0)):
            block = b.call(self._header.allocate, size + 2 * LINE)
            with b.when(block.equals(0)):
                b.set_field(self._frame.arrays, ArrayWords.FAILED, 1)
                b.jump(self._end)
            b.set_field(block, 0, self._allocated.get())
            self._allocated.set(block)
            address.set(block + (2 * LINE - 1) & -LINE)
        return address.get()

    @contextmanager
    def released_afterwards(self) -> Iterator[None]:
        b = self._b
        yield
        b.place(self._end)
        with b.repeat() as none_left:
            block = self._allocated.get()
            b.jump_if(block.equals(0), none_left)
            self._allocated.set(b.field(block, 0))
            b.call(self._header.release, block)
