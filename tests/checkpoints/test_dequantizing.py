"""Each layout, from its published description or through the gguf package."""

import os

import numpy as np
import pytest
import torch

from .models import assert_same, config_of, convert, load, randn, refusal, save

gguf = pytest.importorskip("gguf")
Kind = gguf.GGMLQuantizationType
FLOAT4 = torch.tensor([sign * size for sign in (1, -1) for size in (0.0, 0.5, 1, 1.5, 2, 3, 4, 6)])
BUDGETS = ["128KiB", "1GiB"]


def codes_of(bits, *shape):
    return torch.from_numpy(np.random.default_rng(shape).integers(0, 1 << bits, shape))


def packed(codes, bits, axis):
    """One stream of bits along the axis, from the lowest of each int32."""
    fields = (codes.movedim(axis, -1)[..., None] >> torch.arange(bits) & 1).flatten(-2)
    fields = torch.nn.functional.pad(fields, (0, -fields.shape[-1] % 32)).unflatten(-1, (-1, 32))
    return (fields << torch.arange(32)).sum(-1).int().movedim(-1, axis)


def check(parts, settings, expected, memory="1GiB"):
    save("in", parts | {"norm.weight": randn(5)}, 2, quantization_config=settings)
    convert("in", "out", dequantize=True, memory=memory)
    assert_same(
        load("out"), {n: t.bfloat16() for n, t in expected.items()} | {"norm.weight": randn(5)}
    )
    assert "quantization_config" not in config_of("out")


def gptq(bits=4, form="gptq", size=64, is_reordered=False, inputs=352, outputs=160):
    groups = torch.arange(inputs) // (size if size > 0 else inputs)
    if is_reordered:
        groups = groups[np.random.default_rng(0).permutation(inputs)]
    codes, zeros = codes_of(bits, inputs, outputs), codes_of(bits, int(groups.max()) + 1, outputs)
    scales = randn(*zeros.shape, dtype=torch.float16)
    parts = {
        "a.qweight": packed(codes, bits, 0),
        "a.qzeros": packed(zeros - int(form == "gptq"), bits, 1),
        "a.scales": scales,
        "a.g_idx": groups.int(),
    }
    settings = {"quant_method": "gptq", "bits": bits, "group_size": size, "checkpoint_format": form}
    weight = ((codes - zeros[groups]) * scales[groups].float()).T
    return parts, settings | {"desc_act": is_reordered}, {"a.weight": weight}


@pytest.mark.parametrize("bits", [2, 3, 4, 8])
@pytest.mark.parametrize(
    ("form", "size", "is_reordered"),
    [("gptq", 64, False), ("gptq_v2", -1, False), ("gptq", 32, True)],
)
def test_gptq(bits, form, size, is_reordered):
    check(*gptq(bits, form, size, is_reordered), BUDGETS[bits == 3])


def test_gptq_with_no_g_idx_and_settings_of_its_own():
    parts, _, expected = gptq()
    del parts["a.g_idx"]
    (save("in", parts) / "quantize_config.json").write_text('{"bits": 4, "group_size": 64}')
    convert("in", "out", dequantize=True, dtype="float16")
    assert_same(load("out"), {"a.weight": expected["a.weight"].half()})
    assert sorted(os.listdir("out")) == ["config.json", "model.safetensors"]


@pytest.mark.parametrize("memory", BUDGETS)
def test_awq(memory):
    codes, zeros, scales = codes_of(4, 384, 200), codes_of(4, 3, 200), randn(3, 200).half()

    def interleaved(values):
        return packed(values.unflatten(1, (-1, 8))[..., [0, 2, 4, 6, 1, 3, 5, 7]].flatten(1), 4, 1)

    parts = {"a.qweight": interleaved(codes), "a.qzeros": interleaved(zeros), "a.scales": scales}
    groups = torch.arange(384) // 128
    weight = ((codes - zeros[groups]) * scales[groups].float()).T
    settings = {"quant_method": "awq", "bits": 4, "group_size": 128, "version": "GEMM"}
    check(parts, settings, {"a.weight": weight}, memory)


