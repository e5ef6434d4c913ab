"""transformers loads what we write, and compressed-tensors reads it as we do."""

import pytest
import torch

from .models import assert_same, convert, load, randn, refusal, save

pytestmark = pytest.mark.long
TEXT = (
    "The capital of France is Paris, and the capital of Italy is Rome. Water boils at 100 degrees."
)


def downloaded(name):
    from huggingface_hub import snapshot_download

    return snapshot_download(name, allow_patterns=["*.json", "*.txt", "model.safetensors"])


def logits(folder):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model, faults = AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
    assert not any(faults.values())
    with torch.no_grad():
        tokens = AutoTokenizer.from_pretrained(folder)(TEXT, return_tensors="pt")
        return model(**tokens).logits.float(), model


def relative_error(got, expected):
    got, expected = (own - own.mean(-1, keepdim=True) for own in (got, expected))
    return float((got - expected).norm() / expected.norm())


@pytest.fixture(scope="module")
def smol():
    folder = downloaded("HuggingFaceTB/SmolLM2-135M-Instruct")
    return folder, logits(folder)[0]


@pytest.mark.parametrize(
    ("scheme", "most"), [("int4", 0.5), ("int8", 0.08), ("fp8", 0.13), ("fp8-block", 0.13)]
)
def test_each_scheme_loads_and_stays_close(scheme, most, smol):
    folder, original = smol
    convert(folder, "out", quantize=scheme, shard_size="60MB")
    quantized, model = logits("out")
    assert 0 < relative_error(quantized, original) < most
    convert("out", "back", dequantize=True)
    assert torch.equal(logits("back")[0], quantized)
    # The first call has made compressed-tensors decompress the model's weights.
    back, theirs = load("back"), model.state_dict()
    assert_same(back, {name: theirs[name] for name in back})


@pytest.mark.parametrize(
    "family", ["qwen3_moe", "mixtral", "gpt_neox", "opt", "starcoder2", "bert", "roberta"]
)
def test_other_families_with_random_weights(family):
    import transformers

    is_encoder, tokens = "bert" in family, torch.arange(5, 20)[None]
    auto = transformers.AutoModelForMaskedLM if is_encoder else transformers.AutoModelForCausalLM
    sizes = {"hidden_size": 128, "intermediate_size": 256, "moe_intermediate_size": 128}
    counts = {"num_hidden_layers": 1, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.AutoConfig.for_model(family, **sizes, **counts, vocab_size=300)
    torch.manual_seed(0)
    (original := auto.from_config(config).eval()).save_pretrained("in")
    convert("in", "out", quantize="int8")
    model, faults = auto.from_pretrained("out", output_loading_info=True)
    assert not any(faults.values())
    with torch.no_grad():
        assert 0 < relative_error(model(tokens).logits, original(tokens).logits) < 0.05


def test_gpt2():
    folder = downloaded("openai-community/gpt2")
    convert(folder, "half", dtype="float16", shard_size="100MB")
    half, model = logits("half")
    assert model.dtype == torch.float16
    assert relative_error(half, logits(folder)[0]) < 0.02
    convert(folder, "out", dtype="bfloat16", transpose="*.c_*.weight")
    expected = {n: t.T if ".c_" in n and t.ndim == 2 else t for n, t in load(folder).items()}
    assert_same(load("out"), {name: tensor.bfloat16() for name, tensor in expected.items()})
    assert "Conv1D" in refusal(folder, "int4", quantize="int4")


@pytest.mark.parametrize(
    ("preset", "form"),
    [
        ("W4A16_ASYM", "pack-quantized"),
        ("W8A16", "pack-quantized"),
        ("W8A8", "int-quantized"),
        ("FP8", "float-quantized"),
        ("FP8_BLOCK", "float-quantized"),
        ("MXFP4A16", "mxfp4-pack-quantized"),
        ("NVFP4A16", "nvfp4-pack-quantized"),
    ],
)
def test_what_compressed_tensors_writes(preset, form):
    from compressed_tensors.compressors import BaseCompressor
    from compressed_tensors.quantization import preset_name_to_scheme

    scheme = preset_name_to_scheme(preset, ["Linear"])
    weights, compressor = scheme.weights, BaseCompressor.get_value_from_registry(form)
    shapes = {"tensor": (1,), "channel": (256, 1), "block": (2, 3)}
    shape = shapes.get(weights.strategy) or (256, 384 // weights.group_size)
    state = {"weight": randn(256, 384), "weight_scale": randn(*shape).abs() / 8 + 0.1}
    if not weights.symmetric:
        state["weight_zero_point"] = randn(*shape).to(torch.int8)
    if preset.startswith("NV"):
        state["weight_global_scale"] = torch.tensor([1.7])
    stored = compressor.compress(state, scheme)
    groups = {"g": {"weights": weights.model_dump(mode="json")}}
    settings = {"quant_method": "compressed-tensors", "config_groups": groups}
    save("in", {f"a.{name}": part for name, part in stored.items()}, quantization_config=settings)
    convert("in", "out", dequantize=True)
    assert_same(load("out"), {"a.weight": compressor.decompress(stored, scheme)["weight"]})
