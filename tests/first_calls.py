"""Makes common calls as a new program would, and fails if any of them needs more than the stock.

Run it in a new process with an empty code cache: `python -m tests.first_calls [numpy | torch]`.
"""

import sys
from functools import partial

import numpy as np

import restride as rs
from tests.support import internals

RNG = np.random.default_rng(0)
MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
MOST_CALLS = 500


def array(dtype, *shape):
    return RNG.integers(0, 256, shape, "u1").astype(dtype)


def permuting(x, *axes):
    expected = x.transpose(axes) if type(x) is np.ndarray else x.permute(axes)
    return partial(rs.transpose, x, axes), expected


def numpy_lines():
    """Each is a name, restride's call and the expected result."""
    photo, matrix = array("u1", 720, 1280, 3), array("f4", 900, 700)
    yield "matrix of bytes", *permuting(array("u1", 3072, 2048), 1, 0)
    yield "matrix of floats", *permuting(matrix, 1, 0)
    yield "volume reversed", *permuting(array("i2", 100, 120, 110), 2, 1, 0)
    yield "HWC to CHW", *permuting(photo, 2, 0, 1)
    yield "BGR to RGB", partial(rs.flip, photo, 2), photo[..., ::-1]
    planes = [array("u1", 720, 1280) for _ in range(3)]
    yield "planes stacked last", partial(rs.stack, planes, -1), np.stack(planes, -1)
    yield "to float16", partial(rs.copy, matrix, dtype="f2"), matrix.astype("f2")
    options = {"axes": (2, 0, 1), "divisor": 255, "mean": MEAN, "std": STD, "axis": 0}
    normalized = (photo / np.float32(255) - MEAN) / STD
    yield "normalize", partial(rs.normalize, photo, **options), normalized.transpose(2, 0, 1)
    table, picks = array("f4", 20_000, 128), RNG.integers(0, 128, 42)
    yield "take of columns", partial(rs.take, table, picks, 1), table[:, picks]
    rows, picks = array("f4", 100_000, 6), RNG.integers(0, 100_000, 100_000)
    yield "take of short rows", partial(rs.take, rows, picks, 0), rows[picks]
    yield "repeat of pixels", partial(rs.repeat, photo, 2, 1), photo.repeat(2, 1)
    packed, scale = array("i1", 1024, 1024), RNG.random((1024, 16), "f4")
    codes = np.stack([packed << 4 >> 4, packed >> 4], -1).reshape(1024, 16, 128)
    decode = partial(rs.dequantize, bits=rs.Bits("int4"), axis=1, block_size=128)
    decoded = (codes * scale[..., None]).reshape(1024, -1)
    yield "int4 decoding", partial(decode, packed.view("u1"), scale), decoded


def torch_lines():
    import torch

    def tensor(*given):
        return torch.from_numpy(array(*given)).clone()

    matrix = tensor("f4", 1500, 1700)
    yield "matrix of float32", *permuting(matrix, 1, 0)
    yield "matrix of bfloat16", *permuting(tensor("f4", 3072, 2048).bfloat16(), 1, 0)
    yield "HWC to CHW", *permuting(tensor("u1", 720, 1280, 3), 2, 0, 1)
    yield "volume reversed", *permuting(tensor("i2", 100, 120, 110), 2, 1, 0)
    quantized = (matrix / 1.5).round().clamp(-128, 127).char()
    yield "quantize", partial(rs.quantize, matrix, 1.5), quantized


def outputs_like(expected):
    """PyTorch starts a tensor at a cache line. NumPy starts an array at any multiple of 16."""
    if type(expected) is not np.ndarray:
        return [expected.new_empty(expected.shape)]
    memory = np.empty(expected.nbytes + 64, "u1")
    offsets = [(offset - memory.ctypes.data) % 64 for offset in (16, 32, 48)]
    return [np.ndarray(expected.shape, expected.dtype, memory, offset) for offset in offsets]


def check(name, call, expected):
    """The call soon runs generated code, and then from the native entry. Each route is right."""
    # The native entry cannot read a `Bits`.
    is_native = internals.has_native_entry() and "bits" not in call.keywords
    internals.forget_plans()
    last, routes, results = "native" if is_native else "planned", [], []
    while last not in routes and len(routes) < MOST_CALLS:
        results.clear()
        route = internals.route_of(lambda: results.append(call()))
        if route not in routes:
            assert (results[0].dtype, results[0].shape) == (expected.dtype, expected.shape), name
            assert (results[0] == expected).all(), (name, route)
        results[0][...] = 0  # The next call may write to the same memory.
        routes.append(route)
    assert last in routes, (name, routes)
    assert routes.count("line") <= 3, (name, routes)
    assert internals.heavy_modules() == [], (name, internals.heavy_modules())


def main(library="numpy"):
    assert rs.get_jit() == "auto"
    # At this rate, even the shortest line pays for starting the back end.
    internals.simulate_time(internals.FOR_GOOD, line=2)
    lines = list({"numpy": numpy_lines, "torch": torch_lines}[library]())
    for name, call, expected in lines:
        check(name, call, expected)
        for out in outputs_like(expected):
            check(f"{name}, to out", partial(call, out=out), expected)
    print(f"{len(lines)} lines ran stocked {internals.host().isa.name} code")


if __name__ == "__main__":
    main(*sys.argv[1:])
