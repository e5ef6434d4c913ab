"""Says a description in the terms of ImageJ, of OME or of a plain TIFF, as tifffile's options."""

import re
from collections.abc import Callable
from math import prod
from typing import Any, NamedTuple

import numpy as np
import tifffile

from restride._support.errors import ValidationError

from ..description import Axis
from ..faults import one_line
from ..metadata import as_json, as_json_text
from ..units import ratio, unit_name, unit_symbol
from . import tiff_terms as terms
from .adapter import Result, needs_decode

_LIBRARY: Any = tifffile
_LETTERS = {axis.name: letter for letter, axis in terms.AXES.items()} | {
    "time": "T",
    "channel": "C",
}
_COLOURS = {
    model + suffix: (model, code) for model in terms.MODELS for code, suffix in terms.ALPHAS.items()
}
# The axes that OME holds besides its five, each within T, Z or C.
_MODULO = "APRHE"
# The attributes that ImageJ has keys for, with their types.
_IMAGEJ_KEYS: dict[str, Any] = {"Info": str} | dict.fromkeys(("fps", "min", "max"), (int, float))
# A rational has 32 bits above and below.
_SPACINGS = 1e-6, 1e6


class Page(NamedTuple):
    """`planes` and `samples` are the two ways to hold a pixel's parts, so one of them is 1."""

    planes: int
    rows: int
    columns: int
    samples: int


