"""Reads a function's arguments as plain arrays, and describes them as `Arrays`."""

from collections.abc import Iterator, MappingView, Sequence, Set
from itertools import groupby
from numbers import Number
from operator import attrgetter
from typing import Any

import numpy as np

from restride._ir.conversion import require_real
from restride._ir.evaluate import as_numbers, converted
from restride._ir.operands import Arrays
from restride._ir.overlap import as_numpy
from restride._ir.view import BUFFER, DType, NDArray, View
from restride._ops.indices import require_index_dtype
from restride._ops.operation import INDICES, Arguments, Deferred, Operation, Takes
from restride._ops.stack import Stack
from restride._support.errors import NotAnArrayError, mismatch
from restride._support.narrow_types import raw_dtype
from restride._support.quiet import quietly

from .libraries import library_of
from .library import Library
from .numpy.library import NUMPY
from .numpy.memory import address_of

# Up to this size, a parameter on the host is cast first, so that one kernel serves all.
_SMALL_PARAMETER_BYTES = 64 << 10
_layout_of = attrgetter("shape", "strides", "dtype")


def plain(value: Any, name: str, is_output: bool = False) -> Any:
    value = computed(value, name, is_output)
    return library_of(value).plain(value, name, is_output)


def computed(value: Any, name: str, is_output: bool = False) -> Any:
    """The array that a chain stands for. Any other value is left as it is."""
    if Deferred not in type(value).__mro__:
        return value
    if is_output:
        raise mismatch(name, "a Lazy, which cannot be written to", "an array")
    return value.compute()


def plain_inputs(kind: type[Operation], x: Any) -> Any:
    """A function's first argument as one plain array, or as a tuple of them."""
    name = kind.input_name
    if kind.default_dtype and kind.takes is Takes.EITHER and _is_column_of_arrays(x):
        x = list(x)  # An operation that only moves would take it as one array of references.
    if kind.takes is Takes.ONE or (kind.takes is Takes.EITHER and not _holds_arrays(x)):
        return plain(x, name)
    items = as_sequence(x, name)
    if set(map(type, items)) == {np.ndarray}:
        return items
    arrays = tuple([plain(item, f"{name}[{at}]") for at, item in enumerate(items)])
    return _with_typed_empties(items, arrays) if kind.is_ragged else arrays


def _with_typed_empties(items: Sequence[Any], arrays: tuple[Any, ...]) -> tuple[Any, ...]:
    """An empty Python list has no dtype or device, so it gets those of the first other input."""
    is_empty = [
        isinstance(item, (list, tuple, range)) and not array.size
        for item, array in zip(items, arrays, strict=True)
    ]
    if all(is_empty) or not any(is_empty) or not (like := arrays[is_empty.index(False)]).ndim:
        return arrays
    nothing = library_of(like).detached(like)[(slice(0),) * like.ndim]
    pairs = zip(arrays, is_empty, strict=True)
    rest = (0,) * like.ndim  # Nor can `[]` show the axes of the rows that it lacks.
    return tuple([nothing.reshape(x.shape + rest[x.ndim :]) if empty else x for x, empty in pairs])


def plain_arguments(given: Arguments, library: Library) -> Arguments:
    """The call with plain inputs, and with each parameter that is a list of arrays stacked."""
    parameters = plain_parameters(given.kind, given.parameters, library)
    return given._replace(x=plain_inputs(given.kind, given.x), parameters=parameters)


def plain_parameters(
    kind: type[Operation], values: Sequence[Any], library: Library
) -> tuple[Any, ...]:
    dtype = None if kind.has_indices else "float32"
    stacked = [
        library.call(Stack, (0,), value, None, dtype) if _holds_arrays(value) else value
        for value in values
    ]
    return tuple([computed(value, "a parameter") for value in stacked])


def _holds_arrays(value: Any) -> bool:
    """A list that holds anything but numbers and further lists is a list of inputs."""
    return isinstance(value, (list, tuple)) and not all(
        isinstance(item, (Number, np.generic, list, tuple, range, str))
        or type(item).__name__.startswith("Sym")
        for item in value
    )


def _is_column_of_arrays(values: Any) -> bool:
    """Whether this is an object array, or a pandas column, whose items are themselves arrays."""
    is_objects = getattr(getattr(values, "dtype", None), "kind", "") == "O" and values.ndim == 1
    return is_objects and any(
        isinstance(item, (list, tuple))
        or hasattr(type(item), "__array_interface__")
        or hasattr(item, "shape")
        for item in values
    )


