"""What an array's numbers mean, in terms that belong to no format.

A reader states only what its file states, and leaves the rest as None. An attribute that a reader
has turned into a field here is left out of the array's other attributes.
"""

from collections.abc import Mapping
from enum import Flag
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

import numpy as np

from restride._ir.view import DType, NDArray

NO_ATTRIBUTES: Mapping[str, Any] = MappingProxyType({})


class Axis(NamedTuple):
    """Element `i` lies at `origin + i * spacing`, or else at `coordinates[i]`, in `unit`."""

    # The axes of images are t, c, z, y and x, in lower case.
    name: str | None = None
    kind: Literal["space", "time", "channel"] | None = None
    spacing: float | None = None
    origin: float | None = None
    # As UDUNITS spells it: "micrometer", "second", "days since 2000-01-01".
    unit: str | None = None
    # One number or text for each element. The names of channels are texts here.
    coordinates: NDArray | None = None
    # The other attributes of the coordinates, such as a calendar.
    attributes: Mapping[str, Any] = NO_ATTRIBUTES
    # The model of which this axis holds the components: "rgb", "rgba", "cmyk" and so on.
    colour: str | None = None
    # For each channel, the colour in which it is shown, as "RRGGBB".
    tints: tuple[str, ...] | None = None
    # The format or the pattern gave the name, so a result without it has lost nothing.
    is_implied: bool = False
    # The file may grow along it. Like the chunks, that is storage, so no warning names it.
    is_unlimited: bool = False

    def positions(self, extent: int) -> NDArray | None:
        """The coordinates, for a format that has no spacing."""
        if self.coordinates is not None or self.spacing is None:
            return self.coordinates
        return (self.origin or 0.0) + np.arange(extent) * float(self.spacing)

    def by_spacing(self) -> "Axis":
        """With a spacing and an origin in place of coordinates, if those are evenly spaced."""
        values = self.coordinates
        if values is None or values.dtype.kind not in "iuf" or not values.size:
            return self
        first, last = float(values[0]), float(values[-1])
        spacing = (last - first) / (len(values) - 1) if len(values) > 1 else 1.0
        rounding = np.finfo(values.dtype if values.dtype.kind == "f" else float).eps
        error = np.abs(first + spacing * np.arange(len(values)) - values).max()
        if spacing and error <= 4 * rounding * max(abs(first), abs(last)):
            return self._replace(spacing=spacing, origin=first, coordinates=None)
        return self


class Affine(NamedTuple):
    """The 4 by 4 `matrix` takes a voxel's indices along `axes` to its place in the world."""

    matrix: NDArray
    # The array's axis for each of the first three columns, or None where the index is always 0.
    axes: tuple[int | None, ...] = (0, 1, 2)
    # The name of the world, such as "scanner" or "mni".
    space: str | None = None


class Part(Flag):
    """The parts of a description. An adapter's `KEEPS` are those that its format can hold."""

    NOTHING = 0
    NAMES = 1
    SPACING = 2  # With the axis's unit.
    ORIGIN = 4
    COORDINATES = 8  # Numbers, with their unit and attributes.
    LABELS = 16  # Coordinates that are texts.
    COLOUR = 32
    TINTS = 64
    AFFINE = 128
    UNIT = 256
    SCALE = 512  # With the offset.
    MISSING = 1024
    PALETTE = 2048
    INVERTED = 4096
    ATTRIBUTES = 8192
    ENUMERATION = 16384  # The names of the values, which h5py keeps in the dtype.
    GROUPS = 32768  # The attributes of the groups above an array, or of its file.


class Description(NamedTuple):
    """A value is `stored * scale + offset`, in `unit`, unless the stored number is in `missing`."""

    # One for each axis. A reader that knows nothing of the axes may leave it empty.
    axes: tuple[Axis, ...] = ()
    unit: str | None = None
    # NumPy's scalars keep their precision, which decides that of the decoded values.
    scale: Any = None
    offset: Any = None
    # The stored numbers that mark a missing value, the fill value first. NaN may be one.
    missing: tuple[Any, ...] = ()
    # A row of red, green and blue for each stored number, in uint8 or uint16.
    palette: NDArray | None = None
    # For grey in which 0 is white: the stored number that is black.
    inverted: int | float | None = None
    affine: Affine | None = None
    # The name of the source's format, if its users only ever see physical values. The array is
    # then decoded for any other format, and never refused.
    native_format: str | None = None
    # What else the file states, which no result holds. These nouns go into the call's warning.
    unread: tuple[str, ...] = ()
    # What a chunk that was never written holds, as a scalar of the array's dtype.
    fill: Any = None

    def fill_for(self, dtype: DType) -> Any:
        """The fill value of a result: the marker of missing values, or else the source's own."""
        if self.missing:
            return np.asarray(self.missing[0]).astype(dtype)[()]
        is_same = self.fill is not None and self.fill.dtype == dtype.newbyteorder("=")
        return self.fill if is_same else None

    @property
    def names(self) -> tuple[str | None, ...]:
        return tuple(axis.name for axis in self.axes)

    def for_rank(self, rank: int) -> "Description":
        return self if self.axes else self._replace(axes=(Axis(),) * rank)

    def parts(self) -> Part:
        """The parts that say something. NaN marks a missing value in any format."""
        stated = {
            Part.AFFINE: self.affine is not None,
            Part.UNIT: self.unit is not None,
            Part.SCALE: self.scale not in (None, 1) or self.offset not in (None, 0),
            Part.MISSING: any(marker == marker for marker in self.missing),
            Part.PALETTE: self.palette is not None,
            Part.INVERTED: self.inverted is not None,
        }
        found = Part(sum(part.value for part, is_stated in stated.items() if is_stated))
        for axis in self.axes:
            found |= _parts_of(axis)
        return found


def _parts_of(axis: Axis) -> Part:
    has_texts = axis.coordinates is not None and axis.coordinates.dtype.kind in "OSTU"
    stated = {
        Part.NAMES: axis.name is not None and not axis.is_implied,
        Part.SPACING: axis.spacing is not None,
        Part.ORIGIN: bool(axis.origin),
        Part.COORDINATES: axis.coordinates is not None and not has_texts,
        Part.LABELS: has_texts,
        Part.COLOUR: axis.colour is not None,
        Part.TINTS: axis.tints is not None,
    }
    return Part(sum(part.value for part, is_stated in stated.items() if is_stated))
