"""Estimates, in nanoseconds, what a call takes on each route and what generating its code costs.

The figures are those of an ordinary server. They need only be right to within a factor of two or
so. Where they are uncertain they favour the library's own operations, so that buying comes late.
"""

from collections.abc import Hashable
from math import prod

from restride._arrays.library import Costs
from restride._backends.cpu.sizes import LANE, LINE
from restride._backends.cpu.threading import useful_threads
from restride._ir.conversion import Conversion
from restride._ir.indexed import INDEX
from restride._ir.move import DST, SRC, Move
from restride._ir.simplify import simplify
from restride._ir.view import View
from restride._ops.operation import Outline
from restride._support.thread_count import get_num_threads

from .policy import Estimate, Purchase

_MS = 1e6
LLVM = Purchase("llvm", 110 * _MS, "loading LLVM")
_NVRTC = Purchase("nvrtc", 300 * _MS, "loading the GPU's compiler")
_CPU_COMPILE, _GPU_COMPILE = 25 * _MS, 100 * _MS
# Planning a layout, and each of its moves.
_PLANNING, _PLANNING_A_MOVE = 150_000, 100_000
_REPLAYING, _REPLAYING_A_MOVE = 25_000, 10_000
# A long plan is run from Python. Without the native entry, it is found from Python too.
_RUNNING_IN_PYTHON, _FINDING_IN_PYTHON, _FINDING_AN_ARRAY = 3000, 4000, 800
# Python allocates each array of a result that has several.
_RUNNING_INTO_PARTS, _ALLOCATING_A_PART = 20_000, 4000
# Recording a call for the native entry, and how much faster than the library a plan must look.
_RECORDING, _LEAST_LEAD = 30_000, 0.2
# `_backends/reference.py` takes this long for each move.
_REFERENCE_MOVE = 12_000
# On most processors, a larger result comes from memory and needs code of its own.
LARGE_BYTES = 8 << 20
# Lines that are a multiple of this apart share a few sets of the cache.
_CROWDED_STRIDE = 1024
# Finding a GPU's plan from Python.
FINDING_ON_GPU = 10_000
# Reading an index that serves only one element.
_OWN_INDEX = 0.25
_THREADED_LIBRARY_BYTES = 256 << 10
# A launch from Python, beyond the work that the CPU would have needed, and a GPU's time for a byte.
_GPU_LAUNCH, _GPU_LIBRARY_LAUNCH, _GPU_BYTE = 8000, 4000, 0.0008
_GPU_INLINE_LAUNCH = 4000  # One from the native entry.
# What checking indices on a GPU adds to the library's route, and the least that a plan then takes.
_GPU_LIBRARY_CHECK, _GPU_CHECKED_CALL = 50_000, 45_000


def native_entry(library: str) -> Purchase:
    return Purchase(f"native entry for {library}", 60 * _MS, "compiling the native entry")


def shared_purchases(kind: Hashable, device: str) -> tuple[Purchase, ...]:
    """One function of this kind, and the device's compiler."""
    price, compiler = (_CPU_COMPILE, LLVM) if device == "cpu" else (_GPU_COMPILE, _NVRTC)
    return Purchase(kind, 2 * price, "compiling this kind of move"), compiler


def speed_up_of(threads: int) -> float:
    """For work that is worth this many threads."""
    return 1 + 0.6 * (min(get_num_threads(), threads, 8) - 1)


