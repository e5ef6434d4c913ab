"""Finds the steps of an arithmetic operator, by trying it on samples in the array's own library."""

import operator
from collections.abc import Callable, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from restride._arrays.library import Library
from restride._ir.conversion import FLOAT32, Arithmetic, Cast, is_generated_dtype
from restride._ir.evaluate import tie_of
from restride._ir.view import DType
from restride._support.arguments import as_dtype
from restride._support.quiet import quietly

EXACT = 1 << 53  # Every integer below this is a float64.
_FACTORS, _HALVES = ("multiply", "divide"), ("float16", "bfloat16")


class Form(NamedTuple):
    """A way to write arithmetic. It has one operation for each operand, or one with no operand."""

    operations: tuple[str, ...]
    function: Callable[..., Any]  # Of the array and the operands.
    is_reflected: bool = False


def _is_numpy(x: Any) -> bool:
    """Whether NumPy's functions keep an array in its own library."""
    return hasattr(type(x), "__array_ufunc__")


def _extreme(function: Any, is_reflected: bool) -> Form:
    def either(x: Any, other: Any) -> Any:
        if _is_numpy(x):
            return function(other, x) if is_reflected else function(x, other)
        return x.clip(None, other) if function is np.minimum else x.clip(other, None)

    return Form((function.__name__,), either, is_reflected)


FORMS = {
    "add": Form(("add",), operator.add),
    "subtract": Form(("subtract",), operator.sub),
    "multiply": Form(("multiply",), operator.mul),
    "divide": Form(("divide",), operator.truediv),
    "minimum": _extreme(np.minimum, False),
    "maximum": _extreme(np.maximum, False),
    "reflected add": Form(("add",), lambda x, other: other + x, True),
    "reflected subtract": Form(("subtract from",), lambda x, other: other - x, True),
    "reflected multiply": Form(("multiply",), lambda x, other: other * x, True),
    "reflected divide": Form(("divide into",), lambda x, other: other / x, True),
    "reflected minimum": _extreme(np.minimum, True),
    "reflected maximum": _extreme(np.maximum, True),
    "clip": Form(("maximum", "minimum"), lambda x, low, high: x.clip(low, high)),
    "clip below": Form(("maximum",), lambda x, low: x.clip(low, None)),
    "clip above": Form(("minimum",), lambda x, high: x.clip(None, high)),
    "negative": Form(("negative",), operator.neg),
    "rint": Form(("rint",), lambda x: np.rint(x) if _is_numpy(x) else x.round()),
    "round": Form(("rint",), lambda x: x.round()),
}


class Found(NamedTuple):
    dtype: DType
    steps: tuple[Arithmetic | Cast, ...]
    used: tuple[int, ...]  # The operands that are the steps' parameters.


def find_steps(form: Form, x: Any, operands: Sequence[Any], library: Library) -> Found | None:
    """`x` is a sample. It raises the library's own error, and gives None for unusual dtypes."""
    samples = [library.sample(p.dtype, p.ndim) if hasattr(p, "ndim") else p for p in operands]
    dtype = as_dtype(quietly(form.function, x, *samples).dtype)
    given = [as_dtype(own.dtype) for own in (x, *samples) if hasattr(own, "dtype")]
    if dtype.kind == "b" or not all(map(is_generated_dtype, (dtype, *given))):
        return None
    is_integer, is_tensor = dtype.kind in "iu", not isinstance(x.dtype, np.dtype)
    if not operands:
        is_idle = is_integer and form.operations == ("rint",)
        return Found(dtype, () if is_idle else (Arithmetic(form.operations[0], dtype),), ())
    steps: list[Arithmetic | Cast] = []
    used = []
    for at, (operation, operand) in enumerate(zip(form.operations, operands, strict=True)):
        is_extreme, is_factor = operation in ("minimum", "maximum"), operation in _FACTORS
        if is_extreme and is_integer and _never_binds(operation, operand, dtype):
            if is_tensor:  # PyTorch wraps such a bound, or refuses it.
                return None
            continue
        used.append(at)
        if is_extreme and not (is_integer or is_tensor):
            steps.append(Arithmetic(operation, dtype, dtype, _tie(form, at, dtype)))
        elif is_tensor and is_factor and dtype.name in _HALVES and _stays_wide(form, operand):
            steps += [Cast(dtype)] * (given[0] != dtype)
            steps += Arithmetic(operation, FLOAT32, FLOAT32), Cast(dtype)
        else:
            steps.append(Arithmetic(operation, dtype, dtype))
    return Found(dtype, tuple(steps), tuple(used))


def _stays_wide(form: Form, factor: Any) -> bool:
    """PyTorch rounds a factor to the narrow type, unless it is a number or a single second term."""
    return not hasattr(factor, "ndim") or (not form.is_reflected and prod(factor.shape) == 1)


def _never_binds(operation: str, bound: Any, dtype: DType) -> bool:
    """`clip` takes a bound that the dtype cannot hold, if no value can pass it."""
    limits = np.iinfo(dtype)
    is_lower = operation == "maximum"
    return type(bound) is int and bool(bound < limits.min if is_lower else bound > limits.max)


def _tie(form: Form, at: int, dtype: DType) -> str:
    def function(values: Any, zero: float) -> Any:
        bounds = [-1.0, 1.0][: len(form.operations)]
        bounds[at] = zero
        return form.function(values, *map(dtype.type, bounds))

    return tie_of(function, dtype)
