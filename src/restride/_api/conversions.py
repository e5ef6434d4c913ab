"""Normalize, quantize and dequantize. Each step is in float32, with no fused multiply-add."""

from typing import Any, NamedTuple, SupportsIndex

import numpy as np

from restride._arrays.describe import describe, describe_one_or_list
from restride._dispatch.call import call
from restride._ir.arguments import Integers, as_dtype, shown
from restride._ir.conversion import Formula, require_real
from restride._ir.operands import Arrays
from restride._ir.overlap import as_numpy
from restride._ir.view import DType, NDArray
from restride._ops.affine import Affine, Term
from restride._support.errors import Naming, mismatch

from .entry import entry

# Up to this size, a parameter on the host is made float32 first, so that one kernel serves all.
_SMALL_PARAMETER_BYTES = 64 << 10


class _Argument(NamedTuple):
    """The step is left out if `value` is the Python number `neutral`."""

    operation: str
    name: str = ""
    value: Any = None
    neutral: float | None = None


@entry
def normalize(
    x: Any,
    *,
    divisor: Any = 1,
    mean: Any = 0,
    std: Any = 1,
    axis: SupportsIndex = -1,
    dtype: Any = None,
    out: Any = None,
    flip: Integers | None = None,
    axes: Integers | None = None,
) -> Any:
    """`(x / divisor - mean) / std`, with numbers or vectors along `axis` of the result.

    A list of arrays is stacked first. Then the axes in `flip` are reversed, and `axes` permutes.
    The result has `dtype`, else that of `out`, else float32.

    >>> rs.normalize(np.array([[0, 255]], "uint8"), divisor=255, mean=[0.5, 0], std=0.5)
    array([[-1.,  2.]], dtype=float32)
    """
    with Naming("normalize"):
        inputs = describe_one_or_list(x, "x")
        terms, parameters = _terms(
            inputs,
            _Argument("divide", "divisor", divisor, 1),
            _Argument("subtract", "mean", mean, 0),
            # The last step always stays, so that every value passes through float32.
            _Argument("divide", "std", std, None if _is(divisor, 1) and _is(mean, 0) else 1),
        )
        op = Affine(Formula.CAST, terms, flip, axes, axis)
        return call(op, inputs, out, _result_dtype(dtype, out, "float32"), parameters)


@entry
def quantize(
    x: Any,
    scale: Any,
    zero_point: Any = 0,
    *,
    axis: SupportsIndex | None = None,
    block_size: Integers | None = None,
    dtype: Any = None,
    out: Any = None,
    flip: Integers | None = None,
    axes: Integers | None = None,
) -> Any:
    """`clip(rint(x / scale) + zero_point)`, per tensor, along `axis`, or in blocks.

    Infinities saturate, and NaN gives the lowest integer. To float8 there is no `rint` and no zero
    point, and NaN stays. The result has `dtype`, else that of `out`, else int8.

    >>> rs.quantize(np.array([0.26, -100.0]), 0.1, 1)
    array([   4, -128], dtype=int8)
    """
    with Naming("quantize"):
        inputs, result = describe(x, "x"), _result_dtype(dtype, out, "int8")
        steps = [_Argument("divide", "scale", scale)]
        if result.kind in "iu":
            steps += [_Argument("rint"), _Argument("add", "zero_point", zero_point, 0)]
        elif not _is(zero_point, 0) and not _all_zero(describe(zero_point, "zero_point")):
            raise mismatch("zero_point", shown(zero_point), f"0 for {result}")
        terms, parameters = _terms(inputs, *steps)
        op = Affine(Formula.QUANTIZE, terms, flip, axes, axis, block_size)
        return call(op, inputs, out, result, parameters)


@entry
def dequantize(
    x: Any,
    scale: Any,
    zero_point: Any = 0,
    *,
    axis: SupportsIndex | None = None,
    block_size: Integers | None = None,
    offset: Any = None,
    dtype: Any = None,
    out: Any = None,
    flip: Integers | None = None,
    axes: Integers | None = None,
) -> Any:
    """`(x - zero_point) * scale`, then `+ offset` if given; per tensor, along `axis`, or in blocks.

    The result has `dtype`, else that of `out`, else float32.

    >>> rs.dequantize(np.array([1, 2, 3, 4], "int8"), [0.5, 2.0], axis=0, block_size=2)
    array([0.5, 1. , 6. , 8. ], dtype=float32)
    """
    with Naming("dequantize"):
        inputs = describe(x, "x")
        steps = [
            _Argument("subtract", "zero_point", zero_point, 0),
            _Argument("multiply", "scale", scale),
        ]
        if offset is not None:
            steps.append(_Argument("add", "offset", offset))
        terms, parameters = _terms(inputs, *steps)
        op = Affine(Formula.CAST, terms, flip, axes, axis, block_size)
        return call(op, inputs, out, _result_dtype(dtype, out, "float32"), parameters)


def _is(value: Any, number: float | None) -> bool:
    # Only an int: subtracting -0.0, which equals 0, changes the sign of a zero.
    return type(value) is int and value == number


def _all_zero(given: Arrays) -> bool:
    return given.device == "cpu" and not _on_host(given).any()


def _on_host(given: Arrays) -> NDArray:
    return as_numpy(given.views[0], given.addresses[0]).view(given.views[0].dtype)


def _result_dtype(dtype: Any, out: Any, default: str) -> DType:
    if dtype is None and out is not None:
        return describe(out, "out", True).views[0].dtype
    return as_dtype(default if dtype is None else dtype)


def _terms(inputs: Arrays, *arguments: _Argument) -> tuple[tuple[Term, ...], list[Arrays]]:
    terms, parameters = [], []
    for operation, name, value, neutral in arguments:
        if not name:
            terms.append(Term(operation))
        elif not _is(value, neutral):
            parameters.append(_parameter(value, name, inputs.device))
            terms.append(Term(operation, name, parameters[-1].views[0]))
    return tuple(terms), parameters


def _parameter(value: Any, name: str, device: str) -> Arrays:
    """A parameter on the input's device, or on the host, from where a GPU program uploads it."""
    given = describe(value, name)
    view = given.views[0]
    require_real(view.dtype, f"the dtype of {name}")
    if given.device not in ("cpu", device):
        raise mismatch(f"the device of {name}", given.device, f"{device} or cpu")
    if given.device == "cpu" and (device != "cpu" or view.nbytes <= _SMALL_PARAMETER_BYTES):
        with np.errstate(all="ignore"):
            return describe(_on_host(given).astype(np.float32, "C"), name)
    return given
