"""Gathers what a result leaves out, for the call's one warning."""

import warnings
from collections.abc import Mapping
from typing import Any

from .decoding import ENCODINGS
from .description import Description, Part
from .formats.adapter import listed

_NOUNS = {
    Part.NAMES: "the names of the axes",
    Part.SPACING: "the spacing",
    Part.ORIGIN: "the origin",
    Part.COORDINATES: "the coordinates",
    Part.LABELS: "the names of the channels or labels",
    Part.COLOUR: "the colour model",
    Part.TINTS: "the colours of the channels",
    Part.AFFINE: "the affine",
    Part.UNIT: "the unit of the values",
    **ENCODINGS,
}
_MOST_NAMED = 24


class Losses:
    def __init__(self) -> None:
        self._lost: dict[str, None] = {}

    def add(self, noun: str) -> None:
        self._lost[noun] = None

    def add_unkept(
        self, description: Description, attributes: Mapping[str, Any], keeps: Part
    ) -> None:
        for part in description.parts() & ~keeps:
            self.add(_NOUNS[part])
        for noun in description.unread:
            self.add(noun)
        if attributes and Part.ATTRIBUTES not in keeps:
            self.add(f"the attributes {listed(list(attributes))}")

    def warn(self) -> None:
        if not self._lost:
            return
        nouns = list(self._lost)
        if len(nouns) > _MOST_NAMED:
            nouns[_MOST_NAMED:] = [f"and {len(nouns) - _MOST_NAMED:,} more"]
        # The warning points past `permute` and two functions of `rs.files`, at their caller.
        warnings.warn(f"dst leaves out what it cannot hold: {'; '.join(nouns)}", stacklevel=5)
