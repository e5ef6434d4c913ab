"""The memory that one call of the native entry writes: its words, its addresses and its scratch.

Any function that the entry calls may let another thread run, or call the entry again. NumPy does so
when it allocates zeroed memory, and PyTorch whenever it allocates. So a call takes a whole
workspace from a list of idle ones, and no other call sees that workspace until it has been put
back. The list is changed only under the GIL, with no call in between.
"""

from restride._backends.cpu.llvm.builder import Value
from restride._backends.cpu.sizes import LINE, SCRATCH_BYTES, WORD_BYTES

from .emitter import MAX_ARRAYS, MAX_WORDS, SPARE_WORDS, Emitter

# The first word links idle workspaces. A job's header is written just before the addresses.
_WORDS = WORD_BYTES
_ADDRESSES = _WORDS + (MAX_WORDS + 3 * SPARE_WORDS) * WORD_BYTES
_SCRATCH = _ADDRESSES + (MAX_ARRAYS + SPARE_WORDS) * WORD_BYTES
_BYTES = _SCRATCH + LINE + SCRATCH_BYTES + LINE


class Workspace:
    def __init__(self, e: Emitter) -> None:
        self._e, self._start = e, e.b.variable(0)

    def take(self) -> None:
        """A new one is zeroed, since the word before the scratch is the thread's number."""
        e, b = self._e, self._e.b
        self._start.set(b.field(e["idle_workspace"], 0))
        with b.when(self._start.get().equals(0)):
            self._start.set(e.call("PyMem_RawCalloc", 1, _BYTES))
            b.jump_if(self._start.get().equals(0), e.fail)
            b.set_field(self._start.get(), 0, b.field(e["idle_workspace"], 0))
        b.set_field(e["idle_workspace"], 0, b.field(self._start.get(), 0))

    def put_back(self) -> None:
        e, b = self._e, self._e.b
        with b.when(self._start.get().differs(0)):
            b.set_field(self._start.get(), 0, b.field(e["idle_workspace"], 0))
            b.set_field(e["idle_workspace"], 0, self._start.get())
            self._start.set(b.word(0))

    @property
    def words(self) -> Value:
        return self._start.get() + _WORDS

    @property
    def addresses(self) -> Value:
        """The output's, the inputs', and then those of the parameters that are read in place."""
        return self._start.get() + _ADDRESSES

    @property
    def scratch(self) -> Value:
        return (self._start.get() + _SCRATCH + LINE) & -LINE
