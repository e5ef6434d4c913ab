"""What a back end is given: real arrays, and the interface of the code that runs on them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

from .view import Room, View


class Allocator(ABC):
    """The part of an array library's adapter that running a plan needs."""

    @abstractmethod
    def allocate(self, view: View, like: "Arrays", room: Room | None = None) -> "Arrays":
        """A new array with the layout of `view`, on the device of the arrays in `like`."""

    def deliver(self, result: "Arrays", like: "Arrays") -> Any:
        """The caller's array for one that `allocate` made, once it has been written."""
        return result.items[0]

    def stream(self, arrays: "Arrays") -> Any:
        """The CUDA stream or OpenCL queue on which work on these arrays is ordered, if any."""
        return None

    @abstractmethod
    def to_host(self, array: Any) -> Any:
        """A device array's values as a NumPy array. It waits for the device."""

    def written(self, array: Any) -> None:
        """Tells the library that a caller's array has changed."""
        return


class Arrays(NamedTuple):
    """One array, or a list of arrays on one device.

    One array has one view. A list has one view per run of like arrays, made by `View.listed`.
    """

    items: Sequence[Any]
    addresses: Sequence[int]
    views: tuple[View, ...]
    device: str
    library: Allocator  # The first array's.
    other_libraries: tuple[Allocator, ...] = ()


MAX_INLINE_WORDS = 512  # The native entry has room for a header of this length.
REFUSED = -1  # An inline call that leaves the work to Python puts this in the output's address.


class InlineCall(NamedTuple):
    """How native code runs an executable on its own thread: `function(job, scratch)`.

    It copies `header` to just before the arrays' addresses. `job` lies `start` bytes into that.
    """

    function: int
    header: bytes
    start: int


class Executable(ABC):
    """Moves, ready to run on one device."""

    kept_bytes = 28 << 10  # Roughly the memory that it holds.

    @abstractmethod
    def run(self, *operands: Arrays) -> None:
        """Runs on the outputs, the inputs and the parameters, which fill the buffers in order."""

    @abstractmethod
    def prepare(self) -> object:
        """Compiles now what the first run is likely to need."""

    @abstractmethod
    def explain(self, assembly: bool) -> str: ...

    def run_into_new(self, *operands: Arrays) -> None:
        """`run`, for an output that nobody sees if it raises. It may write before it checks."""
        self.run(*operands)

    def inline_call(self, *operands: Arrays) -> InlineCall | None:
        """None unless a run is so short for the host that it needs no other thread.

        On a GPU, it is only for arrays with the alignments and the stream of these operands.
        """
        return None
