"""Tensors in GGUF files, which the gguf package lists."""

import struct
from typing import Any

import numpy as np

from restride._files.boxes import Box
from restride._files.faults import MissingExtraError, reading
from restride._ir.conversion import FLOAT32
from restride._ir.view import DType, NDArray, Shape
from restride._support.arguments import as_dtype
from restride._support.errors import ValidationError
from restride._support.quiet import quietly

from .dequantized import BYTE, Decoded, blocks_of
from .gguf_types import BLOCK_TYPES
from .tensors import File, Stored, Tensor
from .workspace import Workspace, copy

try:
    import gguf
except ImportError as error:
    _CURE = 'install it with: pip install "restride[files]"'
    raise MissingExtraError(f"GGUF needs a library ({error}); {_CURE}") from error

_PLAIN = {"BF16": "bfloat16"} | {f"F{n}": f"float{n}" for n in (16, 32, 64)}
_PLAIN |= {f"I{n}": f"int{n}" for n in (8, 16, 32, 64)}
# The bytes of working memory for each element, in generated code and in the package.
_OUR_COST, _PACKAGE_COST = 4, 32


class _Reader(gguf.GGUFReader):
    """Steps over lists. The package makes arrays of each token of a vocabulary, for seconds."""

    def _get_field_parts(self, orig_offs: int, raw_type: int) -> Any:
        if raw_type == gguf.GGUFValueType.ARRAY and self.byte_order == "I":
            memory = self.data.data
            kind, count = struct.unpack_from("=IQ", memory, orig_offs)
            end, length_at = orig_offs + 12, struct.Struct("=Q").unpack_from
            if kind == gguf.GGUFValueType.STRING:
                for _ in range(count):
                    end += 8 + length_at(memory, end)[0]
            elif kind in self.gguf_scalar_to_np:
                end += count * np.dtype(self.gguf_scalar_to_np[kind]).itemsize
            if kind != gguf.GGUFValueType.ARRAY:
                return end - orig_offs, [], [], [gguf.GGUFValueType.ARRAY]
        return super()._get_field_parts(orig_offs, raw_type)


class Blocks(Decoded):
    """A quantized tensor, whose rows are whole blocks."""

    def __init__(self, stored: Stored, kind: Any, shape: Shape, dtype: DType = FLOAT32) -> None:
        self._like(stored)
        self.stored, self.kind, self.shape, self.dtype = stored, kind, shape, dtype
        self.grain = (*stored.grain[1:], gguf.GGML_QUANT_SIZES[kind][0])
        self.cost = dtype.itemsize + (_OUR_COST if kind.name in BLOCK_TYPES else _PACKAGE_COST)

    def as_dtype(self, dtype: DType, name: str) -> "Blocks":
        size = gguf.GGML_QUANT_SIZES[self.kind][1]
        try:
            if self.kind.name not in BLOCK_TYPES:
                gguf.dequantize(np.zeros((1, size), BYTE), self.kind)
        except NotImplementedError:
            fault = f"has the layout {self.kind.name}, which the gguf package cannot dequantize"
            raise ValidationError(f"{name!r} {fault}") from None
        return Blocks(self.stored, self.kind, self.shape, dtype)

    def decode(self, box: Box, space: Workspace, out: NDArray) -> None:
        length, size = gguf.GGML_QUANT_SIZES[self.kind]
        last = blocks_of(box, self.grain)[-1]
        blocks = self.stored.read((*box[:-1], range(last.start * size, last.stop * size)), space)
        blocks, out = blocks.reshape(-1, size), out.reshape(-1, length)
        if self.kind.name in BLOCK_TYPES:
            BLOCK_TYPES[self.kind.name].decode(blocks, space, out)
        else:
            copy(quietly(gguf.dequantize, blocks, self.kind), out)


def read(path: str) -> tuple[dict[str, Tensor], int]:
    """The tensors of one file, and the number of files that its model has."""
    file, tensors = File(path), dict[str, Tensor]()
    with reading(path):
        try:
            reader = _Reader(path)
        except ValueError as error:
            if "GGMLQuantizationType" not in str(error):
                raise
            fault = f"has a tensor of an unknown layout ({error}); upgrade the gguf package"
            raise ValidationError(f"{path!r} {fault}") from error
        if reader.byte_order != "I":
            raise ValidationError(f"{path!r} is big-endian; convert it with gguf-convert-endian")
        for found in reader.tensors:
            kind, shape = found.tensor_type, tuple(reversed(found.shape.tolist()))
            if kind.name in _PLAIN:
                dtype = as_dtype(_PLAIN[kind.name])
                tensors[found.name] = Stored(file, found.data_offset, shape, dtype)
            else:
                stored = Stored(file, found.data_offset, found.data.shape, BYTE)
                tensors[found.name] = Blocks(stored, kind, shape)
        split = reader.get_field("split.count")
        return tensors, max(int(split.parts[-1][0]), 1) if split else 1
