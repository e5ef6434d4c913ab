"""The two kinds of `Lazy`: one records its steps, and the other takes each at once.

A warm chain spends its time here, so each step is a look-up in `KNOWN` and one new object.
"""

from collections.abc import Callable, Hashable, Sequence
from marshal import dumps
from sys import modules
from typing import Any

import numpy as np
from numpy import ndarray

from restride._arrays.describe import plain, readable
from restride._arrays.libraries import library_of, tracing_compiler
from restride._arrays.numpy.library import NUMPY
from restride._arrays.numpy.memory import address_of
from restride._dispatch.call import call
from restride._dispatch.explain import explain_passes
from restride._dispatch.request import is_plain
from restride._ir.conversion import Conversion, is_generated_dtype
from restride._ir.view import DType, NDArray, Shape, View
from restride._ops.crop import Crop
from restride._ops.operation import KINDS, Arguments, Takes
from restride._ops.reshape import Reshape
from restride._ops.stack import Stack
from restride._ops.tile import Tile
from restride._ops.transpose import Copy
from restride._support.arguments import as_dtype
from restride._support.errors import Naming
from restride._support.lazy_import import lazy_import

from . import fallback
from .arithmetic import FORMS
from .array import Lazy
from .fallback import computed
from .nodes import KNOWN, Node, after_arithmetic, after_view, checked, input_node, remember
from .operands import admitted, is_followed, with_plain_parameters
from .views import named_steps, phantom

# A chain with more steps in a row, or more in all, is computed, and a new one starts from there.
_MAX_DEPTH, _MAX_SIZE = 64, 4096
_COMPILING = "restride._arrays.torch.compiling"
_EINOPS_BACKEND = f"{__package__}.einops_backend"

Settled = tuple[Node, NDArray, tuple[Any, ...], tuple[Any, ...]]


def lazy(x: Any) -> Lazy:
    """Records what is done to `x`, and then does it all in one pass, with the same bits.

    >>> def prepare(photo):
    ...     x = np.pad(photo[:, :, ::-1], ((1, 0), (0, 0), (0, 0)), constant_values=4)
    ...     return np.ascontiguousarray((x.astype(np.float32) / 2).transpose(2, 0, 1))
    >>> prepare(rs.lazy(np.array([[[1, 2]]], np.uint8))).tolist()
    [[[2.0], [1.0]], [[2.0], [0.5]]]
    """
    if "torch._dynamo" in modules and tracing_compiler():
        return x if isinstance(x, Lazy) else Stepwise(x)
    if modules.get("einops"):
        lazy_import(_EINOPS_BACKEND)
    if type(x) is not ndarray:
        if isinstance(x, Lazy):
            return x
        library = library_of(x)
        with Naming("lazy"):
            x = plain(x, "x")
            if library is not NUMPY:
                if not library.has_chains or library.is_followed((x,)):
                    return Stepwise(x)
                if library.needs_gradient((x,)) or not _is_recordable(as_dtype(x.dtype)):
                    return Stepwise(x)
                x, whole = library.detached(x), phantom(tuple(x.shape))
                array_type: type = type(x)
                fallback.add_attributes(Lazy, array_type)
                node = input_node(library, library.device_of(x), x.dtype, whole.ndim)
                return Recorded(whole, whole, node, (x,), ())
    return Recorded(x[...], None, None, (), ()) if _is_recordable(x.dtype) else Stepwise(x)


def _is_recordable(dtype: DType) -> bool:
    return not (dtype.hasobject or dtype.names or dtype.metadata) and dtype.itemsize > 0


def _recorded(given: Arguments) -> Any:
    """One of restride's functions, on a `Lazy` or on a list that holds one."""
    kind, arguments, x, out, dtype, parameters = given
    if kind.gives_list or (kind.takes is Takes.ONE and not isinstance(x, Lazy)):
        return call(*given._replace(x=computed(x)))
    if dtype is None and out is not None and kind.default_dtype:
        dtype = getattr(out, "dtype", None)
    if kind.takes is Takes.LIST:
        if isinstance(x, Lazy) and not x.ndim:
            return call(*given._replace(x=x.compute()))
        rows = [x[at] for at in range(len(x))] if isinstance(x, Lazy) else x
        result = joined(kind, arguments, rows, dtype)
    elif isinstance(x, Lazy):
        result = x._then(kind, arguments, dtype, parameters)
    else:  # Inputs of several dtypes are converted as they are stacked.
        is_mixed = len({getattr(item, "dtype", None) for item in x}) > 1
        with Naming(kind.name):
            common = (kind.default_dtype or dtype) if is_mixed else None
            result = joined(Stack, (0,), x, common)._then(kind, arguments, dtype, parameters)
    if out is None:
        return result
    with Naming(kind.name):
        return result.compute(out)


