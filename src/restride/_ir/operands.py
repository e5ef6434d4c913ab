"""What the runtime hands to a back end: real arrays, and the program that runs on them."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from .view import DType, Room, Shape, View


class Library(ABC):
    """An array library's adapter."""

    @abstractmethod
    def describe(self, array: Any, name: str, output: bool) -> "Arrays":
        """Refuses what cannot be read, or with `output` written."""

    @abstractmethod
    def allocate(self, view: View, like: "Arrays", room: Room | None = None) -> "Arrays":
        """A new array with the layout of `view`, beside the arrays in `like`."""

    def deliver(self, result: "Arrays", like: "Arrays") -> Any:
        """The caller's array for one that `allocate` made, once it has been written."""
        return result.items[0]

    def stream(self, arrays: "Arrays") -> Any:
        """The CUDA stream or OpenCL queue on which work on these arrays is ordered, if any."""
        return None

    def written(self, array: Any) -> None:
        """Tells the library that a caller's array has changed."""
        return

    def glance(self, array: Any, output: bool) -> "Glance | None":
        """A quick `describe` of a plain array. None sends the call the whole way."""
        return None


class Arrays(NamedTuple):
    """One array, or a list of arrays on one device.

    One array has one view. A list has one view per run of like arrays, made by `View.listed`.
    """

    items: Sequence[Any]
    addresses: Sequence[int]
    views: tuple[View, ...]
    device: str
    library: Library


class Glance(NamedTuple):
    layout: Hashable  # All that `describe` would look at.
    arrays: Arrays  # It has no views.


_new = tuple.__new__


def glance_at(array: Any, address: int, layout: Hashable, device: str, library: Library) -> Glance:
    return _new(Glance, (layout, _new(Arrays, ((array,), (address,), (), device, library))))


def one_array(
    array: Any,
    address: int,
    shape: Shape,
    strides: Shape,
    dtype: DType,
    device: str,
    library: Library,
) -> Arrays:
    """Every call does this twice, so it goes around the named tuples' slow constructors."""
    view = _new(View, (shape, strides, dtype, 0))
    return _new(Arrays, ((array,), (address,), (view,), device, library))


class Executable(ABC):
    """Moves, ready to run on one device."""

    @abstractmethod
    def run(self, *operands: Arrays) -> None:
        """Runs on the outputs, the inputs and the parameters, which fill the slots in order."""

    @abstractmethod
    def prepare(self) -> object:
        """Compiles now what the first run is likely to need."""

    @abstractmethod
    def explain(self, assembly: bool) -> str: ...
