"""Every operation's `eager` gives what its generated code does, errors included."""

from collections import Counter
from functools import partial

import ml_dtypes
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import restride as rs
from tests.support import internals
from tests.support.arrays import arrays, layouts, random_array, raw

NUMBERS = ["?", "u1", "i1", "i2", "i4", "i8", "f2", "f4", "f8", "c8"]
NUMBERS += [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2]
RECORD = np.dtype({"names": ["a", "b"], "formats": ["u1", "i2"], "offsets": [0, 2], "itemsize": 6})
DTYPES = {
    "numpy": [*NUMBERS, ">i2", ">f4", "u8", "V3", "S5", "M8[s]", RECORD, "f4", "f4", "u1"],
    "torch": [*NUMBERS, "u2", "f4", "f4", "u1"],
    "jax": ["?", "u1", "i2", "i4", "f2", "f4", "c8", ml_dtypes.bfloat16],
}
FILLS = [0, 0, 1, 7, -0.0, 0.1, -3, True, float("nan"), 1e30, np.float32(2), 1j]


def rarely(usual, odd):
    return st.integers(0, 11).flatmap(lambda turn: odd if turn == 11 else usual)


def axes_of(rank):
    return rarely(
        st.integers(-rank, max(rank - 1, -rank)), st.sampled_from([rank, -rank - 2, 2**32])
    )


def some_axes(rank):
    distinct = st.lists(st.integers(0, max(rank - 1, 0)), max_size=rank, unique=True)
    return rarely(distinct, st.lists(axes_of(rank), max_size=3))


def permutations(rank):
    return rarely(st.permutations(range(rank)), some_axes(rank))


