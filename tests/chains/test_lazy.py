"""What a `Lazy` does as an object: which steps it fuses, and how it hands over the rest."""

import copy
import gc
import operator
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import restride as rs
from tests.support import internals
from tests.support.arrays import arrays, assert_same, random_array

MEAN = np.array([0.485, 0.456, 0.406], "f4")
PHOTO = random_array((21, 28, 3), "u1")
INT4 = rs.Bits("int4")
CODEBOOK = rs.Bits("uint3", axis=1, values=(3, 0, 1, 2, 7, 5, 4.5, -1))


def passes(chain):
    return int(chain.explain().split()[0])


ONE_PASS = {
    "letterbox": lambda x: (
        np.pad(x[:, :, ::-1], ((4, 4), (3, 2), (0, 0)), constant_values=114).astype("f4") / 255
    ).transpose(2, 0, 1),
    "crops": lambda x: ((np.stack([x[:9, 1:9], x[2:11, 8:0:-1]]) / 255 - MEAN) / MEAN).astype("f2"),
    "window": lambda x: ((np.flip(x.T, 0)[1:, 2:].clip(20, 200) - 40) / 200).astype("f4"),
    "windows": lambda x: (
        np.roll(np.pad(x[3:, 3:], ((0, 3), (0, 3), (0, 0))), (-3, -3), (0, 1))
        .reshape(3, 7, 4, 7, 3)
        .transpose(0, 2, 1, 3, 4)
        .reshape(-1, 49, 3)
    ),
    "heads": lambda x: (np.concatenate([x.reshape(7, 3, -1)] * 3, 1).T * 0.1).astype("bfloat16"),
    "rows": lambda x: (x[[5, 0, -1]] / 255 - np.ones((28, 3), "f4")).transpose(0, 2, 1),
    "rows of a product": lambda x: (x * 0.5).T[[2, 0]],
    "video": lambda x: np.pad(np.rot90(x[::2], 1), ((2, 2), (2, 2), (0, 0)), "reflect").T,
    "pixels": lambda x: (x / 2 + 0.25).round().clip(0, 100).astype("u1").transpose(1, 2, 0),
    "grey to colour": lambda x: np.stack([x[..., 0] / 255] * 3, -1),
    "chains in a list": lambda x: np.stack(
        [np.pad(x[:n] * 2, ((0, 9 - n), (0, 0), (0, 0))) for n in (3, 9)]
    ),
}


@pytest.mark.parametrize("name", ONE_PASS)
def test_usual_chains_take_one_pass(device, name):
    steps = ONE_PASS[name]
    device.check(lambda x, out=None: steps(rs.lazy(x)).compute(out), PHOTO, steps(PHOTO))
    assert passes(steps(rs.lazy(device.put(PHOTO)))) == 1


def test_explain_names_the_step_that_ends_each_pass(device):
    def steps(x):
        return (x[[3, 1, 2]] / 2)[:, [0, 5]].T

    device.check(lambda x, out=None: steps(rs.lazy(x)).compute(out), PHOTO, steps(PHOTO))
    assert steps(rs.lazy(PHOTO)).explain().split("\n")[:3] == [
        "2 passes",
        "Pass 1 ends with take, and writes a temporary of (3, 28, 3) uint8.",
        "Pass 2 ends with transpose, and writes the result of (3, 2, 3) float64.",
    ]
    assert rs.explain(rs.flip, rs.lazy(PHOTO) * 2).startswith("1 pass\nPass 1 ends with flip")


def test_recording_computes_nothing_and_the_inputs_are_read_at_the_end(jit):
    x, mean, made = PHOTO.copy(), MEAN.copy(), []
    assert not internals.routes_of(lambda: made.append(np.pad(rs.lazy(x) - mean, 1)[1:].T))
    (y,) = made
    assert (y.shape, y.ndim, y.dtype, y.size, len(y)) == ((5, 30, 22), 3, "f4", 3300, 5)
    assert (np.shape(y), np.ndim(y), np.size(y)) == ((5, 30, 22), 3, 3300)
    x[...], mean[...] = 7, 2
    assert_same(y.compute(), np.pad(x - mean, 1)[1:].T)
    assert repr(y) == "Lazy(shape=(5, 30, 22), dtype=float32)"


def test_indices_are_those_of_the_moment_of_indexing(jit):
    rows = np.array([1, 2])
    y = rs.lazy(PHOTO)[rows]
    rows[:] = 1000
    assert_same(y.compute(), PHOTO[1:3])


