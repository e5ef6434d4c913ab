"""Random operations against NumPy, on arrays that end or start at an unmapped page.

    python -m tests.soak --operations 100000 --seed 0

A new layout may compile, so each is run many times, with new data, alignments and thread counts.
Every second round of the functions runs in the default mode, where calls change route as they
repeat. The other rounds force generated code.
It fails on a mismatch, on a write outside the output, and if memory grows after the warm-up.
"""

import argparse
import ctypes
import faulthandler
import gc
import mmap
import random
import resource
import sys
from collections import Counter
from collections.abc import Callable
from functools import partial
from math import prod
from typing import NamedTuple

import einops
import numpy as np

import restride as rs
from tests.support import internals, references
from tests.support.arrays import ELEMENTS, EXTENTS, assert_same, raw
from tests.support.fenced import fenced

RUNS_PER_LAYOUT = 50
UNCHECKED_REPEATS = 20  # In the default mode, these take a layout on to generated code.
REPORTS = 10
WARM_UP_REPORTS = 4
ALLOWED_GROWTH_MIB = 16
INTEGERS = [f"{kind}{size}" for size in (1, 2, 4, 8) for kind in "iu"]
FLOAT8 = ["float8_e4m3fn", "float8_e5m2"]
FLOATS = ["f2", "bfloat16", "f4", "f8"]
NUMBERS = ["bool", *INTEGERS, *FLOAT8, *FLOATS, ">i2", ">f4", ">f8"]


class Case(NamedTuple):
    """`call` and `reference` take one array, or a list if `shapes` is one."""

    call: partial
    reference: Callable
    shapes: tuple | list
    dtype: str
    computes: bool = False  # Then any NaN is as good as another.


def draw_shape(rng, min_rank=0, max_rank=5, max_size=20_000):
    shape = []
    for _ in range(rng.randint(min_rank, max_rank)):
        shape.append(rng.choice([n for n in EXTENTS if n * prod(shape) <= max_size]))
    return tuple(rng.sample(shape, len(shape)))


def draw_axes(rng, rank):
    return tuple(rng.sample(range(rank), rank))


def move(rng, call, reference, shapes, may_convert=False):
    """The reference sees plain bytes, or else numbers that are already converted."""
    converts = may_convert and rng.random() < 0.4
    src, dst = rng.sample(NUMBERS, 2) if converts else [rng.choice(ELEMENTS)] * 2

    def prepare(x):
        return raw(references.cast(x, dst) if converts else x)

    def expected(x):
        return reference(list(map(prepare, x)) if isinstance(x, list) else prepare(x)).view(dst)

    return Case(partial(call, dtype=dst) if converts else call, expected, shapes, src, converts)


def transpose(rng):
    shape = draw_shape(rng)
    axes = draw_axes(rng, len(shape))
    return move(rng, partial(rs.transpose, axes=axes), lambda x: x.transpose(axes), shape, True)


def matrix_transpose(rng):
    return move(rng, partial(rs.matrix_transpose), np.matrix_transpose, draw_shape(rng, 2), True)


def copy(rng):
    return move(rng, partial(rs.copy), np.asarray, draw_shape(rng), True)


def reshape(rng):
    shape = draw_shape(rng)
    new = tuple(rng.sample(shape, len(shape)))
    return move(rng, partial(rs.reshape, shape=new), lambda x: x.reshape(new), shape, True)


def stack(rng):
    shape = draw_shape(rng, max_size=5000)
    axis, shapes = rng.randint(0, len(shape)), [shape] * rng.randint(1, 5)
    return move(rng, partial(rs.stack, axis=axis), partial(np.stack, axis=axis), shapes, True)


def concat(rng):
    shape = draw_shape(rng, 1, max_size=5000)
    axis = rng.randrange(len(shape))
    extents = [rng.randint(0, shape[axis] + 2) for _ in range(rng.randint(1, 4))]
    shapes = [(*shape[:axis], n, *shape[axis + 1 :]) for n in extents]
    reference = partial(np.concatenate, axis=axis)
    return move(rng, partial(rs.concat, axis=axis), reference, shapes, True)