@pytest.mark.parametrize("bits", [3, 4, 8])
@pytest.mark.parametrize("is_reordered", [False, True])
@pytest.mark.parametrize("experts", [(), (3,)])
def test_compressed_tensors_with_zero_points(bits, is_reordered, experts):
    codes, zeros = codes_of(bits, *experts, 150, 200), codes_of(bits, *experts, 150, 5)
    scales, groups = randn(*zeros.shape), torch.arange(200) // 40
    parts = {
        "a.weight_packed": packed(codes, bits, -1),
        "a.weight_zero_point": packed(zeros, bits, -2),
        "a.weight_scale": scales,
        "a.weight_shape": torch.tensor(codes.shape),
        "a.input_scale": randn(1),
    }
    if is_reordered:
        groups = parts["a.weight_g_idx"] = torch.arange(200, dtype=torch.int32) % 5
    weights = {"num_bits": bits, "type": "int", "group_size": 40, "symmetric": False}
    settings = {"quant_method": "compressed-tensors", "config_groups": {"g": {"weights": weights}}}
    weight = (codes - zeros[..., groups]) * scales[..., groups].float()
    check(parts, settings, {"a.weight": weight}, "128KiB")


@pytest.mark.parametrize("shape", [(), (1,), (30, 1)])
@pytest.mark.parametrize("dtype", [torch.int8, torch.float8_e4m3fn])
def test_whole_bytes_by_tensor_and_by_channel(shape, dtype):
    codes, scale = (randn(30, 70) * 20).to(dtype), randn(*shape, dtype=torch.float32)
    parts = {"a.weight": codes, "a.weight_scale": scale}
    check(parts, {"quant_method": "compressed-tensors"}, {"a.weight": codes.float() * scale})


@pytest.mark.parametrize("memory", BUDGETS)
@pytest.mark.parametrize("experts", [(), (2,)])
def test_block_scaled_float8(experts, memory):
    codes = randn(*experts, 200, 330, dtype=torch.float8_e4m3fn)
    scales = randn(*experts, 2, 3, dtype=torch.float32)
    each = scales.repeat_interleave(128, -2).repeat_interleave(128, -1)[..., :200, :330]
    parts = {"a.weight": codes, "a.weight_scale_inv": scales}
    settings = {"quant_method": "fp8", "weight_block_size": [128, 128]}
    check(parts, settings, {"a.weight": codes.float() * each}, memory)


def test_blocks_are_not_guessed_from_shapes_that_happen_to_divide():
    codes, scales = randn(200, 330, dtype=torch.float8_e4m3fn), randn(2, 3).float()
    each = scales.repeat_interleave(128, 0).repeat_interleave(128, 1)[:200, :330]
    check({"a.weight": codes, "a.weight_scale_inv": scales}, {}, {"a.weight": codes.float() * each})
    save("other", {"a.weight": codes, "a.weight_scale": scales})
    assert "do not tell its blocks" in refusal("other", "b", dequantize=True)


@pytest.mark.parametrize("layout", ["stacked", "dotted", "compressed-tensors"])
def test_mxfp4(layout):
    codes, powers = codes_of(4, 3, 90, 5, 32), codes_of(4, 3, 90, 5) + 120
    blocks, scales = packed(codes, 4, -1).view(torch.uint8), powers.byte()
    weight = (FLOAT4[codes] * 2.0 ** (powers - 127)[..., None]).flatten(2)
    parts, method = {"w.blocks": blocks, "w.scales": scales}, "mxfp4"
    if layout == "stacked":
        parts, weight = {"w_blocks": blocks, "w_scales": scales}, weight.mT
    elif layout != "dotted":
        parts, method = {"w_packed": blocks.flatten(2), "w_scale": scales}, layout
    check(parts, {"quant_method": method}, {"w": weight}, "128KiB")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (
            lambda parts, settings: settings.update(quant_method="hqq"),
            "'hqq', whose layout is unknown",
        ),
        (lambda parts, settings: settings.update(checkpoint_format="marlin"), "format is marlin"),
        (lambda parts, settings: settings.update(quant_method="awq"), "not a known layout of AWQ"),
        (lambda parts, settings: settings.clear(), "no quantization_config"),
        (lambda parts, settings: parts.pop("a.qzeros"), "a tensor may be missing"),
        (lambda parts, settings: parts["a.g_idx"].add_(1), "a group that has no scale"),
        (lambda parts, settings: parts.update({"a.scales": randn(7, 160)}), "scale (7, 160)"),
        (lambda parts, settings: parts["a.scales"].fill_(60000), "overflows float16"),
    ],
)
def test_a_layout_that_does_not_fit(change, cause):
    parts, settings, _ = gptq()
    change(parts, settings)
    save("in", parts, quantization_config=settings)
    assert cause in refusal("in", dequantize=True, dtype="float16")
    convert("in", "resharded", shard_size=1000)
    assert_same(load("resharded"), parts)


def test_float8_beside_a_scale_of_an_unknown_name_is_not_cast():
    save("in", {"a.weight": randn(4, 4, dtype=torch.float8_e4m3fn), "a.scale_weight": randn(1)})
    assert "layout is unknown" in refusal("in", dtype="bfloat16")


