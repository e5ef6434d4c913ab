"""Tells the weights of linear layers from embeddings and the like, by their names and shapes."""

import re
from collections.abc import Iterable, Mapping, Sequence

from restride._files.formats.adapter import listed
from restride._support.errors import ValidationError

from .tensors import Tensor

# A head that is tied to the embeddings has no tensor, so a config must name it by pattern.
_HEADS = (
    r"(.*\.)?(\w*lm_head(\.\w+)?|embed_out|proj_out|output_projection|vocab_projector"
    r"|predictions\.decoder)$"
)
_LEFT = re.compile(
    rf"{_HEADS}|(model\.)?(output|head)$|(.*\.)?(score|classifier|router)(\..*)?$"
    r"|(.*\.)?(\w*(emb|embd|embed|embedding)s?(_\w+)?|wte|wpe|shared|\w*attention_bias"
    r"|gate|\w*expert_gate|\w*norm\w*|ln(_\w+)?)$"
)
_LINEAR = re.compile(
    r"(.*\.)?(\w*(proj|dense|linear|qkv|query|key|value)\w*|(\w+_)?(fc|lin)_?\d*|fc_\w+"
    r"|[qkvo]|w[qkvoi1-3](_\d)?|c_attn|q_attn|to_[qkv])$",
    re.IGNORECASE,
)
# These names are used both for linear layers and for Conv1D, whose weight is transposed.
_EITHER_WAY = re.compile(r"(.*\.)?(c_attn|c_fc|c_proj|q_attn)$")
_WIDENING = ("c_attn", "c_fc")


def linear_weights(
    tensors: Mapping[str, Tensor], skipped: set[str], transposed: set[str]
) -> list[str]:
    """It refuses a matrix that may or may not be one."""
    floats = {n: t for n, t in tensors.items() if "float" in t.dtype.name and t.nbytes}
    matrices = [n for n, t in floats.items() if len(t.shape) == 2 and n.endswith(".weight")]
    layers = [name for name in matrices if not _LEFT.match(module_of(name))]
    weights = [name for name in layers if name not in skipped]
    stacks = [n for n, t in floats.items() if len(t.shape) > 2 and "expert" in n]
    _refuse(
        [name for name in stacks if name not in skipped],
        "are stacked experts, whose axis of inputs the names do not tell; give them as skip",
    )
    has_conv1d = any(_lies_transposed(name, tensors) != (name in transposed) for name in layers)
    _refuse(
        [
            name
            for name in weights
            if _lies_transposed(name, tensors)
            or (has_conv1d and name not in transposed and _EITHER_WAY.match(module_of(name)))
        ],
        "are stored as (in, out), as in Conv1D, which transformers cannot load quantized; "
        "give them as skip, or as transpose to quantize them as linear layers",
    )
    _refuse(
        [n for n in weights if not _LINEAR.match(module_of(n)) and _bias_of(n) not in tensors],
        "may be linear layers or embeddings, and their names do not tell; give them as skip",
    )
    if not weights:
        raise ValidationError("src has no weight of a linear layer to quantize")
    return weights


def ignored_modules(left: Iterable[str], quantized: Iterable[str]) -> list[str]:
    """The names and patterns by which a config knows the modules of the weights that are `left`.

    transformers may load a module under another prefix than its tensors have, and would then take
    it for a quantized one. So each is also known by the shortest end that no quantized one has.
    """
    modules = [module_of(name) for name in left]
    taken = {end for name in quantized for end in _ends(module_of(name))}
    ends = [next((end for end in _ends(own) if end not in taken), None) for own in modules]
    patterns = [rf"re:(.*\.)?{_pattern_of(end)}$" for end in ends if end]
    return list(dict.fromkeys(["lm_head", *modules, f"re:{_HEADS}", *patterns]))


def _ends(module: str) -> list[tuple[str, ...]]:
    """The shortest first. They lack the word "model", whose place differs between versions."""
    words = tuple(word for word in module.split(".") if word != "model")
    return [words[-count:] for count in range(1, len(words) + 1)]


def _pattern_of(words: Sequence[str]) -> str:
    return r"\.(model\.)?".join(map(re.escape, words))


def module_of(name: str) -> str:
    return name.removesuffix(".weight")


def _bias_of(name: str) -> str:
    return f"{module_of(name)}.bias"


def _lies_transposed(name: str, tensors: Mapping[str, Tensor]) -> bool:
    rows, columns = tensors[name].shape
    if bias := tensors.get(_bias_of(name)):
        return rows != columns and bias.shape == (columns,)
    return module_of(name).endswith(_WIDENING) and rows < columns


def _refuse(names: list[str], cause: str) -> None:
    if names:
        raise ValidationError(f"{listed(names)} {cause}")
