"""Runs a ragged batch that has been checked, into a new array or into a caller's `out`."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

from restride._arrays.ragged import RaggedInputs
from restride._dispatch.plan import plan_for
from restride._ir.operands import Arrays, Executable
from restride._ir.overlap import share_bytes
from restride._ir.ragged import RaggedMove
from restride._ir.view import View
from restride._ops.pad_stack import PadStack
from restride._ops.transpose import Copy
from restride._support.lock import BUILD_LOCK
from restride._support.opencl_devices import all_devices


class Batch(NamedTuple):
    """A ragged call that has passed all its checks."""

    op: PadStack
    inputs: RaggedInputs
    out: Arrays | None
    dst: View

    def executable(self) -> Executable:
        moves = self.op.ragged_moves(self.inputs.lists, self.dst)
        return _back_end(self.inputs.arrays.device)(moves)


@cache
def _back_end(device: str) -> Callable[[Sequence[RaggedMove]], Executable]:
    kind, _, index = device.partition(":")
    with BUILD_LOCK:
        if kind == "cpu":
            from restride._backends.cpu.ragged.executable import CpuRaggedExecutable

            return CpuRaggedExecutable
        if kind == "cuda":
            from restride._backends.gpu.ragged.cuda import CudaRaggedExecutable

            return partial(CudaRaggedExecutable, index=int(index))
        from restride._backends.gpu.ragged.opencl import OpenClRaggedExecutable

        return partial(OpenClRaggedExecutable, device=all_devices()[int(index)])


def run_batch(batch: Batch, executable: Executable) -> Any:
    _, inputs, out, dst = batch
    arrays, library = inputs.arrays, inputs.arrays.library
    if out is None:
        result = library.allocate(dst, arrays)
        executable.run(result, arrays)
        return library.deliver(result, arrays)
    if _overlaps(inputs, out):
        dense = View.dense(dst.shape, dst.dtype)
        temporary = library.allocate(dense, arrays)
        batch._replace(dst=dense).executable().run(temporary, arrays)
        executable, arrays = plan_for(Copy(), (dense,), dst, arrays.device).executable, temporary
    out.library.written(out.items[0])
    executable.run(out, arrays)
    return out.items[0]


def _overlaps(inputs: RaggedInputs, out: Arrays) -> bool:
    """Only the inputs that a bound on all their spans leaves in doubt are tested one by one."""
    (dst,), (start,) = out.views, out.addresses
    dst_low, dst_high = dst.span()
    for src in inputs.lists:
        low, high = 0, src.dtype.itemsize
        for extent, strides in zip(dst.shape[1:], zip(*src.strides, strict=True), strict=True):
            low += min(0, min(strides)) * (extent - 1) * src.stride_bytes
            high += max(0, max(strides)) * (extent - 1) * src.stride_bytes
        after, before = start + dst_low - high, start + dst_high - low
        addresses = inputs.arrays.addresses[src.first : src.first + len(src.shapes)]
        for at in [at for at, address in enumerate(addresses) if after < address < before]:
            member, distance = src.member(at), addresses[at] - start
            own_low, own_high = member.span()
            is_near = dst_low - own_high < distance < dst_high - own_low
            if is_near and share_bytes(dst, member, distance):
                return True
    return False
