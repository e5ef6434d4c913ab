"""Reads the description of a TIFF series from its tags, and from ImageJ's or OME's text."""

import json
import re
from collections.abc import Mapping
from typing import Any
from xml.etree import ElementTree

import numpy as np

from ..description import Axis, Description
from ..units import ratio, unit_name
from . import tiff_terms as terms

_TEXT_TAGS = (
    *("DocumentName", "Make", "Model", "PageName"),
    *("DateTime", "Artist", "HostComputer", "Copyright", "Software"),
)
_UNREAD_TAGS = {
    "the GeoTIFF tags": (33550, 33922, 34264, 34735),
    "GDAL's metadata": (42112,),
    "the ICC profile": (34675,),
    "the EXIF, GPS and XMP tags": (34665, 34853, 700),
}
# The tags that say how the pixels are stored, or that are read. The warning names any other.
_KNOWN_TAGS = {
    *(254, 255, 256, 257, 258, 259, 262, 263, 266, 270, 273, 274, 277, 278, 279, 280, 281, 282),
    *(283, 284, 292, 293, 296, 297, 317, 320, 322, 323, 324, 325, 330, 338, 339, 340, 341, 347),
    *(*range(512, 522), 529, 530, 531, 532, 32997, 32998, terms.GDAL_NODATA, 50838, 50839),
    *(code for codes in _UNREAD_TAGS.values() for code in codes),
}
_JPEG = (6, 7, 33007, 34892)
_IMAGEJ_LAYOUT = re.compile(
    r"ImageJ|images|channels|slices|frames|hyperstack|order|mode|loop|spacing|finterval"
    r"|[yzt]?unit|[xyz]origin|Labels|LUTs|Properties|ROI|Overlays|Plot"
)
_IMAGEJ_TINTS = ("FF0000", "00FF00", "0000FF", "FFFFFF", "00FFFF", "FF00FF", "FFFF00")
_OME_READ = {"Pixels", "Channel", "LightPath", "TiffData", "UUID", "Plane", "AnnotationRef"}
_OME_TEXTS = ("AcquisitionDate", "Description")
_OME_PARTS_READ = {"Image", "StructuredAnnotations", "MapAnnotation", "BinaryOnly"}


class Describer:
    """It parses a file's text once, as there may be thousands of series."""

    def __init__(self, file: Any) -> None:
        self._file = file
        root = ElementTree.fromstring(file.ome_metadata) if file.is_ome else ElementTree.Element("")
        self._images = root.findall("{*}Image")
        self._maps = {each.get("ID"): each for each in root.iterfind(".//{*}MapAnnotation")}
        parts = (*root, *root.iterfind("{*}StructuredAnnotations/*"))
        # tifffile reads the annotations that give further axes.
        tags = {_tag(part) for part in parts if not part.get("Namespace", "").endswith("/modulo")}
        self._beside_images = [f"OME's {tag}" for tag in sorted(tags - _OME_PARTS_READ)]

    def describe(self, series: Any, number: int) -> tuple[Description, dict[str, Any]]:
        """With the other attributes."""
        page, letters = series.keyframe, series.axes
        attributes = _texts(series)
        axes = {letter: terms.AXES.get(letter, Axis()) for letter in letters}
        found = _values(page, series.dtype)
        unread = [noun for noun, tags in _UNREAD_TAGS.items() if any(t in page.tags for t in tags)]
        others = (tag for tag in page.tags if tag.code not in _KNOWN_TAGS)
        unread += [f"the tag {tag.name!r}" for tag in others if tag.name not in _TEXT_TAGS]
        if page.tags.valueof("Orientation", 1) != 1:
            unread.append("the Orientation tag")
        if len(series.levels) > 1:
            unread.append("the coarser levels")
        if page.photometric != terms.PALETTE and "ColorMap" in page.tags:
            unread.append("the colour table")
        _add_resolution(axes, page)
        implied = "YXS"
        if series.kind == "ome" and len(self._images) == len(self._file.series):
            unread += self._add_ome(self._images[number], axes, attributes, series)
            unread += self._beside_images
        elif series.kind == "imagej":
            found = _add_imagej(self._file.imagej_metadata, axes, attributes, series, found)
        elif series.kind == "shaped":
            stated = _shaped(page)
            attributes |= {k: v for k, v in stated.items() if k not in terms.SHAPED_KEYS}
            if stated.get("axes", "YX") not in ("YX", "YXS"):
                implied = "S"
        elif series.kind not in ("generic", "uniform"):
            unread.append(f"the {series.kind} metadata")
        elif len(series) > 1 and series[-1].aspage().description != page.description:
            unread.append("the ImageDescription of each later page")
        for letter in set(implied) & set(axes):
            axes[letter] = axes[letter]._replace(is_implied=True)
        if "S" in axes and "C" not in axes:
            axes["S"] = axes["S"]._replace(name="c")
        listed = [axes[letter] if letters.count(letter) == 1 else Axis() for letter in letters]
        if (at := _samples_axis(series)) is not None:
            listed[at] = listed[at]._replace(colour=_colour(page))
        return found._replace(axes=tuple(listed), unread=(*unread, *found.unread)), attributes

    def _add_ome(
        self, image: Any, axes: dict[str, Axis], attributes: dict[str, Any], series: Any
    ) -> list[str]:
        """Gives what it has not read."""
        pixels, extents = (
            image.find("{*}Pixels"),
            dict(zip(series.axes, series.shape, strict=True)),
        )
        planes, unread = pixels.findall("{*}Plane"), []
        for letter, (size, place) in terms.OME_AXES.items():
            axis = axes.get(letter, Axis())
            if spacing := float(pixels.get(size, 0)):
                unit = pixels.get(f"{size}Unit", "s" if letter == "T" else "micrometer")
                axis = axis._replace(spacing=spacing, unit=_ome_unit(unit))
            if any(place in plane.attrib for plane in planes):
                placed = _placed(axis, planes, letter, extents.get(letter, 0))
                unread += [] if placed else [f"OME's {place}"]
                axis = placed or axis
            if letter in axes:
                axes[letter] = axis
            elif spacing:
                unread.append(f"OME's {size}")
        channels = [dict(channel.attrib) for channel in pixels.iterfind("{*}Channel")]
        if len(channels) == extents.get("C"):
            names, colours = ([each.pop(key, "") for each in channels] for key in ("Name", "Color"))
            axes["C"] = axes["C"]._replace(
                coordinates=np.array(names) if any(names) else None,
                tints=tuple(f"{int(c or -1) >> 8 & 0xFFFFFF:06X}" for c in colours)
                if any(colours)
                else None,
            )
        for key in sorted({key for each in channels for key in each} - {"ID", "SamplesPerPixel"}):
            attributes[f"Channel{key}"] = ", ".join(each.get(key, "") for each in channels)
        attributes |= {
            key: text for key in _OME_TEXTS if (text := image.findtext(f"{{*}}{key}")) is not None
        }
        for link in image.iterfind("{*}AnnotationRef"):
            if (pairs := self._maps.get(link.get("ID"))) is not None:
                attributes |= {m.get("K", ""): m.text or "" for m in pairs.iterfind(".//{*}M")}
        others = set(map(_tag, image.iterfind(".//*")))
        others |= {"ExposureTime" for plane in planes if "ExposureTime" in plane.attrib}
        return unread + [f"OME's {tag}" for tag in sorted(others - _OME_READ - set(_OME_TEXTS))]


