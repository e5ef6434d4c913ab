"""Finds the axes that a caller has named or numbered."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from restride._ops.transpose import Transpose
from restride._support.arguments import as_integer, shown
from restride._support.errors import BadAxisError, mismatch

Names = Sequence[str | None]


class ByNames(NamedTuple):
    """A transposition in which some axes are named, so that it depends on the array."""

    axes: tuple[Any, ...]


def transposition(axes: Any) -> Transpose | ByNames:
    if isinstance(axes, (list, tuple)) and any(isinstance(axis, str) for axis in axes):
        return ByNames(tuple(axes))
    return Transpose(axes)


def places_of(name: str, names: Names) -> list[int]:
    """Formats differ in letter case, as in `Z` and `z`, so any case does if none is exact."""
    exact = [at for at, own in enumerate(names) if own == name]
    return exact or [at for at, own in enumerate(names) if own and own.lower() == name.lower()]


def unknown_axis(name: str, names: Iterable[str | None], argument: str, where: str) -> BadAxisError:
    known = ", ".join(map(repr, dict.fromkeys(filter(None, names))))
    cure = f"give one of {known}" if known else "its axes have no names, so give their numbers"
    return BadAxisError(f"{argument} has the axis {name!r}, which {where} lacks; {cure}")


def axis_of(axis: Any, names: Names, argument: str, where: str) -> int:
    if isinstance(axis, str):
        if not (places := places_of(axis, names)):
            raise unknown_axis(axis, names, argument, where)
        if len(places) > 1:
            raise BadAxisError(f"{where} has several axes named {axis!r}; give their numbers")
        return places[0]
    number = as_integer(axis, f"an axis in {argument}")
    if not -len(names) <= number < len(names):
        raise BadAxisError(f"{argument} has the axis {number}, but {where} has {len(names)} axes")
    return number % len(names)


def by_number(given: Any, names: Names, argument: str, where: str) -> dict[int, Any]:
    """A mapping whose keys are axes."""
    if not isinstance(given, Mapping):
        raise mismatch(argument, shown(given), "a mapping whose keys are axes")
    found = {axis_of(axis, names, argument, where): value for axis, value in given.items()}
    if len(found) < len(given):
        raise BadAxisError(f"{argument} has an axis twice, in {shown(list(given))}; give it once")
    return found


def resolved(op: ByNames, names: Names, where: str) -> Transpose:
    order = [axis_of(axis, names, "axes", where) for axis in op.axes]
    if sorted(order) != list(range(len(names))):
        own = tuple(name or at for at, name in enumerate(names))
        raise BadAxisError(f"axes is {op.axes}, expected each axis of {where} once: {own}")
    return Transpose(order)
