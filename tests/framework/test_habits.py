"""Arguments as users pass them give the result that they mean, or an error that says what to do."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from PIL import Image

import restride as rs
from tests.support.arrays import assert_same, random_array

pytestmark = pytest.mark.usefixtures("jit")
IMAGES = [random_array((5, 6, 3), "u1", seed=seed).copy() for seed in range(3)]
RGB = np.float32([10, 20, 30])


def as_objects(items):
    column = np.empty(len(items), object)
    column[:] = items
    return column


@pytest.mark.parametrize("container", [as_objects, lambda items: pd.Series(items, index=[7, 3, 5])])
def test_a_column_of_arrays_is_a_list(container):
    rows = [np.arange(4.0) * n for n in range(3)]
    assert_same(rs.stack(container(rows)), np.stack(rows))
    assert_same(rs.concat(container(rows)), np.concatenate(rows))
    assert_same(rs.normalize(container(rows)), np.float32(rows))
    assert rs.stack(np.array([None, 1], object)).tolist() == [None, 1]


def test_a_list_of_pictures():
    pictures = [Image.fromarray(image) for image in IMAGES]
    assert_same(rs.normalize(pictures, mean=RGB), np.stack(IMAGES) - RGB)
    assert_same(
        rs.rearrange(pictures, "n h w c -> n c h w"), np.stack(IMAGES).transpose(0, 3, 1, 2)
    )


def test_an_object_whose_dlpack_fails():
    class Lazy:
        def __dlpack__(self, **options):
            raise BufferError("not yet in memory")

        def __array__(self, dtype=None, copy=None):
            return IMAGES[0]

    assert_same(rs.copy(Lazy()), IMAGES[0])
    assert_same(rs.normalize([Lazy()]), np.float32(IMAGES[:1]))


@pytest.mark.parametrize("shape", [(3, 1, 1), (2, 1, 1, 1), (1, 3, 1, 6), (5, 6), (1, 1)])
def test_a_parameter_that_broadcasts(device, shape):
    x, values = np.stack(IMAGES[:2]), np.random.default_rng(0).uniform(1, 2, shape).astype("f4")
    expected, axes = x.transpose(0, 3, 1, 2).astype("f4"), (0, 3, 1, 2)
    device.check(partial(rs.normalize, mean=values, axes=axes), x, expected - values)
    device.check(partial(rs.dequantize, scale=device.put(values), axes=axes), x, expected * values)


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
def test_a_parameter_that_is_a_list_of_tensors(convert):
    mean = [torch.tensor(10.0), torch.tensor(20), 30]
    for _ in range(3):
        assert_same(np.asarray(rs.normalize(convert(IMAGES[0]), mean=mean)), IMAGES[0] - RGB)


def test_the_error_for_a_channel_axis_that_has_moved():
    with pytest.raises(rs.ValidationError, match="give axis=1"):
        rs.normalize(IMAGES, axes=(0, 3, 1, 2), mean=RGB)


def test_flip_is_not_a_switch():
    assert_same(rs.normalize(IMAGES[0], flip=False), np.float32(IMAGES[0]))
    for flip in (True, np.True_, (False, True), np.array([True, False])):
        for function in (
            rs.normalize,
            partial(rs.quantize, scale=1),
            partial(rs.dequantize, scale=1),
        ):
            with pytest.raises(rs.ValidationError, match=r"flip is .* the axes to reverse"):
                function(IMAGES[0], flip=flip)


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
def test_a_zero_point_must_fit(convert):
    x = convert(np.float32([-1, 0, 1]))
    for zero_point in (128, np.uint8(128), 128.0, [0, 0, 200], convert(np.uint8([1, 2, 255]))):
        for _ in range(3):
            rs.quantize(x, 0.25, convert(np.uint8([1, 2, 3])), axis=0)
        with pytest.raises(rs.ValidationError, match=r'zero_point .* int8 .* dtype="uint8"'):
            rs.quantize(x, 0.25, zero_point, axis=0)
    for zero_point, dtype in [(-1, "uint8"), (np.nan, "int8"), (2**31, "int32")]:
        with pytest.raises(rs.ValidationError, match="zero_point"):
            rs.quantize(x, 0.25, zero_point, dtype=dtype)
    assert rs.quantize(x, 0.25, np.uint8(128), dtype="uint8").tolist() == [124, 128, 132]


def test_a_zero_point_of_the_other_sign_on_a_device(device):
    x = device.put(np.float32([-1, 0, 1]))
    assert device.get(rs.quantize(x, 0.25, device.put(np.uint8([5])))).tolist() == [1, 5, 9]
    with pytest.raises(rs.ValidationError, match="uint8"):
        rs.quantize(x, 0.25, device.put(np.uint8([128])))


def test_each_fill_has_its_own_value():
    x, fill = torch.zeros(1, 1, 2), torch.tensor(0.0)
    for value in (0.00011, 0.00014):
        expected = np.float32(value)
        assert rs.im2col(x, 3, padding=1, fill=fill.fill_(value))[0, 0, 0] == expected
        assert rs.pad(x, 1, constant_values=fill)[0, 0, 0] == expected
        assert rs.pad(x.numpy(), 1, constant_values=fill.numpy())[0, 0, 0] == expected


def test_widths_by_axis(device):
    x = IMAGES[0]
    for widths, mode in [({1: (2, 0)}, "constant"), ({-1: 1, 0: (0, 7)}, "wrap"), ({}, "edge")]:
        device.check(partial(rs.pad, pad_width=widths, mode=mode), x, np.pad(x, widths, mode))
    with pytest.raises(np.exceptions.AxisError, match="pad_width has axis 3"):
        rs.pad(device.put(x), {3: 1})


def test_patches_without_a_batch_axis():
    image = torch.randn(3, 6, 7, dtype=torch.float64, requires_grad=True)
    for kernel, options in [((2, 3), {}), (2, {"stride": (2, 1), "padding": 1})]:
        columns = F.unfold(image, kernel, **options)
        assert torch.equal(rs.unfold(image, kernel, **options), columns)
        assert torch.equal(
            rs.fold(columns, (6, 7), kernel, **options), F.fold(columns, (6, 7), kernel, **options)
        )
    assert torch.autograd.gradcheck(lambda x: rs.fold(rs.unfold(x, (2, 3)), (6, 7), (2, 3)), image)
    square = F.unfold(image[..., :6], (2, 3)).detach()
    assert torch.equal(rs.fold(square, 6, (2, 3)), F.fold(square, 6, (2, 3)))
    assert rs.unfold(image, 2).shape == (3, 12, 6)  # One number: a batch of signals.
    with pytest.raises(rs.ValidationError, match="give a tuple as output_size"):
        rs.fold(square, 6, 2)


@pytest.mark.parametrize(
    ("parts", "dtype"),
    [
        ([np.array(["a", "bc"]), np.array(["long", "word"])], "U4"),
        ([np.array([b"a", b"bc"]), np.array([b"long", b"word"])], "S3"),
        ([np.array(["2020-01-02", "NaT"], "M8[D]"), np.array([5, 6], "M8[ms]")], "M8[s]"),
        ([np.array([1, 2], "m8[h]"), np.array([5, 6], "m8[s]")], "m8[s]"),
    ],
)
def test_text_and_dates_joined_with_a_dtype(parts, dtype):
    assert_same(rs.concat(parts, dtype=dtype), np.concatenate(parts, dtype=dtype))
    assert_same(rs.stack(parts, 1, dtype=dtype), np.stack(parts, 1, dtype=dtype))


@pytest.mark.parametrize(
    ("given", "name"),
    [("fp16", "float16"), ("BF16", "bfloat16"), ("Float32", "float32"), ("UInt8", "uint8")],
)
def test_other_spellings_of_a_dtype(given, name):
    assert rs.copy(IMAGES[0], dtype=given).dtype.name == name
    assert rs.copy(torch.ones(2), dtype=given).dtype is getattr(torch, name)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rs.rearrange(IMAGES[0], "h w c"), "needs one '->'"),
        (lambda: rs.rearrange(IMAGES[0], "h (w p) c -> h w p c", p=0), "sizes of 1 or more"),
        (lambda: rs.stack(image for image in IMAGES), r"generator, .* pass list\(arrays\)"),
        (lambda: rs.normalize(map(np.copy, IMAGES)), r"map, .* pass list\(x\)"),
        (lambda: rs.concat(dict(enumerate(IMAGES)).values()), r"pass list\(arrays\)"),
    ],
)
def test_errors_say_what_to_do(call, message):
    with pytest.raises((rs.ValidationError, TypeError), match=message):
        call()
