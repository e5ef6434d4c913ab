"""One call of `rs.files`: check everything, then move the array into a draft of the result."""

import warnings
from contextlib import ExitStack
from math import prod
from typing import Any

from restride._dispatch.plan import infer
from restride._ir.view import View
from restride._ops.rearrange import Rearrange
from restride._ops.transpose import Copy, Transpose
from restride._support.arguments import as_numpy_dtype, shown
from restride._support.errors import mismatch

from .budget import divide, require_minimum
from .description import Description
from .destinations import open_destination
from .factors import factors_of
from .formats.adapter import Source
from .metadata import without_axes
from .options import Options, as_memory, as_text
from .passes import transfer
from .progress import Tally
from .sources import open_source


def permute(op: Transpose | Rearrange, src: Any, dst: Any, *given: Any) -> None:
    options = _checked(Options(*given))
    with ExitStack() as stack:
        source = open_source(src, options.name, stack, options.join)
        if not isinstance(op, Copy):
            source = source._replace(attributes=without_axes(source.attributes))
        array = source.array
        view = infer(op, [View.dense(array.shape, array.dtype)], None, "dst", options.dtype)
        # An equal dtype may lack the source's labels, such as those of an HDF5 enumeration.
        shape, dtype = view.shape, array.dtype if options.dtype is None else view.dtype
        source = source._replace(description=_described(op, source))
        lost: list[str] = []
        array = array.bound_for(dtype)
        require_minimum(options.memory, max(array.dtype.itemsize, dtype.itemsize))
        tally = Tally(options.progress, prod(shape), dtype.itemsize)
        with open_destination(dst, shape, dtype, source, options, tally, lost.append) as (
            result,
            folder,
        ):
            if not view.nbytes:
                tally.advance(0)
                return
            factors = factors_of(op, array.shape)
            budget = divide(options.memory, array, result, factors)
            tally.advance(0)
            transfer(
                array.by_factors(factors[0], budget.source.allowance),
                result.by_factors(factors[1], budget.result.allowance),
                budget,
                folder,
                tally,
            )
    if lost:
        warnings.warn(f"dst cannot hold {', '.join(lost)}", stacklevel=1)


def _described(op: Transpose | Rearrange, source: Source) -> Description:
    shape = source.array.shape
    given = source.description.for_rank(len(shape))
    if isinstance(op, Rearrange):
        return given._replace(axes=(), affine=None).for_rank(len(op.infer(shape)))
    order, affine = op.permutation(shape), given.affine
    if affine:
        affine = affine._replace(
            axes=tuple(a if a is None else order.index(a) for a in affine.axes)
        )
    return given._replace(axes=tuple(given.axes[axis] for axis in order), affine=affine)


def _checked(options: Options) -> Options:
    if isinstance(options.overwrite, (str, bytes)):  # "no" would count as true.
        raise mismatch("overwrite", shown(options.overwrite), "True or False")
    if options.progress is not None and not callable(options.progress):
        expected = "a function of (done_bytes, total_bytes)"
        raise mismatch("progress", shown(options.progress), expected)
    return options._replace(
        memory=as_memory(options.memory),
        dtype=None if options.dtype is None else as_numpy_dtype(options.dtype),
        name=as_text(options.name, "name"),
    )
