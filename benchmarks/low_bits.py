"""The Low bits suite: encoding and decoding the weights of a language model, and masks.

Bytes count the inputs and the output. restride and torch.compile write to an output that exists.
The other peers have no such form, so they return a new one. All contenders get the zero points of
GPTQ and AWQ unpacked, as they are a 1/128 part of the work.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

import restride as rs

from .harness import OURS, Case, Contest

SHAPE, OTHER_SHAPE = (4096, 11008), (4096, 4096)
GROUP = 128
U8, F16, FLOAT8 = torch.uint8, torch.float16, torch.float8_e4m3fn
INT4, FLOAT4 = rs.Bits("int4"), rs.Bits("float4_e2m1fn")
GPTQ = rs.Bits("uint4", axis=0, word="int32")
AWQ = rs.Bits("uint4", word="int32", order=(0, 2, 4, 6, 1, 3, 5, 7))
Q4_0 = rs.Bits("uint4", order=[at + half for at in range(16) for half in (0, 16)])


class Work(NamedTuple):
    inputs: tuple[Tensor, ...]
    ours: Callable[..., Tensor]  # It takes the inputs, and `out`.
    line: Callable[..., Tensor]  # The same in PyTorch's operations, without `out`.
    on_host: dict[str, Callable[..., Any]] = {}  # noqa: RUF012  These take NumPy arrays.


def _bytes(*shape: int) -> Tensor:
    return torch.randint(0, 256, shape, dtype=U8)


def encode_int4(rows: int, columns: int) -> Work:
    top = torch.tensor(7.0)  # The compiler would multiply by the reciprocal of a plain number.

    def ours(x: Tensor, out: Any = None) -> Tensor:
        scale, _ = rs.calibrate(x, INT4, axis=1, block_size=GROUP)
        return rs.quantize(x, scale, dtype=INT4, axis=1, block_size=GROUP, out=out)

    def line(x: Tensor) -> Tensor:
        groups = x.view(rows, -1, GROUP)
        scale = groups.abs().amax(-1, keepdim=True) / top
        codes = (groups / scale).round_().clamp_(-8, 7).to(torch.int8).view(rows, -1, 2)
        return (codes[..., 0] & 15 | codes[..., 1] << 4).view(U8)

    return Work((torch.randn(rows, columns),), ours, line)


def encode_float8(rows: int, columns: int) -> Work:
    top = torch.tensor(448.0)

    def ours(x: Tensor, out: Any = None) -> Tensor:
        scale, _ = rs.calibrate(x, FLOAT8, block_size=(GROUP, GROUP))
        return rs.quantize(x, scale, dtype=FLOAT8, block_size=(GROUP, GROUP), out=out)

    def line(x: Tensor) -> Tensor:
        blocks = x.view(-1, GROUP, columns // GROUP, GROUP)
        scale = blocks.abs().amax((1, 3), keepdim=True) / top
        return (blocks / scale).clamp_(-448, 448).to(FLOAT8).view(rows, columns)

    return Work((torch.randn(rows, columns),), ours, line)


def decode_words(bits: rs.Bits, rows: int, columns: int) -> Work:
    shape = (rows // 8, columns * 4) if bits.axis == 0 else (rows, columns // 2)
    scale = (torch.rand(rows // GROUP, columns) + 0.5).to(F16)
    shifts = 4 * torch.tensor(np.argsort(bits.order or range(8)), dtype=torch.int32)
    shifts = shifts[:, None] if bits.axis == 0 else shifts

    def line(words: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor:
        codes = (words.unsqueeze(1 if bits.axis == 0 else 2) >> shifts).to(torch.int8) & 15
        whole = codes.view(-1, GROUP, columns) - zero_point[:, None]
        return (whole * scale[:, None]).view(rows, columns)

    ours = partial(rs.dequantize, bits=bits, axis=0, block_size=GROUP, dtype=F16)
    zero_point = (_bytes(*scale.shape) & 15).to(torch.int8)
    return Work((_bytes(*shape).view(torch.int32), scale, zero_point), ours, line)


def decode_q4_0(rows: int, columns: int) -> Work:
    blocks = _bytes(rows * columns // 32, 18)
    scale, codes = blocks.view(F16)[:, 0], blocks[:, 2:]
    scale.normal_()

    def line(codes: Tensor, scale: Tensor) -> Tensor:
        halves = torch.stack([codes & 15, codes >> 4], 1).view(-1, 32)
        return (halves.view(torch.int8) - 8) * scale[:, None].float()

    def with_gguf(*_: Any) -> Any:
        import gguf

        return gguf.dequantize(blocks.numpy().reshape(rows, -1), gguf.GGMLQuantizationType.Q4_0)

    ours = partial(rs.dequantize, zero_point=8, bits=Q4_0, axis=0)
    return Work((codes, scale), ours, line, {"gguf": with_gguf})


def decode_mxfp4(rows: int, columns: int) -> Work:
    sizes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6], dtype=torch.bfloat16)
    table = torch.cat([sizes, -sizes])

    def ours(packed: Tensor, powers: Tensor, out: Any = None) -> Tensor:
        scale, where = powers.view(torch.float8_e8m0fnu), {"axis": 1, "block_size": 32}
        return rs.dequantize(packed, scale, bits=FLOAT4, dtype=torch.bfloat16, out=out, **where)

    def line(packed: Tensor, powers: Tensor) -> Tensor:
        codes = torch.stack([packed & 15, packed >> 4], -1).view(rows, -1, 32)
        scale = (powers.to(torch.int16) << 7).view(torch.bfloat16)
        return (table[codes.int()] * scale[..., None]).view(rows, columns)

    return Work((_bytes(rows, columns // 2), _bytes(rows, columns // 32) % 32 + 110), ours, line)


def pack_mask(rows: int, columns: int) -> Work:
    def line(mask: Tensor) -> Tensor:
        planes = mask.view(-1, 8, columns).to(U8).unbind(1)
        packed = planes[0]
        for shift in range(1, 8):
            packed = packed | planes[shift] << shift
        return packed

    ours = partial(rs.pack_bits, bits=rs.Bits("bool", axis=0))
    with_numpy = partial(np.packbits, axis=0, bitorder="little")
    return Work((_bytes(rows, columns) > 127,), ours, line, {"NumPy": with_numpy})


def unpack_mask(rows: int, columns: int) -> Work:
    shifts = torch.arange(8, dtype=U8)

    def line(packed: Tensor) -> Tensor:
        return (packed[..., None] >> shifts).bitwise_and_(1).view(rows, columns)

    ours = partial(rs.unpack_bits, bits=rs.Bits("uint1"))
    with_numpy = partial(np.unpackbits, axis=1, bitorder="little")
    return Work((_bytes(rows, columns // 8),), ours, line, {"NumPy": with_numpy})


WORKLOADS = {
    "encode_int4": encode_int4,
    "encode_float8": encode_float8,
    "decode_gptq": partial(decode_words, GPTQ),
    "decode_awq": partial(decode_words, AWQ),
    "decode_q4_0": decode_q4_0,
    "decode_mxfp4": decode_mxfp4,
    "pack_mask": pack_mask,
    "unpack_mask": unpack_mask,
}


def works(other_sizes: bool, device: str) -> Iterator[tuple[str, Callable[[], Work]]]:
    def seeded(make: Callable[[int, int], Work]) -> Work:
        torch.manual_seed(0)
        with torch.device(device):
            return make(*(OTHER_SHAPE if other_sizes else SHAPE))

    for name, make in WORKLOADS.items():
        yield name, partial(seeded, make)


def compiled(work: Work, out: Tensor) -> Callable[[], Tensor]:
    """The compiler fuses the copy to `out` into the kernel that computes it."""
    torch.compiler.reset()
    function = torch.compile(lambda out, *inputs: out.copy_(work.line(*inputs)), dynamic=False)
    return partial(function, out, *work.inputs)


def _as_bytes(call: Callable[[], Any]) -> Callable[[], np.ndarray]:
    """Results are compared as bytes, since NumPy cannot take a tensor of a narrow float."""

    def viewed() -> np.ndarray:
        result = call()
        return result.view(U8).numpy() if isinstance(result, Tensor) else result.view("u1")

    return viewed


def _contest(make: Callable[[], Work]) -> Contest:
    work = make()
    expected = work.line(*work.inputs)

    def output() -> Tensor:  # It is a plain NumPy array, as in the other suites: not aligned.
        memory = torch.from_numpy(np.zeros(expected.nbytes, "u1"))
        return memory.view(expected.dtype).view(expected.shape)

    calls = {
        OURS: partial(work.ours, *work.inputs, out=output()),
        "PyTorch": partial(work.line, *work.inputs),
        "torch.compile": compiled(work, output()),
        **{who: partial(peer, work.inputs[0].numpy()) for who, peer in work.on_host.items()},
    }
    return Contest(
        expected.view(U8).numpy(),
        {who: _as_bytes(call) for who, call in calls.items()},
        {OURS: _as_bytes(partial(work.ours, *work.inputs))},
        input_bytes=sum(x.nbytes for x in work.inputs),
        route=lambda: "generated",
    )


def cases(other_sizes: bool) -> list[Case]:
    return [Case(name, partial(_contest, make)) for name, make in works(other_sizes, "cpu")]