def as_sequence(values: Any, name: str) -> tuple[Any, ...]:
    """The inputs in a list, or along the first axis of an array."""
    if isinstance(values, (Iterator, MappingView, Set)):
        kind = type(values).__name__
        raise NotAnArrayError(f"{name} is a {kind}, expected a list or a tuple; pass list({name})")
    if _is_column_of_arrays(values):
        values = list(values)
    elif isinstance(values, (str, bytes, memoryview)) or not isinstance(values, Sequence):
        values = plain(values, name)
        if not values.shape:
            raise NotAnArrayError(f"{name} has no axes, expected a sequence of arrays")
        # The ellipsis keeps NumPy from making scalars, which have no byte order.
        is_numpy = isinstance(values, np.ndarray)
        values = [values[at, ...] if is_numpy else values[at] for at in range(values.shape[0])]
    items = tuple(values)
    if not items:
        raise mismatch(name, "empty", "at least one array")
    return items


def describe(value: Any, name: str, is_output: bool = False) -> Arrays:
    library = library_of(value := computed(value, name, is_output))
    return library.describe(library.plain(value, name, is_output), name, is_output)


def describe_list(items: Sequence[Any], name: str, numbers: Sequence[int] = ()) -> Arrays:
    """`numbers` are the items' places in the caller's list, if some have been left out."""
    if set(map(type, items)) == {np.ndarray}:
        runs = runs_of(list(map(_layout_of, items)))
        return Arrays(items, list(map(address_of, items)), runs, "cpu", NUMPY)
    numbered = zip(numbers or range(len(items)), items, strict=True)
    return join([describe(item, f"{name}[{at}]") for at, item in numbered], name)


def join(members: Sequence[Arrays], name: str) -> Arrays:
    first = members[0]
    for at, member in enumerate(members):
        if member.device != first.device:
            raise mismatch(f"the device of {name}[{at}]", member.device, first.device)
    return Arrays(
        [member.items[0] for member in members],
        [member.addresses[0] for member in members],
        runs_of([member.views[0][:3] for member in members]),
        first.device,
        first.library,
        tuple({member.library for member in members} - {first.library}),
    )


def runs_of(layouts: Sequence[tuple[Any, ...]]) -> tuple[View, ...]:
    """One view for each run of like arrays, given each array's shape, strides and dtype."""
    runs, first = [], 0
    for (shape, strides, dtype), group in groupby(layouts):
        count = len(list(group))
        runs.append(View((count, *shape), (BUFFER, *strides), dtype, first * BUFFER))
        first += count
    return tuple(runs)


def describe_parameter(value: Any, name: str, device: str, dtype: DType) -> Arrays:
    """A parameter on the input's device, or on the host, from where a GPU uploads it."""
    given = describe(value, name)
    view = given.views[0]
    if name.startswith(INDICES):
        require_index_dtype(view.dtype, value)
    else:
        require_real(view.dtype, f"the dtype of {name}")
    if given.device not in ("cpu", device):
        raise mismatch(f"the device of {name}", given.device, f"{device} or cpu")
    if name.startswith(INDICES):
        if given.device == device:
            return given
        # A GPU gets a dense copy, which no other thread can change after it has been checked.
        wide = np.uint64 if view.dtype.kind == "u" else np.int64
        return NUMPY.describe(opened(given).astype(wide, "C"), name, False)
    is_final = view.nbytes > _SMALL_PARAMETER_BYTES or view == View.dense(view.shape, dtype)
    if given.device == "cpu" and not (device == "cpu" and is_final):
        cast = NUMPY.describe(quietly(converted, opened(given), dtype), name, False)
        return cast._replace(views=(cast.views[0]._replace(dtype=dtype),))
    return given


def opened(given: Arrays) -> NDArray:
    """A NumPy view of one array on the host."""
    array, view = given.items[0], given.views[0]
    if type(array) is np.ndarray:
        return array
    return as_numpy(view, given.addresses[0], owner=array).view(raw_dtype(view.dtype))


def host_values(value: Any, name: str) -> NDArray:
    """An array's values on the host. It waits for one that is on a device."""
    if type(value) is np.ndarray:
        return value
    given = describe(value, name)
    return opened(given) if given.device == "cpu" else given.library.to_host(given.items[0])


def readable(value: Any) -> NDArray | None:
    """A parameter's values. It waits for those on a device, which a CUDA graph cannot."""
    given, library = describe(value, "a parameter"), library_of(value)
    if given.device == "cpu":
        return as_numbers(opened(given))
    return None if library.is_capturing(value) else as_numbers(library.to_host(given.items[0]))
