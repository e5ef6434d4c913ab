"""What the runtime hands to a back end: real arrays, and the program that runs on them."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from .view import View


class Library(Protocol):
    """An array library's adapter."""

    def allocate(self, view: View, like: "Arrays") -> "Arrays":
        """A new array with the layout of `view`, beside the arrays in `like`."""
        ...


class Arrays(NamedTuple):
    """One array, or a list of arrays on one device.

    One array has one view. A list has one view per run of like arrays, made by `View.listed`.
    """

    items: Sequence[Any]
    addresses: Sequence[int]
    views: tuple[View, ...]
    device: str
    library: Library
    is_list: bool = False


class Program(Protocol):
    """Moves, ready to run on one device."""

    def run(self, *groups: Arrays) -> None:
        """Runs on the outputs, then the inputs, which fill the slots in that order."""
        ...

    def explain(self, assembly: bool) -> str: ...
