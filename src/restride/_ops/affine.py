"""Normalize, quantize and dequantize: a flip and a transpose, with arithmetic on the way."""

from collections.abc import Iterator, Sequence
from itertools import product
from math import prod
from typing import NamedTuple, SupportsIndex

from restride._ir.arguments import Integers, as_integer, as_integers, resolve_axes, resolve_axis
from restride._ir.conversion import Conversion, Formula, ScalarOp, require_real
from restride._ir.move import Move
from restride._ir.view import BUFFER, DType, Shape, View, array_count
from restride._support.errors import mismatch
from restride._support.integers import ceil_div

from .transpose import Transpose


class Term(NamedTuple):
    """One step, with its argument's name and layout if it has one."""

    operation: str
    name: str = ""
    view: View | None = None


class Affine(Transpose):
    def __init__(
        self,
        formula: Formula,
        terms: tuple[Term, ...],
        flip: Integers | None,
        axes: Integers | None,
        axis: SupportsIndex | None,
        block_size: Integers | None = None,
    ) -> None:
        super().__init__(axes)
        self.formula, self.terms = formula, terms
        self.flip = () if flip is None else as_integers(flip, "flip")
        self.axis = None if axis is None else as_integer(axis, "axis")
        self.blocks = None if block_size is None else as_integers(block_size, "block_size", 1)

    def permutation(self, shape: Shape) -> Shape:
        return tuple(range(len(shape))) if self.axes is None else super().permutation(shape)

    def check_dtypes(self, src: DType, dst: DType) -> None:
        require_real(src, "the dtype of x")
        require_real(dst, "dtype")
        is_float8 = dst.name.startswith("float8")
        if self.formula is Formula.QUANTIZE and dst.kind not in "iu" and not is_float8:
            raise mismatch("dtype", dst, "an integer or a float8")
        for _, name, view in self.terms:
            if view:
                require_real(view.dtype, f"the dtype of {name}")

    def _block_extents(self, shape: Shape) -> Shape:
        if self.blocks is None or len(self.blocks) == len(shape):
            return self.blocks or (1,) * len(shape)
        if len(self.blocks) != 1 or self.axis is None:
            raise mismatch(
                "block_size", self.blocks, f"one with an axis, or one for each of {shape}"
            )
        axis = self.axis % len(shape)
        return tuple(self.blocks[0] if at == axis else 1 for at in range(len(shape)))

    def infer(self, shape: Shape) -> Shape:
        resolve_axes(self.flip, len(shape), "flip")
        result = super().infer(shape)
        if self.axis is not None and (result or self.axis != -1 or self.blocks):
            resolve_axis(self.axis, len(result))
        blocks = self._block_extents(result)
        if self.blocks is not None:
            expected = tuple(ceil_div(n, block) for n, block in zip(result, blocks, strict=True))
        else:
            expected = () if self.axis is None or not result else (result[self.axis],)
        for _, name, view in self.terms:
            if view and view.shape not in ((), (1,), expected):
                wanted = (
                    f"{expected}, or one number" if expected else "one number, as no axis is given"
                )
                raise mismatch(f"the shape of {name}", view.shape, wanted)
        return result

    def moves(self, sources: Sequence[View], dst: View) -> list[Move]:
        # The parameters' slots follow the inputs', and are the last columns' origins.
        first = array_count(sources)
        moves = super().moves(sources, dst)
        return [
            move._replace(
                origin=(*move.origin[:2], *(at + first * BUFFER for at in move.origin[2:]))
            )
            for move in moves
        ]

    def lower(self, src: View, dst: View) -> list[Move]:
        src = src.flip(resolve_axes(self.flip, len(src.shape))).permute(self.permutation(src.shape))
        given = [term.view for term in self.terms if term.view]
        parameters = [
            self._spread(view, len(dst.shape)).in_buffer(at) for at, view in enumerate(given)
        ]
        steps = tuple(ScalarOp(op, view.dtype if view else None) for op, _, view in self.terms)
        conversion = Conversion(src.dtype, dst.dtype, self.formula, steps)
        blocks = self._block_extents(dst.shape)
        return [
            _block_move(dst, src, parameters, parts)._replace(conversion=conversion)
            for parts in product(*map(_parts, dst.shape, blocks))
        ]

    def _spread(self, view: View, rank: int) -> View:
        """A parameter with one stride for each axis of the result."""
        strides = [0] * rank
        if prod(view.shape) > 1:
            if self.blocks is not None:
                return view
            strides[self.axis or 0] = view.strides[0]
        return View((1,) * rank, tuple(strides), view.dtype)


class _Part(NamedTuple):
    first_block: int
    start: int
    blocks: int
    length: int


def _parts(extent: int, block: int) -> Iterator[_Part]:
    """An axis as whole blocks, and a last one that is cut short."""
    whole, rest = divmod(extent, block)
    if whole:
        yield _Part(0, 0, whole, block)
    if rest:
        yield _Part(whole, whole * block, 1, rest)


def _block_move(dst: View, src: View, parameters: list[View], parts: tuple[_Part, ...]) -> Move:
    for axis, (first_block, start, blocks, length) in reversed(list(enumerate(parts))):
        dst, src = (
            v.narrow(axis, start, blocks * length).split(axis, (blocks, length)) for v in (dst, src)
        )
        parameters = [
            view.replace_axis(
                axis, (blocks, length), (view.strides[axis], 0), first_block * view.strides[axis]
            )
            for view in parameters
        ]
    return Move.between(dst, src, *parameters)
