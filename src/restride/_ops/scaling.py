"""Normalize, quantize and dequantize, each as a chain of arithmetic on its parameters."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, Self

import numpy as np

from restride._ir.codes import CODES
from restride._ir.conversion import Formula
from restride._ir.view import DType, Shape
from restride._support.arguments import (
    shown,
)
from restride._support.errors import ValidationError, mismatch
from restride._support.quiet import quietly

from .affine import Affine
from .namespace import Arithmetic, Namespace
from .operation import Call, Takes

_INTEGERS = [f"{sign}int{width}" for sign in ("", "u") for width in (8, 16, 32, 64)]
_RANGES = {"bool": (0, 1)} | {name: (np.iinfo(name).min, np.iinfo(name).max) for name in _INTEGERS}


def _is(value: Any, number: int) -> bool:
    # Only an int is neutral: subtracting -0.0, which equals 0, changes the sign of a zero.
    return type(value) is int and value == number


class Normalize(Affine):
    name = "normalize"
    takes = Takes.EITHER

    def bind(self, values: Sequence[Any]) -> Self:
        divisor, mean, std = values
        chain = [] if _is(divisor, 1) else [Arithmetic("divide", "divisor", divisor)]
        if not _is(mean, 0):
            chain.append(Arithmetic("subtract", "mean", mean))
        if not (chain and _is(std, 1)):  # One step stays, so that values pass through float32.
            chain.append(Arithmetic("divide", "std", std))
        return self._with_chain(chain)


class Dequantize(Affine):
    name = "dequantize"

    def bind(self, values: Sequence[Any]) -> Self:
        scale, zero_point, offset = values
        chain = [] if _is(zero_point, 0) else [Arithmetic("subtract", "zero_point", zero_point)]
        chain.append(Arithmetic("multiply", "scale", scale))
        if offset is not None:
            chain.append(Arithmetic("add", "offset", offset))
        return self._with_chain(chain)


class Quantize(Affine):
    name = "quantize"
    formula = Formula.QUANTIZE
    default_dtype = "int8"

    def bind(self, values: Sequence[Any]) -> Self:
        scale, zero_point = values
        chain = [Arithmetic("divide", "scale", scale), Arithmetic("rint")]
        if not _is(zero_point, 0):
            chain.append(Arithmetic("add", "zero_point", zero_point))
        return self._with_chain(chain)

    def check_dtypes(self, src: DType, dst: DType) -> None:
        if dst.kind != "b" and dst.name in CODES:
            raise mismatch("dtype", dst, f'whole bytes, or Bits("{dst.name}") to pack it')
        super().check_dtypes(src, dst)
        if dst.kind not in "iu" and not dst.name.startswith("float8"):
            raise mismatch("dtype", dst, "an integer or a float8")

    def _chain_to(self, dtype: DType) -> Sequence[Arithmetic]:
        """A float8 result is neither rounded to a whole number nor shifted."""
        return self.chain if dtype.kind in "iu" else self.chain[:1]

    def check_values(self, dtype_name: str, read: Callable[[Any], Any]) -> None:
        if len(self.chain) < 3 or (limits := _zero_point_limits(dtype_name)) is None:
            return
        given = self.chain[-1].value
        low, high, other_sign = limits
        if type(given) is int and low <= given <= high:
            return
        own = str(getattr(given, "dtype", "")).rpartition(".")[2]
        if own in _RANGES and low <= _RANGES[own][0] and _RANGES[own][1] <= high:
            return
        values = read(given)
        # A CUDA graph cannot wait. For a float type it takes only int8, which `calibrate` gives.
        if values is None and (low < high or own == "int8"):
            return
        numbers = np.asarray(np.nan if values is None else values)
        if numbers.dtype.kind in "SUOc" or not numbers.size:
            return  # The check of its dtype has the better message.
        least, greatest = quietly(lambda: (numbers.min().item(), numbers.max().item()))
        if not (low <= least and greatest <= high):
            expected = f"0 for {dtype_name}"
            if low < high:
                expected = f"from {low} to {high}, which {_plain_name(dtype_name)} holds"
                other = _zero_point_limits(other_sign)
                if other and other[0] <= least and greatest <= other[1]:
                    spelled = f'Bits("{other_sign}")' if other_sign in CODES else f'"{other_sign}"'
                    expected += f"; or give dtype={spelled}"
            raise mismatch(
                "zero_point", shown(given if values is None else numbers.tolist()), expected
            )

    def _calculate(
        self, xp: Namespace, x: Any, chain: Sequence[Arithmetic], dtype: Any, out: Any
    ) -> Any:
        name = xp.name_of(dtype)
        self.check_values(name, xp.readable)
        if name.startswith("float"):
            if len(chain) > 2:  # The zero point is not used, but its shape must still be checked.
                shape, given = tuple(x.shape), xp.parameter(chain[2].value, x)
                own = tuple(getattr(given, "shape", ()))
                self._spread_shape("zero_point", own, shape, self._block_extents(shape))
            chain = chain[:1]
        return super()._calculate(xp, x, chain, dtype, out)

    def check_gradient(self) -> None:
        raise ValidationError("x needs a gradient, which rounding does not have")

    def adjoint(self, xp: Namespace, call: Call, gradient: Any, shape: Shape) -> Any:
        return self.check_gradient()


class Calculate(Affine):
    """Any chain, by the names of its operations. Dask runs one on each block."""

    name = "normalize"

    def __init__(self, operations: Sequence[str]) -> None:
        super().__init__(None, None, -1)
        self.operations = tuple(operations)

    def bind(self, values: Sequence[Any]) -> Self:
        names = [f"parameter {number}" for number in range(len(values))]
        return self._with_chain(list(map(Arithmetic, self.operations, names, values)))


def _plain_name(dtype_name: str) -> str:
    return dtype_name if dtype_name in CODES else np.dtype(dtype_name).name


@cache
def _zero_point_limits(dtype_name: str) -> tuple[int, int, str] | None:
    """The least and the greatest zero point, and the dtype of that width with the other sign."""
    if dtype_name.startswith(("float8", "float4")):
        return 0, 0, ""
    if code := CODES.get(dtype_name):
        other = f"{'u' * (code.lowest < 0)}int{code.width}"
        return code.lowest, code.highest, other if other in CODES else ""
    if not any(word in dtype_name for word in ("int", "long")) or "double" in dtype_name:
        return None
    limits = np.iinfo(dtype_name)
    return limits.min, limits.max, f"{'u' * (limits.min < 0)}int{limits.bits}"