class Case:
    """Draws a function's input and its other arguments, a few of which are wrong."""

    def __init__(self, data, library):
        self.draw, self.dtypes = data.draw, st.sampled_from(DTYPES[library])

    def shape(self, least=0, most=3):
        extents = rarely(st.sampled_from([1, 2, 3, 4, 6, 19]), st.just(0))
        ranks = rarely(st.integers(least, most), st.integers(0, 4))
        return tuple(self.draw(extents) for _ in range(self.draw(ranks)))

    def array(self, shape, dtype=None):
        return self.draw(arrays(shape, np.dtype(dtype or self.draw(self.dtypes))))

    def arrays(self, shapes):
        dtype = self.draw(self.dtypes)
        return [
            self.array(shape, self.draw(rarely(st.just(dtype), self.dtypes))) for shape in shapes
        ]

    def like_shapes(self, shape):
        count = self.draw(st.integers(1, 4))
        return [
            self.draw(rarely(st.just(shape), st.sampled_from([(0,), shape[::-1]])))
            for _ in range(count)
        ]

    def cast(self):
        return {"dtype": self.draw(st.none() | self.dtypes)}

    def transpose(self):
        x = self.array(self.shape())
        return x, {"axes": self.draw(st.none() | permutations(x.ndim)), **self.cast()}

    def matrix_transpose(self):
        return self.array(self.shape(2)), self.cast()

    def copy(self):
        return self.array(self.shape()), {"order": self.draw(st.sampled_from("CCF")), **self.cast()}

    def reshape(self):
        x = self.array(self.shape())
        shapes = [x.shape[::-1], (-1,), (1, -1, *x.shape[:1]), (2, -1), (x.size + 1,)]
        return x, {"shape": self.draw(st.sampled_from(shapes)), **self.cast()}

    def rearrange(self):
        patterns = [
            "a b c -> c (a b)",
            "(a p) ... -> ... p 1 a",
            "a b ... -> b a ...",
            "... -> (...)",
        ]
        pattern, shape = self.draw(st.sampled_from(patterns)), self.shape(2)
        x = self.arrays(self.like_shapes(shape)) if self.draw(st.booleans()) else self.array(shape)
        return x, {"pattern": pattern, "sizes": {"p": 2} if "p" in pattern else {}, **self.cast()}

    def flip(self):
        x = self.array(self.shape())
        return x, {"axis": self.draw(st.none() | some_axes(x.ndim))}

    def transpose_1xw(self):
        return self.array(self.shape(2)), {"width": self.draw(st.sampled_from([None, 1, 2, 5]))}

    def interleave_4x4(self):
        return self.array(self.shape(2)), {"height": self.draw(st.integers(1, 5))}

    def stack(self):
        shape = self.shape()
        axis = self.draw(axes_of(len(shape) + 1))
        return self.arrays(self.like_shapes(shape)), {"axis": axis, **self.cast()}

    def concat(self):
        shape = self.shape(1)
        axis = self.draw(st.none() | axes_of(len(shape)))
        along = [at == (axis or 0) % max(len(shape), 1) for at in range(len(shape))]
        shapes = [
            tuple(
                self.draw(st.integers(0, 3)) if is_own else n
                for n, is_own in zip(own, along, strict=False)
            )
            for own in self.like_shapes(shape)
        ]
        return self.arrays(shapes), {"axis": axis, **self.cast()}

    def unstack(self):
        x = self.array(self.shape(1))
        return x, {"axis": self.draw(axes_of(x.ndim)), **self.cast()}

    def split(self):
        x = self.array(self.shape(1))
        cuts = st.integers(0, 4) | st.lists(st.integers(-5, 20), max_size=3)
        name = self.draw(st.sampled_from(["indices_or_sections", "sizes"]))
        return x, {name: self.draw(cuts), "axis": self.draw(axes_of(x.ndim)), **self.cast()}

    def indices(self, shape, extent):
        dtype = self.draw(rarely(st.sampled_from(["i8", "i8", "i4", "u1", "u8"]), self.dtypes))
        reach = self.draw(rarely(st.just(extent), st.just(extent + 2)))
        least = self.draw(st.sampled_from([0, -reach])) * (np.dtype(dtype).kind == "i")
        values = np.random.default_rng(reach).integers(least, max(reach, least + 1), shape)
        is_number = np.dtype(dtype).kind in "iufb"
        return np.asarray(values).astype(dtype if is_number else "i2")

    def take(self):
        x = self.array(self.shape())
        axis = self.draw(st.none() | axes_of(x.ndim))
        extent = x.shape[axis] if axis is not None and -x.ndim <= axis < x.ndim else x.size
        indices = self.indices(self.shape(0, 2), extent)
        mode = self.draw(st.sampled_from(["raise", "raise", "wrap", "clip"]))
        indices = indices.tolist() if self.draw(st.integers(0, 3)) == 3 else indices
        return x, {"indices": indices, "axis": axis, "mode": mode, **self.cast()}

    def take_along_axis(self):
        x = self.array(self.shape(1))
        axis = self.draw(rarely(axes_of(x.ndim), st.none()))
        shape = [self.draw(rarely(st.sampled_from([n, n, 1]), st.just(2))) for n in x.shape]
        extent = x.shape[axis] if axis is not None and -x.ndim <= axis < x.ndim else x.size
        return x, {"indices": self.indices(shape, extent), "axis": axis, **self.cast()}

    def resize(self):
        x, extents = self.array(self.shape()), rarely(st.integers(1, 6) | st.none(), st.just(0))
        shape = [self.draw(extents) for _ in range(self.draw(rarely(st.just(x.ndim), st.just(2))))]
        return x, {"shape": shape, "method": self.draw(st.sampled_from(["nearest", "bicubic"]))}

    def roll(self):
        x = self.array(self.shape())
        shifts = rarely(st.integers(-5, 5), st.just(2**70))
        shift = self.draw(shifts | st.tuples(shifts, shifts))
        axis = self.draw(st.none() | axes_of(x.ndim) | st.tuples(*[axes_of(x.ndim)] * 2))
        return x, {"shift": shift, "axis": axis, **self.cast()}

    def repeat(self):
        x, counts = self.array(self.shape(0, 2)), rarely(st.integers(0, 3), st.just(-1))
        axis = self.draw(st.none() | axes_of(x.ndim))
        extent = x.shape[axis] if axis is not None and -x.ndim <= axis < x.ndim else x.size
        each = [self.draw(counts), 2, 0, 1] * extent
        repeats = self.draw(counts | rarely(st.just(each[:extent]), st.just(each)))
        return x, {"repeats": repeats, "axis": axis, **self.cast()}

    def tile(self):
        reps = st.lists(rarely(st.integers(1, 3), st.just(0)), max_size=3)
        return self.array(self.shape()), {"reps": self.draw(reps)}

    def pad(self):
        x, pairs = self.array(self.shape()), st.tuples(*[st.sampled_from([0, 0, 1, 2, 9])] * 2)
        widths = st.integers(0, 3) | pairs | st.tuples(*[pairs] * x.ndim)
        mode = self.draw(
            st.sampled_from(["constant"] * 3 + ["edge", "reflect", "symmetric", "wrap"])
        )
        fills = st.sampled_from(FILLS)
        constant = self.draw(fills | st.tuples(fills, fills)) if mode == "constant" else 0
        return x, {"pad_width": self.draw(widths), "mode": mode, "constant_values": constant}

    def pad_stack(self):
        shape, cuts = self.shape(), st.sampled_from([0, 0, 0, 1, 5])
        shapes = [
            tuple(max(n - self.draw(cuts), 0) for n in own) for own in self.like_shapes(shape)
        ]
        row = self.draw(st.sampled_from([None, None, shape, [n + 2 for n in shape]]))
        fill = self.draw(st.sampled_from([0] * 4 + FILLS))
        return self.arrays(shapes), {"shape": row, "fill": fill, **self.cast()}

    def col2im(self):
        x = self.array(self.shape(2))
        pixels = x.shape[-2] if x.ndim > 1 else 1
        size = self.draw(st.sampled_from([(1, pixels), (pixels, 1), (2, pixels // 2)]))
        groups = self.draw(st.sampled_from([1, max(x.shape[0], 1) if x.ndim else 2]))
        return x, {"size": size, "groups": groups}

    def geometry(self):
        return {
            "kernel_size": self.draw(st.integers(1, 3)),
            "stride": self.draw(st.integers(1, 3)),
            "padding": self.draw(st.sampled_from([0, 1, 2, [(0, 2)]])),
            "dilation": self.draw(st.sampled_from([1, 1, 2])),
        }

    def unfold(self):
        return self.array(self.shape(3, 4)), self.geometry()

    def im2col(self):
        options = {"layout": st.sampled_from(["NCHW", "NHWC"]), "fill": st.sampled_from(FILLS)}
        return self.array(self.shape(3, 4)), self.geometry() | self.draw(
            st.fixed_dictionaries(options)
        )

    def fold(self):
        image, geometry = self.shape(3, 4), self.geometry()
        columns = outcome(partial(rs.unfold, np.zeros(image, "u1"), **geometry))
        x = self.array(getattr(columns, "shape", image))
        return x, {"output_size": image[2:], **geometry}

    def affine(self, names, blocks, dtypes):
        x = self.array(self.shape(1))
        options = {
            "flip": self.draw(st.none() | some_axes(x.ndim)),
            "axis": self.draw(axes_of(x.ndim)),
        }
        options |= {"axes": self.draw(st.none() | permutations(x.ndim))}
        result = np.array(
            getattr(outcome(partial(rs.normalize, x.view(), **options)), "shape", (2,))
        )
        shapes = [(), (1,), tuple(result[-1:]), tuple(result[:1]), (*result[:1], 1)]
        if blocks and self.draw(st.booleans()):
            options["block_size"] = [self.draw(st.integers(1, 4)) for _ in result]
            shapes = [(), tuple(-(-result // options["block_size"]))]
        for name in names:
            shape, rng = self.draw(st.sampled_from(shapes)), np.random.default_rng(len(name))
            values = rng.integers(-9, 9, shape) if name == "zero_point" else rng.normal(size=shape)
            values = np.asarray(values)
            options[name] = self.draw(
                st.sampled_from([0, 1, values, values.tolist(), values.astype("f2")])
            )
        return x, {**options, "dtype": self.draw(rarely(st.sampled_from(dtypes), self.dtypes))}

    def normalize(self):
        x, options = self.affine(["divisor", "mean", "std"], False, [None, "f2", "u1", "bfloat16"])
        return ([row[...] for row in x[:, None]] if x.ndim and len(x) == 2 else x), options

    def quantize(self):
        dtypes = [None, "u1", "i4", "float8_e4m3fn", self.bits(), self.bits()]
        return self.affine(["scale", "zero_point"], True, dtypes)

    def dequantize(self):
        x, options = self.affine(["scale", "zero_point", "offset"], True, [None, "f2", "f8"])
        if x.ndim and self.draw(st.booleans()):
            bits = self.bits()
            x, options = self.array(x.shape, bits.word), {**options, "bits": bits}
            options["count"] = x.shape[bits.axis]
        return x, options

    def bits(self):
        names = [
            "bool",
            "uint1",
            "int2",
            "uint2",
            "int4",
            "uint4",
            "float4_e2m1fn",
            "int3",
            "uint6",
        ]
        name, word = self.draw(st.sampled_from(names)), self.draw(st.sampled_from(["u1", "i2"]))
        order = self.draw(st.sampled_from([None, None, range(16)[::-1]]))
        return rs.Bits(name, axis=self.draw(st.integers(-1, 0)), word=word, order=order)

    def pack_bits(self):
        dtype = self.draw(rarely(st.sampled_from(["?", "u1", "i2"]), self.dtypes))
        return self.array(self.shape(1), dtype), {"bits": self.bits()}

    def unpack_bits(self):
        bits = self.bits()
        x = self.array(self.shape(1), self.draw(rarely(st.just(bits.word), self.dtypes)))
        return x, {"bits": bits, "count": self.draw(st.none() | st.integers(0, 5)), **self.cast()}

    def calibrate(self):
        x, options = self.affine([], True, ["int8", "u2", "i4", "float8_e4m3fn", self.bits()])
        scale_dtypes = ["f4", "f2", "bfloat16", "float8_e4m3fn", "float8_e8m0fnu"]
        options["scale_dtype"] = self.draw(st.sampled_from(scale_dtypes))
        return x, {**options, "symmetric": self.draw(st.sampled_from([True, True, False]))}


FUNCTIONS = internals.operation_names()


def outcome(call):
    try:
        return call()
    except (rs.ValidationError, TypeError) as error:
        return type(error), str(error)


def as_tensor(array):
    """A tensor with the same values, and the same order of axes in memory."""
    order = np.argsort(np.abs(array.strides), kind="stable")[::-1]
    dense = raw(array).transpose(order).copy()
    tensor = torch.empty(dense.shape, dtype=getattr(torch, array.dtype.name))
    tensor.view(-1).view(torch.uint8)[...] = torch.from_numpy(dense.reshape(-1).view("u1"))
    return tensor.permute(*np.argsort(order).tolist()) if array.ndim else tensor


def as_jax(array):
    import jax  # Late, as it starts threads that other tests' forks would meet.

    return jax.device_put(array.copy())


def as_array(value):
    if not isinstance(value, torch.Tensor):
        return np.asarray(value)
    size = value.element_size()
    memory = torch.empty(0, dtype=torch.uint8).set_(value.untyped_storage()).numpy()
    layout = value.storage_offset() * size * bool(value.numel()), [size * n for n in value.stride()]
    return np.ndarray(value.shape, str(value.dtype).removeprefix("torch."), memory, *layout)


def assert_alike(got, expected, inputs, may_change_nans):
    assert type(got) is type(expected), (got, expected)
    if isinstance(expected, tuple):
        assert len(got) == len(expected)
        if expected and isinstance(expected[0], type):
            assert got == expected
        else:
            for pair in zip(got, expected, strict=True):
                assert_alike(*pair, inputs, may_change_nans)
        return
    got, expected = as_array(got), as_array(expected)
    assert (got.shape, got.dtype.str, got.dtype) == (
        expected.shape,
        expected.dtype.str,
        expected.dtype,
    )
    assert (got.flags.c_contiguous, got.flags.f_contiguous) == (
        expected.flags.c_contiguous,
        expected.flags.f_contiguous,
    )
    assert not any(np.shares_memory(got, as_array(item)) for item in inputs)
    differs = raw(got) != raw(expected)
    if may_change_nans and got.dtype.kind not in "biuSM" and differs.any():
        differs &= ~(np.isnan(got) & np.isnan(expected))
    assert not differs.any(), (got[differs][:5], expected[differs][:5])


@pytest.mark.hypothesis
@pytest.mark.filterwarnings("ignore::RuntimeWarning:tests")
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("library", ["numpy", "torch", "jax"])
@pytest.mark.long(when=lambda library, name: library == "jax" and list(FUNCTIONS).index(name) % 3)
def test_eager_is_generated_code(library, name, monkeypatch):
    plans, routes = internals.watch(monkeypatch, "moves planned"), Counter()
    convert = {"numpy": lambda x: x, "torch": as_tensor, "jax": as_jax}[library]

    @settings(max_examples=settings().max_examples // (1 if library != "jax" else 4) + 10)
    @given(st.data())
    def compare(data):
        x, options = getattr(Case(data, library), name)()
        inputs = [convert(item) for item in (x if isinstance(x, list) else [x])]
        first = [inputs if isinstance(x, list) else inputs[0]]
        first += [options.pop("pattern")] if name == "rearrange" else []
        if isinstance(options.get("indices"), np.ndarray) and library == "torch":
            options["indices"] = data.draw(st.sampled_from([as_tensor, np.copy]))(
                options["indices"]
            )
        call = partial(getattr(rs, name), *first, **options)
        converts = (
            options.get("dtype") is not None or "flip" in options or name in ("fold", "resize")
        )

        rs.set_jit("always")
        plans.clear()
        expected = outcome(call)
        routes["generated"] += len(plans)
        rs.set_jit("never")
        plans.clear()
        assert_alike(outcome(call), expected, inputs * (library != "jax"), converts)
        is_error = isinstance(expected, tuple) and expected[:1] and isinstance(expected[0], type)
        routes["error" if is_error else "reference" if plans else "eager"] += 1
        if isinstance(expected, tuple) or library == "jax":
            return
        model = as_array(expected)
        shape, dtype = data.draw(
            rarely(
                st.just((model.shape, model.dtype)),
                st.sampled_from([(model.shape[::-1], model.dtype), (model.shape, np.dtype("i2"))]),
            )
        )
        layout, outs = data.draw(layouts(len(shape))), []
        for mode in ("always", "never"):
            rs.set_jit(mode)
            out = convert(random_array(shape, dtype, layout))
            result = outcome(partial(call, out=out))
            assert result is out or isinstance(result, tuple)
            outs.append((out, result if isinstance(result, tuple) else None))
        assert outs[0][1] == outs[1][1]
        assert_alike(outs[1][0], outs[0][0], [], converts)

    internals.forget_plans()
    compare()
    has_parameters = name in ("normalize", "quantize", "dequantize", "take", "take_along_axis")
    always_declines = library == "jax" and (has_parameters or name == "calibrate")
    assert routes["eager"] or always_declines, routes
    assert routes["generated"] or name == "pad_stack", routes  # Ragged batches have no plans.
