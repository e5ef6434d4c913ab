"""The native entry, which serves a repeated call on NumPy arrays or tensors without running Python.

It is one generated function for all operations; `native_code` has its text. It writes a call's
arguments and layouts down as words, and looks those up in the table. On a hit, a *record* tells it
how to allocate the result and which plan to run. On a miss it returns None, and `call` goes on.
"""

import sys
from array import array
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from restride._arrays.library import Library, as_items
from restride._arrays.numpy.library import NUMPY
from restride._arrays.numpy.memory import ALIGNED_OUTPUT, LINE, POOLED_OUTPUT, address_of
from restride._ir.operands import Arrays
from restride._ir.view import dense_strides
from restride._ops.operation import Arguments
from restride._support.errors import Naming
from restride._support.lazy_import import lazy_import
from restride._support.lock import BUILD_LOCK

from . import policy
from .estimate import FINDING_ON_GPU, LLVM, native_entry
from .plan import Plan
from .run import run
from .table import RECORDS, charge

# It relies on the GIL, and on the layout of CPython's and NumPy 2's objects.
IS_SUPPORTED = (
    sys.implementation.name == "cpython"
    and "t" not in getattr(sys, "abiflags", "")
    and np.__version__.startswith("2.")
)

_WORD_BYTES = array("q").itemsize

# The entry for one ndarray, which is the shortest call and is tried before anything else.
numpy_entry: Callable[..., Any] | None = None
# The entry for each other type of first argument. A list's type is a tuple of its first item's.
ENTRIES: dict[Any, Callable[..., Any]] = {}


def serves(library: Library) -> bool:
    return IS_SUPPORTED and (library is NUMPY or library.tensor_access is not None)


def is_loaded(library: Library) -> bool:
    access = library.tensor_access
    return (np.ndarray if library is NUMPY else access and access.tensor,) in ENTRIES


def load(library: Library) -> None:
    global numpy_entry
    access = library.tensor_access
    types = (np.ndarray,) if access is None else (access.tensor, access.parameter)
    with BUILD_LOCK:
        if serves(library) and not is_loaded(library):
            enter = _code("build").build(RECORDS, policy.GAINS, access)
            if enter is None:
                library.tensor_access = None
                return
            if access is None:
                numpy_entry = enter
            else:
                ENTRIES.update(dict.fromkeys(types, enter))
            ENTRIES.update({(kind,): enter for kind in types})
            policy.own((LLVM, native_entry(library.name)))


def load_once_paid(library: Library, calls: int) -> None:
    """A GPU's plans need no LLVM, so the entry is bought apart, by calls that went without it."""
    if serves(library) and not is_loaded(library) and (mode := policy.get_jit()) != "never":
        loss = policy.Estimate(FINDING_ON_GPU, 0, 0, 0, (native_entry(library.name), LLVM))
        if mode == "always" or policy.pay(loss, 0, calls, commit=True)[0]:
            load(library)


def _code(module: str) -> Any:
    return lazy_import(f"{__package__}.native_code.{module}")


def entry_for(array: Any) -> Callable[..., Any] | None:
    return ENTRIES.get((type(array),))


def spell(given: Arguments, in_any_state: bool = False) -> bytes | None:
    """The words that the entry looks up for this call, if it is loaded and can write them."""
    enter = entry_for(as_items(given.x)[0])
    return enter(*given, not in_any_state) if enter else None


def offer(
    given: Arguments,
    words: bytes,
    library: Library,
    plan: Plan,
    parameters: Sequence[Arrays],
    gain: int,
    needs_gradient: bool,
) -> None:
    """Makes the record with which the entry will run `plan` for a call that has these words."""
    finish, reach = _finish_with_gradient if needs_gradient else _finish, {}
    if _reads_indices_in_place(given, library):
        if parameters[0].device != plan.device:
            return
        # The entry tests the indices, like the input, for overlap with `out`.
        (low, high), (dst_low, dst_high) = parameters[0].views[0].span(), plan.dst.span()
        reach = {"nearest_indices": dst_low - high, "farthest_indices": dst_high - low}
        copies, in_python = [], partial(_finish_with_indices, finish, library, plan)
    else:
        # The words hold the parameters' values, so the record keeps copies that will not change.
        copies = [np.array(parameter.items[0]) for parameter in parameters]
        parameters = [NUMPY.describe(copy, "", False) for copy in copies]
        in_python = partial(finish, library, plan, parameters)
    code, fields = _code("entry"), _inline_fields(given, library, plan, copies)
    if fields is None or needs_gradient:
        record = code.Record(words, gain, in_python)
    else:
        record = code.Record(words, gain, None, **fields, **reach)
    _keep(given, record, (plan, copies))


