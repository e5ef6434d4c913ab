"""Refuses a TIFF file that has lost some of its pixels. tifffile would log that, and go on."""

import logging
import os
import re
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from xml.etree import ElementTree

import tifffile

from restride._support.errors import ValidationError

from ..faults import damaged, missing_part, reading, require_local

# The description, which holds a stack's shape, and the places and sizes of strips and tiles.
_TAG_OF_LAYOUT = re.compile(r"TiffTag (270|273|279|324|325) ")
# `require_planes` says these in its own words, if they touch the series that is read.
_OF_MISSING_PLANES = re.compile(r"are zeroed|series (failed to read|contains index|is missing)")


@contextmanager
def refusing_damage(path: str) -> Iterator[None]:
    logger, thread, errors = logging.getLogger("tifffile"), threading.get_ident(), []

    def is_shown(record: logging.LogRecord) -> bool:
        message = record.getMessage()
        if record.thread != thread:
            return True
        if record.levelno < logging.ERROR:
            return not _OF_MISSING_PLANES.search(message)
        # Any other bad tag is skipped, and harms no pixel.
        if "TiffTag" not in message or _TAG_OF_LAYOUT.search(message):
            errors.append(message.partition("> ")[2])
        return False

    logger.addFilter(is_shown)
    try:
        with reading(path):
            yield
    finally:
        logger.removeFilter(is_shown)
    if errors:
        raise damaged(path, errors[0])


def series_of(file: Any, path: str) -> list[Any]:
    with refusing_damage(path):
        others = _other_files(file, path)
    try:
        with refusing_damage(path):
            series: list[Any] = file.series
            _require_last_page(file, path)
    except ValidationError:
        _require_files(others, path)
        raise
    if not series:
        raise damaged(path, "it has no image")
    if file.is_imagej and series[0].kind == "generic":
        images = (file.imagej_metadata or {}).get("images", 1)
        if images > len(file.pages):
            raise damaged(path, f"it has {len(file.pages):,} of its {images:,} images")
    return series


def require_planes(series: Any, path: str) -> None:
    # Only these kinds have holes, and listing the pages of another would load each of them.
    if series.kind not in ("ome", "mmstack", "ndtiff"):
        return
    if lost := sum(page is None for page in series):
        _require_files(_other_files(series.parent, path), path)
        raise ValidationError(
            f"{path!r} lacks {lost:,} of its {len(series):,} planes; put all its files back, or "
            "give tifffile.imread(path) as src, which has zeros for them"
        )


def _other_files(file: Any, path: str) -> list[str]:
    """Those that an OME-TIFF names. It knows itself by a UUID, so it may have been renamed."""
    if not file.is_ome:
        return []
    root, names = ElementTree.fromstring(file.ome_metadata), []
    for element in root.iterfind(".//{*}UUID"):
        require_local(name := element.get("FileName", ""), path)
        if name and element.text != root.get("UUID"):
            names.append(os.path.join(file.filehandle.dirname, name))
    return list(dict.fromkeys(names))


def _require_files(others: list[str], path: str) -> None:
    for other in others:
        if not os.path.exists(other):
            raise missing_part(path, other)
        with refusing_damage(other), tifffile.TiffFile(other) as file:
            _require_last_page(file, other)


def _require_last_page(file: Any, path: str) -> None:
    """The log is not enough, as programs often silence it."""
    if file.is_scanimage:  # Its pages are reckoned from the first few.
        return
    if (place := file.pages.next_page_offset) is None:
        raise damaged(path, "it has no image")
    file.filehandle.seek(place)
    if struct.unpack(file.tiff.offsetformat, file.filehandle.read(file.tiff.offsetsize))[0]:
        raise damaged(path, f"its pages break off after {len(file.pages):,}")
