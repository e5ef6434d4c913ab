"""Runs a move that packs, unpacks or calibrates with NumPy, for `reference.py`."""

from collections.abc import Callable

import numpy as np

from restride._ir.calibration import calibrated, extremes
from restride._ir.codebook import nearest_ranges
from restride._ir.codes import FLOAT4_NAN, FLOAT4_VALUES, Code, Group
from restride._ir.conversion import FLOAT32, Cast, Conversion
from restride._ir.evaluate import calculate_into, converted
from restride._ir.move import DST, PARAMETERS, SRC, Move
from restride._ir.rounding import nearest_places
from restride._ir.view import DType, NDArray, View


def run_grouped(move: Move, opened: Callable[[View], NDArray]) -> None:
    conversion, group = move.conversion, move.read if type(move.read) is Group else None
    assert conversion is not None

    def operand(at: int, dtype: DType, index: int = 0) -> NDArray:
        loops = move.loops + move.reduce_loops * (at == SRC)
        shape, strides = zip(*[(loop.extent, loop.strides[at]) for loop in loops], strict=True)
        return opened(
            View(
                shape, strides, dtype, move.origin[at] + index * (group.strides[at] if group else 0)
            )
        )

    def parameters(entry: int) -> list[NDArray]:
        return [operand(*pair, entry) for pair in enumerate(conversion.parameters, PARAMETERS)]

    if conversion.calibration:
        values = operand(SRC, conversion.src)
        axes = tuple(range(len(move.loops), values.ndim))
        low, high = extremes(values, axes, conversion.calibration.keeps_nan)
        operand(DST, conversion.dst)[...] = calibrated(
            conversion.calibration, low, high, conversion.dst
        )
        return
    assert group is not None
    assert conversion.code is not None
    code, packs = conversion.code, conversion.packs
    word = np.dtype(f"u{(conversion.dst if packs else conversion.src).itemsize}")
    for index in range(group.words * packs):
        operand(DST, word, index)[...] = 0
    for element, (field, entry) in enumerate(zip(group.fields, group.entries, strict=True)):
        shifts = code.shifts_in_words(field, 8 * word.itemsize).items()
        if packs:
            codes = _encoded(
                conversion, code, operand(SRC, conversion.src, element), parameters(entry)
            )
            for index, shift in shifts:
                operand(DST, word, index)[...] |= _raised(codes.astype(word) & code.mask, shift)
            continue
        parts = [_raised(operand(SRC, word, index), -shift) for index, shift in shifts]
        values = _decoded(code, (parts[0] | parts[-1]) & code.mask)
        into = operand(DST, conversion.dst, element)
        calculate_into(into, values, conversion.arithmetic, parameters(entry))


def _raised(words: NDArray, shift: int) -> NDArray:
    return words << shift if shift >= 0 else words >> -shift


def _encoded(
    conversion: Conversion, code: Code, values: NDArray, parameters: list[NDArray]
) -> NDArray:
    if not conversion.arithmetic:
        return converted(values, np.dtype(bool)) if code.name == "bool" else values
    result = np.empty(values.shape, FLOAT32 if code.is_float else np.int8)
    steps = *conversion.arithmetic, Cast(result.dtype, not code.is_float)
    calculate_into(result, values, steps, parameters)
    if code.codebook:
        borders, own = nearest_ranges(code)
        passed = np.searchsorted(np.array(borders, FLOAT32), result)
        return np.array(own)[np.where(np.isnan(result), 0, passed)]
    result.clip(code.lowest, code.highest, result)
    if not code.is_float:
        return result
    codes = nearest_places(np.array(FLOAT4_VALUES[:8]), abs(result)) | np.signbit(result) << 3
    return np.where(np.isnan(result), FLOAT4_NAN, codes)


def _decoded(code: Code, codes: NDArray) -> NDArray:
    if code.is_float:
        return np.array(code.values, FLOAT32)[codes]
    return (codes.astype(np.int8) ^ -code.lowest) + code.lowest