def _reads_indices_in_place(given: Arguments, library: Library) -> bool:
    """As the entry decides it."""
    own = library.tensor_access.tensor if library.tensor_access else np.ndarray
    is_one = type(given.x) not in (list, tuple) and len(given.parameters) == 1
    return is_one and type(given.parameters[0]) is own and given.kind.has_index_array


def offer_single_call(
    given: Arguments, words: bytes, function: Callable[[Any], Any], gain: int
) -> None:
    """Makes the record with which the entry will hand such a call straight to its library."""
    _keep(given, _code("entry").Record(words, gain, None, function), None)


def _keep(given: Arguments, record: Any, used: object) -> None:
    # The words hold the addresses of these objects, which no other object may then be given.
    values = given.arguments, given.parameters, given.x, given.out
    named = given.kind, given.dtype, _dtypes_in(values)
    charge(1 + len(record.words) // 1024)
    code = _code("entry")
    place = code.place_of(record.words, len(RECORDS))
    RECORDS[place : place + 2] = (code.pack(record), record, used, named), RECORDS[place]


def _inline_fields(
    given: Arguments, library: Library, plan: Plan, parameters: Sequence[Any]
) -> dict[str, Any] | None:
    """None unless the entry can do all of the call by itself."""
    inline, dst = plan.executable.inline_call(), plan.dst
    if inline is None or plan.op.gives_list:
        return None
    fields = {
        **inline._asdict(),
        "parameters": array("q", map(address_of, parameters)).tobytes(),
        "nearest": plan.nearest,
        "farthest": plan.farthest,
    }
    if library is not NUMPY:
        is_few = len(as_items(given.x)) <= _code("arrays").MAX_INLINE_TENSORS
        # Writing to a caller's tensor must raise its version, which Python does.
        is_inline = is_few and given.out is None
        return {**fields, "allocate": library.allocator_for(dst)} if is_inline else None
    is_c_order = dst.strides == dense_strides(dst.shape, dst.dtype.itemsize)
    if given.out is None and (dst.room() != (0, dst.nbytes) or dst.nbytes >= POOLED_OUTPUT):
        return None
    return {
        **fields,
        "dtype": dst.dtype,
        "shape": array("q", dst.shape).tobytes(),
        "strides": None if is_c_order else array("q", dst.strides).tobytes(),
        "aligned_bytes": dst.nbytes + LINE if dst.nbytes >= ALIGNED_OUTPUT else 0,
    }


def _dtypes_in(value: Any) -> dict[int, Any]:
    if isinstance(value, np.ndarray):
        return {id(value.dtype): value.dtype}
    parts = value.values() if type(value) is dict else value if type(value) in (list, tuple) else ()
    return {place: dtype for part in parts for place, dtype in _dtypes_in(part).items()}


def _finish(
    library: Library,
    plan: Plan,
    parameters: Sequence[Arrays],
    addresses: bytes,
    x: Any,
    out: Any,
    given: Sequence[Any],
) -> Any:
    """Runs a plan that releases the GIL or launches on a GPU. The output's address comes first."""
    words = array("q", addresses)
    inputs = Arrays(as_items(x), words[1:], plan.sources, plan.device, library)
    into = None if out is None else Arrays((out,), words[:1], (plan.dst,), plan.device, library)
    try:
        return run(plan, inputs, into, parameters)
    except Exception:
        with Naming(plan.op.name):
            raise


def _finish_with_gradient(
    library: Library, plan: Plan, parameters: Sequence[Arrays], addresses: bytes, x: Any, *rest: Any
) -> Any:
    op = plan.op.with_parameters([parameter.items[0] for parameter in parameters])
    return library.with_gradient(
        op, x, partial(_finish, library, plan, parameters, addresses, x, *rest)
    )


def _finish_with_indices(
    finish: Callable[..., Any],
    library: Library,
    plan: Plan,
    addresses: bytes,
    x: Any,
    out: Any,
    given: Sequence[Any],
) -> Any:
    """The last address is that of the caller's indices."""
    rest, last = addresses[:-_WORD_BYTES], array("q", addresses[-_WORD_BYTES:])
    indices = Arrays(given, last, tuple(plan.op.parameters().values()), plan.device, library)
    return finish(library, plan, (indices,), rest, x, out, given)
