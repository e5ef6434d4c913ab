"""Packs and unpacks types of under a byte, alone or together with quantizing."""

from collections.abc import Callable, Iterable
from typing import Any, SupportsIndex

import numpy as np

from restride._ir.codes import CODES, Code
from restride._ir.conversion import Cast, Conversion, Field, require_real
from restride._ir.move import Move
from restride._ir.view import DType, Shape, View
from restride._ops.namespace import DeclinedError, Namespace, Steps
from restride._ops.operation import Call, UnaryOperation
from restride._ops.scaling import Dequantize, Quantize
from restride._support.arguments import as_integer, resolve_axes
from restride._support.errors import ValidationError, mismatch

from . import shifts
from .bits import Packing
from .groups import group_moves

_BYTE = np.dtype(np.uint8)


def _is_one_a_byte(dtype: DType) -> bool:
    """Whether this is one of ml_dtypes' types that hold a code in each byte."""
    return dtype.kind != "b" and dtype.name in CODES


def _as_count(count: SupportsIndex | None) -> int | None:
    return None if count is None else as_integer(count, "count", 0)


class _OfCodes(UnaryOperation):
    is_replayable = False
    default_dtype = "uint8"

    def check_gradient(self) -> None:
        raise ValidationError("x needs a gradient, which packing does not have")

    def adjoint(self, xp: Namespace, call: Call, gradient: Any, shape: Shape) -> Any:
        return self.check_gradient()


class PackBits(_OfCodes):
    name = "pack_bits"

    def __init__(self, bits: Iterable[Any]) -> None:
        packing = Packing.of(bits)
        self.packing = packing._replace(code=CODES[packing.code.name])  # Codes need no codebook.

    def check_dtypes(self, src: DType, dst: DType) -> None:
        code = self.packing.code
        if _is_one_a_byte(src):
            own = CODES[src.name]
            if (own.width, own.is_float) != (code.width, code.is_float):
                raise mismatch("the dtype of x", src, f"{code.name}, or integer codes")
        elif code.name == "bool":
            require_real(src, "the dtype of x")
        elif src.kind not in "biu":
            raise mismatch("the dtype of x", src, "integer codes; `quantize` packs other numbers")

    def infer(self, shape: Shape) -> Shape:
        return self.packing.packed_shape(shape)

    def lower(self, src: View, dst: View) -> list[Move]:
        code, dtype = self.packing.code, src.dtype
        if _is_one_a_byte(dtype):
            code, dtype = CODES[dtype.name], _BYTE
        conversion = Conversion(dtype, dst.dtype, (Field("pack", code),))
        return group_moves(self.packing, conversion, dst, src, [], (1,) * len(dst.shape))

    def eager(self, xp: Namespace, x: Any, dtype: Any, out: Any) -> Any:
        code, name = self.packing.code, xp.name_of(x.dtype)
        if name != "bool":
            if name == code.name:
                x = x.view(xp.dtype("uint8"))
            elif name in CODES or not name.startswith(("int", "uint")):
                raise DeclinedError
            x = x != 0 if code.name == "bool" else x & code.mask
        return shifts.packed(xp, x, self.packing, out)


class UnpackBits(_OfCodes):
    name = "unpack_bits"

    def __init__(self, bits: Iterable[Any], count: SupportsIndex | None) -> None:
        self.packing, self.count = Packing.of(bits), _as_count(count)
        self.default_dtype = self.packing.code.unpacked_dtype  # type: ignore[misc]

    def check_dtypes(self, src: DType, dst: DType) -> None:
        self.packing.require_word(src, "x")
        if dst.name != self.packing.code.name:
            require_real(dst, "dtype")

    def infer(self, shape: Shape) -> Shape:
        return self.packing.unpacked_shape(shape, self.count)

    def _code_for(self, dtype_name: str) -> Code:
        """A type's own dtype gets its bits as they are, and so does an integer those of a float."""
        code = self.packing.code
        is_raw = dtype_name == code.name or (code.is_float and "float" not in dtype_name)
        return CODES[f"uint{code.width}"] if is_raw else code

    def lower(self, src: View, dst: View) -> list[Move]:
        dtype = _BYTE if _is_one_a_byte(dst.dtype) else dst.dtype
        code = self._code_for(dst.dtype.name)
        conversion = Conversion(src.dtype, dtype, (Field("unpack", code),))
        return group_moves(self.packing, conversion, dst, src, [], (1,) * len(dst.shape))

    def eager(self, xp: Namespace, x: Any, dtype: Any, out: Any) -> Any:
        if dtype is None:
            dtype = xp.dtype(self.default_dtype) if out is None else out.dtype
        name = xp.name_of(dtype)
        if name.startswith(("complex", "clong", "long")):
            raise DeclinedError
        codes = shifts.unpacked(xp, x, self.packing, self.count)
        values = shifts.values_of(xp, codes, self._code_for(name))
        if name == self.packing.code.name:
            values = xp.codes_as(values, dtype)
        if values.dtype != dtype:
            return xp.dense(values, dtype, out)
        return xp.finished(values, out) if self.count is None else xp.dense(values, None, out)


