"""Views a PIL image's pixels as an array."""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np

from restride._ir.overlap import as_numpy
from restride._ir.view import NDArray, View

_PIXEL_BYTES = 4  # Pillow keeps RGB with a spare byte.
_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _ArrowArray(ctypes.Structure):
    """The first fields of the structure of Arrow's C data interface."""


_ArrowArray._fields_ = [
    *[(name, ctypes.c_int64) for name in ("length", "nulls", "offset", "buffers", "children")],
    ("buffer", ctypes.POINTER(ctypes.c_void_p)),
    ("child", ctypes.POINTER(ctypes.POINTER(_ArrowArray))),
]


def is_pil(image: Any) -> bool:
    return hasattr(image, "getbands") and hasattr(image, "convert")


def noting(name: str, read: Callable[[Any], NDArray], image: Any) -> NDArray:
    """Pillow decodes a file only now, and its errors do not say which image of a batch is bad."""
    try:
        return read(image)
    except (OSError, ValueError) as error:
        path = getattr(image, "filename", "")
        error.add_note(f"Pillow could not read {name}" + (f", from {path!r}" if path else ""))
        raise


def as_rgb(image: Any) -> NDArray:
    """`np.asarray` would copy the pixels twice, and Pillow's Arrow export does not copy them."""
    image = image if image.mode == "RGB" else image.convert("RGB")
    image.load()
    # An image that maps a file or a caller's memory has rows that the export does not describe.
    if image.readonly or 0 in image.size:
        return np.asarray(image)
    try:
        _, capsule = image.__arrow_c_array__()
    except (AttributeError, ValueError):  # Pillow is old, or the image lies in several blocks.
        return np.asarray(image)
    pixels = _ArrowArray.from_address(_pointer_in(capsule, b"arrow_array")).child[0].contents
    width, height = image.size
    if pixels.length != height * width * _PIXEL_BYTES:
        return np.asarray(image)
    view = View((height, width, 3), (width * _PIXEL_BYTES, _PIXEL_BYTES, 1), np.dtype(np.uint8))
    return as_numpy(view, pixels.buffer[1] + pixels.offset, capsule).view(np.uint8)
