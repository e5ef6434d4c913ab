"""The common kinds of call. Code takes sizes as data, so a few shapes stand for all of a kind.

Only an element's size matters to a plain move, so each is listed once.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import Any

import numpy as np

import restride as rs
from restride._support.arguments import as_dtype
from restride._support.integers import ceil_div
from restride._support.narrow_types import numpy_dtype

from . import checkpoints

Calls = Iterator[Callable[..., Any]]

_ELEMENTS = ("u1", "u2", "u4", "u8")
_FLOATS = ("float32", "float16", "bfloat16")
_CASTS = [
    *[(a, b) for a, b in product(_FLOATS, repeat=2) if a != b],
    *[(src, "float32") for src in ("float64", "uint8", "uint16", "int16", "int32", ">f4", ">i2")],
    *[("float32", dst) for dst in ("float64", "uint8")],
    *(("int64", "int32"), ("int32", "int64"), (">i2", "int16"), (">u2", "uint16")),
]


def _array(shape: tuple[int, ...], dtype: str) -> np.ndarray[Any, Any]:
    return np.zeros(shape, numpy_dtype(as_dtype(dtype)))


def calls(is_large: bool) -> Calls:
    """Large calls have a few MiB, and the others fit in a core's cache."""
    planes = [(1024, 1024), (1080, 1440), (750, 1333)] if is_large else _SMALL_PLANES
    for (height, width), dtype in product(planes, _ELEMENTS):
        yield from _matrices(_array((height, width), dtype))
        if dtype != "u8" and (is_large or dtype != "u2"):
            yield from _photographs(height, width, dtype)
    for shape, dtype in product(_LARGE_BATCHES if is_large else _SMALL_BATCHES, _ELEMENTS[:3]):
        yield from _batches(_array(shape, dtype))
    for height, width in planes if is_large else _SMALL_PLANES[:4]:
        yield from _conversions(height, width)
        yield from _indexing(height, width)
    for height, width in planes[1:] if is_large else _SMALL_PLANES[3:4]:
        yield from (chain.compute for chain in _chains(height, width))
    if is_large:
        yield from _large_lookups()
        yield from _resizing()
        yield from checkpoints.calls()
        yield from _low_bits(1024, 4096)
        yield from _low_bits(1536, 576)
        # Small parameters are made float32 first, and large ones are read as they are.
        for side in (1024, 4096):
            yield from _shipped_weights(side, side)


_SMALL_PLANES = [(8, 8), (32, 32), (64, 64), (224, 224), (128, 128), (100, 150), (275, 333)]
_SMALL_BATCHES = [(4, 8, 32, 32), (2, 64, 14, 14)]
_LARGE_BATCHES = [(8, 64, 56, 56), (4, 12, 512, 64), (1, 150, 130, 90), (16, 3, 224, 224)]


def _matrices(x: Any) -> Calls:
    yield from (partial(f, x) for f in (rs.transpose, rs.copy))
    yield from (partial(rs.copy, view) for view in (x[1:-1, 1:-1], x[:, ::-1], x[:, ::2]))
    for count in (2, 3, 4, 6):
        yield partial(rs.stack, [x] * count, -1)
    yield from (partial(rs.stack, [x] * 6), partial(rs.concat, [x, x[:, 2:]], 1))
    yield from (partial(rs.pad, x, 2), partial(rs.transpose_1xw, x[:, : x.shape[1] & -16]))
    if x.itemsize == 4:
        yield from (partial(rs.pad, x, 2, mode) for mode in ("reflect", "edge"))
    yield from (partial(rs.roll, x, (3, 3), (0, 1)), partial(rs.tile, x, (2, 2)))
    yield from (partial(rs.repeat, x, 2, axis) for axis in (0, 1))
    yield from (partial(rs.split, x, 3, 1), partial(rs.pad_stack, [x, x[1:]]))
    yield partial(rs.pad_stack, [x[0], x[0, 1:]], side="left")


def _photographs(height: int, width: int, dtype: str) -> Calls:
    for channels in (3, 4, 2):
        x = _array((height, width, channels), dtype)
        yield partial(rs.transpose, x, (2, 0, 1))
        yield partial(rs.transpose, _array((channels, height, width), dtype), (1, 2, 0))
    x = _array((height, width, 3), dtype)
    yield from (partial(rs.flip, x, axis) for axis in (1, 2))
    yield from (partial(rs.transpose, x[..., ::-1], (2, 0, 1)), partial(rs.transpose, x, (1, 0, 2)))
    yield partial(rs.concat, [x, _array((height, width, 1), dtype)], 2)
    yield from (partial(rs.repeat, x, 2, 1), partial(rs.unstack, x, -1))
    yield partial(rs.pad, x, ((4, 4), (20, 20), (0, 0)), constant_values=114)
    if dtype == "u1":
        yield partial(rs.repeat, x, 3, 1)
    for side, order in product((16, 4), ("p q c", "c p q")):
        if min(height, width) >= side and dtype != "u2":
            whole = _array((height - height % side, width - width % side, 3), dtype)
            yield partial(rs.rearrange, whole, f"(h p) (w q) c -> (h w) ({order})", p=side, q=side)