@pytest.mark.parametrize("convert", [np.asarray, np.array, np.ascontiguousarray])
@pytest.mark.parametrize("dtype", [None, "f2", "c8"])
def test_numpy_s_conversions_compute(convert, dtype):
    y = convert(rs.lazy(PHOTO).T * 2, dtype)
    assert type(y) is np.ndarray
    assert y.flags.c_contiguous
    assert y.flags.writeable
    assert_same(y, convert(PHOTO.T * 2, dtype))
    assert not np.shares_memory(convert(rs.lazy(PHOTO)), PHOTO)


@pytest.mark.parametrize(
    "step",
    [
        lambda x: x[21],
        lambda x: x[:, [28]],
        lambda x: x[0, 0, 0, 0],
        lambda x: x[0.5],
        lambda x: x.transpose(0, 1),
        lambda x: x.reshape(5, -1),
        lambda x: x.squeeze(0),
        lambda x: x.astype("no such dtype"),
        lambda x: x + 300,
        lambda x: x - np.ones(4),
        lambda x: x * None,
        lambda x: operator.itruediv(x.copy(), 255),
        lambda x: np.pad(x, -1),
        lambda x: np.stack([x, x[1:]]),
        lambda x: np.concatenate([x, x], 3),
        lambda x: np.broadcast_to(x, (2, 2)),
        lambda x: np.take(x, [3], 2),
        lambda x: len(x[0, 0, 0, ...]),
        lambda x: x.no_such_method,
    ],
)
@pytest.mark.parametrize("before", [lambda x: x, lambda x: x * 2])
def test_a_bad_step_raises_where_it_is_written(before, step):
    with pytest.raises(Exception) as expected:  # noqa: PT011
        step(before(PHOTO))
    kinds = (IndexError, ValueError, TypeError, OverflowError, AttributeError)
    with pytest.raises(tuple(kind for kind in kinds if issubclass(expected.type, kind))):
        step(before(rs.lazy(PHOTO)))


@pytest.mark.parametrize(
    "write",
    [
        lambda y: y.__setitem__(0, 1),
        lambda y: y.fill(0),
        lambda y: y.sort(),
        lambda y: y.byteswap(inplace=True),
        lambda y: np.copyto(y, 1),
        lambda y: np.putmask(y, PHOTO > 1, 0),
        lambda y: np.add(PHOTO, 1, out=y),
        lambda y: np.add(PHOTO, 1, y),
        lambda y: np.add.at(y, 0, 1),
        lambda y: np.cumsum(PHOTO, 0, "u1", y),
        lambda y: np.take(y, [0], out=y[0]),
        lambda y: rs.flip(PHOTO, out=y),
        lambda y: rs.lazy(PHOTO).compute(y),
    ],
)
def test_writing_is_refused(write):
    x = PHOTO.copy()
    with pytest.raises(rs.ValidationError, match=r"Lazy.* cannot be written to"):
        write(rs.lazy(x))
    assert_same(x, PHOTO)


def test_augmented_assignment_rebinds_and_keeps_the_dtype(jit):
    x, mean = PHOTO.astype("f4"), MEAN.astype("f8") / 3
    y = first = rs.lazy(x)
    y /= 255
    y -= mean
    expected = x / 255
    expected -= mean
    assert_same(y.compute(), expected)
    assert_same(first.compute(), PHOTO.astype("f4"))


def test_between_two_chains_one_is_computed(jit):
    large, small = rs.lazy(PHOTO) / 2, rs.lazy(MEAN) * 3
    for combine in (operator.sub, np.subtract, np.maximum):
        assert_same(combine(large, small).compute(), combine(PHOTO / 2, MEAN * 3))
        assert_same(combine(small, large).compute(), combine(MEAN * 3, PHOTO / 2))


