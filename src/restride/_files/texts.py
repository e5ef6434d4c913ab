"""Loads a small array of texts of any length, such as the names of stations, at a fixed size."""

from math import prod

import numpy as np

from .boxes import boxes, c_order
from .formats.adapter import Source
from .stores.host import HostArray
from .stores.sliced import SlicedArray

_TEXTS_AT_ONCE = 256
_BYTES_OF_A_TEXT_OBJECT = 64
_SHARE_OF_MEMORY = 1 / 8


def with_fixed_texts(source: Source, memory: int) -> Source:
    """Any other source comes back as it is, and so do texts that would take much of the budget."""
    array, count = source.array, prod(source.array.shape)
    if not (isinstance(array, SlicedArray) and array.dtype.kind in "OT" and count):
        return source
    shape, texts, longest = array.shape, [], 0
    step = (*(1,) * len(shape), _TEXTS_AT_ONCE)[1:]
    for box in boxes(shape, step, c_order(len(shape))):
        if count * (_BYTES_OF_A_TEXT_OBJECT + 4 * longest) > memory * _SHARE_OF_MEMORY:
            return source
        part = np.empty(tuple(map(len, box)), object)
        array.read(box, part)
        for value in part.flat:
            if not isinstance(value, (str, bytes)):
                return source
            texts.append(value.decode(errors="replace") if isinstance(value, bytes) else value)
            longest = max(longest, len(value))
    if count * 4 * longest > memory * _SHARE_OF_MEMORY:
        return source
    return source._replace(array=HostArray(np.array(texts, str).reshape(shape), None))
