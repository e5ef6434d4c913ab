"""The command that lists a file's arrays."""

import json
from collections.abc import Iterator
from typing import Any

from restride._files.description import Axis, Description
from restride._files.formats.adapter import Source
from restride._files.metadata import as_json
from restride._files.sources import contents


def show(path: str) -> None:
    """A line for each array, never cut or wrapped, so that a name can be copied from it.

    The array's description follows on indented lines.
    """
    details: list[list[str]] = [[]]
    rows = [["name", "shape", "dtype", "chunks"]]
    for name, found in contents(path):
        shown = (name if name.isprintable() else repr(name)) or "-"
        if isinstance(found, Exception):
            rows.append([shown, str(found)])
            details.append([])
        else:
            array = found.array
            rows.append([shown, str(array.shape), str(array.dtype), str(array.chunks or "-")])
            details.append(list(_details(found.description)))
    widths = [max(len(row[at]) for row in rows if at < len(row) - 1) for at in range(3)]
    for (*cells, last), lines in zip(rows, details, strict=True):
        print(*map(str.ljust, cells, widths), last, sep="  ")
        for line in lines:
            print("   ", line if line.isprintable() else repr(line))


def _details(description: Description) -> Iterator[str]:
    for at, axis in enumerate(description.axes):
        facts = _of_axis(axis)
        if axis.coordinates is not None and len(axis.coordinates):
            facts["coordinates"] = f"{axis.coordinates[0]} to {axis.coordinates[-1]}"
        if facts:
            name = [str(facts.pop("name"))] if "name" in facts else []
            yield f"axis {at}: " + ", ".join([*name, *_phrases(facts)])
    facts = _of_values(description)
    if description.palette is not None:
        facts["palette"] = f"of {len(description.palette):,} colours"
    if facts:
        yield "values: " + ", ".join(_phrases(facts))
    if description.affine:
        yield f"affine: {description.affine.matrix[:3].round(6).tolist()}"


def _phrases(facts: dict[str, Any]) -> Iterator[str]:
    for key, value in facts.items():
        yield " ".join([key, *map(str, value if isinstance(value, tuple) else [value])])


def _of_axis(axis: Axis) -> dict[str, Any]:
    facts = axis._asdict() | dict.fromkeys(("attributes", "is_implied", "is_unlimited"))
    return {key: value for key, value in facts.items() if value is not None}


def _of_values(description: Description) -> dict[str, Any]:
    keys = ("unit", "scale", "offset", "palette", "inverted")
    facts = {key: getattr(description, key) for key in keys}
    facts["missing"] = description.missing or None
    return {key: value for key, value in facts.items() if value is not None}


def show_json(path: str) -> None:
    arrays = [
        {"name": name} | ({"error": str(found)} if isinstance(found, Exception) else _entry(found))
        for name, found in contents(path)
    ]
    print(json.dumps(as_json({"arrays": arrays})))


def _entry(source: Source) -> dict[str, Any]:
    array = source.array
    description = source.description.for_rank(len(array.shape))
    return {
        "shape": array.shape,
        "dtype": str(array.dtype),
        "chunks": array.chunks,
        "axes": [_of_axis(axis) for axis in description.axes],
        **_of_values(description),
        **({"affine": description.affine._asdict()} if description.affine else {}),
        "attributes": dict(source.attributes),
    }
