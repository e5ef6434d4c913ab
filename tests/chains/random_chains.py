"""Draws chains of steps that are written as ordinary NumPy code.

A step is drawn for the array that NumPy has computed so far, so it nearly always fits.
"""

import operator
from math import prod

import ml_dtypes
import numpy as np

import restride as rs
from tests.support import internals
from tests.support.arrays import Layout, random_array

INTEGERS = ["u1", "i1", "i2", "u2", "i4", "u4", "i8", "u8"]
FLOATS = ["f2", "f4", "f4", "f4", "f8", ml_dtypes.bfloat16]
SPECIAL = [0.0, -0.0, np.nan, np.inf, -np.inf, 0.5, 1.5, 2.5, -0.5, 1e-7, 65504, 1e-40, 3e38]
MAX_SIZE = 60_000


def values(random, shape, dtype, layout=None, with_nan=True):
    x = random_array(shape, dtype, layout or Layout(), seed := random.randrange(1000))
    rng = np.random.default_rng(seed)
    if x.dtype.kind == "b":
        x[...] = rng.random(shape) < 0.5
    elif x.dtype.kind not in "iu":
        numbers = rng.normal(0, 100, shape)
        special = rng.choice([n for n in SPECIAL if with_nan or n == n], shape)
        with np.errstate(all="ignore"):
            x[...] = np.where(rng.random(shape) < 0.2, special, numbers).astype("f4")
    return x


def source(random):
    shape = []
    for _ in range(random.choice([0, 1, 2, 2, 3, 3, 3, 4])):
        fitting = [n for n in (1, 2, 3, 3, 4, 6, 7, 12, 16, 35, 70) if n * prod(shape) < 9000]
        shape.append(random.choice(fitting))
    order = random.sample(range(len(shape)), len(shape)) if random.random() < 0.3 else ()
    steps = [random.choice([1, 1, 1, 1, -1, 2]) for _ in shape]
    dtype = random.choice([*INTEGERS, *FLOATS, "u1", "u1", "?", ">i2", ">f4"])
    return values(random, tuple(shape), dtype, Layout(tuple(order), tuple(steps)))