def _batches(x: Any) -> Calls:
    for axes in ((0, 2, 3, 1), (0, 3, 1, 2), (0, 2, 1, 3), (3, 2, 1, 0), (0, 1, 3, 2)):
        yield partial(rs.transpose, x, axes)
    yield partial(rs.rearrange, x, "n c (h p) (w q) -> n (c p q) h w", p=2, q=2)
    if not x.shape[1] % 4:
        yield partial(rs.rearrange, x, "n (c p q) h w -> n c (h p) (w q)", p=2, q=2)


def _conversions(height: int, width: int) -> Calls:
    for src, dst in _CASTS:
        yield partial(rs.copy, _array((height, width), src), dtype=dst)
        if src in _FLOATS and dst in _FLOATS:
            yield partial(rs.transpose, _array((height, width), src), dtype=dst)
    photo, three = _array((height, width, 3), "u1"), np.full(3, 0.5, "f4")
    for dtype, options in product(_FLOATS[:2], ({}, {"mean": three, "std": three})):
        normalize = partial(rs.normalize, divisor=255, dtype=dtype, **options)
        yield from (partial(normalize, photo), partial(normalize, photo, axes=(2, 0, 1), axis=0))
        for views in ([photo] * 2, [photo[:, 1:], photo[:, :0:-1]], [photo[..., ::-1]] * 2):
            yield partial(normalize, views, axes=(0, 3, 1, 2), axis=1)
    for wide, scale in product(_FLOATS, (0.5, np.ones(height, "f4"))):
        options = {} if np.isscalar(scale) else {"axis": 0}
        yield partial(rs.quantize, _array((height, width), wide), scale, **options)
        yield partial(rs.dequantize, _array((height, width), "i1"), scale, dtype=wide, **options)
    yield partial(rs.quantize, _array((height, width), "f4"), 0.5, 3, dtype="uint8")


