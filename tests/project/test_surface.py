"""The public surface. A released name or parameter may gain a neighbour, but must never change."""

import inspect

import pytest

import restride as rs

WINDOW = "stride=1, padding=0, dilation=1"
VIEW = "dtype=None, out=None, flip=None, axes=None"
FILE = (
    "dtype=None, memory='1GiB', overwrite=False, progress=None, "
    "name=None, dst_name=None, chunks=None, compression=None, "
    "select=None, decode=None, join=None, shards=None, zarr_format=None, "
    "levels=None, level_method=None"
)
SIGNATURES = {
    "transpose": "x, axes=None, *, out=None, dtype=None",
    "matrix_transpose": "x, *, out=None, dtype=None",
    "copy": "x, *, order='C', out=None, dtype=None",
    "reshape": "x, shape, *, out=None, dtype=None",
    "stack": "arrays, axis=0, *, out=None, dtype=None",
    "col2im": "x, size, *, groups=1, out=None",
    "transpose_1xw": "b, *, width=None, out=None",
    "rearrange": "x, pattern, /, *, out=None, dtype=None, sizes=None, **axis_sizes",
    "concat": "arrays, axis=0, *, out=None, dtype=None",
    "unstack": "x, axis=0, *, out=None, dtype=None",
    "split": "x, indices_or_sections=None, axis=0, *, sizes=None, out=None, dtype=None",
    "take": "x, indices, axis=None, *, mode='raise', out=None, dtype=None",
    "take_along_axis": "x, indices, axis=-1, *, out=None, dtype=None",
    "roll": "x, shift, axis=None, *, out=None, dtype=None",
    "repeat": "x, repeats, axis=None, *, out=None, dtype=None",
    "pad_stack": "arrays, *, shape=None, fill=0, side='right', out=None, dtype=None",
    "flip": "x, axis=None, *, out=None",
    "tile": "x, reps, *, out=None",
    "pad": "x, pad_width, mode='constant', *, constant_values=0, out=None",
    "unfold": f"x, kernel_size, *, {WINDOW}, out=None",
    "fold": f"x, output_size, kernel_size, *, {WINDOW}, out=None",
    "im2col": f"x, kernel_size, *, {WINDOW}, layout='NCHW', fill=0, out=None",
    "interleave_4x4": "a, *, height=4, out=None",
    "normalize": f"x, *, divisor=1, mean=0, std=1, axis=-1, {VIEW}",
    "quantize": f"x, scale, zero_point=0, *, axis=None, block_size=None, rounding='even', {VIEW}",
    "dequantize": (
        "x, scale, zero_point=0, *, axis=None, block_size=None, offset=None, "
        f"bits=None, count=None, {VIEW}"
    ),
    "Bits": "dtype, *, axis=-1, word='uint8', order=None, values=None",
    "pack_bits": "x, bits, *, out=None",
    "unpack_bits": "x, bits, *, count=None, dtype=None, out=None",
    "calibrate": (
        "x, dtype, *, axis=None, block_size=None, symmetric=True, scale_dtype='float32', "
        "nan='propagate', axes=None, flip=None"
    ),
    "lazy": "x",
    "resize": "x, shape, method='bilinear', *, antialias=True, out=None",
    "kernels.Resize": "shape, method='bilinear', *, antialias=True",
    "images.from_config": "config",
    "images.prepare": (
        "images, size, *, fit='stretch', boxes=None, flips=None, method='bilinear', "
        "antialias=True, fill=0, bgr=False, divisor=255, mean=0, std=1, layout='NCHW', "
        "dtype='float32', out=None"
    ),
    "matmul": "a, b, *, bias=None, out=None",
    "pack": "b",
    "conv2d": f"x, weight, bias=None, *, {WINDOW}, groups=1, layout='NCHW', out=None",
    "pack_filters": "weight, groups=1",
    "empty": "info, device='cpu'",
    "release_memory": "",
    "devices": "",
    "parallel_for": "window, fn",
    "set_num_threads": "n",
    "get_num_threads": "",
    "set_jit": "mode",
    "get_jit": "",
    "explain": "function, /, *args, **kwargs",
    "TensorInfo": "shape, dtype, *, strides=None, padding=None, quantization=None",
    "TensorInfo.of": "array, *, quantization=None",
    "Quantization": "scale, zero_point=0, axis=None",
    "Window": "ranges",
    "Window.split": "self, n, axis=None",
    "Plan.run": "self, x, *, out=None, window=None",
    "Plan.explain": "self, assembly=False",
    "kernels.Transpose": "axes=None",
    "kernels.Transpose.validate": "self, src, dst=None",
    "kernels.Transpose.configure": "self, src, dst=None, device='cpu'",
    "kernels.Reshape": "shape",
    "kernels.Stack": "axis=0",
    "kernels.Col2Im": "size, groups=1",
    "kernels.Transpose1xW": "width=None",
    "kernels.Rearrange": "pattern, /, *, sizes=None, **axis_sizes",
    "kernels.Concat": "axis=0",
    "kernels.Unstack": "axis=0",
    "kernels.Split": "indices_or_sections=None, axis=0, *, sizes=None",
    "kernels.Take": "indices, axis=None, *, mode='raise'",
    "kernels.Roll": "shift, axis=None",
    "kernels.Repeat": "repeats, axis=None",
    "kernels.Flip": "axis=None",
    "kernels.Tile": "reps",
    "kernels.Pad": "pad_width, mode='constant', *, constant_values=0",
    "kernels.Unfold": f"kernel_size, *, {WINDOW}",
    "kernels.Fold": f"output_size, kernel_size, *, {WINDOW}",
    "kernels.Im2Col": f"kernel_size, *, {WINDOW}, layout='NCHW', fill=0",
    "kernels.Interleave4x4": "height=4",
    "files.transpose": f"src, dst, axes=None, *, {FILE}",
    "files.rearrange": f"src, dst, pattern, *, sizes=None, {FILE}",
    "files.copy": f"src, dst, *, {FILE}",
    "checkpoints.convert": (
        "src, dst, *, dtype=None, transpose=(), quantize=None, group_size=None, dequantize=False, "
        "skip=(), parts=None, axes=None, shard_size='5GB', memory='1GiB', overwrite=False, "
        "progress=None"
    ),
    "files.Raw": "path, shape=None, dtype=None, offset=0, order='C'",
}
MODULES = ("kernels", "files", "images", "checkpoints")
OTHER_NAMES = {"DeviceError", "Lazy", "Status", "ValidationError"}


@pytest.mark.parametrize("name", SIGNATURES)
def test_signature(name):
    found = rs
    for part in name.split("."):
        found = getattr(found, part)
    parameters = inspect.signature(found).parameters.values()
    bare = inspect.Signature([p.replace(annotation=inspect.Parameter.empty) for p in parameters])
    assert str(bare) == f"({SIGNATURES[name]})"


@pytest.mark.parametrize(
    ("module", "prefix"),
    [(rs, ""), *[(getattr(rs, name), f"{name}.") for name in MODULES]],
)
def test_exactly_these_names_are_exported_each_with_an_example(module, prefix):
    pinned = {n.removeprefix(prefix).split(".")[0] for n in SIGNATURES if n.startswith(prefix)}
    visible = {name for name in vars(module) if not name.startswith("_")}
    visible -= {"einops"}  # It appears only once a program has imported it.
    assert visible == set(module.__all__) == pinned | (set() if prefix else OTHER_NAMES)
    for name in visible - set(MODULES):
        assert ">>>" in getattr(module, name).__doc__, name
