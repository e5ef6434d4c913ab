"""What a file says of an array from outside it, which a result of that array alone lacks."""

import posixpath
from collections.abc import Iterator, Mapping
from typing import Any

from .formats.adapter import GroupReader, Groups, Reader, Source, listed, of_group
from .formats.cf import text_of

# By the CF conventions, these attributes name the arrays that say where an array's elements lie.
_OF_PLACES = ("bounds", "climatology", "coordinates", "grid_mapping")
_OF_ANY_KIND = (*_OF_PLACES, "ancillary_variables", "cell_measures", "formula_terms")


def groups_of(reader: Reader) -> Groups:
    return reader.groups() if isinstance(reader, GroupReader) else {}


def unread_in(reader: Reader) -> list[str]:
    return list(reader.unread()) if isinstance(reader, GroupReader) else []


def companions(attributes: Mapping[str, Any], keys: tuple[str, ...] = _OF_PLACES) -> list[str]:
    """The arrays that an array's attributes name."""
    return [
        name.rstrip(":") for key in keys for name in (text_of(attributes.get(key)) or "").split()
    ]


def left_behind(reader: Reader, source: Source, is_named: bool) -> Iterator[str]:
    """A caller who names an array has asked for no groups but those above it."""
    if not is_named:
        yield from unread_in(reader)
        for group, attributes in groups_of(reader).items():
            lost = [key for key in attributes if key not in source.attributes]
            if lost and group not in source.groups:
                yield of_group(lost, group)
    owners = [source.attributes, *(axis.attributes for axis in source.description.axes)]
    if named := [name for owner in owners for name in companions(owner, _OF_ANY_KIND)]:
        held = set(map(posixpath.basename, reader.names())) - set(source.description.names)
        if lost := [name for name in dict.fromkeys(named) if posixpath.basename(name) in held]:
            yield f"the arrays {listed(lost)}, which go only with a whole file"
