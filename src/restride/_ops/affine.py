"""A flip and a transpose with arithmetic on the way, which `scaling.py` specialises."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self, SupportsIndex

import numpy as np

from restride._ir.conversion import Conversion, Formula, ScalarOp, require_real
from restride._ir.move import Move
from restride._ir.view import BUFFER, DType, Shape, View, array_count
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
from .namespace import Arithmetic, DeclinedError, Namespace
from .operation import Call
from .transpose import Transpose, inverse


class Affine(Transpose):
    """Reverses and permutes its input, and takes each value through a chain of arithmetic."""

    formula: ClassVar[Formula] = Formula.CAST
    default_dtype = "float32"
    chain: Sequence[Arithmetic] = ()  # `bind` sets it.

    def __init__(
        self,
        flip: Integers | None,
        axes: Integers | None,
        axis: SupportsIndex | None,
        block_size: Integers | None = None,
    ) -> None:
        super().__init__(axes)
        self.flip = _as_flip(flip)
        self.axis = None if axis is None else as_integer(axis, "axis")
        self.blocks = None if block_size is None else as_integers(block_size, "block_size", 1)

    def _with_chain(self, chain: Sequence[Arithmetic]) -> Self:
        bound = object.__new__(type(self))
        vars(bound).update(vars(self), chain=tuple(chain))
        return bound

    def parameters(self) -> dict[str, Any]:
        return {name: value for _, name, value in self.chain if name}

    def with_parameters(self, values: Sequence[Any]) -> Self:
        left = iter(values)
        return self._with_chain(
            [Arithmetic(op, name, next(left) if name else None) for op, name, _ in self.chain]
        )

    def permutation(self, shape: Shape) -> Shape:
        return tuple(range(len(shape))) if self.axes is None else super().permutation(shape)

    def check_dtypes(self, src: DType, dst: DType) -> None:
        require_real(src, "the dtype of x")
        require_real(dst, "dtype")
        for name, view in self.parameters().items():
            require_real(view.dtype, f"the dtype of {name}")

    def infer(self, shape: Shape) -> Shape:
        resolve_axes(self.flip, len(shape), "flip")
        result = super().infer(shape)
        blocks = self._block_extents(result)
        for name, view in self.parameters().items():
            self._spread_shape(name, view.shape, result, blocks)
        return result

    def _block_extents(self, shape: Shape) -> Shape | None:
        """Checks `axis` and `block_size` against the result, and gives a block's shape, if any."""
        if self.axis is not None and (shape or self.axis != -1 or self.blocks):
            resolve_axis(self.axis, len(shape))
        if self.blocks is None or len(self.blocks) == len(shape):
            return self.blocks
        if len(self.blocks) != 1 or self.axis is None:
            expected = f"one with an axis, or one for each of {shape}"
            raise mismatch("block_size", self.blocks, expected)
        axis = self.axis % len(shape)
        return tuple(self.blocks[0] if at == axis else 1 for at in range(len(shape)))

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
            expected = f"{(result[axis],)}, or one number"
            if given[0] in result:
                # Channels usually come last in the input, wherever `axes` has then put them.
                last = self.permutation(result).index(rank - 1)
                likely = last if result[last] == given[0] else result.index(given[0])
                expected += f"; `axis` counts in the result, so give axis={likely}"
        raise mismatch(f"the shape of {name}", given, expected)

    def _chain_to(self, dtype: DType) -> Sequence[Arithmetic]:
        return self.chain

    def moves(self, sources: Sequence[View], dst: View) -> list[Move]:
        # The parameters' buffers follow the inputs', and are the last operands.
        first = array_count(sources) * BUFFER
        return [
            move._replace(origin=(*move.origin[:2], *(at + first for at in move.origin[2:])))
            for move in super().moves(sources, dst)
        ]

    def _rearranged(self, src: View) -> View:
        return src.flip(resolve_axes(self.flip, len(src.shape))).permute(
            self.permutation(src.shape)
        )

    def _steps(self, dtype: DType, shape: Shape) -> tuple[tuple[ScalarOp, ...], list[View], Shape]:
        """The arithmetic for a result, its parameters with the result's rank, and their blocks."""
        chain, blocks = self._chain_to(dtype), self._block_extents(shape)
        spread = [
            view.refine(self._spread_shape(name, view.shape, shape, blocks))
            for _, name, view in chain
            if name
        ]
        parameters = [view.in_buffer(at) for at, view in enumerate(spread)]
        scalar_ops = tuple(ScalarOp(op, view.dtype if name else None) for op, name, view in chain)
        return scalar_ops, parameters, blocks or (1,) * len(shape)

    def lower(self, src: View, dst: View) -> list[Move]:
        scalar_ops, parameters, blocks = self._steps(dst.dtype, dst.shape)
        conversion = Conversion(src.dtype, dst.dtype, self.formula, scalar_ops)
        return [
            move._replace(conversion=conversion)
            for move in block_moves(dst, self._rearranged(src), parameters, blocks)
        ]

    def eager(self, xp: Namespace, x: Any, dtype: Any, out: Any) -> Any:
        if dtype is None:
            dtype = xp.dtype(self.default_dtype) if out is None else out.dtype
        if isinstance(x, (list, tuple)):
            return self._eager_on_list(xp, x, dtype, out)
        return self._calculate(xp, self._rearranged_array(xp, x), self.chain, dtype, out)

    def _eager_on_list(self, xp: Namespace, arrays: Sequence[Any], dtype: Any, out: Any) -> Any:
        if xp.prefers_apart(arrays) and self._keeps_first_axis((len(arrays), *arrays[0].shape)):
            parts = [self._rearranged_array(xp, item[None]) for item in arrays]
            shape = (len(parts), *parts[0].shape[1:])
            blocks = self._block_extents(shape)  # A list has none, but this checks `axis`.
            chain = self._spread_chain(xp, self.chain, parts[0], shape, blocks, None)
            return xp.calculate_apart(parts, chain, dtype, out)
        is_mixed = any(item.dtype != arrays[0].dtype for item in arrays)
        x = xp.stack(arrays, 0, xp.dtype("float32") if is_mixed else None, None)
        return self._calculate(xp, self._rearranged_array(xp, x), self.chain, dtype, out)

    def _keeps_first_axis(self, shape: Shape) -> bool:
        return self.permutation(shape)[0] == 0 and 0 not in resolve_axes(self.flip, len(shape))

    def _rearranged_array(self, xp: Namespace, x: Any) -> Any:
        if self.flip:
            x = xp.reverse(x, resolve_axes(self.flip, x.ndim, "flip"))
        return x if self.axes is None else xp.permute(x, self.permutation(x.shape))

    def _spread_chain(
        self,
        xp: Namespace,
        chain: Sequence[Arithmetic],
        like: Any,
        shape: Shape,
        blocks: Shape | None,
        split: Split | None,
    ) -> list[Arithmetic]:
        """With parameters that broadcast to the result, or to its `split` into blocks."""
        spread = []
        for step in chain:
            operation, name, value = step
            if name:
                value = xp.parameter(value, like)
                if getattr(value, "ndim", 0):
                    value = value.reshape(
                        self._spread_shape(name, tuple(value.shape), shape, blocks)
                    )
                    if split:
                        value = value.reshape(split.parameter_shape(value.shape))
                    elif blocks:
                        value = per_element(xp, value, blocks, shape)
                step = Arithmetic(operation, name, value)
            spread.append(step)
        return spread

    def _calculate(
        self, xp: Namespace, x: Any, chain: Sequence[Arithmetic], dtype: Any, out: Any
    ) -> Any:
        shape = tuple(x.shape)
        blocks = self._block_extents(shape)
        split = in_blocks(shape, blocks) if blocks else None
        spread = self._spread_chain(xp, chain, x, shape, blocks, split)
        quantizes = self._saturates()
        if not split:
            return xp.calculate(x, spread, quantizes, dtype, out)
        if out is None:
            y = xp.calculate(x.reshape(split.shape), spread, quantizes, dtype, None)
            return xp.as_shape(y, shape)
        if tuple(out.shape) != shape:
            raise DeclinedError
        xp.calculate(x.reshape(split.shape), spread, quantizes, dtype, out.reshape(split.shape))
        return out

    def _saturates(self) -> bool:
        return self.formula is Formula.QUANTIZE

    def adjoint(self, xp: Namespace, call: Call, gradient: Any, shape: Shape) -> Any:
        factors = [step for step in self.chain if step.operation in ("divide", "multiply")]
        gradient = self._calculate(xp, gradient, factors[::-1], xp.dtype("float32"), None)
        if self.axes is not None:
            gradient = call(Transpose, (inverse(self.permutation(shape)),), gradient)
        return call(Flip, (self.flip,), gradient) if self.flip else gradient


def _as_flip(flip: Any) -> Shape:
    """True and False would otherwise count as axes 1 and 0."""
    if flip is None or flip is False or flip is np.False_:
        return ()
    entries = flip if isinstance(flip, (list, tuple)) else [flip]
    if any(type(entry) is bool or "bool" in str(getattr(entry, "dtype", "")) for entry in entries):
        raise mismatch("flip", shown(flip), "the axes to reverse, such as flip=-1, or None")
    return as_axes(flip, "flip")
