"""Runs a move that packs, unpacks or calibrates with NumPy, for `reference.py`."""

from collections.abc import Callable

import numpy as np

from restride._ir.calibration import calibrated, extremes
from restride._ir.codes import FLOAT4_NAN, FLOAT4_VALUES, Code
from restride._ir.conversion import Conversion, Formula
from restride._ir.evaluate import FLOAT32, calculate_into, convert_into, converted
from restride._ir.move import DST, PARAMETERS, SRC, Move
from restride._ir.rounding import nearest_places
from restride._ir.view import DType, NDArray, View

Chain = list[tuple[str, NDArray | None]]


def run_grouped(move: Move, opened: Callable[[View], NDArray]) -> None:
    conversion, group = move.conversion, move.group
    assert conversion is not None

    def operand(at: int, dtype: DType, index: int = 0) -> NDArray:
        loops = move.loops + move.reduce_loops * (at == SRC)
        shape, strides = zip(*[(loop.extent, loop.strides[at]) for loop in loops], strict=True)
        return opened(
            View(
                shape, strides, dtype, move.origin[at] + index * (group.strides[at] if group else 0)
            )
        )

    def chain(entry: int) -> Chain:
        steps: Chain = []
        given = (
            operand(at, dtype, entry) for at, dtype in enumerate(conversion.parameters, PARAMETERS)
        )
        for operation, dtype in conversion.scalar_ops:
            steps.append((operation, None if dtype is None else converted(next(given), FLOAT32)))
        return steps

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
    code, packs = conversion.code, conversion.formula is Formula.PACK
    word = np.dtype(f"u{(conversion.dst if packs else conversion.src).itemsize}")
    for index in range(group.words * packs):
        operand(DST, word, index)[...] = 0
    for element, (field, entry) in enumerate(zip(group.fields, group.entries, strict=True)):
        index, shift = divmod(field * code.width, 8 * word.itemsize)
        if packs:
            codes = _encoded(conversion, code, operand(SRC, conversion.src, element), chain(entry))
            operand(DST, word, index)[...] |= (codes.astype(word) & code.mask) << shift
            continue
        values = _decoded(code, operand(SRC, word, index) >> shift & code.mask)
        if conversion.scalar_ops:
            calculate_into(operand(DST, conversion.dst, element), values, chain(entry), False)
        else:
            convert_into(operand(DST, conversion.dst, element), values)


def _encoded(conversion: Conversion, code: Code, values: NDArray, chain: Chain) -> NDArray:
    if not conversion.scalar_ops:
        return converted(values, np.dtype(bool)) if code.name == "bool" else values
    result = np.empty(values.shape, FLOAT32 if code.is_float else np.int8)
    calculate_into(result, values, chain, not code.is_float)
    result.clip(code.lowest, code.highest, result)
    if not code.is_float:
        return result
    codes = nearest_places(np.array(FLOAT4_VALUES[:8]), abs(result)) | np.signbit(result) << 3
    return np.where(np.isnan(result), FLOAT4_NAN, codes)


def _decoded(code: Code, codes: NDArray) -> NDArray:
    if code.is_float:
        return np.array(FLOAT4_VALUES, FLOAT32)[codes]
    return (codes.astype(np.int8) ^ -code.lowest) + code.lowest
