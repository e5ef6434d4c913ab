"""Normalize, quantize and dequantize, each as steps of arithmetic on its parameters."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, Self, SupportsIndex

import numpy as np

from restride._ir.codes import CODEBOOK, CODES
from restride._ir.conversion import Arithmetic, Cast
from restride._ir.view import DType, Shape
from restride._support.arguments import Integers, as_dtype, shown
from restride._support.errors import ValidationError, mismatch
from restride._support.quiet import quietly

from .affine import ADD, DIVIDE, MULTIPLY, SUBTRACT, Affine
from .namespace import Namespace, Steps
from .operation import Call, Takes

_INTEGERS = [f"{sign}int{width}" for sign in ("", "u") for width in (8, 16, 32, 64)]
_RANGES = {"bool": (0, 1)} | {name: (np.iinfo(name).min, np.iinfo(name).max) for name in _INTEGERS}


_ROUNDINGS = {"even": Arithmetic("rint"), "away": Arithmetic("round_away")}
_STEPS = {"divisor": DIVIDE, "mean": SUBTRACT, "std": DIVIDE}
_STEPS |= {"zero_point": SUBTRACT, "scale": MULTIPLY, "offset": ADD}


def _is(value: Any, number: int) -> bool:
    # Only an int is neutral: subtracting -0.0, which equals 0, changes the sign of a zero.
    return type(value) is int and value == number


class Normalize(Affine):
    name = "normalize"
    takes = Takes.EITHER

    def bind(self, values: Sequence[Any]) -> Self:
        divisor, mean, std = values
        used = {} if _is(divisor, 1) else {"divisor": divisor}
        if not _is(mean, 0):
            used["mean"] = mean
        if not (used and _is(std, 1)):  # One step stays, so that values pass through float32.
            used["std"] = std
        return self._bound([_STEPS[name] for name in used], used)


class Dequantize(Affine):
    name = "dequantize"

    def bind(self, values: Sequence[Any]) -> Self:
        scale, zero_point, offset = values
        used = (
            {"scale": scale} if _is(zero_point, 0) else {"zero_point": zero_point, "scale": scale}
        )
        if offset is not None:
            used["offset"] = offset
        return self._bound([_STEPS[name] for name in used], used)


class Quantize(Affine):
    name = "quantize"
    default_dtype = "int8"

    def __init__(
        self,
        flip: Integers | None,
        axes: Integers | None,
        axis: SupportsIndex | None,
        block_size: Integers | None = None,
        rounding: str = "even",
    ) -> None:
        super().__init__(flip, axes, axis, block_size)
        if not isinstance(rounding, str) or rounding not in _ROUNDINGS:
            raise mismatch("rounding", shown(rounding), "'even' or 'away'")
        self.rounding = rounding

    def bind(self, values: Sequence[Any]) -> Self:
        scale, zero_point = values
        steps = DIVIDE, _ROUNDINGS[self.rounding]
        if _is(zero_point, 0):
            return self._bound(steps, {"scale": scale})
        return self._bound((*steps, ADD), {"scale": scale, "zero_point": zero_point})

    def _require_default_rounding(self, type_name: str) -> None:
        if self.rounding != "even":
            expected = f"the default for {type_name}, as only integers have a choice"
            raise mismatch("rounding", shown(self.rounding), expected)

    def check_dtypes(self, src: DType, dst: DType) -> None:
        if dst.kind != "b" and dst.name in CODES:
            raise mismatch("dtype", dst, f'whole bytes, or Bits("{dst.name}") to pack it')
        super().check_dtypes(src, dst)
        if dst.kind not in "iu" and not dst.name.startswith("float8"):
            raise mismatch("dtype", dst, "an integer or a float8")
        if dst.kind not in "iu":
            self._require_default_rounding(dst.name)

    def _steps_to(self, dtype: DType) -> Steps:
        """A float8 result is neither rounded to a whole number nor shifted."""
        if dtype.kind in "iu":
            return *self.steps, Cast(dtype, True)
        self._require_default_rounding(dtype.name)
        return self.steps[0], Cast(dtype, True)

    def check_values(self, dtype_name: str, read: Callable[[Any], Any]) -> None:
        if "zero_point" not in self.values or (limits := _zero_point_limits(dtype_name)) is None:
            return
        given = self.values["zero_point"]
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

    def _eager_steps(self, xp: Namespace, dtype: Any) -> Steps:
        self.check_values(xp.name_of(dtype), xp.readable)
        return self._steps_to(as_dtype(dtype))

    def check_gradient(self) -> None:
        raise ValidationError("x needs a gradient, which rounding does not have")

    def adjoint(self, xp: Namespace, call: Call, gradient: Any, shape: Shape) -> Any:
        return self.check_gradient()


class Calculate(Affine):
    """Any steps, with parameters that broadcast to the input."""

    name = "normalize"

    def __init__(self, steps: Steps) -> None:
        super().__init__(None, None, -1)
        self.steps = tuple(steps)

    def bind(self, values: Sequence[Any]) -> Self:
        return self._bound(self.steps, {f"operand {at}": own for at, own in enumerate(values)})

    def parameter_dtype(self, name: str) -> DType:
        dtypes = [s.dtype for s in self.steps if type(s) is Arithmetic and s.parameter is not None]
        return dtypes[int(name.rpartition(" ")[2])]


def _plain_name(dtype_name: str) -> str:
    return dtype_name if dtype_name in CODES else np.dtype(dtype_name).name


@cache
def _zero_point_limits(dtype_name: str) -> tuple[int, int, str] | None:
    """The least and the greatest zero point, and the dtype of that width with the other sign."""
    if dtype_name.startswith(("float8", "float4", CODEBOOK)):
        return 0, 0, ""
    if code := CODES.get(dtype_name):
        other = f"{'u' * (code.lowest < 0)}int{code.width}"
        return code.lowest, code.highest, other if other in CODES else ""
    if not any(word in dtype_name for word in ("int", "long")) or "double" in dtype_name:
        return None
    limits = np.iinfo(dtype_name)
    return limits.min, limits.max, f"{'u' * (limits.min < 0)}int{limits.bits}"