class Stepwise(Lazy):
    """For an array that something follows, such as a tracer, autograd or Dask."""

    __slots__ = ()
    _from, _record = staticmethod(lazy), staticmethod(_recorded)

    def __init__(self, array: Any) -> None:
        self._array = array

    @property
    def shape(self) -> Shape:
        return tuple(self._array.shape)

    @property
    def dtype(self) -> Any:
        return self._array.dtype

    def __getattr__(self, name: str) -> Any:
        return fallback.attribute(self, name)

    def compute(self, out: Any = None) -> Any:
        return call(Copy, ("C",), self._array, out, None, ())

    def explain(self) -> str:
        return "Each step has been a pass of its own, so that the array's library could see it."

    def _first_input(self) -> Any:
        return self._array

    def _viewed(self, function: Callable[..., Any], *arguments: Any) -> Lazy:
        x, shape = self._array, tuple([int(extent) for extent in self._array.shape])
        if compiler := tracing_compiler():
            steps = compiler.constant(named_steps, shape, function, *arguments)
        else:
            steps = named_steps(shape, function, *arguments)
        for name, own in steps:
            x = x[Crop(*own).index()] if name == "Crop" else _stepped(KINDS[name], own, x, None, ())
        return Stepwise(x)

    def _then(self, kind: Any, arguments: Any, dtype: Any = None, parameters: Any = ()) -> Lazy:
        return Stepwise(_stepped(kind, arguments, self._array, dtype, parameters))

    def _cast(self, dtype: Any) -> Lazy:
        if type(self._array) is ndarray:
            return lazy(self._array.astype(dtype))
        return self._then(Copy, ("C",), dtype)

    def _calculated(self, form: str, *operands: Any) -> Any:
        given = [own.compute() if isinstance(own, Lazy) else own for own in operands]
        return lazy(FORMS[form].function(self._array, *given))


def _stepped(kind: Any, arguments: Any, x: Any, dtype: Any, parameters: Any) -> Any:
    if kind in (Reshape, Tile) and dtype is None and hasattr(x, "__dask_graph__"):
        (own,) = arguments  # restride leaves these two to Dask, which knows its chunks.
        return x.reshape(own) if kind is Reshape else np.tile(x, own)
    return call(kind, arguments, x, None, dtype, parameters)


class Recorded(Lazy):
    """`_array` is a view of `_whole`, the phantom of what `_node` gives.

    Until its first other step, a NumPy array is simply viewed, and has no node. So new offsets are
    only new addresses.
    """

    __slots__ = ("_inputs", "_node", "_values", "_whole")
    _from, _record = staticmethod(lazy), staticmethod(_recorded)

    def __init__(self, array: NDArray, whole: Any, node: Any, inputs: Any, values: Any) -> None:
        self._array, self._whole, self._node = array, whole, node
        self._inputs, self._values = inputs, values

    @property
    def dtype(self) -> Any:
        return (self._node or self._array).dtype

    def compute(self, out: Any = None) -> Any:
        if "torch._dynamo" in modules:  # torch.compile cannot read steps recorded outside it.
            compiling = modules.get(_COMPILING) or lazy_import(_COMPILING)
            return compiling.outside_graph(_result_of, self, out)
        return call(*self._as_call(out))

    def explain(self) -> str:
        given = Arguments(*self._as_call(None))
        return explain_passes(given, call)

    def _as_call(self, out: Any) -> tuple[Any, ...]:
        node, _, inputs, values = self._settled()
        if node.link.op is None:
            return Copy, ("C",), inputs[0], out, None, ()
        return node.chain, (), inputs if len(inputs) > 1 else inputs[0], out, node.dtype, values

    def _first_input(self) -> Any:
        return self._inputs[0] if self._node else self._array

    def _viewed(self, function: Callable[..., Any], *arguments: Any) -> Lazy:
        view = function(self._array, *arguments)
        return Recorded(view, self._whole, self._node, self._inputs, self._values)

    def _is_dense_input(self) -> bool:
        return self._node is None and self._array.flags.c_contiguous

    def _settled(self) -> Settled:
        """The node, the phantom, the inputs and the parameters, once the view has become steps."""
        view, whole, node = self._array, self._whole, self._node
        if view is whole:
            return node, whole, self._inputs, self._values
        if node is None:
            return input_node(NUMPY, "cpu", view.dtype, view.ndim), phantom(view.shape), (view,), ()
        key = node, whole.shape, view.shape, view.strides, address_of(view)
        index, node = KNOWN.get(key) or remember(key, after_view(node, whole, view))
        inputs = (self._inputs[0][index],) if index else self._inputs
        return node, phantom(view.shape), inputs, self._values

    def _extensible(self) -> Settled:
        if self._array is self._whole and self._node.link.depth < _MAX_DEPTH:
            return self._node, self._whole, self._inputs, self._values
        settled = self._settled()
        return settled if settled[0].link.depth < _MAX_DEPTH else _restarted(self)._settled()

    def _then(self, kind: Any, arguments: Any, dtype: Any = None, parameters: Any = ()) -> Lazy:
        node, whole, inputs, values = self._extensible()
        op, layouts = None, None
        if parameters:
            if node.library is not NUMPY and is_followed(parameters, node.library):
                return Stepwise(self.compute())._then(kind, arguments, dtype, parameters)
            with Naming(kind.name):
                op = with_plain_parameters(kind(*arguments), parameters, node, whole.shape)
            own = op.parameters()
            layouts = (
                *own,
                *[(getattr(p, "shape", ()), getattr(p, "dtype", 0)) for p in own.values()],
            )
            values += tuple(own.values())
        try:
            key: Any = node, kind, dumps(arguments, 2), dtype, layouts, whole.shape
            found = KNOWN.get(key)
        except (TypeError, ValueError):
            key = found = None
        if found is None:
            with Naming(kind.name):
                op = op or kind(*arguments)
                shape, result = checked(op, View(whole.shape, (), node.link.dtype), node, dtype)
                bare = op.with_parameters([...] * len(op.parameters()))
                found = node.then(bare, result, whole.ndim), phantom(shape)
            if key and is_plain(arguments):
                remember(key, found)
        node, whole = found
        if parameters and op:
            with Naming(kind.name):
                op.check_values(node.link.dtype.type.__name__, readable)
        return Recorded(whole, whole, node, inputs, values)

    def _cast(self, dtype: Any) -> Lazy:
        node, whole, inputs, values = self._extensible()
        try:
            later = KNOWN[node, dtype, type(dtype)]
        except (KeyError, TypeError):
            if node.library is NUMPY and not _is_generated_spelling(dtype):
                return lazy(self.compute().astype(dtype))
            with Naming("astype"):
                src, dst = node.link.dtype, as_dtype(node.library.dtype(dtype))
            if not (is_generated_dtype(src) and is_generated_dtype(dst)):
                x = self.compute()
                return lazy(x.astype(dtype) if hasattr(x, "astype") else x.to(dtype))
            later = node if src == dst else node.calculating(Conversion(src, dst), "astype")
            remember((node, dtype, type(dtype)), later)
        return Recorded(whole, whole, later, inputs, values)

    def _calculated(self, form: str, *operands: Any) -> Any:
        node, whole, inputs, values = self._extensible()
        key: tuple[Any, ...] = node, form
        given: tuple[Any, ...] = ()
        for operand in operands:
            mark: Hashable = float
            if type(operand) is not float:
                operand, mark = admitted(operand, node, whole.shape)
            if mark is None:
                return self._calculated_by_library(form, computed(operands), node)
            key, given = (*key, mark), (*given, operand)
        later, used = KNOWN.get(key) or remember(key, after_arithmetic(node, whole, form, given))
        if later is None:
            return lazy(FORMS[form].function(self.compute(), *given))
        if len(used) < len(given):
            given = tuple([given[at] for at in used])
        return Recorded(whole, whole, later, inputs, values + given)

    def _calculated_by_library(self, form: str, operands: Sequence[Any], node: Node) -> Any:
        """A program must not find another type of result when gradients or tracing are on."""
        result = FORMS[form].function(self.compute(), *operands)
        return lazy(result) if is_followed(operands, node.library) else result


