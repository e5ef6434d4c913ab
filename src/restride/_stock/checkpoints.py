"""The kinds of call that the usual conversions of a checkpoint make on each block."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product

import numpy as np

from restride._checkpoints.dequantized import BYTE, dequantize, unpack
from restride._checkpoints.gguf_types import BLOCK_TYPES
from restride._checkpoints.layouts import AWQ_ORDER
from restride._checkpoints.schemes import SCHEMES, Scheme
from restride._checkpoints.workspace import Workspace
from restride._ir.conversion import FLOAT32, POWER_OF_TWO
from restride._ir.view import DType, NDArray, Shape
from restride._ops.low_bits.bits import Bits
from restride._support.arguments import as_dtype

_BFLOAT16, _FLOAT16 = as_dtype("bfloat16"), as_dtype("float16")
_SIDE = 1024


class _Zeroed(Workspace):
    """No function runs while the stock is planned, and a scale that is not finite is refused."""

    def bytes(self, count: int) -> NDArray:
        memory = super().bytes(count)
        memory.fill(0)
        return memory


_SPACE = _Zeroed(0)


def calls() -> Iterator[Callable[[], None]]:
    int4 = [SCHEMES["int4"]._replace(groups=(size,)) for size in SCHEMES["int4"].groups]
    others = [scheme for name, scheme in SCHEMES.items() if name != "int4"]
    for scheme, dtype in [*product(int4, [_BFLOAT16]), (int4[0], _FLOAT16)]:
        yield partial(_there_and_back, scheme, dtype, (_SIDE, _SIDE))
    # Rows that are short, or are not whole blocks, have other code.
    for scheme, shape in product(others, [(256, 4096), (1536, 576), (576, 1536), (192, 576)]):
        yield partial(_there_and_back, scheme, _BFLOAT16, shape)
    yield from (partial(_gguf, name) for name in BLOCK_TYPES)
    yield _shipped_weights


def _there_and_back(scheme: Scheme, dtype: DType, shape: Shape) -> None:
    """The command measures its error in float32."""
    codes, scale = scheme.encode(_SPACE.empty(shape, dtype), dtype, _SPACE)
    for wide in (_BFLOAT16, FLOAT32):
        scheme.decode(codes, scale, _SPACE.empty(shape, wide))


def _gguf(name: str) -> None:
    kind, count = BLOCK_TYPES[name], 8 * _SIDE
    blocks, out = _SPACE.empty((count, kind.size), BYTE), (count, kind.length)
    kind.decode(blocks, _SPACE, _SPACE.empty(out, _BFLOAT16))


def _shipped_weights() -> None:
    """GPTQ, AWQ, block-scaled float8 and MXFP4."""

    def array(rows: int, columns: int, dtype: str) -> NDArray:
        return _SPACE.empty((_SIDE // rows, _SIDE // columns), as_dtype(dtype))

    out, scale, zero = array(1, 1, "bfloat16"), array(128, 1, "f2"), array(128, 1, "u1")
    gptq, zeros = (Bits("uint4", axis=axis, word=np.int32) for axis in (0, 1))
    awq = Bits("uint4", word=np.int32, order=AWQ_ORDER)
    dequantize(array(8, 1, "i4"), gptq, (128, 1), out, scale, zero)
    dequantize(array(1, 8, "i4"), awq, (128, 1), out, scale, zero)
    for bits in (zeros, awq):
        unpack(array(1, 8, "i4"), bits, array(1, 1, "u1"))
    dequantize(array(1, 1, "float8_e4m3fn"), None, (128, 128), out, array(128, 128, "f4"))
    dequantize(array(1, 2, "u1"), Bits("float4_e2m1fn"), (1, 32), out, array(1, 32, POWER_OF_TWO))
