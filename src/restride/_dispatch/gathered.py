"""Plans a GPU's list whose arrays share a shape and have many different strides.

A GPU's plans are not replayed, and its code depends on strides. Random crops would so be planned
and compiled for at every call. They are copied into one batch first, by a table that is read at
run time, and the operation then has the same plan for every such list.
"""

from collections.abc import Sequence

from restride._ir.operands import Arrays, Executable
from restride._ir.view import View, array_count
from restride._ops.operation import Operation
from restride._ops.pad_stack import PadStack

from .plan import Plan, build
from .run import plan_for

_FEW_LAYOUTS = 8


class _Gathered(Executable):
    def __init__(self, gather: Plan, rest: Plan) -> None:
        self._gather, self._rest = gather, rest

    def run(self, *operands: Arrays) -> None:
        out, inputs, *parameters = operands
        batch = inputs.library.allocate(self._gather.dst, inputs)
        self._gather.executable.run(batch, inputs)
        (array,), (start,) = batch.items, batch.addresses
        count, pitch = self._gather.dst.shape[0], self._gather.dst.strides[0]
        # CUDA needs only the addresses.
        items = [array if "cuda" in inputs.device else array[at] for at in range(count)]
        addresses = range(start, start + count * pitch, pitch)
        rows = Arrays(items, addresses, self._rest.sources, inputs.device, inputs.library)
        self._rest.executable.run(out, rows, *parameters)

    def prepare(self) -> object:
        return self._gather.executable.prepare(), self._rest.executable.prepare()

    def explain(self, assembly: bool) -> str:
        return "\nthen:\n".join(
            own.executable.explain(assembly) for own in (self._gather, self._rest)
        )


def gathered_plan(op: Operation, sources: Sequence[View], dst: View, device: str) -> Plan | None:
    """None for any other call."""
    if device == "cpu" or op.is_ragged or len(sources) <= _FEW_LAYOUTS:
        return None
    layouts = {run.member() for run in sources}
    dense, *others = {View.dense(layout.shape, layout.dtype) for layout in layouts}
    if len(layouts) <= _FEW_LAYOUTS or others or not dense.nbytes:
        return None
    count = array_count(sources)
    gather = build(PadStack(), sources, View.dense((count, *dense.shape), dense.dtype), device)
    rest = plan_for(op, (dense.listed(count),), dst, device)
    # The inputs have all been read before the output is written, so they may overlap it.
    executable = _Gathered(gather, rest)
    return rest._replace(sources=tuple(sources), executable=executable, nearest=0, farthest=0)
