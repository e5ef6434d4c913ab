"""The layouts in which safetensors checkpoints store quantized weights.

A layout names a weight's tensors by their suffixes, and has a function that puts them together.
That function raises `ValueError` for tensors that do not fit it.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from restride._ir.conversion import POWER_OF_TWO
from restride._ir.evaluate import as_numbers
from restride._ir.view import DType, Shape
from restride._support.arguments import as_dtype
from restride._support.errors import ValidationError
from restride._support.integers import ceil_div

from .dequantized import Dequantized, Unpacked
from .tensors import Mapped, Stored, Swapped, Taken, Tensor, replaced

Parts = dict[str, Stored]
Settings = Mapping[str, Any]  # The `quantization_config` of a model.
AWQ_ORDER = (0, 2, 4, 6, 1, 3, 5, 7)
_FLOAT4 = "float4_e2m1fn"


def _schemes(settings: Settings) -> list[Settings]:
    groups = (settings.get("config_groups") or {}).values()
    return [group["weights"] for group in groups if group.get("weights")]


def _only(choices: set[Any], subject: str) -> Any:
    if len(choices) != 1:
        raise ValueError(f"the config and the shapes do not tell its {subject}")
    return choices.pop()


def _block(shape: Shape, counts: Shape, settings: Settings) -> Shape:
    """A last block may be cut short, so without a config the shapes tell only a power of two."""
    stated = [settings.get("weight_block_size")]
    for scheme in _schemes(settings):
        size = scheme.get("group_size") or 0
        stated += [scheme.get("block_structure"), (1, size) if size > 0 else None]
    blocks = {(*(1,) * (len(shape) - 2), *block) for block in stated if block}
    fitting = {block for block in blocks if tuple(map(ceil_div, shape, block)) == counts}
    if len(fitting) == 1:
        return fitting.pop()
    block = tuple(max(n // max(count, 1), 1) for n, count in zip(shape, counts, strict=True))
    for n, count, size in zip(shape, counts, block, strict=True):
        if count not in (1, n) and (blocks or size * count != n or size.bit_count() != 1):
            raise ValueError("the config and the shapes do not tell its blocks")
    return block


def _with_rank(parameter: Stored, rank: int) -> Stored:
    shape = (*parameter.shape, *(1,) * (rank - len(parameter.shape)))
    return parameter.viewed(shape, parameter.dtype)


def _scale(stored: Stored, rank: int) -> Stored:
    """A scale that is stored as bytes is a power of two."""
    dtype = as_dtype(POWER_OF_TWO) if stored.dtype.name == "uint8" else stored.dtype
    return _with_rank(stored.viewed(stored.shape, dtype), rank)


def _by_index(
    codes: Tensor, scale: Tensor, zero: Tensor | int, groups: Tensor, axis: int, dtype: DType
) -> Tensor:
    """`groups` gives the group of each place along an axis."""
    indices, ones = groups.whole(), (1,) * len(codes.shape)
    if indices.shape != (codes.shape[axis],) or indices.dtype.kind not in "iu":
        raise ValueError("g_idx does not have one integer for each input")
    if not 0 <= indices.min() <= indices.max() < scale.shape[axis]:
        raise ValueError("g_idx names a group that has no scale")
    size = int(np.count_nonzero(indices == 0))
    if size and np.array_equal(indices, np.arange(len(indices)) // size):
        return Dequantized(codes, scale, zero, replaced(ones, axis, size), dtype)
    zero = zero if isinstance(zero, int) else Taken(zero, indices, axis)
    return Dequantized(codes, Taken(scale, indices, axis), zero, ones, dtype)


def _scaled(
    codes: Tensor, zero: Tensor | int, parts: Parts, settings: Settings, dtype: DType
) -> Tensor:
    scale = _scale(parts["scale"], len(codes.shape))
    # compressed-tensors marks groups that were never reordered with -1.
    if "groups" in parts and (parts["groups"].whole() != -1).any():
        return _by_index(codes, scale, zero, parts["groups"], len(codes.shape) - 1, dtype)
    return Dequantized(codes, scale, zero, _block(codes.shape, scale.shape, settings), dtype)


def _whole_bytes(parts: Parts, settings: Settings, dtype: DType) -> Tensor:
    codes = parts["codes"]
    zero = _with_rank(parts["zero"], len(codes.shape)) if "zero" in parts else 0
    return _scaled(codes, zero, parts, settings, dtype)


def _float8_blocks(parts: Parts, settings: Settings, dtype: DType) -> Tensor:
    return _whole_bytes(parts, {"weight_block_size": (128, 128), **settings}, dtype)


def _packed_integers(parts: Parts, settings: Settings, dtype: DType) -> Tensor:
    """Codes and zero points are both stored plus half of their range."""
    words, columns = parts["codes"], int(parts["shape"].whole()[-1])
    widths = {s["num_bits"] for s in _schemes(settings) if s.get("type", "int") == "int"} or {4, 8}
    width = _only({n for n in widths if ceil_div(columns * n, 32) == words.shape[-1]}, "width")
    codes, middle = Unpacked(words, f"uint{width}", -1, columns), 1 << width - 1
    zero: Tensor | int = middle
    if "zero" in parts and parts["zero"].dtype == words.dtype:
        zero = Unpacked(parts["zero"], f"uint{width}", -2, words.shape[-2])
    elif "zero" in parts:
        zero = Mapped(_with_rank(parts["zero"], len(words.shape)), lambda z: z + np.float32(middle))
    return _scaled(codes, zero, parts, settings, dtype)


def _packed_floats(parts: Parts, settings: Settings, dtype: DType) -> Tensor:
    """MXFP4, or NVFP4, whose scales are divided by one more."""
    if any((s.get("type"), s["num_bits"]) == ("float", 6) for s in _schemes(settings)):
        raise ValueError("floats of 6 bits are not read")
    words = parts["codes"]
    codes = Unpacked(words, _FLOAT4, -1, 2 * words.shape[-1])
    if "divisor" not in parts:
        return _scaled(codes, 0, parts, settings, dtype)
    divisor = np.float32(as_numbers(parts["divisor"].whole()).item())
    scale = Mapped(parts["scale"], lambda scales: as_numbers(scales) / divisor)
    return Dequantized(codes, scale, 0, _block(codes.shape, scale.shape, settings), dtype)


def _mx_blocks(parts: Parts, settings: Settings, dtype: DType) -> Tensor:
    blocks = parts["codes"]
    *rows, count, size = blocks.shape
    words = blocks.viewed((*rows, count * size), blocks.dtype)
    codes, block = Unpacked(words, _FLOAT4, -1, 2 * count * size), (*(1,) * len(rows), 2 * size)
    return Dequantized(codes, _scale(parts["scale"], len(block)), 0, block, dtype)


def _mx_experts(parts: Parts, settings: Settings, dtype: DType) -> Tensor:
    """transformers keeps such a stack of experts with the inputs before the outputs."""
    weight = _mx_blocks(parts, settings, dtype)
    return Swapped(weight) if len(weight.shape) == 3 else weight


def _by_inputs(
    codes: Tensor, zero: Tensor, parts: Parts, settings: Settings, dtype: DType
) -> Tensor:
    """GPTQ and AWQ store a weight with one row for each input."""
    scale = parts["scale"]
    if "groups" in parts:
        return Swapped(_by_index(codes, scale, zero, parts["groups"], 0, dtype))
    size = settings.get("group_size", settings.get("q_group_size", -1))
    size = size if size > 0 and scale.shape[0] > 1 else codes.shape[0] // scale.shape[0]
    return Swapped(Dequantized(codes, scale, zero, (size, 1), dtype))


def _gptq(parts: Parts, settings: Settings, dtype: DType) -> Tensor:
    form = settings.get("checkpoint_format") or settings.get("format") or "gptq"
    if form not in ("gptq", "gptq_v2") or settings.get("is_marlin_format"):
        raise ValueError(f"its format is {form}")
    if settings.get("desc_act") and "groups" not in parts:
        raise ValueError("its g_idx is missing")
    words, outputs = parts["codes"], parts["scale"].shape[1]
    # Layers may differ in width, which the zero points show.
    widths = {n for n in (2, 3, 4, 8) if parts["zero"].shape[1] == ceil_div(outputs * n, 32)}
    width = _only(widths & {settings.get("bits")} or widths, "width")
    inputs = parts["groups"].shape[0] if "groups" in parts else words.shape[0] * 32 // width
    zero: Tensor = Unpacked(parts["zero"], f"uint{width}", 1, outputs)
    if form == "gptq":  # It stores each zero point less one.
        zero = Mapped(zero, lambda points: points + 1 & (1 << width) - 1)
    return _by_inputs(Unpacked(words, f"uint{width}", 0, inputs), zero, parts, settings, dtype)


def _awq(parts: Parts, settings: Settings, dtype: DType) -> Tensor:
    if (form := str(settings.get("version") or settings.get("format") or "gemm").lower()) != "gemm":
        raise ValueError(f"its version is {form}")
    outputs = parts["scale"].shape[1]
    codes, zero = (Unpacked(parts[at], "uint4", 1, outputs, AWQ_ORDER) for at in ("codes", "zero"))
    return _by_inputs(codes, zero, parts, settings, dtype)


class Layout(NamedTuple):
    name: str
    methods: tuple[str | None, ...]  # The values of `quant_method`, or None if it needs no config.
    code_dtypes: tuple[str, ...]
    # The suffix of each part. One that ends in "?" may be absent.
    suffixes: dict[str, str]
    weight_suffix: str
    weight: Callable[[Parts, Settings, DType], Tensor]


_COMPRESSED = (None, "compressed-tensors")
_BYTES = ("int8", "float8_e4m3fn", "float8_e5m2")
_SCALED = {"scale": "_scale", "zero": "_zero_point?", "groups": "_g_idx?"}
_INTEGERS = {"codes": "_packed", "shape": "_shape", **_SCALED}
_FLOATS = {"codes": "_packed", "scale": "_scale", "divisor": "_global_scale?", "shape": "_shape?"}
_BLOCKS = {"codes": "", "scale": "_scale_inv"}
_MX = {"codes": "_blocks", "scale": "_scales"}
_DOTTED_MX = {"codes": ".blocks", "scale": ".scales"}
_AWQ = {"codes": "qweight", "scale": "scales", "zero": "qzeros"}
LAYOUTS = (
    Layout("compressed-tensors", _COMPRESSED, ("int32",), _INTEGERS, "", _packed_integers),
    Layout("compressed-tensors", _COMPRESSED, ("uint8",), _FLOATS, "", _packed_floats),
    Layout("compressed-tensors", _COMPRESSED, _BYTES, {"codes": "", **_SCALED}, "", _whole_bytes),
    Layout("float8", ("fp8", "fbgemm_fp8"), _BYTES[1:], {"codes": "", **_SCALED}, "", _whole_bytes),
    Layout("block-scaled float8", (None, "fp8"), _BYTES[1:], _BLOCKS, "", _float8_blocks),
    Layout("MXFP4", (None, "mxfp4"), ("uint8",), _MX, "", _mx_experts),
    Layout("MXFP4", (None, "mxfp4"), ("uint8",), _DOTTED_MX, "", _mx_blocks),
    Layout("GPTQ", ("gptq",), ("int32",), _AWQ | {"groups": "g_idx?"}, "weight", _gptq),
    Layout("AWQ", ("awq",), ("int32",), _AWQ, "weight", _awq),
)
# These names belong to quantized weights of some layout, known or not.
_OF_ANY_LAYOUT = re.compile(
    r"(^|\.)(qweight|qzeros|SCB|W_q|weight_(packed|scale|scale_inv|zero_point)|absmax)$"
)
# The scales of activations, which mean nothing beside plain weights.
_OF_ACTIVATIONS = re.compile(
    r"\.((input|output)_(scale|scale_ub|zero_point|global_scale)|activation_scale|(k|v|kv)_scale)$"
)


class Quantized(NamedTuple):
    """A quantized weight. `names` are those of its tensors, with the codes first."""

    name: str
    layout: Layout
    names: dict[str, str]

    def weight(self, tensors: Mapping[str, Any], settings: Settings, dtype: DType) -> Tensor:
        parts = {role: tensors[name] for role, name in self.names.items()}
        try:
            if "float" not in _scale(parts["scale"], 0).dtype.name:
                raise ValueError("its scales are not floats")
            return self.layout.weight(parts, settings, dtype)
        except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError) as error:
            shapes = ", ".join(f"{role} {part.shape}" for role, part in parts.items())
            raise ValidationError(
                f"{self.name!r} is not a known layout of {self.layout.name} ({shapes}): {error}"
            ) from error


def quantized_weights(tensors: Mapping[str, Tensor], settings: Settings) -> list[Quantized]:
    """It refuses a checkpoint in which anything is quantized in a way that is not known."""
    method = settings.get("quant_method")
    known = "compressed-tensors, GPTQ, AWQ, block-scaled float8, MXFP4 and GGUF are"
    if not (layouts := [layout for layout in LAYOUTS if method in layout.methods]):
        raise ValidationError(f"src is quantized by {method!r}, whose layout is unknown; {known}")
    sparsity = (settings.get("sparsity_config") or {}).get("format", "dense")
    if settings.get("transform_config") or sparsity != "dense":
        raise ValidationError("src has transformed or sparse weights, whose layout is unknown")
    found = [weight for layout in layouts for weight in _weights_in(layout, tensors)]
    if settings and not method and not found:
        raise ValidationError(
            f"src is quantized with no quant_method, so its layout is unknown; {known}"
        )
    taken = {name for weight in found for name in weight.names.values()}
    scaled = {_module_of(name) for name in tensors if "scale" in name.rpartition(".")[2].lower()}
    for name, tensor in tensors.items():
        # Beside quantized weights, one without a scale has lost it, as to another shard.
        is_orphan = (
            bool(found or method) and tensor.dtype.name in _BYTES and name.endswith("weight")
        )
        is_narrow = tensor.dtype.itemsize == 1 and len(tensor.shape) > 1
        has_codes = is_narrow and (is_orphan or _module_of(name) in scaled)
        if name not in taken and (has_codes or _OF_ANY_LAYOUT.search(name)):
            cause = (
                "a tensor may be missing" if method or found else "src has no quantization_config"
            )
            raise ValidationError(
                f"{name!r} belongs to a quantized weight whose layout is unknown; {cause}"
            )
    return found


def _module_of(name: str) -> str:
    return name.rpartition(".")[0]


def _weights_in(layout: Layout, tensors: Mapping[str, Tensor]) -> Iterator[Quantized]:
    for name, tensor in tensors.items():
        if name.endswith(layout.suffixes["codes"]) and tensor.dtype.name in layout.code_dtypes:
            stem = name.removesuffix(layout.suffixes["codes"])
            names = {role: stem + own.rstrip("?") for role, own in layout.suffixes.items()}
            absent = [role for role in names if names[role] not in tensors]
            if all(layout.suffixes[role].endswith("?") for role in absent):
                present = {role: own for role, own in names.items() if role not in absent}
                yield Quantized(stem + layout.weight_suffix, layout, present)


def is_of_activations(name: str) -> bool:
    return bool(_OF_ACTIVATIONS.search(name))
