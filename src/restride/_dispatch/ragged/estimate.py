"""Estimates, in nanoseconds, what a ragged batch takes on each route.

Its layout is never planned: every call writes a table, and that is part of the call's time. So the
loss of a stream of batches goes straight towards the one function that serves them all.
"""

from restride._arrays.library import Library
from restride._arrays.ragged import RaggedInputs
from restride._backends.cpu.threading import threads_for
from restride._dispatch import native
from restride._dispatch.estimate import LARGE_BYTES, native_entry, shared_purchases, speed_up_of
from restride._dispatch.policy import Estimate
from restride._ir.view import View

# Checking a call and writing its table in Python, and reading each of its arrays.
_TABLE, _TABLE_ROW = 30_000, 800
# A launch from Python, one from the library, and a GPU's time to read or write a byte.
_GPU_LAUNCH, _GPU_LIBRARY_LAUNCH, _GPU_BYTE = 25_000, 4000, 0.0004
# A library's assignment of one array takes this share of one of its usual calls.
_ASSIGNMENT = 0.6
# The library's loop fills before it copies, on one thread unless an array is large. Past the cache,
# its stores also read their lines first.
_LIBRARY_PASSES, _LIBRARY_PASSES_IN_MEMORY = 1.3, 1.8
_LIBRARY_CAST, _GENERATED_CAST = 0.4, 0.06


def estimate_ragged(library: Library, inputs: RaggedInputs, dst: View, repeats: bool) -> Estimate:
    """`repeats` says that the last batch had the same layouts, as the native entry needs."""
    costs, device, count, nbytes = library.costs, inputs.arrays.device, dst.shape[0], dst.nbytes
    src = inputs.lists[0].dtype
    casts = 0 if src == dst.dtype else nbytes // dst.dtype.itemsize
    kind = "ragged", device, (src, dst.dtype) if casts else dst.dtype.itemsize
    purchases = shared_purchases(kind, device)

    calls = _ASSIGNMENT + bool(casts) + 2 * inputs.needs_gradient  # For each array.
    rented = 2 * costs.renting + costs.library_call + costs.new_shapes * (not repeats)
    rented += (calls * costs.library_call + costs.checking_an_array) * count
    generated = costs.planned_call + costs.planned_array * count
    generated += costs.gradient * inputs.needs_gradient
    table = _TABLE + _TABLE_ROW * count
    if device == "cpu":
        copy = nbytes * (0.025 if nbytes < 1 << 20 else 0.04 if nbytes < 12 << 20 else 0.1)
        passes = _LIBRARY_PASSES if nbytes < LARGE_BYTES else _LIBRARY_PASSES_IN_MEMORY
        speed_up = speed_up_of(threads_for(nbytes, 0))
        work = copy * (passes + inputs.needs_gradient) + casts * _LIBRARY_CAST
        rented += work / speed_up if costs.has_threads else work
        generated += (copy + casts * _GENERATED_CAST) / speed_up
    else:
        rented = max(rented + _GPU_LIBRARY_LAUNCH * (1 + count), 2.2 * nbytes * _GPU_BYTE)
        generated = max(generated + _GPU_LAUNCH, 1.6 * nbytes * _GPU_BYTE - table)
    if repeats and native.serves(library) and 10 * table > generated:
        return Estimate(rented, generated, 0, 0, (*purchases, native_entry(library.name)))
    return Estimate(rented, generated + table, 0, 0, purchases)