METHODS = ["sum", "mean", "max", "argmin", "std", "cumsum", "ravel", "tolist", "tobytes", "nonzero"]
OTHERS = {
    **{name: operator.methodcaller(name) for name in METHODS},
    **{name: operator.attrgetter(name) for name in ("real", "nbytes", "itemsize")},
    **{
        function.__name__: function
        for function in (np.sqrt, np.tanh, np.sum, np.median, np.sort, np.unique, np.round, np.copy)
    },
    **{function.__name__: function for function in (np.negative, np.zeros_like, np.ravel, abs)},
    "power": lambda x: x**2,
    "reflected power": lambda x: 1.01**x,
    "floor": lambda x: x // 3,
    "modulo": lambda x: divmod(x, 3),
    "comparison": lambda x: (x > 3, x == x, 3 <= x),  # noqa: SIM300
    "matmul": lambda x: (x @ x.mT, np.ones(x.shape[-2]) @ x),
    "mask": lambda x: x[np.ones(x.shape, bool)],
    "own mask": lambda x: x[x > 3],
    "two arrays": lambda x: x[[0, 0], [0, -1]],
    "as indices": lambda x: np.take(np.arange(9), x.astype("i8"), mode="wrap"),
    "rows": list,
    "in": lambda x: 3 in x,
    "number": lambda x: (float(x[0, 0]), bool(x[0, 0]), f"{x[0, 0]:.2f}"),
    "wider operand": lambda x: x + np.ones((2, *x.shape)),
    "masked operand": lambda x: (x + np.ma.masked_array(np.ones(x.shape), True)).filled(),
    "into an array": lambda x: operator.iadd(np.ones(x.shape), x),
    "where": lambda x: np.where(x > 3, x, 0),
    "ufunc option": lambda x: np.add(x, 1, dtype="f8"),
    "reduce": lambda x: np.add.reduce(x),
    "pad by mean": lambda x: np.pad(x, 1, "mean"),
    "odd reflection": lambda x: np.pad(x, 1, "reflect", reflect_type="odd"),
    "decimals": lambda x: x.round(-1),
    "order": lambda x: (x.reshape(-1, order="F"), x.astype("f4", order="F"), x.copy("F")),
    "take into": lambda x: np.take(x, [0], out=np.zeros(1, x.dtype)),
    "clip into": lambda x: np.clip(x, 1, 5, out=np.zeros(x.shape, x.dtype)),
    "by keyword": lambda x: np.flip(m=x),
    "block": lambda x: np.block([[x, x]]),
    "einsum": lambda x: np.einsum("ij->ji", x),
    "split": lambda x: np.split(x, 1),
    "view": lambda x: x.view("u1"),
    "dlpack": np.from_dlpack,
}


def assert_alike(got, expected):
    assert type(got) is type(expected)
    if type(got) in (list, tuple):
        assert len(got) == len(expected)
        for pair in zip(got, expected, strict=True):
            assert_alike(*pair)
    else:
        np.testing.assert_array_equal(got, expected, strict=True)


@pytest.mark.parametrize("name", OTHERS)
@given(x=arrays(dtype="u1", min_rank=2, max_rank=2, max_size=200), factor=st.sampled_from([3, 0.5]))
def test_all_else_gives_numpy_s_own_result(name, x, factor):
    rs.set_jit("auto")
    assert_alike(OTHERS[name](rs.lazy(x).T * factor), OTHERS[name]((x.T * factor).copy()))


def test_every_method_of_an_array_that_needs_no_argument():
    rs.set_jit("auto")
    x, tried = np.arange(1.0, 7).reshape(2, 3), 0
    for name in (name for name in dir(x) if name[0] != "_" and name not in ("sort", "resize")):
        try:
            expected = getattr(x * 2, name)()
        except (TypeError, ValueError, AttributeError):
            continue
        if expected is not None:
            got, tried = getattr(rs.lazy(x) * 2, name)(), tried + 1
            assert_alike(got.compute() if isinstance(got, rs.Lazy) else got, expected)
    assert tried > 25


