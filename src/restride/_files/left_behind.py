"""What a file says of an array from outside it, which a result of that array alone lacks."""

import posixpath
from collections.abc import Iterator, Mapping
from typing import Any

from .formats.adapter import GroupReader, Reader, Source, listed


def groups_of(reader: Reader) -> Mapping[str, Mapping[str, Any]]:
    return reader.groups() if isinstance(reader, GroupReader) else {}


def unread_in(reader: Reader) -> list[str]:
    return list(reader.unread()) if isinstance(reader, GroupReader) else []


def companions(attributes: Mapping[str, Any]) -> list[str]:
    """The arrays that, by the CF conventions, say where an array's elements lie."""
    texts = (attributes.get(key) for key in ("bounds", "coordinates", "grid_mapping"))
    return [name for text in texts if isinstance(text, str) for name in text.split()]


def left_behind(reader: Reader, source: Source, is_named: bool) -> Iterator[str]:
    """A caller who names an array has asked for none of its groups."""
    if not is_named:
        yield from unread_in(reader)
        for group, attributes in groups_of(reader).items():
            if lost := [key for key in attributes if key not in source.attributes]:
                yield f"the attributes {listed(lost)} of the group {'/' + group!r}"
    owners = [source.attributes, *(axis.attributes for axis in source.description.axes)]
    if named := [name for attributes in owners for name in companions(attributes)]:
        held = set(map(posixpath.basename, reader.names())) - set(source.description.names)
        if lost := [name for name in dict.fromkeys(named) if posixpath.basename(name) in held]:
            yield f"the arrays {listed(lost)}, which go only with a whole file"