class QuantizePacked(Quantize):
    is_replayable = False

    def __init__(self, bits: Iterable[Any], *arguments: Any) -> None:
        super().__init__(*arguments)
        self.packing = Packing.of(bits)
        if self.packing.code.is_float:
            self._require_default_rounding(self.packing.code.label)

    def infer(self, shape: Shape) -> Shape:
        return self.packing.packed_shape(super().infer(shape))

    def _steps_to(self, dtype: DType) -> Steps:
        return self.steps[:1] if self.packing.code.is_float else self.steps

    def check_values(self, dtype_name: str, read: Callable[[Any], Any]) -> None:
        super().check_values(self.packing.code.label, read)

    def lower(self, src: View, dst: View) -> list[Move]:
        src, code = self._rearranged(src), self.packing.code
        steps, parameters, blocks = self._lowered(dst.dtype, src.shape)
        conversion = Conversion(src.dtype, dst.dtype, (*steps, Field("pack", code)))
        return group_moves(self.packing, conversion, dst, src, parameters, blocks)

    def _eager_steps(self, xp: Namespace, dtype: Any) -> Steps:
        steps = super()._eager_steps(xp, dtype)
        return steps if self.packing.code.is_float else (*steps, Cast(np.dtype(np.int8), True))

    def eager(self, xp: Namespace, x: Any, dtype: Any, out: Any) -> Any:
        code, x = self.packing.code, self._rearranged_array(xp, x)
        if code.is_float:
            if getattr(x, "requires_grad", False):
                raise DeclinedError
            values = self._calculate(xp, x, xp.dtype("float32"), None)
            codes = shifts.nearest_codes(xp, values, code)
        else:
            codes = self._calculate(xp, x, xp.dtype("int8"), None)
            codes = codes.clip(code.lowest, code.highest)
            codes = codes & code.mask if code.lowest else codes
        return shifts.packed(xp, codes, self.packing, out)


class DequantizePacked(Dequantize):
    is_replayable = False

    def __init__(self, bits: Iterable[Any], count: SupportsIndex | None, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.packing, self.count = Packing.of(bits), _as_count(count)

    def check_dtypes(self, src: DType, dst: DType) -> None:
        self.packing.require_word(src, "x")
        super().check_dtypes(src, dst)

    def infer(self, shape: Shape) -> Shape:
        return super().infer(self.packing.unpacked_shape(shape, self.count))

    def _packing_in_result(self, shape: Shape) -> Packing:
        axis = self.permutation(shape).index(self.packing.axis_in(shape))
        return self.packing._replace(axis=axis)

    def lower(self, src: View, dst: View) -> list[Move]:
        axis, flip = self.packing.axis_in(src.shape), resolve_axes(self.flip, len(src.shape))
        packing = self._packing_in_result(src.shape)
        src = src.flip([at for at in flip if at != axis]).permute(self.permutation(src.shape))
        steps, parameters, blocks = self._lowered(dst.dtype, dst.shape)
        conversion = Conversion(src.dtype, dst.dtype, (Field("unpack", packing.code), *steps))
        return group_moves(packing, conversion, dst, src, parameters, blocks, axis in flip)

    def eager(self, xp: Namespace, x: Any, dtype: Any, out: Any) -> Any:
        codes = shifts.unpacked(xp, x, self.packing, self.count)
        return super().eager(xp, shifts.values_of(xp, codes, self.packing.code), dtype, out)