FUNCTIONS = {
    "transpose": lambda x, **o: rs.transpose(x, dtype="f2", **o),
    "copy": lambda x, **o: rs.copy(x, dtype="c8", **o),
    "reshape": lambda x, **o: rs.reshape(x, (7, -1), **o),
    "rearrange": lambda x, **o: rs.rearrange(x, "(h p) w c -> c h (w p)", p=3, **o),
    "rearrange a list": lambda x, **o: rs.rearrange([PHOTO // 2, x], "n h w c -> c (n h) w", **o),
    "matrix_transpose": rs.matrix_transpose,
    "flip": rs.flip,
    "transpose_1xw": lambda x, **o: rs.transpose_1xw(x[..., 0], **o),
    "interleave_4x4": lambda x, **o: rs.interleave_4x4(x[..., 0], **o),
    "stack": lambda x, **o: rs.stack([PHOTO, x, x], 1, dtype="i4", **o),
    "stack of rows": lambda x, **o: rs.stack(x, 1, **o),
    "concat": lambda x, **o: rs.concat((PHOTO, x[1:], PHOTO), **o),
    "pad_stack": lambda x, **o: rs.pad_stack([PHOTO[:3], x, PHOTO], fill=9, **o),
    "tile": lambda x, **o: rs.tile(x, (2, 1), **o),
    "pad": lambda x, **o: rs.pad(x.reshape(3, 7, 4, 7, 3), 1, "wrap", **o),
    "roll": lambda x, **o: rs.roll(x, 5, **o),
    "repeat": lambda x, **o: rs.repeat(x, [1, 0, 2], 2, **o),
    "take": lambda x, **o: rs.take(x, [[99], [-1]], 1, mode="wrap", **o),
    "take_along_axis": lambda x, **o: rs.take_along_axis(x, PHOTO % 3, 2, **o),
    "unfold": lambda x, **o: rs.unfold(x[None], 3, padding=1, **o),
    "fold": lambda x, **o: rs.fold(rs.unfold(x[None], 2), (28, 3), 2, **o),
    "im2col": lambda x, **o: rs.im2col(x[None], 2, padding=1, **o),
    "col2im": lambda x, **o: rs.col2im(x, (4, 7), **o),
    "normalize": lambda x, **o: rs.normalize(x, divisor=255, mean=[1, 2, 3], std=MEAN, **o),
    "normalize a list": lambda x, **o: rs.normalize([x, PHOTO.astype("i2")], mean=2, **o),
    "quantize": lambda x, **o: rs.quantize(x, 2.5, -3, axes=(2, 0, 1), **o),
    "dequantize": lambda x, **o: rs.dequantize(
        x, np.arange(7.0)[:, None, None], axis=0, block_size=3, **o
    ),
    "to int4": lambda x, **o: rs.quantize(x.mT, 40.0, dtype=INT4, **o),
    "from int4": lambda x, **o: rs.dequantize(x, 0.5, bits=INT4, **o),
    "ties away": lambda x, **o: rs.quantize(x, 2, rounding="away", **o),
    "whole axes": lambda x, **o: rs.dequantize(x, [[[1, 2, 3]]], block_size=(-1, -1, 1), **o),
    "to a codebook": lambda x, **o: rs.quantize(x, 40.0, dtype=CODEBOOK, **o),
    "from a codebook": lambda x, **o: rs.dequantize(x[:, :3], 0.5, bits=CODEBOOK, **o),
    "pack_bits": lambda x, **o: rs.pack_bits(x.mT, INT4, **o),
    "unpack_bits": lambda x, **o: rs.unpack_bits(x, INT4, **o),
}


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("is_input", [True, False])
def test_restride_s_functions_are_steps(jit, name, is_input):
    function, x = FUNCTIONS[name], PHOTO * 3
    chain = rs.lazy(x) if is_input else rs.lazy(PHOTO) * 3
    expected = function(x)
    assert_same(function(chain).compute(), expected)
    assert_same(np.flip(function(chain) + 1).compute(), np.flip(expected + 1))
    out = np.zeros_like(expected)
    assert function(chain, out=out) is out
    assert_same(out, expected)


def test_a_list_that_is_met_without_a_chain_first_is_still_recorded():
    rs.set_jit("never")
    for join in (rs.stack, rs.concat, rs.pad_stack, lambda arrays: rs.normalize(arrays, mean=1)):
        expected = join([PHOTO, PHOTO, PHOTO])
        assert_same(join([PHOTO, rs.lazy(PHOTO), PHOTO]).compute(), expected)


def test_other_functions_compute_their_input_first(jit):
    x = PHOTO[..., 0] * np.float32(0.5)
    chain = rs.lazy(PHOTO)[..., 0] * np.float32(0.5)
    assert_alike(rs.split(chain, 3), rs.split(x, 3))
    assert_alike(rs.unstack(chain), rs.unstack(x))
    assert_alike(rs.calibrate(chain, "int8", axis=0), rs.calibrate(x, "int8", axis=0))
    assert_alike(rs.matmul(chain, chain.T), rs.matmul(x, x.T))
    assert_alike(rs.normalize(x, mean=chain), rs.normalize(x, mean=x))
    assert_alike(rs.take(x, rs.lazy([1, 2]) * 2), rs.take(x, [2, 4]))


def test_a_zero_point_is_checked_where_it_is_given():
    with pytest.raises(rs.ValidationError, match=r"^quantize: zero_point is 300"):
        rs.quantize(rs.lazy(PHOTO), 1.0, 300)


@pytest.mark.parametrize("dtype", ["c8", "U3", "M8[s]", "O", "u1,f4", "g", "?"])
def test_unusual_dtypes(jit, dtype):
    x = np.arange(12).reshape(3, 4).astype(dtype)

    def steps(x):
        return np.concatenate([np.roll(x.T[::-1], 1, 0)[[2, 0]], x.T]).reshape(2, -1)

    np.testing.assert_array_equal(steps(rs.lazy(x)).compute(), steps(x), strict=True)
    if dtype not in ("M8[s]", "u1,f4"):
        got = np.asarray(np.pad(rs.lazy(x) + x, 1).astype("c16" if dtype != "U3" else "U2"))
        np.testing.assert_array_equal(got, np.pad(x + x, 1).astype(got.dtype), strict=True)


def test_a_nan_keeps_numpy_s_bits(jit):
    x = np.array([np.nan, -np.nan, np.inf] * 40, "f4")
    for dtype in ("f2", "f8", ml_dtypes.bfloat16, ml_dtypes.float8_e5m2):
        assert_same(rs.lazy(x).astype(dtype).compute(), x.astype(dtype))


def test_a_long_chain_is_computed_in_parts(jit):
    rs.set_jit("never")
    x, y = PHOTO, rs.lazy(PHOTO)
    for turn in range(1500):
        x, y = (np.roll(own, 1, turn % 3) + 1 for own in (x, y))
    assert_same(y.compute(), x)
    for _ in range(40):  # The tree of steps would double at each turn.
        x, y = (np.concatenate([own[1:], own[:1] * 3]) for own in (x, y))
    assert_same(y.compute(), x)


def test_new_offsets_and_sizes_are_replayed():
    def steps(x, top):
        x = np.pad(x[..., ::-1], ((top, 40), (7, 9), (0, 0)), constant_values=114)[5:, 3:]
        return (x.astype("f4") / 255 - MEAN).transpose(2, 0, 1)

    photo, rng, routes = random_array((300, 400, 3), "u1"), np.random.default_rng(0), []
    for height, width, top in rng.integers([200, 300, 10], [300, 400, 50], (60, 3)).tolist():
        x = photo[:height, :width]

        def call(x=x, top=top):
            assert_same(steps(rs.lazy(x), top).compute(), steps(x, top))

        routes += internals.routes_of(call)
    assert routes[30:].count("replayed") >= 24


def test_crops_of_many_photographs_are_replayed():
    rng, routes = np.random.default_rng(0), []
    for _ in range(12):
        photos = [random_array((70, width, 3), "u1") for width in rng.integers(80, 99, 6)]
        crops = [photo[3:67, 5:69][:, :: rng.choice([1, -1])] for photo in photos]

        def steps(crops):
            x = np.pad(np.stack(crops), ((0, 0), (2, 2), (0, 0), (0, 0)), constant_values=5)
            return (x.astype("f4") / 255 - MEAN).transpose(0, 3, 1, 2)

        def call(crops=crops):
            assert_same(steps(list(map(rs.lazy, crops))).compute(), steps(crops))

        routes += internals.routes_of(call)
    assert routes[6:].count("replayed") >= 4


def test_crops_with_many_strides(device):
    rng = np.random.default_rng(0)
    photos = [random_array((20, 18 + at, 3), "u1", seed=at) for at in range(12)]
    for _ in range(2):
        boxes = [np.s_[y : y + 9, x : x + 12] for y, x in rng.integers(0, 6, (12, 2)).tolist()]
        flips = rng.choice([1, -1], 12).tolist()

        def steps(photos, boxes=boxes, flips=flips):
            parts = zip(photos, boxes, flips, strict=True)
            x = np.stack([photo[box][:, ::flip] for photo, box, flip in parts])
            return (x.astype("i2") - [1, 2, 3]).transpose(0, 3, 1, 2)

        device.check(lambda x, out=None: steps(map(rs.lazy, x)).compute(out), photos, steps(photos))


def test_a_repeated_chain_reads_new_operands(jit):
    for turn in range(40):
        mean, factor = MEAN + turn, 2.0 + turn // 20
        assert_same(((rs.lazy(PHOTO) - mean) * factor).compute(), (PHOTO - mean) * factor)


def test_threads_record_and_compute_at_once():
    def work(seed):
        for size in range(3, 20):
            x = random_array((size, 9), "u1", seed=seed)
            assert_same((np.pad(rs.lazy(x), 1).T + seed).compute(), np.pad(x, 1).T + seed)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(8)))


def test_no_array_outlives_its_chain(jit):
    x, mean = PHOTO.copy(), MEAN.copy()
    references = [weakref.ref(x), weakref.ref(mean)]
    gc.disable()
    try:
        for _ in range(30):
            np.stack([rs.lazy(x) - mean, rs.lazy(x) * mean]).compute()
        del x, mean
        assert [reference() for reference in references] == [None, None]
    finally:
        gc.enable()


def test_a_copy_or_a_pickle_holds_the_values():
    y = rs.lazy(PHOTO).T * 2
    for twin in (copy.deepcopy(y), pickle.loads(pickle.dumps(y))):
        assert_same(twin.compute(), PHOTO.T * 2)
