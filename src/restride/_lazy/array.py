"""What a `Lazy` offers: NumPy's and PyTorch's ways to write steps, over a few primitives."""

import operator
from abc import abstractmethod
from collections.abc import Callable, Iterator
from math import prod
from typing import Any, NoReturn

import numpy as np

from restride._arrays.libraries import library_of, tracing_compiler
from restride._ir.view import NDArray, Shape
from restride._ops.operation import Deferred
from restride._ops.reshape import Reshape
from restride._support.errors import ValidationError
from restride._support.lazy_import import lazy_import

from . import fallback
from .indexing import BASIC_INDICES, BASIC_NUMBERS, indexed, sliced

_STEMS = {"add": "add", "sub": "sub", "mul": "mul", "div": "truediv"}
# For PyTorch's name of an operator: the method of a chain that is its first or its second argument.
_TORCH_OPERATORS = {name: (f"__{own}__", f"__r{own}__") for name, own in _STEMS.items()}
_TORCH_OPERATORS |= {f"__r{name}__": own[::-1] for name, own in _TORCH_OPERATORS.items()}


class _Size(int):
    """A number, as NumPy's `size` is, that can also be called as PyTorch's can."""

    shape: Shape

    def __call__(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]


def _operators(form: str, in_place: Callable[[Any, Any], Any]) -> tuple[Any, Any, Any]:
    reflected = f"reflected {form}"

    def forward(self: "Lazy", other: Any) -> Any:
        if type(other) is not float and isinstance(other, Lazy) and other.size > self.size:
            return other._calculated(reflected, self)
        return self._calculated(form, other)

    def backward(self: "Lazy", other: Any) -> Any:
        if form == "divide" and self._is_tensor() and isinstance(other, (int, float)):
            return self._calculated(reflected, 1) * other  # That is how PyTorch rounds.
        return self._calculated(reflected, other)

    def augmented(self: "Lazy", other: Any) -> Any:
        """As in the library, the result keeps the dtype. But it is a new chain."""
        result = self._calculated(form, other)
        if not isinstance(result, Lazy):
            return in_place(self.compute(), other)
        if result.dtype == self.dtype or not hasattr(self._first_input(), "__iadd__"):
            return result
        sample = library_of(self._first_input()).sample
        in_place(sample(self.dtype, 1), sample(result.dtype, 1))  # It raises if it would lose much.
        return result._cast(self.dtype)

    return forward, backward, augmented


def _one_or_many(arguments: tuple[Any, ...]) -> Any:
    """`f(2, 3)` and `f((2, 3))` mean the same."""
    return arguments[0] if len(arguments) == 1 else arguments


def _in_order(given: tuple[Any, ...], named: dict[str, Any], *names: str) -> tuple[Any, ...]:
    """The arguments, and then those that were given by one of these names."""
    if not named:
        return given
    if unknown := [name for name in named if name not in names]:
        raise TypeError(f"got an unexpected keyword argument {unknown[0]!r}")
    return (*given, *[named[name] for name in names if name in named])


def _ties_with_an_array(*bounds: Any) -> bool:
    """Whether one bound has axes, and one holds a zero."""
    arrays = [bound for bound in bounds if type(bound) not in (int, float)]
    return any(map(np.ndim, arrays)) and not all(map(np.all, bounds))


def _transposed(x: NDArray, axes: Any) -> NDArray:
    return x.transpose(axes)


def _flipped(x: NDArray, axes: Any) -> NDArray:
    return np.flip(x, axes) if x.ndim else x


def _swapped(x: NDArray, first: Any, second: Any) -> NDArray:
    return x.swapaxes(first, second)


def _squeezed(x: NDArray, axes: Any) -> NDArray:
    return x.squeeze(axes)


def _expanded(x: NDArray, axis: Any) -> NDArray:
    return np.expand_dims(x, axis)