def unstack(rng):
    shape = draw_shape(rng, 1, max_size=4000)
    axis = rng.randint(0, len(shape))
    shape = (*shape[:axis], rng.randint(1, 9), *shape[axis:])
    return move(rng, partial(rs.unstack, axis=axis), lambda x: np.moveaxis(x, axis, 0), shape)


def col2im(rng):
    height, width, channels = draw_shape(rng, 3, 3, 5000)
    options = {"size": (height, width), "groups": rng.randint(1, 3)}
    shape = (options["groups"], height * width, channels)
    return move(rng, partial(rs.col2im, **options), partial(references.col2im, **options), shape)


def transpose_1xw(rng):
    width = rng.choice([1, 3, 4, 8, 16])
    reference = partial(references.transpose_1xw, width=width)
    shape = draw_shape(rng, 2, 3, 5000)
    return move(rng, partial(rs.transpose_1xw, width=width), reference, shape)


def interleave_4x4(rng):
    height = rng.choice([2, 4, 5, 8])
    return move(
        rng,
        partial(rs.interleave_4x4, height=height),
        lambda a: references.transpose_1xw(a.swapaxes(-1, -2), height),
        draw_shape(rng, 2, 3, 5000),
    )


def rearrange(rng):
    a, b, c, d = draw_shape(rng, 4, 4)
    options = {"pattern": "(a b) c d -> {} ({} {}) {}".format(*rng.sample("abcd", 4)), "b": b}

    def rearranged(x, pattern, **keywords):
        return rs.rearrange(x, pattern, **keywords)

    reference = partial(einops.rearrange, **options)
    return move(rng, partial(rearranged, **options), reference, (a * b, c, d), True)


def flip(rng):
    shape = draw_shape(rng, 1)
    axis = draw_axes(rng, len(shape))[: rng.randint(1, len(shape))]
    return move(rng, partial(rs.flip, axis=axis), partial(np.flip, axis=axis), shape)


def tile(rng):
    reps = [rng.randint(1, 3) for _ in range(rng.randint(1, 3))]
    shape = draw_shape(rng, max_size=3000)
    return move(rng, partial(rs.tile, reps=reps), partial(np.tile, reps=reps), shape)


def pad(rng):
    shape = draw_shape(rng, 1, 3, 3000)
    options = {
        "pad_width": [(rng.randint(0, 4), rng.randint(0, 4)) for _ in shape],
        "mode": rng.choice(["constant", "edge", "reflect", "symmetric", "wrap"]),
    }

    def reference(x):
        places = np.pad(np.arange(1, x.size + 1).reshape(x.shape), **options)
        return np.concatenate([np.zeros(1, x.dtype), x.ravel()])[places]

    return move(rng, partial(rs.pad, **options), reference, shape)


def draw_geometry(rng, rank):
    """The shape of a batch of images, and windows that fit in it."""
    spatial = [rng.randint(5, (200, 24, 8)[rank - 1]) for _ in range(rank)]
    return (rng.randint(1, 2), rng.randint(1, 4), *spatial), {
        "kernel_size": [rng.randint(1, 3) for _ in spatial],
        "stride": [rng.randint(1, 3) for _ in spatial],
        "padding": [(rng.randint(0, 2), rng.randint(0, 2)) for _ in spatial],
        "dilation": [rng.randint(1, 2) for _ in spatial],
    }


def unfold(rng):
    shape, options = draw_geometry(rng, rng.randint(1, 3))
    return move(rng, partial(rs.unfold, **options), partial(references.unfold, **options), shape)


def im2col(rng):
    (n, c, *spatial), options = draw_geometry(rng, 2)
    layout = rng.choice(["NCHW", "NHWC"])

    def reference(x):
        if layout == "NCHW":
            return references.unfold(x, **options).swapaxes(1, 2)
        columns = references.unfold(np.moveaxis(x, -1, 1), **options)
        count = columns.shape[-1]
        return columns.reshape(n, c, -1, count).transpose(0, 3, 2, 1).reshape(n, count, -1)

    shape = (n, c, *spatial) if layout == "NCHW" else (n, *spatial, c)
    return move(rng, partial(rs.im2col, layout=layout, **options), reference, shape)