def _result_of(chain: Recorded, out: Any) -> Any:
    return call(*chain._as_call(out))


def _restarted(chain: Lazy) -> Recorded:
    again = lazy(chain.compute())
    assert type(again) is Recorded
    return again


def _is_generated_spelling(dtype: Any) -> bool:
    try:
        return is_generated_dtype(as_dtype(dtype))
    except ValueError:
        return False


def joined(kind: Any, arguments: tuple[Any, ...], items: Sequence[Any], dtype: Any) -> Lazy:
    """An operation on a list. A chain that the list holds several times is recorded once."""
    places: dict[int, int] = {}
    order: list[int] = []
    parts: list[Settled] = []
    for item in items:
        own = item if type(item) is Recorded else None if type(item) is list else lazy(item)
        if type(own) is not Recorded:
            return lazy(call(kind, arguments, computed(list(items)), None, dtype, ()))
        if own._node is None or places.setdefault(id(item), len(parts)) == len(parts):
            order.append(len(parts))
            parts.append(own._extensible())
        else:
            order.append(places[id(item)])
    nodes, wholes, inputs, values = zip(*parts, strict=True) if parts else [()] * 4
    shapes = tuple([whole.shape for whole in wholes])
    try:
        key: Any = nodes, tuple(order), kind, dumps(arguments, 2), dtype
        node, whole = KNOWN.get(key), KNOWN.get((key, shapes))
    except (TypeError, ValueError):
        key = node = whole = None
    if node is None or whole is None:
        is_alike = len({(own.library, own.device) for own in nodes}) == 1
        if not is_alike or sum([own.link.size for own in nodes]) > _MAX_SIZE:
            return lazy(call(kind, arguments, computed(list(items)), None, dtype, ()))
        with Naming(kind.name):
            op, views = (
                kind(*arguments),
                [View(shapes[at], (), nodes[at].link.dtype) for at in order],
            )
            shape, result = checked(op, views, nodes[0], dtype)
        node, whole = node or Node.joining(nodes, tuple(order), op, result), phantom(shape)
        if key and is_plain(arguments):
            remember(key, node, len(order))
            remember((key, shapes), whole, len(order))
    return Recorded(whole, whole, node, _flat(inputs), _flat(values))


def _flat(groups: Sequence[tuple[Any, ...]]) -> tuple[Any, ...]:
    return tuple([item for group in groups for item in group])
