"""Solves an einops pattern for a shape. einops parses each side; extents may be symbolic."""

from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

from restride._ir.view import Shape
from restride._support.errors import ValidationError
from restride._support.lazy_import import lazy_import

Sizes = tuple[tuple[str, int], ...]
_Groups = list[list[str]]  # For each axis of an array, the names of its factors.
_ELLIPSIS = "\N{HORIZONTAL ELLIPSIS}"  # As einops spells it once parsed.


class Factoring(NamedTuple):
    """`x.reshape(split).transpose(axes).reshape(merged)`."""

    split: Shape
    axes: Shape
    merged: Shape


class _MisfitError(Exception):
    """Says why a pattern does not fit."""


def factoring(pattern: str, sizes: Sizes, shape: Shape) -> Factoring:
    try:
        return _remembered(pattern, sizes, shape)
    except TypeError:  # A symbolic extent has no hash.
        return _solve(pattern, sizes, shape)


def _solve(pattern: str, sizes: Sizes, shape: Shape) -> Factoring:
    try:
        left, right = named_groups(pattern, len(shape))
        extents = _extents(left, dict(sizes), shape)
    except _MisfitError as cause:
        expected = f"one that fits shape {tuple(shape)} and sizes {dict(sizes)}: {cause}"
        raise ValidationError(f"pattern is {pattern!r}, expected {expected}") from None
    places = {name: place for place, name in enumerate(extents)}
    return Factoring(
        tuple(extents.values()),
        tuple([places[name] for group in right for name in group]),
        tuple([prod([extents[name] for name in group]) for group in right]),
    )


_remembered = lru_cache(maxsize=1024)(_solve)


@lru_cache(maxsize=1024)
def named_groups(pattern: str, rank: int) -> tuple[_Groups, _Groups]:
    """Both sides, with a name for each axis that an ellipsis stands for."""
    left, right = _parse(pattern)
    named = len(left.composition) - left.has_ellipsis
    if rank < named or (rank > named and not left.has_ellipsis):
        raise _MisfitError(f"expected {'at least ' * left.has_ellipsis}{named} dims, got {rank}")
    unnamed = [f"{_ELLIPSIS}{number}" for number in range(rank - named)]

    def spelled_out(side: Any) -> _Groups:
        groups = []
        for group in side.composition:
            if group == _ELLIPSIS:
                groups += [[name] for name in unnamed]
            else:
                groups.append([n for at in group for n in (unnamed if at == _ELLIPSIS else [at])])
        return groups

    return spelled_out(left), spelled_out(right)


def _parse(pattern: str) -> tuple[Any, Any]:
    parsing = lazy_import("einops.parsing")
    if pattern.count("->") != 1:
        raise _MisfitError("it needs one '->' between the input's axes and the result's")
    try:
        left, right = map(parsing.ParsedExpression, pattern.split("->"))
    except parsing.EinopsError as error:
        raise _MisfitError(str(error).replace("\n", ": ")) from None
    if left.has_ellipsis_parenthesized:
        raise _MisfitError("an ellipsis on the left cannot be in parentheses")
    if left.has_non_unitary_anonymous_axes or right.has_non_unitary_anonymous_axes:
        raise _MisfitError("a number other than 1 cannot be an axis; name it and give its size")
    if lonely := left.identifiers ^ right.identifiers:
        raise _MisfitError(f"{min(lonely).replace(_ELLIPSIS, '...')} is on only one side")
    return left, right


def _extents(left: _Groups, sizes: dict[str, int], shape: Shape) -> dict[str, int]:
    """The extent of each name, in the order of the input."""
    extents = {}
    for group, extent in zip(left, shape, strict=True):
        unknown = [name for name in group if name not in sizes]
        known = prod([sizes[name] for name in group if name in sizes])
        if len(unknown) > 1:
            raise _MisfitError(f"give the sizes of all but one of {', '.join(unknown)}")
        if not unknown and extent != known:
            raise _MisfitError(f"an axis of length {extent} is not ({' '.join(group)}) = {known}")
        if unknown and known == 0:
            raise _MisfitError(
                f"a size of 0 leaves that of {unknown[0]} unknown; give sizes of 1 or more"
            )
        if unknown and len(group) > 1 and extent % known:
            raise _MisfitError(f"can't divide axis of length {extent} in chunks of {known}")
        extents.update({name: sizes[name] if name in sizes else extent // known for name in group})
    if unused := sizes.keys() - extents.keys():
        raise _MisfitError(f"it has no axis {min(unused)!r}")
    return extents
