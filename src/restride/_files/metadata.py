"""What goes from a source to a result besides its elements."""

import json
import re
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from restride._support.errors import ValidationError, mismatch

_SYNONYMS = {"zlib": "gzip", "deflate": "gzip", "adobe_deflate": "gzip", "gz": "gzip"}
# h5py and Python's paths keep a byte that is not UTF-8 as one of these.
_SURROGATE = re.compile(r"[\ud800-\udfff]")


class Compression(NamedTuple):
    """`codec` is in lower case, and is gzip for every kind of deflate."""

    codec: str
    level: int | None = None
    shuffle: bool = False
    # The codec within Blosc.
    inner: str | None = None


class Codecs(NamedTuple):
    """A format's compressions. Those that are `lacking` need a `package` that is not installed."""

    usable: Collection[str] = ()
    lacking: Collection[str] = ()
    package: str = ""


def codec_name(text: str) -> str:
    name = text.strip().lower()
    return _SYNONYMS.get(name, name)


def choose_compression(
    asked: str | None, inherited: Compression | None, codecs: Codecs, format_name: str
) -> Compression | None:
    if asked is None:
        return inherited if inherited and inherited.codec in codecs.usable else None
    codec = codec_name(asked)
    if codec == "none":
        return None
    if codec in codecs.lacking:
        cure = f"install it with: pip install {codecs.package}"
        raise ValidationError(f"{codec} in {format_name} needs {codecs.package}; {cure}")
    if codec not in codecs.usable:
        names = ", ".join(["none", *sorted(codecs.usable)])
        raise mismatch("compression", repr(asked), f"one that {format_name} has here: {names}")
    return Compression(codec)


def as_json(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become text. Nor has it bytes that are not UTF-8."""
    text = json.dumps(value, default=_plain, ensure_ascii=False)
    return json.loads(_SURROGATE.sub("\N{REPLACEMENT CHARACTER}", text), parse_constant=str)


def as_json_text(value: Any) -> str:
    plain = as_json(value)
    return plain if isinstance(plain, str) else json.dumps(plain)


def _plain(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, (np.ndarray, np.generic)) and not isinstance(value, np.inexact):
        return value.tolist()
    return float(value) if isinstance(value, np.floating) else str(value)