def _tag(element: Any) -> str:
    return str(element.tag.rpartition("}")[2])


def _texts(series: Any) -> dict[str, Any]:
    """Those of the tags, and the series' name, but not what tifffile writes for want of one."""
    page = series.keyframe
    texts = {name: page.tags[name].value for name in _TEXT_TAGS if name in page.tags}
    if texts.get("Software") == "tifffile.py":
        del texts["Software"]
    layouts = ("", page.shaped_description, page.imagej_description)
    for text in (page.description1, "" if page.is_ome else page.description):
        if text not in layouts:
            texts["ImageDescription"] = text
    if series.kind == "ome" and series.name and not re.fullmatch("Image[0-9]+", series.name):
        texts["name"] = series.name
    return texts


def _shaped(page: Any) -> Mapping[str, Any]:
    text = page.shaped_description
    stated: Mapping[str, Any] = json.loads(text) if text.startswith("{") else {}
    return stated


def _values(page: Any, dtype: Any) -> Description:
    found = Description()
    if page.photometric == terms.PALETTE and page.colormap is not None:
        found = found._replace(palette=np.asarray(page.colormap).T)
    elif page.photometric == terms.WHITE_IS_ZERO and "PhotometricInterpretation" in page.tags:
        found = found._replace(inverted=terms.black_of(dtype, page.bitspersample))
    if terms.GDAL_NODATA in page.tags:
        # tifffile's `nodata` is 0 for a text that it does not take, such as the lowest float32.
        marker = float(page.tags[terms.GDAL_NODATA].value)
        if dtype.kind == "f":
            with np.errstate(over="ignore"):
                found = found._replace(missing=(dtype.type(marker),))
        elif dtype.kind in "iu" and marker.is_integer():
            whole = int(page.nodata if float(page.nodata) == marker else marker)
            if np.iinfo(dtype).min <= whole <= np.iinfo(dtype).max:
                found = found._replace(missing=(dtype.type(whole),))
    return found


def _samples_axis(series: Any) -> int | None:
    """tifffile calls it C if the file's text does."""
    page, rank = series.keyframe, len(series.shape)
    if page.samplesperpixel == 1:
        return None
    at: int = series.axes.find("S")
    if at < 0:
        at = rank - len(page.axes) + page.axes.index("S")
    return at if at >= 0 and series.shape[at] == page.samplesperpixel else None