def _chains(height: int, width: int) -> Iterator[Any]:
    """Arithmetic is compiled in, so these are the lines of it that programs usually have."""
    photo, three = rs.lazy(_array((height, width, 3), "u1")), np.full(3, 0.5, "f4")
    boxed = np.pad(photo[..., ::-1], ((8, 8), (16, 16), (0, 0)), constant_values=114)
    rows = rs.lazy(_array((height * width // 1024, 32, 32, 3), "u1"))[[0] * (height // 2)]
    for x in (photo, boxed):
        wide = x.astype("f4")
        scaled = wide / 255
        for y in (scaled, (scaled - three) / three, wide / 127.5 - 1, (wide - three) / three):
            yield from (y, y.transpose(2, 0, 1), y.transpose(2, 0, 1).astype("f2"))
        yield from (x / 255, (wide * 0.5).transpose(2, 0, 1), (x / 255).astype("f4").T.mT)
    yield (rows.astype("f4") / 255 - _array((32, 32, 3), "f4")).transpose(0, 3, 1, 2)
    yield np.pad(np.rot90(photo), ((8, 8), (8, 8), (0, 0)), "reflect").transpose(2, 0, 1)
    image = rs.lazy(_array((3, height, width), "f4"))
    for y in (image * 255, image * 127.5 + 127.5):
        for pixels in (y.clip(0, 255), y.round().clip(0, 255), y.clip(0, 255).round()):
            yield pixels.astype("u1").transpose(1, 2, 0)
    matrix, scan = rs.lazy(_array((height, width), "f4")), rs.lazy(_array((height, width), "i2"))
    yield from (matrix * 2, matrix / 2, matrix - 2, matrix * 2 + 1, (matrix - 1) / 2)
    yield from ((matrix.T * 2).astype(dtype) for dtype in _FLOATS)
    for window in (scan.T.clip(-1, 1), scan.T.astype("f4").clip(-1, 1)):
        yield ((window - 40) / 200).astype("f4")


def _indexing(height: int, width: int) -> Calls:
    rows, columns = np.zeros(height, np.int64), np.zeros(width, np.int64)
    for dtype in _ELEMENTS:
        x = _array((height, width), dtype)
        yield from (partial(rs.take, x, rows, 0), partial(rs.take, x, columns, 1))
        yield partial(rs.take, x, columns[: max(width // 8, 1)], 1)
        yield partial(rs.take_along_axis, x, _array((height, width // 4), "i8"), 1)
        yield partial(rs.take, _array((height, width, 4), dtype), columns[:3], 2)
        yield partial(rs.take, _array((256,), dtype), _array((height, width), "u1"))
    for length in (4, 8, 12, 16, 24, 32, 48, 64, 96, 256):
        count = max(2 * height * width // length, 1)
        yield partial(rs.take, _array((count, length), "u1"), _array((count,), "i8"), 0)
    images = _array((2, height, width, 3), "u1").transpose(0, 3, 1, 2)
    yield partial(rs.take, images, rows[:2], 0)


def _resizing() -> Calls:
    photo, three = _array((480, 640, 3), "u1"), np.full(3, 0.5, "f4")
    for dtype, method in [("u1", "nearest"), *product(("u1", "u2", "i2", "f4"), ["bilinear"])]:
        yield partial(rs.resize, _array((480, 640), dtype), (224, 300), method)
        yield partial(rs.resize, _array((40, 200, 200), dtype), (60, 150, 300), method)
    yield partial(rs.resize, photo, (224, 224, 3))
    options: Any = {"mean": three, "std": three}
    for size, layout in product((224, 640), ("NCHW", "NHWC")):
        prepare = partial(rs.images.prepare, [photo] * 4, size, layout=layout)  # type: ignore[arg-type]
        yield partial(prepare, dtype="uint8")
        for dtype in _FLOATS[:2]:
            yield from (partial(prepare, dtype=dtype), partial(prepare, dtype=dtype, **options))


def _large_lookups() -> Calls:
    """Sources that are far larger than a cache are read in other ways."""
    for dtype, (rows, columns) in product(_ELEMENTS[:3], [(100_000, 128), (4096, 4096)]):
        x = _array((rows, columns), dtype)
        yield from (partial(rs.take, x, _array((columns // n,), "i8"), 1) for n in (1, 3, 16))
        yield partial(rs.take, x, _array((rows // 2,), "i8"), 0)
        yield partial(rs.take_along_axis, x, _array((rows, columns // 4), "i8"), 1)
    for dtype, rows, columns in product(("u2", "u4"), (5000, 30_000), (20, 48, 100, 200, 400)):
        yield partial(rs.take, _array((rows, columns), dtype), _array((columns // 2,), "i8"), 1)
    for dtype, entries in product(("u1", "u4"), (256, 20_000_000)):
        yield partial(rs.take, _array((entries,), dtype), _array((2_000_000,), "i8"))


def _low_bits(rows: int, columns: int) -> Calls:
    int4, float8 = rs.Bits("int4"), "float8_e4m3fn"
    blocks: list[Any] = [(int4, (1, n)) for n in (32, 64, 128)]
    blocks += [(float8, (128, 128)), (float8, (1, columns)), ("int8", (1, columns))]
    for (narrow, block), wide in product(blocks, _FLOATS):
        x, bits = _array((rows, columns), wide), narrow if narrow is int4 else None
        scale = _array((ceil_div(rows, block[0]), ceil_div(columns, block[1])), "f4")
        stored = _array((rows, columns // 2), "u1") if bits else _array(x.shape, str(narrow))
        where: Any = {"axis": 0} if block[1] == columns else {"block_size": block}
        yield partial(rs.calibrate, x, narrow, **where)
        yield partial(rs.quantize, x, scale, dtype=narrow, block_size=block)
        yield partial(rs.dequantize, stored, scale, bits=bits, block_size=block, dtype=wide)
    yield from (partial(rs.calibrate, _array((rows, columns), wide), "int8") for wide in _FLOATS)
    for name, axis in product(("bool", "uint1", "uint4", "int4"), (0, -1)):
        bits = rs.Bits(name, axis=axis)
        unpacked = {"bool": "?", "int4": "i1"}.get(name, "u1")
        yield partial(rs.pack_bits, _array((rows, columns), unpacked), bits)
        yield partial(rs.unpack_bits, _array((rows, columns // 2), "u1"), bits)


def _shipped_weights(rows: int, columns: int) -> Calls:
    """GPTQ, AWQ, Q4_0 and MXFP4, as their recipes decode them."""
    gptq = rs.Bits("uint4", axis=0, word="int32"), (rows // 8, columns)
    awq = rs.Bits("uint4", word="int32", order=(0, 2, 4, 6, 1, 3, 5, 7)), (rows, columns // 8)
    for (bits, shape), zero, wide in product((gptq, awq), ("i1", "u1"), _FLOATS[:2]):
        parameters = [_array((rows // 128, columns), dtype) for dtype in ("f2", zero)]
        options: Any = {"bits": bits, "axis": 0, "block_size": 128, "dtype": wide}
        yield partial(rs.dequantize, _array(shape, "i4"), *parameters, **options)
    blocks = _array((rows * columns // 32, 18), "u1")
    q4_0 = rs.Bits("uint4", order=[at + half for at in range(16) for half in (0, 16)])
    packed = _array((rows, columns // 2), "u1")
    for wide in _FLOATS:
        decode = partial(rs.dequantize, dtype=wide)
        yield partial(decode, blocks[:, 2:], blocks.view("f2")[:, 0], 8, bits=q4_0, axis=0)
        scale, float4 = _array((rows, columns // 32), "float8_e8m0fnu"), rs.Bits("float4_e2m1fn")
        yield partial(decode, packed, scale, bits=float4, axis=1, block_size=32)