def estimate(
    outline: Outline,
    sources: tuple[View, ...],
    dst: View,
    device: str,
    costs: Costs,
    *,
    native: str | None,
    has_eager: bool,
    has_single_call: bool,
    needs_gradient: bool,
    share_of_misses: float,
) -> Estimate:
    move = simplify(outline.typical)
    arrays = sum([view.array_count for view in sources]) + dst.array_count - 2
    rented = costs.library_call * (outline.library_calls + dst.array_count - 1)
    # This counts twice, so that calls which spend most of their time on the way to the library buy
    # when they have lost the price once.
    renting = 2 * costs.renting
    rented += renting + (costs.listed_array + costs.checking_an_array) * arrays
    generated = costs.planned_call + costs.planned_array * arrays + costs.gradient * needs_gradient
    if dst.is_list:
        generated += _RUNNING_INTO_PARTS + _ALLOCATING_A_PART * dst.array_count
    is_large, mode = dst.nbytes >= LARGE_BYTES, move.lookup and move.lookup.mode
    kind = (device, _kind_of(move, len(sources) > 1), is_large, outline.move_count > 1, mode)
    # Many moves of one operation mostly share their code.
    kernels = min(outline.move_count, 3) + (move.conversion is not None) + (mode == "raise")
    elements = prod(dst.shape)
    threads = useful_threads([move], max(dst.nbytes // max(move.nbytes, 1), 1))
    is_short = device == "cpu" and threads < 2
    if device == "cpu":
        library_work, generated_work = _on_cpu(move, elements, dst.dtype.itemsize, threads, costs)
        rented += library_work + _REFERENCE_MOVE * outline.move_count * (not has_eager)
        rented += outline.library_time
        generated += generated_work + outline.generated_time
        purchases = [Purchase(kind, _CPU_COMPILE * kernels, "compiling this kind of move"), LLVM]
        generated += _RUNNING_IN_PYTHON * (not is_short)
        finding = _FINDING_IN_PYTHON + _FINDING_AN_ARRAY * arrays
        if native is not None and 10 * finding > generated:
            purchases.insert(1, native_entry(native))
        else:
            generated += finding
    else:
        library_work, generated_work = _on_gpu(move, elements, dst.dtype.itemsize, arrays > 0)
        rented = max(rented + _GPU_LIBRARY_LAUNCH * outline.library_calls, library_work + renting)
        purchases = [Purchase(kind, _GPU_COMPILE * kernels, "compiling this kind of move"), _NVRTC]
        launching = _GPU_LAUNCH * (1 + outline.move_count) + _FINDING_AN_ARRAY * arrays
        needs_python = needs_gradient or dst.is_list or mode == "raise"
        if native is not None and not needs_python and generated + launching > generated_work:
            purchases += native_entry(native), LLVM
            launching = _GPU_INLINE_LAUNCH * outline.move_count
        generated = max(generated + launching, generated_work)
        if mode == "raise":  # The library's route reduces the indices, and then the device idles.
            rented += _GPU_LIBRARY_CHECK
            generated = max(generated, _GPU_CHECKED_CALL)
    if move.conversion and not move.conversion.is_generated:
        generated = rented
    if not is_short and generated > (1 - _LEAST_LEAD) * rented:  # This is within the error.
        generated = max(generated, rented)
    replaying = _REPLAYING + _REPLAYING_A_MOVE * outline.move_count
    planning = replaying + share_of_misses * (_PLANNING + _PLANNING_A_MOVE * outline.move_count)
    single_call = rented - renting - costs.checking_an_array * arrays
    if has_single_call and native and generated > (1 - _LEAST_LEAD) * single_call:
        shorter_way = native_entry(native), LLVM
        return Estimate(rented, single_call, _RECORDING, _RECORDING, shorter_way, True)
    return Estimate(rented, generated, planning, replaying, tuple(purchases))


def _kind_of(move: Move, is_mixed: bool) -> Hashable:
    """Equal for moves that are likely to share their code, which knows only small numbers."""
    if move.itemsize > LANE:
        return min(move.itemsize, 4 * LINE).bit_length()
    if is_mixed:  # The move is the first array's, which changes from list to list.
        return move.itemsize, move.conversion
    loops = [
        (min(extent, LANE + 1), *[s if abs(s) <= LANE else None for s in strides[: SRC + 1]])
        for extent, strides in move.loops
    ]
    return move.itemsize, move.conversion, *[loop for loop in loops if loop[1:] != (None, None)]


def _passes(move: Move) -> int:
    """How many more times the library goes through the result after it has moved it."""
    conversion = move.conversion
    if conversion is None or not conversion.scalar_ops:
        return 0
    return len(conversion.scalar_ops) + 3 * (conversion.dst.kind in "iu")


def _is_contiguous(move: Move, element_bytes: int) -> bool:
    if move.itemsize > element_bytes or not move.loops:
        return True
    strides = move.loops[-1].strides
    return strides[DST] == move.itemsize and strides[SRC] in (0, move.src_itemsize)


def _on_cpu(
    move: Move, elements: int, element_bytes: int, threads: int, costs: Costs
) -> tuple[float, float]:
    """The time of the library's loops, and of generated ones."""
    conversion = move.conversion
    terms = prod([loop.extent for loop in move.reduce_loops])
    read = (conversion.src.itemsize if conversion else element_bytes) * terms
    nbytes = elements * (element_bytes + read) / 2
    per_byte = 0.025 if nbytes < 1 << 20 else 0.04 if nbytes < 12 << 20 else 0.1
    copy = nbytes * per_byte
    speed_up = speed_up_of(threads)

    is_wide = move.itemsize > element_bytes
    row = move.itemsize // element_bytes if is_wide else move.loops[-1].extent if move.loops else 1
    library = costs.inner_loop * elements * terms / row
    if _is_contiguous(move, element_bytes):
        # Past the nearer caches, one thread waits for the start of each row that it copies.
        waits = move.loops and nbytes >= 2 << 20 and row * element_bytes < 4096
        library += copy * (1.5 if waits and not costs.has_threads else 1)
        generated = copy * (1 if row * element_bytes >= LINE else 2)
    else:
        # A line of the source that is read for one element must stay cached until the next row.
        is_far = abs(move.loops[-1].strides[SRC]) >= LINE
        misses = 1 if not is_far or nbytes < 256 << 10 else 2 if nbytes < 16 << 20 else 5
        if is_far and nbytes >= 256 << 10 and move.loops[-1].strides[SRC] % _CROWDED_STRIDE == 0:
            misses *= 2
        library += 0.4 * elements * terms * misses + copy
        generated = (2 if element_bytes < 8 else 1.5) * copy
    if move.lookup and not is_wide and all(loop.strides[INDEX] for loop in move.loops):
        generated += _OWN_INDEX * elements
    if conversion:
        passes = _passes(move)
        library += elements * (passes * (0.1 + 4 * per_byte) + _cast_time(conversion, costs))
        generated += elements * 0.06 * (1 + len(conversion.scalar_ops))
    if costs.has_threads and nbytes >= _THREADED_LIBRARY_BYTES:
        # Its threads spin after each of its own operations, and are in the way of ours.
        return library / speed_up_of(get_num_threads()), 1.2 * generated / speed_up
    return library, generated / speed_up


def _cast_time(conversion: Conversion, costs: Costs) -> float:
    """For one element. NumPy converts the narrow floats one by one."""
    is_narrow = any(t.itemsize <= 2 and t.kind not in "biu" for t in conversion[:2])
    saturates = conversion.dst.kind in "iu" and conversion.src.kind not in "biu"
    return 0.5 * saturates + (0 if costs.has_threads else 1.1 if is_narrow else 0.1)


def _on_gpu(move: Move, elements: int, element_bytes: int, is_list: bool) -> tuple[float, float]:
    conversion = move.conversion
    terms = prod([loop.extent for loop in move.reduce_loops])
    read = (conversion.src.itemsize if conversion else element_bytes) * terms
    copy = elements * (element_bytes + read) / 2 * _GPU_BYTE
    if not _is_contiguous(move, element_bytes):
        library = 3 * copy
    elif is_list or len(move.loops) <= (conversion is not None):
        library = copy
    else:
        library = 2 * copy
    return library + _passes(move) * elements * 4 * _GPU_BYTE, 1.1 * copy
