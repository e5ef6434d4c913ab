"""Packing and unpacking with shifts and masks, whose operators all array libraries share."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from restride._ir.codebook import nearest_ranges
from restride._ir.codes import FLOAT4_NAN, FLOAT4_VALUES, Code
from restride._ops.namespace import DeclinedError, Namespace

from .bits import Packing

_EVERY = slice(None)
_HIGHEST_FIRST = tuple(range(7, -1, -1))


def zero_padded(xp: Namespace, x: Any, axis: int, multiple: int) -> Any:
    missing = -x.shape[axis] % multiple
    if not missing:
        return x
    zeros = xp.full(x, (*x.shape[:axis], missing, *x.shape[axis + 1 :]), 0, x.dtype)
    return xp.concat([x, zeros], axis, None, None)


def _picked(xp: Namespace, x: Any, axis: int, places: Sequence[int]) -> Any:
    """These entries of an axis, joined from a few slices."""
    parts, before, at = [], (_EVERY,) * axis, 0
    while at < len(places):
        first, step = at, max(places[at + 1] - places[at], 1) if at + 1 < len(places) else 1
        while at + 1 < len(places) and places[at + 1] - places[at] == step:
            at += 1
        parts.append(x[(*before, slice(places[first], places[at] + 1, step))])
        at += 1
    return parts[0] if len(parts) == 1 else xp.concat(parts, axis, None, None)


def _bit_order(packing: Packing) -> str | None:
    """The name in `np.packbits` of a layout that it has."""
    if packing.code.width > 1 or packing.word != "uint8":
        return None
    return {_HIGHEST_FIRST: "big", _HIGHEST_FIRST[::-1]: "little"}.get(packing.order)


def packed(xp: Namespace, codes: Any, packing: Packing, out: Any) -> Any:
    """`codes` are booleans, or integers with no bits beyond their field."""
    axis, shape = packing.axis_in(codes.shape), packing.packed_shape(codes.shape)
    order = _bit_order(packing)
    if order and (words := xp.packed_flags(codes, axis, order)) is not None:
        return xp.finished(words, out)
    word, size = xp.dtype(packing.word), len(packing.order)
    codes = zero_padded(xp, codes, axis, size)
    codes = codes.reshape((*shape[:axis], codes.shape[axis] // size, size, *shape[axis + 1 :]))
    period, _ = packing.least_group
    filled: dict[int, Any] = {}
    for place in range(period):
        field = _picked(xp, codes, axis + 1, packing.order[place::period])
        field = field if field.dtype == word else xp.dense(field, word, None)
        for at, shift in packing.code.shifts_in_words(place, packing.word_width).items():
            part = field << shift if shift > 0 else field >> -shift if shift else field
            filled[at] = filled[at] | part if at in filled else part
    words = xp.stack([*filled.values()], axis + 2, None, None) if len(filled) > 1 else filled[0]
    if out is not None:
        return xp.dense(words, None, out, shape)
    return xp.as_shape(xp.finished(words, None), shape)


def unpacked(xp: Namespace, x: Any, packing: Packing, count: int | None) -> Any:
    """The codes as uint8, with no sign. They share no memory with `x`."""
    axis, shape = packing.axis_in(x.shape), packing.unpacked_shape(x.shape, count)
    if x.dtype != xp.dtype(packing.word):
        raise DeclinedError
    order = _bit_order(packing)
    codes = xp.unpacked_flags(x, axis, order) if order else None
    if codes is None:
        byte, size, (period, count_of_words) = (
            xp.dtype("uint8"),
            len(packing.order),
            packing.least_group,
        )
        before, groups, after = shape[:axis], x.shape[axis] // packing.words, shape[axis + 1 :]
        words = [x]
        if count_of_words > 1:
            starts = range(count_of_words)
            words = [x[(*[_EVERY] * axis, slice(at, None, count_of_words))] for at in starts]
        places = packing.fields if size == period else range(period)
        planes = [_field(words, place, packing) for place in places]
        codes = xp.stack(planes, axis + 1, None if x.dtype == byte else byte, None)
        if size > period:
            codes = _picked(
                xp, codes.reshape((*before, groups, size, *after)), axis + 1, packing.fields
            )
        codes = xp.as_shape(codes, (*before, groups * size, *after))
    return codes if count is None else codes[(*[_EVERY] * axis, slice(count))]


def _field(words: Sequence[Any], place: int, packing: Packing) -> Any:
    """One field of each least group, from that group's first words, its second words and so on."""
    code = packing.code
    (at, shift), *rest = code.shifts_in_words(place, packing.word_width).items()
    if not rest:
        return words[at] >> shift & code.mask
    low_bits = packing.word_width - shift  # The mask removes the copies of a signed word's sign.
    return words[at] >> shift & (1 << low_bits) - 1 | words[at + 1] << low_bits & code.mask


def values_of(xp: Namespace, codes: Any, code: Code) -> Any:
    """The numbers that unsigned codes stand for."""
    if code.is_float:
        return xp.parameter(code.values, codes)[xp.dense(codes, xp.dtype("int32"), None)]
    if code.is_signed_integer:
        return xp.dense(codes ^ -code.lowest, xp.dtype("int8"), None) + code.lowest
    return codes


def nearest_codes(xp: Namespace, values: Any, code: Code) -> Any:
    """Rounds dense float32 values to a float type, by counting the borders that each has passed."""
    if not code.codebook:
        return _float4_codes(xp, values)
    byte, (borders, own) = xp.dtype("uint8"), nearest_ranges(code)
    codes = xp.full(values, tuple(values.shape), own[0], byte)
    for border, (below, above) in zip(borders, pairwise(own), strict=True):
        passed, step = values > border, (above - below) % 256
        codes = codes + (passed if step == 1 else xp.dense(passed, byte, None) * step)
    return codes


def _float4_codes(xp: Namespace, values: Any) -> Any:
    byte, sizes = xp.dtype("uint8"), abs(values)
    is_negative = values.view(xp.dtype("int32")) < 0
    codes = xp.dense(is_negative | (values != values), byte, None) * FLOAT4_NAN
    for below in range(7):
        midpoint = (FLOAT4_VALUES[below] + FLOAT4_VALUES[below + 1]) / 2
        codes = codes + (sizes >= midpoint if below % 2 else sizes > midpoint)
    return codes