class Lazy(Deferred):
    """An array whose steps have been recorded and not yet done. `rs.lazy` makes one.

    Any function or method that is not a step computes it first, and gives the library's own result.

    >>> x = rs.lazy(np.arange(6).reshape(2, 3)).T[::-1] * 2
    >>> x.shape, x.compute().tolist()
    ((3, 2), [[4, 10], [2, 8], [0, 6]])
    """

    __slots__ = ("_array",)
    _array: Any

    # The primitives

    @property
    @abstractmethod
    def dtype(self) -> Any: ...

    @abstractmethod
    def compute(self, out: Any = None) -> Any:
        """A dense array of the input's library, on its device. The inputs are read now."""

    @abstractmethod
    def explain(self) -> str:
        """How many passes `compute` takes, which step ends each, and which route they take."""

    @abstractmethod
    def _first_input(self) -> Any: ...

    @staticmethod
    @abstractmethod
    def _from(x: Any) -> "Lazy": ...

    @abstractmethod
    def _viewed(self, function: Callable[..., Any], *arguments: Any) -> "Lazy":
        """`function` gives a view of a NumPy array, and never a scalar."""

    @abstractmethod
    def _then(self, kind: Any, arguments: Any, dtype: Any = None, parameters: Any = ()) -> "Lazy":
        """One of restride's operations, with the arguments of `call`."""

    @abstractmethod
    def _cast(self, dtype: Any) -> "Lazy": ...

    @abstractmethod
    def _calculated(self, form: str, *operands: Any) -> Any:
        """One of `FORMS`. An operand that no step takes gives the library's own result."""

    def _is_dense_input(self) -> bool:
        return False

    def _is_tensor(self) -> bool:
        return not isinstance(self.dtype, np.dtype)

    # What is known without computing

    @property
    def shape(self) -> Shape:
        return self._array.shape  # type: ignore[no-any-return]

    @property
    def ndim(self) -> int:
        return self._array.ndim  # type: ignore[no-any-return]

    @property
    def size(self) -> int:
        if not self._is_tensor():
            return prod(self.shape)
        size = _Size(prod(self.shape))
        size.shape = self.shape
        return size

    @property
    def device(self) -> Any:
        return self._first_input().device

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize  # type: ignore[no-any-return]

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.itemsize

    def dim(self) -> int:
        return self.ndim

    def numel(self) -> int:
        return prod(self.shape)

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __repr__(self) -> str:
        return f"Lazy(shape={self.shape}, dtype={self.dtype})"

    # Views

    def __getitem__(self, index: Any) -> Any:
        entries = index if type(index) is tuple else (index,)
        if BASIC_INDICES.issuperset(map(type, entries)):
            return self._viewed(sliced, entries)
        if type(index) is list and self._is_tensor() and set(map(type, index)) - BASIC_NUMBERS:
            return self._from(self.compute()[index])  # PyTorch may read such a list as a tuple.
        return indexed(self, entries)

    def transpose(self, *axes: Any, **named: Any) -> "Lazy":
        """Two numbers swap two axes of a tensor, as in PyTorch."""
        if named:
            axes = _in_order(axes, named, "dim0", "dim1")
        if len(axes) == 2 and self._is_tensor():
            return self._viewed(_swapped, *axes)
        return self._viewed(_transposed, _one_or_many(axes) if axes else None)

    def permute(self, *axes: Any, dims: Any = None) -> "Lazy":
        return self._viewed(_transposed, _one_or_many(axes) if dims is None else dims)

    @property
    def T(self) -> "Lazy":
        return self._viewed(_transposed, None)

    @property
    def mT(self) -> "Lazy":
        return self._viewed(_swapped, -1, -2)

    def swapaxes(self, *axes: Any, **named: Any) -> "Lazy":
        """PyTorch names the axes from 0, and NumPy from 1."""
        return self._viewed(_swapped, *_in_order(axes, named, "axis0", "axis1", "axis2"))

    def squeeze(self, *given: Any, **named: Any) -> "Lazy":
        axis = _one_or_many(_in_order(given, named, "axis", "dim") or (None,))
        if axis is not None and self._is_tensor():  # PyTorch leaves an axis that is longer.
            axes = axis if isinstance(axis, (tuple, list)) else (axis,)
            axis = tuple([at for at in axes if self.ndim and self.shape[at] == 1])
        return self._viewed(_squeezed, axis)

    def unsqueeze(self, *given: Any, **named: Any) -> "Lazy":
        return self._viewed(_expanded, *_in_order(given, named, "axis", "dim"))

    def flip(self, *axes: Any, dims: Any = None) -> "Lazy":
        return self._viewed(_flipped, _one_or_many(axes) if dims is None else dims)

    def reshape(self, *shape: Any, **options: Any) -> Any:
        if shape and options in ({}, {"order": "C"}):
            if self._is_dense_input():
                return self._viewed(np.ndarray.reshape, _one_or_many(shape))
            try:
                return self._then(Reshape, (_one_or_many(shape),))
            except ValidationError:
                if np.min(_one_or_many(shape), initial=0) > -2:  # NumPy takes -2 for -1.
                    raise
        return self.compute().reshape(*shape, **options)

    def copy(self, order: Any = "C") -> Any:
        return self if order in ("C", "K") else self.compute().copy(order)

    def contiguous(self, **options: Any) -> Any:
        return self.compute().contiguous(**options) if options else self

    # Casts and arithmetic

    def astype(self, dtype: Any, *arguments: Any, copy: bool = True, **options: Any) -> Any:
        if arguments or options not in ({}, {"order": "C"}, {"order": "K"}):
            return self.compute().astype(dtype, *arguments, **options)
        return self._cast(dtype)

    def to(self, *arguments: Any, **options: Any) -> Any:
        given = [*arguments, *options.values()]
        if len(given) == 1 and type(given[0]).__name__ == "dtype":
            return self._cast(given[0])
        return self.compute().to(*fallback.computed(arguments), **options)

    def float(self, **options: Any) -> Any:
        return self.compute().float(**options) if options else self._cast("float32")

    def half(self, **options: Any) -> Any:
        return self.compute().half(**options) if options else self._cast("float16")

    def clip(self, min: Any = None, max: Any = None, *arguments: Any, **options: Any) -> Any:
        if arguments or any(value is not None for value in options.values()) or min is max is None:
            return fallback.method(self, "clip")(min, max, *arguments, **options)
        if min is None:
            return self._calculated("clip above", max)
        if max is None:
            return self._calculated("clip below", min)
        # With such bounds, the zero that NumPy keeps at a tie depends on the strides of its loop.
        if type(self._first_input()) is np.ndarray and _ties_with_an_array(min, max):
            return self._from(fallback.method(self, "clip")(min, max))
        return self._calculated("clip", min, max)

    clamp = clip

    def round(self, decimals: Any = 0, *arguments: Any, **options: Any) -> Any:
        if decimals or arguments or options:
            if arguments:
                return fallback.method(self, "round")(decimals, *arguments, **options)
            return fallback.method(self, "round")(decimals=decimals, **options)
        return self._calculated("round")

    def __neg__(self) -> Any:
        return self._calculated("negative")

    __add__, __radd__, __iadd__ = _operators("add", operator.iadd)
    __sub__, __rsub__, __isub__ = _operators("subtract", operator.isub)
    __mul__, __rmul__, __imul__ = _operators("multiply", operator.imul)
    __truediv__, __rtruediv__, __itruediv__ = _operators("divide", operator.itruediv)

    # The libraries' functions

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray:
        if copy is False:
            raise ValueError("a Lazy has no memory to share, so it must be copied")
        is_cast = dtype is not None and not self._is_tensor()
        return np.asarray((self._cast(dtype) if is_cast else self).compute(), dtype)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        return lazy_import(f"{__package__}.functions").function(function, arguments, options)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        return lazy_import(f"{__package__}.functions").ufunc(ufunc, method, inputs, options)

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        """`tensor - chain` arrives as a tensor's method, or as a function in torch.compile."""
        names = _TORCH_OPERATORS.get(getattr(function, "__name__", ""))
        is_operator = names and (tracing_compiler() or hasattr(function, "__objclass__"))
        if not names or not is_operator or len(args) != 2 or kwargs:
            return fallback.called(function, args, kwargs or {})
        at = 0 if isinstance(args[0], Lazy) else 1
        return getattr(args[at], names[at])(args[1 - at])

    # Everything else computes first. `fallback` adds the other operators and attributes.

    def __setitem__(self, index: Any, value: Any) -> NoReturn:
        fallback.refuse_writing()

    def __iter__(self) -> Iterator[Any]:
        yield from self.compute()

    def __reduce__(self) -> Any:
        return self._from, (self.compute(),)

    __hash__ = None  # type: ignore[assignment]


fallback.add_other_operators(Lazy)
fallback.add_attributes(Lazy, np.ndarray)