def fold(rng):
    image, options = draw_geometry(rng, rng.randint(1, 3))
    shape = references.unfold(np.zeros(image, "u1"), **options).shape
    options["output_size"] = image[2:]
    dtype = rng.choice(INTEGERS + FLOATS)
    return Case(
        partial(rs.fold, **options), partial(references.fold, **options), shape, dtype, True
    )


def affine(rng, function, src, dst, formula, **ranges):
    """Each parameter is drawn from its range: one number, or a vector along one axis."""
    shape = draw_shape(rng, 1, 4, 10_000)
    axes, flipped, axis = draw_axes(rng, len(shape)), *rng.choices(range(len(shape)), k=2)
    options, parameters = {"axes": axes, "flip": flipped, "axis": axis, "dtype": dst}, {}
    for name, (low, high) in ranges.items():
        draw = rng.randint if isinstance(low, int) else rng.uniform
        values = [draw(low, high) for _ in range(rng.choice([1, shape[axes[axis]]]))]
        options[name] = values[0] if len(values) == 1 else values
        parameters[name] = np.float32(values).reshape(-1, *[1] * (len(shape) - 1 - axis))

    def reference(x):
        return formula(np.flip(x, flipped).transpose(axes).astype("f4"), **parameters).astype(dst)

    return Case(partial(function, **options), reference, shape, src, True)


def normalize(rng):
    def formula(x, divisor, mean, std):
        return (x / divisor - mean) / std

    src, dst = rng.choice(["u1", "u2", "i2", *FLOATS]), rng.choice(FLOATS)
    ranges = {"divisor": (1.0, 255.0), "mean": (-1.0, 1.0), "std": (0.1, 2.0)}
    return affine(rng, rs.normalize, src, dst, formula, **ranges)


def quantize(rng):
    src, dst = rng.choice(FLOATS), rng.choice(["i1", "u1", "i2", "u2", "i4", *FLOAT8])
    formula = partial(references.quantize, zero_point=0, dtype=dst)
    ranges = {"scale": (0.01, 2.0)} | ({} if dst in FLOAT8 else {"zero_point": (0, 9)})
    return affine(rng, rs.quantize, src, dst, formula, **ranges)


def dequantize(rng):
    def formula(x, scale, zero_point, offset):
        return (x - zero_point) * scale + offset

    src, dst = rng.choice(["i1", "u1", "i2", "u2"]), rng.choice(FLOATS)
    ranges = {"scale": (0.01, 2.0), "zero_point": (0, 9), "offset": (-1.0, 1.0)}
    return affine(rng, rs.dequantize, src, dst, formula, **ranges)


OPERATIONS = [
    *(transpose, matrix_transpose, copy, reshape, stack, col2im, transpose_1xw),
    *(rearrange, concat, unstack, flip, tile, pad, unfold, fold, im2col, interleave_4x4),
    *(normalize, quantize, dequantize),
]