def _colour(page: Any) -> str | None:
    model = next((name for name, (code, _) in terms.MODELS.items() if code == page.photometric), "")
    if model == "ycbcr" and page.compression in _JPEG and page.planarconfig == 1:
        model = "rgb"  # The decoder converts it.
    colour = (model or "grey") + terms.ALPHAS.get(next(iter(page.extrasamples), 0), "")
    return None if colour == "grey" else colour


def _add_resolution(axes: dict[str, Axis], page: Any) -> None:
    """One pixel to no unit is what a writer puts if it knows nothing."""
    unit = terms.RESOLUTION_UNITS.get(page.tags.valueof("ResolutionUnit", 2))
    stated = {letter: page.tags.valueof(f"{letter}Resolution", (0, 0))[:2] for letter in "XY"}
    if unit or any(pixels != length for pixels, length in stated.values()):
        for letter, (pixels, length) in stated.items():
            if letter in axes and pixels and length:
                axes[letter] = axes[letter]._replace(spacing=length / pixels, unit=unit)


def _ome_unit(symbol: str) -> str | None:
    return None if symbol in (terms.OME_NO_UNIT, "pixel") else unit_name(symbol)


def _placed(axis: Axis, planes: list[Any], letter: str, extent: int) -> Axis | None:
    """The axis with its planes' places, if those depend on nothing but the index along it."""
    key, stated = terms.OME_AXES[letter][1], set()
    for plane in (plane for plane in planes if key in plane.attrib):
        unit = _ome_unit(plane.get(f"{key}Unit", "s" if letter == "T" else terms.OME_NO_UNIT))
        axis = axis if axis.spacing or axis.unit else axis._replace(unit=unit)
        if (factor := ratio(unit, axis.unit)) is None:
            return None
        stated.add((int(plane.get(f"The{letter}", 0)), float(plane.get(key)) * factor))
    indices, places = zip(*sorted(stated), strict=True)
    if not extent or indices != tuple(range(1 if letter in "XY" else extent)):
        return None
    if letter in "XY" or (
        axis.spacing and np.allclose(np.diff(places), axis.spacing, rtol=1e-6, atol=0)
    ):
        return axis._replace(origin=places[0])
    return axis._replace(spacing=None, coordinates=np.array(places))


def _add_imagej(
    stated: Mapping[str, Any],
    axes: dict[str, Axis],
    attributes: dict[str, Any],
    series: Any,
    found: Description,
) -> Description:
    others = {key: value for key, value in stated.items() if not _IMAGEJ_LAYOUT.fullmatch(key)}
    for letter in set(terms.IMAGEJ_AXES) & set(axes):
        (unit_key, spacing_key), axis = terms.IMAGEJ_AXES[letter], axes[letter]
        unit = str(stated.get(unit_key, "sec" if letter == "T" else stated.get("unit", "")))
        unit = re.sub(r"\\u([0-9A-Fa-f]{4})", lambda escape: chr(int(escape[1], 16)), unit)
        unit = "" if unit in ("pixel", "pixels") else unit
        # ImageJ leaves out a spacing of 1.
        default = 1.0 if unit and letter in "XY" else None
        if spacing := stated.get(spacing_key) or axis.spacing or default:
            origin = -stated.get(f"{letter.lower()}origin", 0) * spacing or None
            unit_now = unit_name(unit) or axis.unit
            axes[letter] = axis._replace(spacing=float(spacing), origin=origin, unit=unit_now)
    labels = np.atleast_1d(stated.get("Labels", []))
    if "C" in axes:
        count = series.shape[series.axes.index("C")]
        if labels.size >= count and (labels == np.resize(labels[:count], labels.size)).all():
            axes["C"], labels = axes["C"]._replace(coordinates=labels[:count]), labels[:0]
        axes["C"] = axes["C"]._replace(tints=_imagej_tints(stated, count))
    unread = [key for key in ("ROI", "Overlays", "Plot") if key in stated]
    if "LUTs" in stated and not axes.get("C", Axis()).tints:
        unread.append("LUTs")
    found = found._replace(unread=tuple(f"ImageJ's {key}" for key in unread))
    if labels.size:
        others["Labels"] = labels.tolist()
    if others.get("cf") == 0:  # The calibration is a straight line.
        del others["cf"]
        scale, offset, unit = others.pop("c1", 1), others.pop("c0", 0), others.pop("vunit", "")
        found = found._replace(scale=float(scale), offset=float(offset), unit=unit or None)
    attributes |= others | stated.get("Properties", {})
    return found


def _imagej_tints(stated: Mapping[str, Any], count: int) -> tuple[str, ...] | None:
    """Only a table that rises evenly from black is one colour."""
    if "LUTs" not in stated:
        is_coloured = stated.get("mode") in ("composite", "color") and count <= len(_IMAGEJ_TINTS)
        return _IMAGEJ_TINTS[:count] if is_coloured else None
    tables = np.asarray(stated["LUTs"])
    if tables.shape != (count, 3, 256):
        return None
    if not np.allclose(tables, tables[..., -1:] * np.linspace(0, 1, 256), atol=1):
        return None
    return tuple(table[:, -1].tobytes().hex().upper() for table in tables)
