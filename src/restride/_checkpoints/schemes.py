"""The ways to quantize a weight, in the layouts of compressed-tensors."""

from collections.abc import Mapping
from math import gcd
from typing import Any, NamedTuple

import numpy as np

from restride._ir.conversion import FLOAT32
from restride._ir.view import DType, NDArray, Shape
from restride._ops.low_bits.bits import Bits, spelling_of
from restride._ops.low_bits.calibrate import Calibrate
from restride._ops.low_bits.packing import QuantizePacked
from restride._ops.scaling import Quantize
from restride._support.arguments import as_dtype
from restride._support.errors import ValidationError
from restride._support.integers import ceil_div

from .dequantized import dequantize
from .floats import BadValuesError, is_finite
from .tensors import Tensor
from .workspace import Workspace, apply

_WORD, _WHOLE_ROW = np.dtype(np.int32), -1


class Scheme(NamedTuple):
    """`groups` are the default lengths of a block's rows, of which the first that fits is used."""

    type: str
    width: int
    code: str
    groups: Shape
    height: int = 1

    @property
    def is_packed(self) -> bool:
        return self.type == "int"

    @property
    def bits(self) -> Bits | None:
        return Bits(self.code, word=_WORD) if self.width < 8 else None

    @property
    def zero_point(self) -> int:
        return 1 << self.width - 1 if self.is_packed else 0

    def fitted(self, weights: Mapping[str, Tensor], group_size: int | None) -> "Scheme":
        """With one length. compressed-tensors refuses a row that is not whole groups."""
        if self.height > 1:
            return self
        sizes = self.groups if group_size is None else (group_size,)
        common = gcd(*(weight.shape[1] for weight in weights.values()))
        if size := next((size for size in sizes if common % size == 0), None):
            return self._replace(groups=(size,))
        name = next(name for name, weight in weights.items() if weight.shape[1] % sizes[-1])
        raise ValidationError(
            f"{name!r} has rows of {weights[name].shape[1]}, which groups of {sizes[-1]} do not "
            f"divide; give group_size as a divisor of {common}, or -1 for whole rows, or skip it"
        )

    def block(self, shape: Shape) -> Shape:
        return self.height, shape[1] if self.groups[0] == _WHOLE_ROW else self.groups[0]

    def layouts(self, shape: Shape, dtype: DType) -> list[tuple[Shape, DType]]:
        """Of a weight's codes and its scales."""
        words = (shape[0], ceil_div(shape[1] * self.width, 32)), _WORD
        scale_dtype = dtype if dtype.itemsize == 2 else FLOAT32
        scales = tuple(map(ceil_div, shape, self.block(shape))), scale_dtype
        return [words if self.is_packed else (shape, as_dtype(self.code)), scales]

    def encode(self, weight: NDArray, dtype: DType, space: Workspace) -> list[NDArray]:
        """The codes and the scales of some whole rows."""
        layouts = self.layouts(weight.shape, dtype)
        stored, scale = (space.empty(*layout) for layout in layouts)
        where = None, None, None, self.block(weight.shape)
        types = self.code, True, layouts[1][1].name, "propagate"
        if not is_finite(apply(Calibrate("scale", types, *where), weight, scale)):
            raise BadValuesError("holds NaN or an infinity, which cannot be quantized")
        op = Quantize(*where)
        if bits := self.bits:
            op = QuantizePacked(spelling_of(bits, "quantize"), *where)
        stored.view(np.uint8)[:, -_WORD.itemsize :] = 0  # The last word may have unused fields.
        apply(op, weight, self._codes(stored, weight.shape[1]), scale, self.zero_point)
        return [stored, scale]

    def decode(self, stored: NDArray, scale: NDArray, out: NDArray) -> NDArray:
        codes = self._codes(stored, out.shape[1])
        return dequantize(codes, self.bits, self.block(out.shape), out, scale, self.zero_point)

    def _codes(self, stored: NDArray, count: int) -> NDArray:
        return stored.view(np.uint8)[:, :count] if self.code == "uint8" else stored

    def settings(self, ignored: list[str]) -> dict[str, Any]:
        """The `quantization_config`. `ignored` are the modules that keep their matrices."""
        (size,), form = self.groups, "pack-quantized" if self.is_packed else "float-quantized"
        blocks: dict[str, Any] = {"strategy": "group", "group_size": size}
        if self.height > 1:
            blocks = {"strategy": "block", "block_structure": [self.height, size]}
        elif size == _WHOLE_ROW:
            blocks = {"strategy": "channel"}
        weights = {"type": self.type, "num_bits": self.width, "symmetric": True, **blocks}
        return {
            "quant_method": "compressed-tensors",
            "format": form,
            "quantization_status": "compressed",
            "config_groups": {
                "group_0": {"targets": ["Linear"], "format": form, "weights": weights}
            },
            "ignore": ignored,
        }


SCHEMES = {
    "int4": Scheme("int", 4, "uint4", (128, 64, 32)),
    "int8": Scheme("int", 8, "uint8", (_WHOLE_ROW,)),
    "fp8": Scheme("float", 8, "float8_e4m3fn", (_WHOLE_ROW,)),
    "fp8-block": Scheme("float", 8, "float8_e4m3fn", (128,), 128),
}
