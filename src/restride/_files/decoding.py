"""Keeps the meaning of stored numbers: their encoding is carried, applied, or the call refused."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from restride._ir.view import DType, NDArray
from restride._support.errors import ValidationError

from .description import Axis, Description, Part
from .formats.adapter import needs_decode
from .stores.derived import Decoder
from .stores.foreign import has_nan

ENCODINGS = {
    Part.SCALE: "a scale or an offset",
    Part.MISSING: "a marker of missing values",
    Part.PALETTE: "a palette",
    Part.INVERTED: "inverted grey",
}
# The CF conventions give these in stored numbers.
_LIMITS = {"valid_range": "valid_range", "valid_min": "valid_max", "valid_max": "valid_min"}


class Holder(NamedTuple):
    """What `dst` is called in messages, and what it can hold."""

    name: str
    keeps: Part


def encodings_in(parts: Part) -> str:
    return " and ".join(text for part, text in ENCODINGS.items() if part in parts)


def decoder_for(
    description: Description, stored: DType, dtype: DType | None, decode: bool | None, dst: Holder
) -> Decoder | None:
    """Gives nothing if the stored numbers are to be moved."""
    parts = description.parts() & (Part.SCALE | Part.MISSING | Part.PALETTE | Part.INVERTED)
    if not parts or decode is False:
        return None
    # A mask is true or false however it is shown, and tifffile saves every mask inverted.
    if decode is None and parts == Part.INVERTED and stored.kind == "b":
        return None
    if decode is None:
        stays = dtype is None or dtype.newbyteorder("=") == stored.newbyteorder("=")
        if stays and parts in dst.keeps and description.native_format in (None, dst.name):
            return None
        if not (description.native_format or (dtype is not None and _is_float(dtype))):
            if stays:
                raise needs_decode(
                    encodings_in(parts & ~dst.keeps), f"which {dst.name} cannot hold"
                )
            raise needs_decode(encodings_in(parts), f"which would not hold for {dtype}")
    if stored.kind not in "biufc" and not _is_float(stored):
        raise ValidationError(f"src holds {stored}, which cannot be decoded; give decode=False")
    if description.palette is not None:
        return _by_palette(description.palette)
    if Part.MISSING in parts and dtype is not None and not has_nan(dtype):
        cure = "give a float dtype, or decode=False for the stored numbers"
        raise ValidationError(f"src marks missing values, and {dtype} has no NaN for them; {cure}")
    if parts == Part.INVERTED:
        return Decoder(lambda values: _upright(values, description), stored.newbyteorder("="))
    physical = _physical_dtype(description, stored, dtype)
    if decode is None and description.native_format:
        physical = np.result_type(physical, np.float64)
    return Decoder(lambda values: _physical(values, description, physical), physical)


def _is_float(dtype: DType) -> bool:
    return "float" in dtype.name or dtype.kind == "c"


def _by_palette(palette: NDArray) -> Decoder:
    def colours(values: NDArray) -> NDArray:
        indices = values.astype(np.intp)
        if indices.min() < 0 or indices.max() >= len(palette):
            cure = "give decode=False for the stored numbers"
            raise ValidationError(f"src has a number outside its palette of {len(palette)}; {cure}")
        found: NDArray = palette[indices]
        return found

    return Decoder(colours, palette.dtype, palette.shape[1])


def _upright(values: NDArray, description: Description) -> NDArray:
    if description.inverted is None:
        return values
    return ~values if values.dtype.kind == "b" else values.dtype.type(description.inverted) - values


def _physical_dtype(description: Description, stored: DType, dtype: DType | None) -> DType:
    """float32, unless it would give two stored numbers one value, or the result is wider."""
    wanted = [kind for kind in (stored, dtype) if kind is not None and kind.kind in "fc"]
    found: DType = np.result_type(np.float32, stored if stored.kind in "iu" else bool, *wanted)
    if found == np.float32 and Part.SCALE in description.parts():
        step = abs(float(1 if description.scale is None else description.scale))
        largest = step * 256.0**stored.itemsize + abs(float(description.offset or 0))
        limits = np.finfo(np.float32)
        if stored.kind in "iu" and not (
            largest * float(limits.eps) <= step >= float(limits.tiny)
            and largest < float(limits.max)
        ):
            return np.dtype(np.float64)
    return found


def _physical(values: NDArray, description: Description, dtype: DType) -> NDArray:
    """The arithmetic is as precise as the scale and the offset are, and is rounded at its end."""
    factors = [
        np.asarray(n).dtype for n in (description.scale, description.offset) if n is not None
    ]
    with np.errstate(over="ignore", invalid="ignore"):
        physical = _upright(values, description).astype(np.result_type(dtype, *factors))
        if description.scale not in (None, 1):
            physical *= description.scale
        if description.offset not in (None, 0):
            physical += description.offset
        for marker in description.missing:
            # A float's marker may be written with more digits than the array has.
            stored = values.dtype.type(marker) if _is_float(values.dtype) else marker
            physical[values == stored] = np.nan
        return physical.astype(dtype, copy=False)


def _plain(description: Description) -> Description:
    return description._replace(
        scale=None, offset=None, missing=(), palette=None, inverted=None, native_format=None
    )


def decoded(description: Description, decoder: Decoder) -> Description:
    plain = _plain(description)
    if decoder.components:
        name = "s" if any(axis.name for axis in plain.axes) else None
        colour = "rgba" if decoder.components == 4 else "rgb"
        return plain._replace(axes=(*plain.axes, Axis(name, colour=colour, is_implied=True)))
    return plain._replace(missing=(np.nan,) if description.missing else ())


def decoded_attributes(
    attributes: Mapping[str, Any], description: Description, stored: DType, decoder: Decoder
) -> Mapping[str, Any]:
    """Readers would mask physical values by limits that are in stored numbers."""
    if Part.SCALE not in description.parts():
        return attributes
    found, scaling = {}, description._replace(missing=())
    is_reversed = description.scale is not None and description.scale < 0
    for key, value in attributes.items():
        if key in _LIMITS and np.asarray(value).dtype.kind in ("i", "u", stored.kind):
            limits = np.sort(_physical(np.ravel(value), scaling, decoder.dtype))
            found[_LIMITS[key] if is_reversed else key] = limits.reshape(np.shape(value))[()]
        else:
            found[key] = value
    return found


def undecoded(
    description: Description, stored: DType, dtype: DType, lose: Callable[[str], None]
) -> Description:
    """The description of the stored numbers once they are converted to `dtype`."""
    if dtype.newbyteorder("=") == stored.newbyteorder("="):
        return description
    kept = _plain(description)
    if has_nan(dtype) and description.missing:
        kept = kept._replace(missing=tuple(n for n in description.missing if n != n))
    is_exact = np.can_cast(stored, dtype) and dtype.itemsize > stored.itemsize
    if is_exact and description.palette is None and description.inverted is None:
        with np.errstate(over="ignore"):
            markers = [stored.type(n) if _is_float(stored) else n for n in description.missing]
        return description._replace(missing=tuple(markers))
    if lost := encodings_in(description.parts()):
        lose(lost)
    return kept
