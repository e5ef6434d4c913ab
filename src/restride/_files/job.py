"""The move of one array: what is read, what is written, and what the result means."""

from collections.abc import Container
from typing import NamedTuple

from restride._dispatch.plan import infer
from restride._ir.view import DType, Shape, View
from restride._ops.rearrange import Rearrange
from restride._ops.transpose import Copy, Transpose

from .axis_names import ByNames, resolved
from .budget import divide, require_minimum
from .decoding import Holder, decoded, decoded_attributes, decoder_for, undecoded
from .description import Part
from .factors import factors_of
from .following import moved, moved_attributes, origins_of, with_pattern_names
from .formats.adapter import Source
from .losses import Losses
from .options import Options
from .passes import transfer
from .progress import Tally
from .selection import as_selection, everything, lost_by, selected
from .stores.base import StoredArray
from .stores.derived import DerivedArray

Operation = Transpose | Rearrange | ByNames


class Job(NamedTuple):
    """`source` has the array to read, and the description and the attributes of the result."""

    op: Transpose | Rearrange
    source: Source
    shape: Shape
    dtype: DType

    def run(self, result: StoredArray, folder: str, memory: int, tally: Tally) -> None:
        if 0 in self.shape:
            tally.advance(0)
            return
        array = self.source.array
        factors = factors_of(self.op, array.shape)
        budget = divide(memory, array, result, factors)
        tally.advance(0)
        transfer(
            array.by_factors(factors[0], budget.source.allowance),
            result.by_factors(factors[1], budget.result.allowance),
            budget,
            folder,
            tally,
        )
        array.finish()


def job_for(
    op: Operation,
    source: Source,
    options: Options,
    dst: Holder,
    losses: Losses,
    beside: Container[str | None] = (),
) -> Job:
    """`beside` names the axes whose coordinates are moved as arrays of their own."""
    array, attributes = source.array, source.attributes
    where = repr(source.paths[0]) if source.paths else "src"
    stored, description = array.dtype, source.description.for_rank(len(array.shape))
    selection = as_selection(options.select, array.shape, description.names, where)
    for noun in lost_by(selection, description, array.shape, beside):
        losses.add(noun)
    description = selected(description, selection, array.shape)
    if isinstance(op, ByNames):
        op = resolved(op, description.names, where)
    shape = tuple(len(side) for side in selection if isinstance(side, range))
    decoder = decoder_for(description, stored, options.dtype, options.decode, dst)
    view = infer(
        op, [View.dense(shape, decoder.dtype if decoder else stored)], None, "dst", options.dtype
    )
    origins = origins_of(op, shape)
    attributes, *above = (
        moved_attributes(own, array.shape, selection, origins, losses.add)
        for own in (attributes, *source.groups.values())
    )
    groups = {path: own for path, own in zip(source.groups, above, strict=True) if own}
    # An equal dtype may lack the source's labels, such as those of an HDF5 enumeration.
    dtype = stored if options.dtype is None and not decoder else view.dtype
    description, rank, shape = moved(description, origins, losses.add), len(shape), view.shape
    if isinstance(op, Rearrange):
        description = with_pattern_names(description, op, rank)
    if decoder:
        attributes = decoded_attributes(attributes, description, stored, decoder)
        if decoder.components and description.missing:
            losses.add("a marker of missing values, for which a palette has no colour")
        description = decoded(description, decoder)
        if decoder.components:
            op, shape = _with_last_axis(op, len(origins)), (*shape, decoder.components)
    else:
        description = undecoded(description, stored, dtype, losses.add)
        array = array.bound_for(dtype)
    if decoder or selection != everything(array.shape):
        array = DerivedArray(array, selection, decoder)
    if "enum" in (stored.metadata or {}) and not (dtype.metadata and Part.ENUMERATION in dst.keeps):
        losses.add("the names of the enumeration's values")
    losses.add_unkept(description, attributes, dst.keeps)
    require_minimum(options.memory, max(array.dtype.itemsize, dtype.itemsize))
    return Job(
        op,
        source._replace(array=array, attributes=attributes, description=description, groups=groups),
        shape,
        dtype,
    )


def _with_last_axis(op: Transpose | Rearrange, rank: int) -> Transpose | Rearrange:
    """The colours of a palette are a new axis, which stays last."""
    if isinstance(op, Copy):
        return op
    if isinstance(op, Transpose):
        return Transpose((*op.permutation((1,) * rank), rank))
    name = "colour"
    while name in op.pattern:
        name += "s"
    return Rearrange(f"{op.pattern.replace('->', f' {name} ->')} {name}", dict(op.sizes), {})