def write_gguf(path, tensors, **options):
    writer = gguf.GGUFWriter(path, "llama", **options)
    writer.add_token_list(["a", "bc", "\N{SNOWMAN}"])
    writer.add_token_scores([0.5, 1.0, 2.0])
    for name, (stored, kind) in tensors.items():
        writer.add_tensor(name, stored, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def random_blocks(kind, *shape):
    size = gguf.GGML_QUANT_SIZES[kind][1]
    return np.random.default_rng(0).integers(0, 256, (*shape[:-1], shape[-1] * size), np.uint8)


GENERATED = ["Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q4_K", "Q5_K", "Q6_K", "MXFP4"]


@pytest.mark.parametrize("name", [*GENERATED, "Q2_K", "IQ4_NL", "BF16"])
@pytest.mark.parametrize("memory", ["64KiB", "1GiB"])
def test_gguf(name, memory, monkeypatch):
    stored, norm = random_blocks(Kind[name], 2, 47, 9), np.float16([1, 2.5])
    write_gguf("in.gguf", {"blk.0.w": (stored, Kind[name]), "norm": (norm, None)})
    with np.errstate(all="ignore"):
        expected = torch.from_numpy(gguf.dequantize(stored, Kind[name]))
    if name in GENERATED:
        monkeypatch.setattr(gguf, "dequantize", lambda *_: None)
    convert("in.gguf", "out", dequantize=True, dtype="float32", memory=memory)
    got = load("out")
    assert torch.equal(got["blk.0.w"].isnan(), expected.isnan())
    got["blk.0.w"][expected.isnan()] = expected[expected.isnan()]
    assert_same(got, {"blk.0.w": expected, "norm": torch.tensor([1, 2.5])})


def test_gguf_in_several_files_to_bfloat16_in_parts():
    stored = gguf.quantize(randn(40, 96, dtype=torch.float32).numpy(), Kind.Q5_0)
    write_gguf("in.gguf", dict.fromkeys("ab", (stored, Kind.Q5_0)), split_max_tensors=1)
    convert("in-00001-of-00002.gguf", "out", dequantize=True, parts=2, axes={"a": 1})
    weight = torch.from_numpy(gguf.dequantize(stored, Kind.Q5_0)).bfloat16()
    assert_same(load("out/part-1"), {"a": weight[:, 48:], "b": weight})
    os.remove("in-00002-of-00002.gguf")
    assert "00002.gguf', which is missing" in refusal("in-00001-of-00002.gguf", dequantize=True)


def test_gguf_that_is_refused():
    write_gguf("in.gguf", {"w": (random_blocks(Kind.Q8_K, 4, 2), Kind.Q8_K)})
    assert "'w' is quantized as Q8_K" in refusal("in.gguf")
    assert "has the layout Q8_K" in refusal("in.gguf", dequantize=True)
    for size in (os.path.getsize("in.gguf") - 100, 150, 10):
        os.truncate("in.gguf", size)
        assert "truncated" in refusal("in.gguf", dequantize=True)


@pytest.mark.parametrize("options", [{"dequantize": True}, {"dtype": "float16"}])
def test_a_weight_whose_scale_is_in_another_shard(options):
    codes = randn(128, 128, dtype=torch.float8_e4m3fn)
    save(
        "in", {"a.weight": codes, "a.weight_scale_inv": torch.ones(1, 1), "b.weight": codes.clone()}
    )
    assert "'b.weight' belongs to a quantized weight" in refusal("in", **options)


def test_settings_in_the_config_of_the_language_model():
    parts, settings, expected = gptq()
    save("in", parts, text_config={"quantization_config": settings})
    convert("in", "same")
    assert config_of("same") == config_of("in")
    convert("in", "out", dequantize=True)
    assert_same(load("out"), {"a.weight": expected["a.weight"].bfloat16()})
    assert config_of("out")["text_config"] == {}


def test_awq_with_scaled_activations():
    words, scales = codes_of(31, 32, 1).int(), randn(1, 8)
    parts = {"a.qweight": words, "a.qzeros": words[:1].clone(), "a.scales": scales}
    save("in", parts | {"act.scales": randn(32)}, quantization_config={"quant_method": "awq"})
    assert "'act.scales' scales activations" in refusal("in", dequantize=True)


@pytest.mark.parametrize(
    "options", [{"dequantize": True}, {"quantize": "int8"}, {"dtype": "float16"}]
)
def test_the_layout_of_mlx_is_unknown(options):
    parts = {"a.weight": codes_of(31, 4, 8).int(), "a.scales": randn(4, 1), "a.biases": randn(4, 1)}
    save("in", parts, quantization_config={"group_size": 64, "bits": 4})
    assert "its layout is unknown" in refusal("in", **options)
