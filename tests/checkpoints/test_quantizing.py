"""Quantizing, against PyTorch's arithmetic and the published layout."""

import re

import pytest
import torch
import torch.nn.functional as F

from .models import assert_same, config_of, convert, llama, load, randn, refusal, save

LINEAR = ("q_proj.weight", "up_proj.weight", "down_proj.weight")


def rounded(weight, scheme, group_size):
    """The stored tensors by their suffixes, and the weight that they stand for."""
    top = {"int4": 7, "int8": 127}.get(scheme, 448)
    (rows, columns), exact = weight.shape, weight.float()
    height, width = (128, 128) if scheme == "fp8-block" else (1, group_size or columns)
    blocks = F.pad(exact.abs(), (0, -columns % width, 0, -rows % height))
    scale = (blocks.unflatten(1, (-1, width)).unflatten(0, (-1, height)).amax((1, 3)) / top).to(
        weight.dtype
    )
    each = scale.float().repeat_interleave(height, 0).repeat_interleave(width, 1)[:rows, :columns]
    if top == 448:
        codes = (exact / each).clamp(-top, top).to(torch.float8_e4m3fn)
        return {"": codes, "_scale": scale}, codes.float() * each
    codes, bits = (exact / each).round().clamp(-top - 1, top).long(), int(scheme[3])
    fields = F.pad(codes + top + 1, (0, -columns % (32 // bits))).unflatten(1, (-1, 32 // bits))
    packed = (fields << torch.arange(0, 32, bits)).sum(-1).int()
    return {"_packed": packed, "_scale": scale, "_shape": torch.tensor(weight.shape)}, codes * each


@pytest.mark.parametrize(
    ("scheme", "hidden", "given", "group_size", "dtype"),
    [
        ("int4", 64, None, 64, torch.bfloat16),
        ("int4", 96, None, 32, torch.float16),
        ("int4", 63, -1, None, torch.bfloat16),
        ("int4", 60, 12, 12, torch.float32),
        ("int8", 64, 16, 16, torch.bfloat16),
        ("int8", 63, None, None, torch.bfloat16),
        ("fp8", 63, None, None, torch.bfloat16),
        ("fp8-block", 63, None, None, torch.bfloat16),
    ],
)
@pytest.mark.parametrize("memory", ["256KiB", "1GiB"])
def test_there_and_back(scheme, hidden, given, group_size, dtype, memory):
    tensors, stored, back = llama(hidden, dtype), {}, {}
    for name, tensor in tensors.items():
        parts, value = {"": tensor}, tensor
        if name.endswith(LINEAR):
            parts, value = rounded(tensor, scheme, group_size)
        stored |= {name + suffix: part for suffix, part in parts.items()}
        back[name] = value.bfloat16()
    save("in", tensors, 2, model_type="llama")
    convert("in", "out", quantize=scheme, group_size=given, memory=memory)
    assert_same(load("out"), stored)
    settings = config_of("out")["quantization_config"]
    assert {"lm_head", "model.layers.0.mlp.gate"} < set(settings["ignore"])
    assert settings["config_groups"]["group_0"]["weights"].get("group_size") == group_size
    convert("out", "back", dequantize=True, memory=memory)
    assert_same(load("back"), back)
    assert config_of("back") == {"model_type": "llama", "dtype": "bfloat16"}


def test_one_file_keeps_its_settings():
    convert(save("in", llama(63)), "out", quantize="fp8-block")
    convert("in", "out.safetensors", quantize="fp8-block")
    convert("out", "a", dequantize=True)
    convert("out.safetensors", "b", dequantize=True)
    assert_same(load("b"), load("a"))


def test_a_cast_leaves_codes_and_scales():
    convert(save("in", llama(dtype=torch.float32)), "fp8", quantize="fp8")
    convert("fp8", "cast", dtype="float16")
    convert("in", "at-once", quantize="fp8", dtype="float16")
    stored = load("fp8")
    expected = {n: t if "proj.weight" in n else t.half() for n, t in stored.items()}
    assert_same(load("cast"), expected)
    assert_same(load("at-once"), expected)
    assert config_of("cast")["quantization_config"] == config_of("fp8")["quantization_config"]


def test_quantizing_anew_and_in_parts():
    convert(save("in", llama()), "int8", quantize="int8")
    assert "already quantized" in refusal("int8", quantize="int4")
    assert "is quantized; give dequantize" in refusal("int8", transpose="*up_proj*")
    convert("int8", "out", dequantize=True, quantize="int4", parts=2, axes={"*down_proj*": 1})
    convert("int8", "plain", dequantize=True)
    name = "model.layers.0.mlp.down_proj.weight"
    expected, _ = rounded(load("plain")[name][:, 160:], "int4", 32)
    part = load("out/part-1")
    assert_same({suffix: part[name + suffix] for suffix in expected}, expected)


def test_rows_that_the_groups_do_not_divide():
    line = refusal(save("in", llama(96)), quantize="int4", group_size=64)
    assert "rows of 480, which groups of 64 do not divide" in line
    assert "divisor of 96" in line


@pytest.mark.parametrize("value", ["nan", "inf"])
@pytest.mark.parametrize("scheme", ["int4", "int8", "fp8", "fp8-block"])
def test_a_weight_that_is_not_finite(scheme, value):
    tensors = llama()
    tensors["model.layers.0.mlp.up_proj.weight"][300, 5] = float(value)
    assert "up_proj.weight' holds NaN" in refusal(save("in", tensors), quantize=scheme)


@pytest.mark.parametrize(
    ("name", "shape", "cause"),
    [
        ("model.layers.0.table.weight", (64, 64), "their names do not tell"),
        ("model.layers.0.mlp.experts.gate_up_proj", (4, 64, 64), "stacked experts"),
        ("h.0.attn.c_attn.weight", (64, 192), "Conv1D"),
    ],
)
def test_what_the_names_do_not_tell(name, shape, cause):
    line = refusal(save("in", llama() | {name: randn(*shape)}), quantize="int4")
    assert name in line
    assert cause in line
    convert("in", "out", quantize="int4", skip=name)
    assert torch.equal(load("out")[name], randn(*shape))
    ignored = config_of("out")["quantization_config"]["ignore"]
    assert (name.removesuffix(".weight") in ignored) == (len(shape) == 2)


def test_conv1d_is_quantized_once_it_is_transposed():
    tensors = {"h.0.attn.c_attn.weight": randn(64, 192), "h.0.attn.c_proj.weight": randn(64, 64)}
    save("in", tensors | {"wte.weight": randn(50, 64)})
    assert "c_proj" in refusal("in", quantize="fp8", transpose="*c_attn*")
    convert("in", "out", quantize="fp8", transpose="*.c_*")
    for name, weight in tensors.items():
        assert_same({"": load("out")[name]}, {"": rounded(weight.T, "fp8", None)[0][""]})


@pytest.mark.parametrize("skipped", ["language_model", "vision_tower"])
def test_a_skipped_layer_is_known_under_the_prefix_that_transformers_gives_it(skipped):
    saved = "language_model.model.layers.0.q_proj", "vision_tower.encoder.layers.0.q_proj"
    loaded = "model.language_model.layers.0.q_proj", "model.vision_tower.encoder.layers.0.q_proj"
    save("in", {f"{name}.weight": randn(8, 32) for name in saved})
    convert("in", "out", quantize="int8", skip=f"{skipped}.*")
    ignore = config_of("out")["quantization_config"]["ignore"]
    patterns = [own.removeprefix("re:") for own in ignore if own.startswith("re:")]
    for name in (*saved, *loaded):
        assert any(re.match(pattern, name) for pattern in patterns) == (skipped in name), name
