"""A flip and a transpose with arithmetic on the way, which `scaling.py` specialises."""

from collections.abc import Hashable, Sequence
from typing import Any, Self, SupportsIndex

import numpy as np

from restride._ir.conversion import FLOAT32, Arithmetic, Conversion, require_real
from restride._ir.move import Move
from restride._ir.view import DType, Shape, View
from restride._support.arguments import (
    Integers,
    as_axes,
    as_integer,
    as_integers,
    resolve_axes,
    resolve_axis,
    shown,
)
from restride._support.errors import mismatch
from restride._support.integers import ceil_div

from .blocks import Split, block_moves, in_blocks, per_element
from .flip import Flip
from .namespace import DeclinedError, Namespace, Steps
from .operation import Call, UnaryOperation
from .transpose import Transpose, inverse, permutation_of

ADD, SUBTRACT, MULTIPLY, DIVIDE = [
    Arithmetic(name, FLOAT32, FLOAT32) for name in ("add", "subtract", "multiply", "divide")
]
_WHOLE_AXIS = -1


class Affine(UnaryOperation):
    """Reverses and permutes its input, and takes each value through steps of arithmetic."""

    default_dtype = "float32"
    # `bind` sets these. There is a value, with its name, for each step that has a parameter.
    steps: Steps = ()
    values: dict[str, Any] = {}  # noqa: RUF012

    def __init__(
        self,
        flip: Integers | None,
        axes: Integers | None,
        axis: SupportsIndex | None,
        block_size: Integers | None = None,
    ) -> None:
        self.axes = None if axes is None else as_integers(axes, "axes")
        self.flip = _as_flip(flip)
        self.axis = None if axis is None else as_integer(axis, "axis")
        self.blocks = None if block_size is None else _as_blocks(block_size)

    def _bound(self, steps: Steps, values: dict[str, Any]) -> Self:
        bound = object.__new__(type(self))
        vars(bound).update(vars(self), steps=tuple(steps), values=values)
        return bound

    def key(self) -> Hashable:
        return type(self), *(vars(self) | {"values": tuple(self.values.items())}).values()

    def parameters(self) -> dict[str, Any]:
        return self.values

    def with_parameters(self, values: Sequence[Any]) -> Self:
        return self._bound(self.steps, dict(zip(self.values, values, strict=True)))

    def permutation(self, shape: Shape) -> Shape:
        return tuple(range(len(shape))) if self.axes is None else permutation_of(self.axes, shape)

    def check_dtypes(self, src: DType, dst: DType) -> None:
        require_real(src, "the dtype of x")
        require_real(dst, "dtype")
        for name, view in self.parameters().items():
            require_real(view.dtype, f"the dtype of {name}")

    def infer(self, shape: Shape) -> Shape:
        resolve_axes(self.flip, len(shape), "flip")
        result = tuple([shape[axis] for axis in self.permutation(shape)])
        blocks = self._block_extents(result)
        for name, view in self.parameters().items():
            self._spread_shape(name, view.shape, result, blocks)
        return result

    def _block_extents(self, shape: Shape) -> Shape | None:
        """Checks `axis` and `block_size` against the result, and gives a block's shape, if any."""
        if self.axis is not None and (shape or self.axis != -1 or self.blocks):
            resolve_axis(self.axis, len(shape))
        if (blocks := self.blocks) is None:
            return None
        if len(blocks) != len(shape):
            if len(blocks) != 1 or self.axis is None:
                raise mismatch(
                    "block_size", blocks, f"one with an axis, or one for each of {shape}"
                )
            axis = self.axis % len(shape)
            blocks = tuple([blocks[0] if at == axis else 1 for at in range(len(shape))])
        pairs = zip(blocks, shape, strict=True)
        return tuple([max(extent, 1) if block == _WHOLE_AXIS else block for block, extent in pairs])

    def _spread_shape(self, name: str, given: Shape, result: Shape, blocks: Shape | None) -> Shape:
        """Checks a parameter's shape, and gives it with one entry for each axis of the result."""
        rank = len(result)
        if given in ((), (1,)):
            return (1,) * rank
        if blocks is not None:
            counts = tuple(map(ceil_div, result, blocks))
            if len(given) == rank and all(a in (1, b) for a, b in zip(given, counts, strict=True)):
                return given
            expected = f"{counts}, or one number"
        elif len(given) > 1:
            spread = (1,) * (rank - len(given)) + given
            if len(spread) == rank and all(
                a in (1, b) for a, b in zip(spread, result, strict=True)
            ):
                return spread
            expected = f"one that broadcasts to {result}"
        elif self.axis is None or not result:
            expected = "one number, as no axis is given"
        else:
            axis = self.axis % rank
            if given[0] == result[axis]:
                return (1,) * axis + given + (1,) * (rank - 1 - axis)
            expected = f"{(result[axis],)}, or one number{self._axis_advice(given[0], result)}"
        raise mismatch(f"the shape of {name}", given, expected)

    def _axis_advice(self, length: int, result: Shape) -> str:
        if length not in result:
            return ""
        # Channels usually come last in the input, wherever `axes` has then put them.
        last = self.permutation(result).index(len(result) - 1)
        likely = last if result[last] == length else result.index(length)
        return f"; `axis` counts in the result, so give axis={likely}"

    def _steps_to(self, dtype: DType) -> Steps:
        """The steps for a result's dtype. They may leave the last parameters unused."""
        return self.steps

    def _rearranged(self, src: View) -> View:
        return src.flip(resolve_axes(self.flip, len(src.shape))).permute(
            self.permutation(src.shape)
        )

    def _lowered(self, dtype: DType, shape: Shape) -> tuple[Steps, list[View], Shape]:
        """The steps for a result, their parameters with the result's rank, and their blocks."""
        steps, parameters, blocks = [], [], self._block_extents(shape)
        given = iter(self.values.items())
        for step in self._steps_to(dtype):
            if type(step) is Arithmetic and step.parameter is not None:
                name, view = next(given)
                parameters.append(view.refine(self._spread_shape(name, view.shape, shape, blocks)))
                step = step._replace(parameter=view.dtype)
            steps.append(step)
        return steps, parameters, blocks or (1,) * len(shape)

    def lower(self, src: View, dst: View) -> list[Move]:
        steps, parameters, blocks = self._lowered(dst.dtype, dst.shape)
        conversion = Conversion(src.dtype, dst.dtype, tuple(steps))
        return [
            move._replace(conversion=conversion)
            for move in block_moves(dst, self._rearranged(src), parameters, blocks)
        ]

    def eager(self, xp: Namespace, x: Any, dtype: Any, out: Any) -> Any:
        if dtype is None:
            dtype = xp.dtype(self.default_dtype) if out is None else out.dtype
        if isinstance(x, (list, tuple)):
            return self._eager_on_list(xp, x, dtype, out)
        return self._calculate(xp, self._rearranged_array(xp, x), dtype, out)

    def _eager_on_list(self, xp: Namespace, arrays: Sequence[Any], dtype: Any, out: Any) -> Any:
        if xp.prefers_apart(arrays) and self._keeps_first_axis((len(arrays), *arrays[0].shape)):
            parts = [self._rearranged_array(xp, item[None]) for item in arrays]
            shape = (len(parts), *parts[0].shape[1:])
            blocks = self._block_extents(shape)  # A list has none, but this checks `axis`.
            values = self._spread_values(xp, parts[0], shape, blocks, None)
            return xp.calculate_apart(parts, self.steps, values, dtype, out)
        is_mixed = any(item.dtype != arrays[0].dtype for item in arrays)
        x = xp.stack(arrays, 0, xp.dtype("float32") if is_mixed else None, None)
        return self._calculate(xp, self._rearranged_array(xp, x), dtype, out)

    def _keeps_first_axis(self, shape: Shape) -> bool:
        return self.permutation(shape)[0] == 0 and 0 not in resolve_axes(self.flip, len(shape))

    def _rearranged_array(self, xp: Namespace, x: Any) -> Any:
        if self.flip:
            x = xp.reverse(x, resolve_axes(self.flip, x.ndim, "flip"))
        return x if self.axes is None else xp.permute(x, self.permutation(x.shape))

    def _spread_values(
        self, xp: Namespace, like: Any, shape: Shape, blocks: Shape | None, split: Split | None
    ) -> list[Any]:
        """The parameters, shaped to broadcast to the result, or to its `split` into blocks."""
        spread = []
        for name, given in self.values.items():
            value = xp.parameter(given, like, self.parameter_dtype(name))
            if getattr(value, "ndim", 0):
                value = value.reshape(self._spread_shape(name, tuple(value.shape), shape, blocks))
                if split:
                    value = value.reshape(split.parameter_shape(value.shape))
                elif blocks:
                    value = per_element(xp, value, blocks, shape)
            spread.append(value)
        return spread

    def _calculate(self, xp: Namespace, x: Any, dtype: Any, out: Any) -> Any:
        shape = tuple(x.shape)
        blocks = self._block_extents(shape)
        split = in_blocks(shape, blocks) if blocks else None
        steps, values = (
            self._eager_steps(xp, dtype),
            self._spread_values(xp, x, shape, blocks, split),
        )
        if not split:
            return xp.calculate(x, steps, values, dtype, out)
        if out is None:
            return xp.as_shape(
                xp.calculate(x.reshape(split.shape), steps, values, dtype, None), shape
            )
        if tuple(out.shape) != shape:
            raise DeclinedError
        xp.calculate(x.reshape(split.shape), steps, values, dtype, out.reshape(split.shape))
        return out

    def _eager_steps(self, xp: Namespace, dtype: Any) -> Steps:
        return self.steps

    def adjoint(self, xp: Namespace, call: Call, gradient: Any, shape: Shape) -> Any:
        pairs = zip(self.steps, self.values.items(), strict=True)
        factors = [pair for pair in pairs if pair[0] in (DIVIDE, MULTIPLY)][::-1]
        scaling = self._bound([step for step, _ in factors], dict([named for _, named in factors]))
        gradient = scaling._calculate(xp, gradient, xp.dtype("float32"), None)
        if self.axes is not None:
            gradient = call(Transpose, (inverse(self.permutation(shape)),), gradient)
        return call(Flip, (self.flip,), gradient) if self.flip else gradient


def _as_blocks(block_size: Integers) -> Shape:
    blocks = as_integers(block_size, "block_size")
    if any(block < 1 and block != _WHOLE_AXIS for block in blocks):
        raise mismatch("block_size", blocks, "integers of at least 1, or -1 for a whole axis")
    return blocks


def _as_flip(flip: Any) -> Shape:
    """True and False would otherwise count as axes 1 and 0."""
    if flip is None or flip is False or flip is np.False_:
        return ()
    entries = flip if isinstance(flip, (list, tuple)) else [flip]
    if any(type(entry) is bool or "bool" in str(getattr(entry, "dtype", "")) for entry in entries):
        raise mismatch("flip", shown(flip), "the axes to reverse, such as flip=-1, or None")
    return as_axes(flip, "flip")