class Fenced:
    """A random layout, and memory for it between two unmapped pages."""

    def __init__(self, rng, shape, dtype, may_broadcast=False):
        self.shape, self.dtype = shape, np.dtype(dtype)
        rank, dense = len(shape), rng.random() < 0.4
        steps = [1] * 5 + [-1, -1, 2, -3] + [0] * may_broadcast
        self.strides, pitch = [0] * rank, self.dtype.itemsize
        for axis in draw_axes(rng, rank) if rng.random() < 0.4 else reversed(range(rank)):
            step, padding = (1, 0) if dense else (rng.choice(steps), rng.choice([0, 0, 1, 3]))
            self.strides[axis] = pitch * step
            pitch *= max(1, shape[axis] * abs(step)) + padding
        reaches = [max(0, n - 1) * stride for n, stride in zip(shape, self.strides, strict=True)]
        self._first = -sum(reach for reach in reaches if reach < 0)
        self._span = sum(map(abs, reaches)) + self.dtype.itemsize
        self.memory = fenced(((self._span // mmap.PAGESIZE + 2) * mmap.PAGESIZE,), "u1")

    def place(self, rng):
        """The view's last byte is at a fence, or its first, or it has any alignment."""
        last = self.memory.size - self._span
        start = rng.choice([last, last, last, 0, last - rng.randrange(64)])
        self._offset = start + self._first
        return self.over(self.memory)

    def over(self, memory):
        return np.ndarray(self.shape, self.dtype, memory, self._offset, self.strides)


def check(case, got, expected):
    if case.computes and expected.dtype.kind not in "biu":
        assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
        differ = ~(np.isnan(got) & np.isnan(expected))
        got, expected = raw(got)[differ], raw(expected)[differ]
    assert_same(got, expected)


def run_layout(rng, operation, runs):
    case, data = operation(rng), np.random.default_rng(rng.getrandbits(64))
    takes_list = isinstance(case.shapes, list)
    shapes = case.shapes if takes_list else [case.shapes]
    inputs, output = [Fenced(rng, shape, case.dtype, True) for shape in shapes], None
    for _ in range(runs):
        rs.set_num_threads(rng.choice([1, 1, 2, 3, 4, 7]))
        views = [source.place(rng) for source in inputs]
        for view in views:
            raw(view)[...] = np.ndarray(view.shape, raw(view).dtype, data.bytes(view.nbytes))
        x = views if takes_list else views[0]
        expected = case.reference(x)
        try:
            for _ in range(UNCHECKED_REPEATS * (rs.get_jit() == "auto")):
                case.call(x)
            if operation is unstack:
                check(case, references.stack(case.call(x), 0), expected)
            elif rng.random() < 0.2:
                check(case, case.call(x), expected)
            else:
                output = output or Fenced(rng, expected.shape, expected.dtype)
                out, before = output.place(rng), output.memory.copy()
                assert case.call(x, out=out) is out
                check(case, out, expected)
                raw(out)[...] = raw(output.over(before))
                assert np.array_equal(output.memory, before), "it wrote outside the output"
        except Exception as error:
            layouts = [(a.shape, a.strides, a.dtype) for a in (*inputs, output) if a]
            error.add_note(f"{case.call} on {layouts}, {rs.get_num_threads()} threads")
            raise


def resident_mib():
    """Where the present size cannot be read, the peak."""
    gc.collect()
    # glibc keeps freed memory, in steps as large as the largest temporary.
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
    try:
        with open("/proc/self/statm") as file:
            return int(file.read().split()[1]) * mmap.PAGESIZE / 2**20
    except OSError:
        unit = 1 if sys.platform == "darwin" else 1024
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 2**20


def soak(operations, seed):
    # Small arrays reach generated code and the pool, and the bounded caches fill in the warm-up.
    internals.tune(
        internals.FOR_GOOD,
        min_peeled_bytes=0,
        bytes_per_thread=4096,
        mapped_functions=128,
        table_capacity=4096,
    )
    usual_stream_bytes, counts, sizes = internals.setting("stream_bytes"), Counter(), []
    for layout, done in enumerate(range(0, operations, RUNS_PER_LAYOUT)):
        rng, operation = random.Random(f"{seed} {layout}"), OPERATIONS[layout % len(OPERATIONS)]
        stream_bytes = rng.choice([0, usual_stream_bytes])
        internals.tune(internals.FOR_GOOD, stream_bytes=stream_bytes)
        rs.set_jit(mode := ("always", "auto")[layout // len(OPERATIONS) % 2])
        runs = min(RUNS_PER_LAYOUT, operations - done)
        try:
            run_layout(rng, operation, runs)
        except Exception as error:
            error.add_note(f"seed {seed}, layout {layout}, {mode}, streaming from {stream_bytes}")
            raise
        counts[operation.__name__] += runs
        if counts.total() * REPORTS >= (len(sizes) + 1) * operations:
            sizes.append(resident_mib())
            print(f"{counts.total():>9} operations, {sizes[-1]:.1f} MiB resident", flush=True)
    warm = max(sizes[:WARM_UP_REPORTS])
    if sizes[-1] > warm + ALLOWED_GROWTH_MIB:
        sys.exit(f"memory grew from {warm:.1f} to {sizes[-1]:.1f} MiB after the warm-up")
    print(f"{counts.total()} operations of {len(counts)} functions: no mismatch")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--operations", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if arguments.operations < 1:
        parser.error("--operations must be at least 1")
    faulthandler.enable()
    with np.errstate(all="ignore"):
        soak(arguments.operations, arguments.seed)


if __name__ == "__main__":
    main()