class Layout:
    """`options` are for `tifffile.imwrite`. What they leave out is told to `result.lose`."""

    def __init__(self, result: Result, is_big: Callable[[Page], bool]) -> None:
        self._result = result
        self._axes = [_rising(axis.by_spacing(), result) for axis in result.description.axes]
        self.options: dict[str, Any] = {"photometric": "minisblack", "ome": False}
        self._letters = "".join(map(_letter_of, self._axes))
        self._has_colour = False
        self._samples = self._choose_samples()
        self._add_values()
        is_named_ome = result.target.path.lower().rpartition(".")[0].endswith(".ome")
        self.page = self._page(is_named_ome)
        self.options["bigtiff"] = is_big(self.page)
        # The fields of each axis that have not been written.
        self._left = [
            {
                key
                for key in ("name", "spacing", "origin", "coordinates", "colour", "tints")
                if getattr(axis, key) is not None
            }
            for axis in self._axes
        ]
        if is_named_ome:
            self._as_ome()
        elif not self._says_more_than_tags():
            self._as_plain()
        elif self._fits_imagej():
            self._as_imagej()
        elif self._fits_ome():
            self._as_ome()
        else:
            self._as_plain()
        self._report()

    def _choose_samples(self) -> int | None:
        """The axis that is stored within a page, after its rows and columns or before them."""
        shape, rank, letters = self._result.shape, len(self._axes), self._letters
        if rank < 3 or self._result.dtype.kind == "b":
            return None
        for at, config in ((rank - 1, "contig"), (rank - 3, "separate")):
            axis = self._axes[at]
            model, alpha = _COLOURS.get(axis.colour or axis.name or "", ("", 0))
            is_kept = bool(model) and terms.MODELS[model][1] + bool(alpha) <= shape[at]
            # Three or four bytes or words are seldom a row, though nothing says what they are.
            is_pixel = letters[-3:] in ("YXC", "YXS") or (
                letters[at] in "QCS" and shape[at] in (3, 4) and self._result.dtype.char in "BH"
            )
            is_indexed = self._result.description.palette is not None
            if (is_kept or (config == "contig" and is_pixel and not is_indexed)) and (
                1 < shape[at] < 1 << 16
            ):
                code, count = terms.MODELS[model if is_kept else "grey"]
                extra = (alpha * is_kept, *[0] * shape[at])[: shape[at] - count]
                self.options |= {"photometric": code, "planarconfig": config, "extrasamples": extra}
                self._has_colour = is_kept
                if is_kept or letters[at] == "Q":
                    self._letters = f"{letters[:at]}S{letters[at + 1 :]}"
                if model == "ycbcr":
                    self.options["subsampling"] = (1, 1)
                return at
        return None

    def _page(self, is_ome: bool) -> Page:
        shape = list(self._result.shape)
        count = 1 if self._samples is None else shape.pop(self._samples)
        while len(shape) > 2 and shape[-1] == count == 1 and not is_ome:  # As tifffile does.
            shape.pop()
        rows, columns = (1, *shape)[-2:]
        if self.options.get("planarconfig") == "separate":
            return Page(count, rows, columns, 1)
        return Page(1, rows, columns, count)

    def _add_values(self) -> None:
        stated, dtype = self._result.description, self._result.dtype
        if stated.palette is not None:
            if dtype.char not in "BH" or self._samples is not None:
                raise needs_decode("a palette", f"which TIFF cannot hold for {dtype}")
            table = np.zeros((3, 1 << 8 * dtype.itemsize), np.uint16)
            colours = stated.palette[: table.shape[1]].T.astype(np.uint16)
            table[:, : colours.shape[1]] = colours * (257 if stated.palette.itemsize == 1 else 1)
            self.options |= {"photometric": terms.PALETTE, "colormap": table}
        if stated.inverted is not None:
            if stated.inverted != terms.black_of(dtype, 8 * dtype.itemsize):
                raise needs_decode("inverted grey", f"whose black is not the last {dtype}")
            self.options["photometric"] = terms.WHITE_IS_ZERO
        if markers := [marker for marker in stated.missing if marker == marker]:
            if len(set(markers)) > 1:
                raise needs_decode("several markers of missing data", "and TIFF holds one")
            text = str(np.asarray(markers[0]).item())
            self.options["extratags"] = [(terms.GDAL_NODATA, "s", 0, text, False)]

    def _image_letters(self) -> str:
        """Rows and columns are Y and X in any TIFF, unless they are known to be something else."""
        letters = list(self._letters)
        others = [at for at in range(len(letters)) if at != self._samples]
        for at, letter in zip(reversed(others), "XY", strict=False):
            letters[at] = letter if letters[at] == "Q" else letters[at]
        return "".join(letters)

    def _says_more_than_tags(self) -> bool:
        return any(
            letter in "TZC"
            or axis.origin
            or (axis.spacing and unit_name(axis.unit) not in (None, "inch", "centimeter"))
            for letter, axis in zip(self._letters, self._axes, strict=True)
        )

    def _fits_imagej(self) -> bool:
        """Readers of ImageJ's and OME's files leave out the axes of extent 1."""
        result, is_rgb = self._result, self.options["photometric"] == terms.MODELS["rgb"][0]
        return (
            bool(re.fullmatch("T?Z?C?YXS?", self._letters))
            and (
                result.dtype.char in "BHhf" and self.options["photometric"] == "minisblack"
                if self._samples is None
                else is_rgb and result.dtype.char == "B" and self.page.samples == 3
            )
            and 1 not in result.shape
            and not self.options["bigtiff"]
            and all(
                _is_rational(axis.spacing)
                for letter, axis in zip(self._letters, self._axes, strict=True)
                if letter in "XY" and axis.spacing is not None
            )
            and not any(
                (axis.coordinates is not None and letter != "C") or (letter == "T" and axis.origin)
                for letter, axis in zip(self._letters, self._axes, strict=True)
            )
        )

    def _fits_ome(self) -> bool:
        return (
            bool(re.fullmatch("[TZC]*(S?YX|YXS)", self._letters))
            and len(set(self._letters)) == len(self._letters)
            and self._result.dtype.name not in ("int64", "uint64", "float16")
            and 1 not in self._result.shape
        )

    def _take(self, at: int, field: str) -> Any:
        self._left[at].discard(field)
        return getattr(self._axes[at], field)

    def _take_channels(self, at: int) -> tuple[list[str] | None, tuple[str, ...] | None]:
        names = self._axes[at].coordinates
        is_text = names is not None and names.dtype.kind in "OSTU"
        texts = list(map(as_json_text, self._take(at, "coordinates"))) if is_text else None
        return texts, self._take(at, "tints")

    def _as_plain(self) -> None:
        metadata, letters = {}, self._letters
        if letters.strip("QS"):
            metadata["axes"] = letters
        for key, value in self._result.attributes.items():
            if key in terms.SHAPED_KEYS or (key == "name" and not isinstance(value, str)):
                self._result.lose(f"the attribute {key!r}")
            else:
                metadata[key] = as_json(value)
        self.options["metadata"] = metadata
        if len(letters) < 2:
            del self.options["photometric"]
        self._add_resolution(letters)

    def _add_resolution(self, letters: str) -> None:
        if not re.search("YX[CS]?$" if self.page.samples > 1 else "YX$", letters):
            return
        places = letters.index("X"), letters.index("Y")
        sides = [self._axes[at] for at in places]
        unit = unit_name(sides[0].unit)
        unit = unit if unit in (None, "inch") else "centimeter"
        spacings = [(side.spacing or 0) * (ratio(side.unit, unit) or 0) for side in sides]
        if all(1e-9 < spacing < _SPACINGS[1] for spacing in spacings):
            self.options["resolution"] = tuple(1 / spacing for spacing in spacings)
            self.options["resolutionunit"] = unit or "none"
            for at in places:
                self._take(at, "spacing")

    def _as_imagej(self) -> None:
        metadata: dict[str, Any] = {"axes": self._letters}
        resolution, shape = {"X": 1.0, "Y": 1.0}, self._result.shape
        for at, (letter, axis) in enumerate(zip(self._letters, self._axes, strict=True)):
            if letter == "C":
                names, tints = self._take_channels(at)
                if names:
                    metadata["Labels"] = names * prod(shape[:at])
                if tints:
                    metadata |= {"mode": "composite", "LUTs": list(map(_ramp, tints))}
            elif letter != "S" and axis.spacing and (axis.unit or letter != "T"):
                unit_key, spacing_key = terms.IMAGEJ_AXES[letter]
                unit = _imagej_unit(axis.unit)
                if unit is None:
                    continue
                metadata[unit_key], spacing = unit, float(self._take(at, "spacing"))
                if spacing_key:
                    metadata[spacing_key] = spacing
                else:
                    resolution[letter] = 1 / spacing
                if origin := self._take(at, "origin"):
                    metadata[f"{letter.lower()}origin"] = -float(origin) / spacing
        if "unit" in metadata:
            metadata.setdefault("yunit", "pixel")
        texts = self._attribute_texts()
        for key, value in self._result.attributes.items():
            if isinstance(value, _IMAGEJ_KEYS.get(key, ())):
                metadata[key] = value
                del texts[key]
        if texts:
            metadata["Properties"] = texts
        self.options |= {
            "imagej": True,
            "metadata": metadata,
            "resolution": (resolution["X"], resolution["Y"]),
            "resolutionunit": "none",
        }

    def _attribute_texts(self) -> dict[str, str]:
        return {as_json_text(k): as_json_text(v) for k, v in self._result.attributes.items()}

    def _as_ome(self) -> None:
        shape, letters = self._result.shape, self._image_letters()
        if self._samples is not None:
            letters = f"{letters[: self._samples]}S{letters[self._samples + 1 :]}"
        if not re.fullmatch("[^XYS]*(S?YX|YXS)", letters):
            names = ", ".join(axis.name or "unnamed" for axis in self._axes)
            raise ValidationError(
                f"the result's axes are ({names}), but an OME-TIFF's end in y, x; "
                "put those last, or write a plain .tif"
            )
        metadata: dict[str, Any] = {}
        planes = shape[: len(re.split("[SY]", letters)[0])]
        for at, letter in enumerate(letters):
            if letter == "C":
                labels, tints = self._take_channels(at)
                colours = tints and [
                    int.from_bytes(bytes.fromhex(f"{t}FF"), signed=True) for t in tints
                ]
                metadata["Channel"] = {k: v for k, v in (("Name", labels), ("Color", colours)) if v}
            elif letter in terms.OME_AXES:
                self._add_ome_axis(metadata, at, letter, planes)
        texts = {k: v for k, v in self._attribute_texts().items() if self._is_xml(k, v)}
        if "name" in texts:
            metadata["Name"] = texts.pop("name")
        if texts:
            metadata["MapAnnotation"] = texts
        # tifffile would call unknown axes T, Z and C. It takes only one of the type "other", so the
        # rest stand in as types that are not in use.
        spare = [letter for letter in _MODULO if letter not in letters][: letters.count("Q")]
        for letter in spare:
            letters = letters.replace("Q", letter, 1)
        self._add_resolution(letters)
        page, xml = self.page, _LIBRARY.OmeXml()
        stored = (prod(shape) // prod(page), page.planes, 1, *page[1:])
        try:
            xml.addimage(self._result.dtype, shape, stored, axes=letters, **metadata)
        except _LIBRARY.OmeXmlError as error:
            cause, cure = one_line(error), "write a plain .tif"
            raise ValidationError(f"OME-TIFF cannot hold this array ({cause}); {cure}") from error
        text = xml.tostring(declaration=True)
        for letter in spare:
            text = re.sub(f'(<ModuloAlong. Type=)"{terms.AXES[letter].name}"', r'\1"other"', text)
        self.options |= {"description": text.encode(), "metadata": None}

    def _is_xml(self, key: str, value: str) -> bool:
        """XML has no control characters, and tifffile takes one key for the map's own."""
        if key == "Namespace" or re.search(r"[\x00-\x08\x0b\x0c\x0e-\x1f]", key + value):
            self._result.lose(f"the attribute {key!r}")
            return False
        return True

    def _add_ome_axis(
        self, metadata: dict[str, Any], at: int, letter: str, planes: tuple[int, ...]
    ) -> None:
        axis, (size, place) = self._axes[at], terms.OME_AXES[letter]
        if axis.unit and ratio(axis.unit, "second" if letter == "T" else "meter"):
            unit = unit_symbol(axis.unit)
        elif axis.unit or letter == "T":
            return
        else:
            unit = terms.OME_NO_UNIT
        if axis.spacing and axis.spacing > 0:
            metadata |= {size: float(self._take(at, "spacing")), f"{size}Unit": unit}
        if letter in "XY" and axis.origin:
            places = np.full(planes, self._take(at, "origin"))
        elif letter in "ZT" and (axis.origin or size not in metadata):
            along = axis.positions(planes[at])
            if along is None or along.dtype.kind not in "iuf":
                return
            self._left[at] -= {"spacing", "origin", "coordinates"}
            places = np.broadcast_to(along.reshape(-1, *[1] * (len(planes) - at - 1)), planes)
        else:
            return
        listed = {place: places.ravel().tolist(), f"{place}Unit": [unit] * places.size}
        metadata["Plane"] = metadata.get("Plane", {}) | listed

    def _report(self) -> None:
        for at, (axis, left) in enumerate(zip(self._axes, self._left, strict=True)):
            letter = _letter_of(axis)
            if axis.is_implied or not axis.name:
                left.discard("name")
            elif letter != "Q":
                left.discard("name")
                if axis.name.lower() != terms.AXES[letter].name:
                    self._result.lose(f"the name of axis {axis.name!r}, which becomes {letter}")
            if at == self._samples and self._has_colour:
                left.discard("colour")
            if not axis.origin:
                left.discard("origin")
            if axis.attributes:
                left.add("attributes")
            if left:
                which = repr(axis.name) if axis.name else at
                self._result.lose(f"the {' and '.join(sorted(left))} of axis {which}")


def _letter_of(axis: Axis) -> str:
    by_kind = {"time": "T", "channel": "C"}.get(axis.kind or "", "Q")
    return _LETTERS.get((axis.name or "").lower(), by_kind)


def _rising(axis: Axis, result: Result) -> Axis:
    """The size of a pixel has no sign."""
    if _letter_of(axis) not in "XYZ" or not axis.spacing or axis.spacing > 0:
        return axis
    result.lose(f"the direction and the origin of axis {axis.name!r}")
    return axis._replace(spacing=-axis.spacing, origin=None)


def _is_rational(spacing: float) -> bool:
    return _SPACINGS[0] < spacing < _SPACINGS[1]


def _imagej_unit(unit: str | None) -> str | None:
    """Its text is ASCII. Nothing is given for a unit that is neither a length nor a time."""
    if unit is None:
        return "pixel"
    if not (ratio(unit, "meter") or ratio(unit, "second")):
        return None
    own = {"micrometer": "micron", "second": "sec", "inch": "inch"}.get(unit_name(unit) or "")
    return own or "".join(c if c.isascii() else f"\\u{ord(c):04X}" for c in unit_symbol(unit))


def _ramp(tint: str) -> Any:
    return (np.outer(list(bytes.fromhex(tint)), np.arange(256)) // 255).astype(np.uint8)
