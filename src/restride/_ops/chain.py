"""Several operations as one, which is planned as a whole and so needs no array between them."""

from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import Any

from restride._ir.move import Move, Program, Unravel
from restride._ir.value import VIRTUAL, Value, program_for
from restride._ir.view import DType, Shape, View, array_count

from .namespace import Namespace
from .operation import Operation, Takes


class Link:
    """One operation of a chain, with the links that give its inputs. Without one, it is an array.

    The chain's arrays and parameters are listed link by link, each link after its inputs. A link
    holds no shape, so it serves arrays of any size.
    """

    def __init__(
        self,
        dtype: DType,
        op: Operation | None = None,  # Its parameters are `...`.
        inputs: Sequence["Link"] = (),
        order: Shape | None = None,  # For an operation on a list: the input at each place in it.
        step: str = "",
    ) -> None:
        self.dtype, self.op, self.inputs, self.order, self.step = dtype, op, inputs, order, step
        self.count = len(op.parameters()) if op else 0
        self.depth: int = max([link.depth + 1 for link in inputs], default=0)
        self.size: int = sum([link.size for link in inputs]) + (op is not None)
        self.converts = bool(op and op.default_dtype) or any(x.dtype != dtype for x in inputs)

    def operations(self) -> Iterator[Operation]:
        for link in self.inputs:
            if link.op:
                yield from link.operations()
        if self.op:
            yield self.op

    def key(self, with_numbers: bool) -> Hashable:
        if self.op is None:
            return self.dtype
        own = self.op.key() if with_numbers else self.op.without_numbers()
        return own, self.dtype, self.order, *[link.key(with_numbers) for link in self.inputs]

    def with_numbers(self, numbers: Iterator[int]) -> "Link":
        if self.op is None:
            return self
        inputs = [link.with_numbers(numbers) for link in self.inputs]
        own = tuple(islice(numbers, len(self.op.numbers())))
        op = self.op.with_numbers(own) if own else self.op
        return Link(self.dtype, op, inputs, self.order, self.step)

    def bound(self, values: Iterator[Any]) -> Operation:
        assert self.op is not None
        return self.op.with_parameters(list(islice(values, self.count))) if self.count else self.op

    def by_line(
        self, xp: Namespace, arrays: Iterator[Any], values: Iterator[Any], out: Any, is_last: bool
    ) -> Any:
        if self.op is None:
            return next(arrays)
        inputs = [link.by_line(xp, arrays, values, None, False) for link in self.inputs]
        x = inputs[0] if self.order is None else [inputs[at] for at in self.order]
        op = self.bound(values)
        if self.converts or is_last:
            return op.eager(xp, x, xp.dtype(self.dtype) if self.converts else None, out)
        return op.viewed(xp, x)


class Chain(Operation):
    """An instance is given to `call` in the place of a class, and takes no arguments."""

    name = "compute"
    takes = Takes.EITHER
    default_dtype = "float32"  # It may calculate, though its dtype is always given.
    has_index_array = True  # Every array among its parameters is read where it lies.
    is_replayable: bool  # type: ignore[misc]
    values: Sequence[Any] = ()

    def __init__(self, last: Link) -> None:
        self.last, self._operations = last, list(last.operations())
        self.is_replayable = all(op.is_replayable for op in self._operations)
        self.line_rate = max([op.line_rate for op in self._operations])
        self.in_fortran_order = self._operations[-1].in_fortran_order
        named = [(op, name) for op in self._operations for name in op.parameters()]
        self._dtypes = {
            f"{name} {at}": op.parameter_dtype(name) for at, (op, name) in enumerate(named)
        }

    def __call__(self) -> "Chain":
        return self

    @cached_property
    def _key(self) -> Hashable:
        return Chain, self.last.key(True)

    def key(self) -> Hashable:
        return self._key, *self.values

    def numbers(self) -> Shape:
        return tuple([number for op in self._operations for number in op.numbers()])

    def with_numbers(self, numbers: Shape) -> "Chain":
        return Chain(self.last.with_numbers(iter(numbers))).bind(self.values)

    def without_numbers(self) -> Hashable:
        return Chain, self.last.key(False)

    def bind(self, values: Sequence[Any]) -> "Chain":
        bound = object.__new__(Chain)
        vars(bound).update(vars(self), values=values)
        return bound

    with_parameters = bind

    def parameters(self) -> dict[str, Any]:
        return dict(zip(self._dtypes, self.values, strict=False))

    def parameter_dtype(self, name: str) -> DType:
        return self._dtypes[name]

    def weigh(self, nbytes: int, x: Any, parameters: Sequence[Any]) -> int:
        """Each operation and each parameter costs the library's line about one pass."""
        passes = len(self._operations) + len(parameters)
        return self._operations[0].weigh(nbytes, x, parameters[:1]) * passes

    def check_dtypes(self, src: DType, dst: DType) -> None:
        """Each step was checked when it was recorded."""

    def result_shape(self, sources: Sequence[View]) -> Shape:
        return _Lowering(self, sources).value(self.last, None, False).view.shape

    def program(self, sources: Sequence[View], dst: View) -> Program:
        value = _Lowering(self, sources).value(self.last, dst, True)
        return program_for(value, array_count(sources) + len(self.values))

    def moves(self, sources: Sequence[View], dst: View) -> list[Move]:
        raise NotImplementedError("a chain may take several passes")

    def eager(self, xp: Namespace, x: Any, dtype: Any, out: Any) -> Any:
        arrays = iter(x if type(x) is tuple else (x,))
        return self.last.by_line(xp, arrays, iter(self.values), out, is_last=True)


class _Lowering:
    """Hands out a chain's arrays and parameters, link by link."""

    def __init__(self, chain: Chain, sources: Sequence[View]) -> None:
        self._sources, self._values = sources, iter(chain.values)
        self._arrays = self._each_array()

    def _each_array(self) -> Iterator[View]:
        for run in self._sources:
            yield from (run.select(0, at) for at in range(run.shape[0])) if run.is_list else [run]

    def _is_whole_list(self, link: Link) -> bool:
        """Whether a link joins all the arrays as they are, so that like ones can share a move."""
        if link.order is None or link.depth > 1 or not self._sources[0].is_list:
            return False
        return len(link.inputs) == len(link.order) == sum([run.shape[0] for run in self._sources])

    def value(self, link: Link, dst: View | None, with_pieces: bool) -> Value:
        inputs: list[Value] = []

        def virtual(value: Value) -> View:
            inputs.append(value)
            return value.view.in_buffer(VIRTUAL + len(inputs) - 1)

        if self._is_whole_list(link):
            sources = self._sources
        else:
            sources = [
                virtual(self.value(own, None, with_pieces)) if own.op else next(self._arrays)
                for own in link.inputs
            ]
            if link.order is not None:
                sources = [sources[at].listed(1) for at in link.order]
        op = link.bound(self._values)
        dst = dst or View.dense(op.result_shape(sources), link.dtype)
        pieces = op.moves(sources, dst) if with_pieces and dst.nbytes else []
        if not inputs and any(type(piece.read) is Unravel for piece in pieces):
            # Composing finds the strides, if there are any, that a count of elements stands for.
            dense = View.dense(sources[0].shape, sources[0].dtype)
            copy = Value(dense, [Move.between(dense, sources[0])], (), "copy")
            pieces = op.moves([virtual(copy)], dst)
        return Value(dst, pieces, inputs, link.step)