def _slice(random, extent):
    if random.random() < 0.4:
        return slice(None)
    start, stop = random.randint(0, extent // 3), extent - random.randint(0, extent // 3)
    step = random.choice([1, 1, 1, 2, 3, -1, -1, -2])
    return slice(start, stop, step) if step > 0 else slice(stop, start or None, step)


def _basic_index(random, x):
    index = [
        random.randrange(-n, n) if n and random.random() < 0.12 else _slice(random, n)
        for n in x.shape
    ]
    if random.random() < 0.2:
        index.insert(random.randint(0, len(index)), None)
    return index


def _indices(random, extent):
    shape = random.choice([(1,), (5,), (extent,), (2, 3), ()])
    picks = [random.randrange(-extent, extent) for _ in range(prod(shape))]
    return np.array(picks, random.choice(["i8", "i4"])).reshape(shape)


def _factors(random, size):
    shape = []
    while len(shape) < 3 and size > 1 and random.random() < 0.8:
        shape.append(
            random.choice([n for n in range(2, min(size, 300) + 1) if not size % n] or [1])
        )
        size //= shape[-1]
    return [*shape, size]


def view(random, x):
    axis, other = (random.randrange(-x.ndim, x.ndim) if x.ndim else None for _ in range(2))
    axes = random.sample(range(x.ndim), x.ndim)
    index = _basic_index(random, x)
    if random.random() < 0.3:
        cut = random.randint(0, len(index))
        index = random.choice([[..., *index[cut:]], index[:cut]])
    shape, turns = _factors(random, x.size), random.randint(-1, 3)
    wider = [random.randint(1, 3) if n == 1 else n for n in (1, *x.shape)]
    return random.choice(
        [
            *[("index", index, lambda x: x[tuple(index)])] * 4,
            *[("transpose", axes, lambda x: x.transpose(axes))] * 3,
            *[("reshape", shape, lambda x: x.reshape(shape))] * 3,
            ("ravel", (), lambda x: np.reshape(x, -1)),
            ("T", (), lambda x: x.T),
            ("mT", (), lambda x: x.mT),
            ("moveaxis", (axis, other), lambda x: np.moveaxis(x, axis, other)),
            ("swapaxes", (axis, other), lambda x: x.swapaxes(axis, other)),
            ("flip", axis, lambda x: np.flip(x, axis)),
            ("rot90", (turns, axes), lambda x: np.rot90(x, turns, axes[:2])),
            ("expand_dims", axis, lambda x: np.expand_dims(x, axis or 0)),
            ("squeeze", (), lambda x: x.squeeze()),
            ("broadcast_to", wider, lambda x: np.broadcast_to(x, wider)),
            ("empty", (), lambda x: x[:0] if turns < 0 else x.copy()),
        ]
    )


def move(random, x):
    axis = random.randrange(x.ndim) if x.ndim else None
    widths = [[random.choice([0, 0, 1, 2, 9]) for _ in range(2)] for _ in x.shape]
    mode = random.choice(["edge", "reflect", "symmetric", "wrap"])
    fill = random.choice([0, 1, 1 if x.dtype == bool else 112, (1, 0)])
    shifts = [random.choice([0, 1, -3, 5]) for _ in x.shape]
    reps = [random.choice([1, 1, 2, 3]) for _ in range(random.randint(1, x.ndim + 1))]
    extent = x.shape[axis] if x.ndim else 1
    indices, flat = _indices(random, extent or 1), _indices(random, x.size or 1)
    counts = [random.randint(0, 3) for _ in range(extent)]
    index = [entry for entry in _basic_index(random, x) if entry is not None]
    index[axis or 0 : (axis or 0) + 1] = [indices]
    return random.choice(
        [
            *[("pad", (widths, fill), lambda x: np.pad(x, widths, constant_values=fill))] * 4,
            *[("pad", (widths, mode), lambda x: np.pad(x, widths, mode))] * 2,
            *[("roll", shifts, lambda x: np.roll(x, shifts, range(x.ndim)))] * 2,
            ("flat roll", (), lambda x: np.roll(x, 4)),
            ("tile", reps, lambda x: np.tile(x, reps)),
            ("repeat", (reps[0], axis), lambda x: np.repeat(x, reps[0], axis)),
            ("repeat each", (counts, axis), lambda x: np.repeat(x, counts, axis)),
            ("take", (indices, axis), lambda x: np.take(x, indices, axis)),
            ("clipped take", (indices, axis), lambda x: np.take(x, indices * 2, axis, mode="clip")),
            ("flat take", flat, lambda x: np.take(x, flat)),
            ("array index", index, lambda x: x[tuple(index)]),
            ("rs.unfold", (), lambda x: rs.unfold(x, 2, padding=1)),
            ("rs.fold", (), lambda x: rs.fold(rs.unfold(x, 2), x.shape[2:], 2)),
            ("rs.pad_stack", (), lambda x: rs.pad_stack([x, x[1:]], fill=1, side="both")),
        ]
    )


def join(random, x):
    axis = random.randrange(x.ndim) if x.ndim else 0
    other = values(random, x.shape, random.choice([x.dtype, x.dtype, "u1", "f4"]))
    name, parts = random.choice(
        [
            ("twice", lambda x: [x, x]),
            ("flipped", lambda x: [x, np.flip(x)]),
            ("host array", lambda x: [other, x]),
            ("host array", lambda x: [x * 2, x, other]),
        ]
    )
    function = random.choice([np.stack, np.concatenate] * 2 + [np.hstack, np.vstack, np.dstack])
    arguments = (random.choice([axis, -1]),) if function in (np.stack, np.concatenate) else ()
    return function.__name__, (name, arguments), lambda x: function(parts(x), *arguments)


def _operand(random, x):
    dtype = random.choice([x.dtype.newbyteorder("="), "f4", "f4", "u1", "i2", "f2", "f8"])
    if random.random() < 0.6:
        scalar = values(random, (), dtype, with_nan=False)[()]
        return random.choice([255, 2, 3, -7, 0, 0.1, 127.5, -0.0, 0.0, 1e30, True, scalar, scalar])
    shape = [random.choice([n, 1]) for n in x.shape[random.randint(0, x.ndim) :]]
    return values(random, tuple(shape), dtype, with_nan=False)


def arithmetic(random, x):
    first, second = _operand(random, x), _operand(random, x)
    operators = [operator.add, operator.sub, operator.mul, operator.truediv]
    binary = random.choice([*operators, *operators, np.minimum, np.maximum])
    in_place = random.choice([operator.iadd, operator.isub, operator.imul, operator.itruediv])
    bounds = random.choice([(first, second), (first, None), (None, second), (0, 255), (-0.0, 1)])
    return random.choice(
        [
            *[(binary.__name__, first, lambda x: binary(x, first))] * 5,
            *[(f"reflected {binary.__name__}", first, lambda x: binary(first, x))] * 2,
            (in_place.__name__, first, lambda x: in_place(x.copy(), first)),
            ("clip", bounds, lambda x: np.clip(x, *bounds)),
            ("clip method", bounds, lambda x: x.clip(*bounds)),
            ("round", (), lambda x: x.round()),
            ("rint", (), np.rint),
            ("negative", (), operator.neg),
        ]
    )


def cast(random, x):
    dtype = np.dtype(random.choice([*INTEGERS, *FLOATS, *FLOATS, "?"]))
    if dtype.kind in "iu" and x.dtype.kind not in "biu":
        limits, wide = np.iinfo(dtype), x.astype("f8")
        if not np.all((wide >= limits.min) & (wide < limits.max / 2)):
            dtype = np.dtype("f4")  # NumPy leaves that cast undefined.
    return "astype", dtype, lambda x: x.astype(dtype)


KINDS = [view, view, view, move, move, join, arithmetic, arithmetic, arithmetic, cast]


class RandomChain:
    """`steps` are for a failure's report. Calling it takes any array through them."""

    def __init__(self, random, length, kinds=KINDS, x=None):
        self.x = self.expected = source(random) if x is None else x
        self.steps, self._functions = [], []
        for _ in range(3 * length):
            *description, function = random.choice(kinds)(random, self.expected)
            try:
                with np.errstate(all="ignore"):
                    result = function(self.expected)
            except (TypeError, ValueError, IndexError, OverflowError):
                continue
            if not (result.ndim or self.expected.dtype.isnative):
                continue  # NumPy's scalars have no byte order.
            if len(self.steps) < length and result.size <= MAX_SIZE and result.ndim < 7:
                self.expected = np.asarray(result)
                self.steps.append(description)
                self._functions.append(function)

    def __call__(self, x):
        with np.errstate(all="ignore"):
            for function in self._functions:
                x = function(x)
        return x

    def __repr__(self):
        return f"{self.x.shape} {self.x.dtype} with strides {self.x.strides}: {self.steps}"

    def stays_lazy_on_a_device(self):
        """Arithmetic that gives booleans is left to the library, and so is a tie with an array."""
        if "host array" in repr(self):
            return False
        y, before = rs.lazy(self.x), sum(internals.route_counts().values())
        return isinstance(self(y), rs.Lazy) and sum(internals.route_counts().values()) == before
