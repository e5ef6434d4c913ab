"""Casting, transposing, sharding, splitting and joining."""

import json
import os
import re
from pathlib import Path

import pytest
import torch

from .models import assert_same, config_of, convert, llama, load, randn, refusal, save

BUDGETS = ["64KiB", "1GiB"]


def oddities():
    return {
        "scalar": torch.tensor(2.5),
        "steps": torch.tensor(7),
        "ids": torch.arange(12, dtype=torch.int32).reshape(3, 4),
        "mask": torch.tensor([True, False, True]),
        "empty": torch.zeros(0, 5),
        "special": torch.tensor([float("inf"), -float("inf"), -0.0, 1e-40]),
        "half": randn(7, dtype=torch.float16),
        "double": randn(9, dtype=torch.float64).float().double(),
        "h.0.c_fc.weight": randn(130, 301, dtype=torch.float32),
        "experts.up": randn(3, 70, 190, dtype=torch.bfloat16),
    }


@pytest.mark.parametrize("memory", BUDGETS)
@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32"])
def test_cast_and_transpose(dtype, memory):
    tensors, swapped = oddities(), ("h.0.c_fc.weight", "experts.up", "ids", "empty")
    save("in", tensors, 3, torch_dtype="float64", text_config={"dtype": "float64"})
    convert("in", "out", dtype=dtype, transpose=["*.c_fc.*", *swapped[1:]], memory=memory)
    expected = {n: t.mT if n in swapped else t for n, t in tensors.items()}
    wide = getattr(torch, dtype)
    assert_same(
        load("out"), {n: t.to(wide) if t.is_floating_point() else t for n, t in expected.items()}
    )
    assert config_of("out") == {"torch_dtype": dtype, "text_config": {"dtype": dtype}}


@pytest.mark.parametrize(
    ("dtype", "fits", "overflows"),
    [("float16", 65519, 65520), ("bfloat16", 3.38e38, 3.4e38), ("float8_e4m3fn", 464, 465)],
)
@pytest.mark.parametrize("sign", [1, -1])
def test_a_finite_value_stays_finite(dtype, fits, overflows, sign):
    values = torch.zeros(200, 300)
    values[0, :2], values[150, 7] = torch.tensor([float("nan"), float("inf")]), sign * fits
    convert(save("fits", {"w": values}), "kept", dtype=dtype, transpose="w")
    assert load("kept")["w"].float().isfinite().sum() == values.numel() - 2
    values[150, 7] = sign * overflows
    line = refusal(save("overflows", {"w": values}), dtype=dtype, transpose="w")
    assert f"'w' holds {sign * overflows:g}, which overflows {dtype}" in line


def test_shards_have_an_index_and_keep_to_their_size():
    tensors, calls = llama(), []
    convert(save("in", tensors), "out", shard_size=20_000, progress=lambda *at: calls.append(at))
    index = json.loads(Path("out/model.safetensors.index.json").read_text())
    total = sum(tensor.nbytes for tensor in tensors.values())
    assert index["metadata"] == {"total_size": total}
    assert index["weight_map"].keys() == tensors.keys()
    for file in set(index["weight_map"].values()):
        shard = load(f"out/{file}")
        assert {index["weight_map"][name] for name in shard} == {file}
        assert len(shard) == 1 or sum(tensor.nbytes for tensor in shard.values()) <= 20_000
    assert calls == sorted(calls)
    assert calls[-1] == (total, total)
    convert("out/model.safetensors.index.json", "one.safetensors")
    assert_same(load("one.safetensors"), tensors)
    os.remove("out/model.safetensors.index.json")
    convert("out", "without-index")
    assert_same(load("without-index"), tensors)


def test_a_hugging_face_cache_and_the_small_files():
    blobs, snapshot = save("cache/blobs", llama(), 2), Path("cache/snapshots/0a1b")
    for name in ("tokenizer.json", "pytorch_model.bin", ".gitattributes"):
        (blobs / name).write_text(name)
    for name in ("1_Pooling/config.json", "onnx/config.json", "onnx/model.onnx"):
        (snapshot / name).parent.mkdir(parents=True, exist_ok=True)
        (snapshot / name).write_text("{}")
    for file in blobs.iterdir():
        (snapshot / file.name).symlink_to(f"../../blobs/{file.name}")
    convert(snapshot, "out")
    files = [path for path in Path("out").rglob("*") if path.is_file() and not path.is_symlink()]
    names = {"model.safetensors", "config.json", "tokenizer.json", "1_Pooling/config.json"}
    assert {path.relative_to("out").as_posix() for path in files} == names
    assert_same(load("out"), llama())


def test_a_file_alone_takes_no_neighbours_along():
    os.rename(save("in", llama()) / "model.safetensors", "in/a.safetensors")
    Path("in/b.safetensors").touch()
    convert("in/a.safetensors", "out")
    assert os.listdir("out") == ["model.safetensors"]


@pytest.mark.parametrize("memory", BUDGETS)
def test_splitting_and_joining_gives_the_original_bytes(memory):
    tensors = llama() | oddities() | {"wide": randn(3, 40_000)}
    axes = {"*up_proj*": 0, "*down_proj*": 1, "wide": -1, "experts.up": 1, "empty": 0}
    convert(save("in", tensors), "out", parts=2, axes=axes, memory=memory)
    for at in range(2):
        expected = dict(tensors)
        for glob, axis in axes.items():
            for name in (name for name in tensors if glob.strip("*") in name):
                expected[name] = tensors[name].tensor_split(2, axis)[at]
        assert_same(load(f"out/part-{at}"), expected)
    convert(["out/part-0", "out/part-1"], "joined", axes=axes, memory=memory)
    for name in ("model.safetensors", "config.json"):
        assert Path("joined", name).read_bytes() == Path("in", name).read_bytes()


def test_uneven_parts_are_joined_cast_and_split_anew():
    whole = randn(90, 120, dtype=torch.float32)
    sources = [save(f"{at}", {"w": part}) for at, part in enumerate(whole.split([7, 100, 13], 1))]
    convert(sources, "out", axes={"w": 1}, parts=2, dtype="float16", memory="64KiB")
    assert_same(load("out/part-1"), {"w": whole[:, 60:].half()})


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        ({"w": randn(4, 6), "b": -randn(4)}, "'b' differs between the sources"),
        ({"w": randn(5, 6), "b": randn(4)}, "'w' is (4, 6) bfloat16 and (5, 6) bfloat16"),
        ({"w": randn(4, 6).half(), "b": randn(4)}, "and (4, 6) float16"),
        ({"w": randn(4, 6)}, "'b' is in some of the sources"),
    ],
)
def test_sources_that_cannot_be_joined(other, cause):
    sources = [save("a", {"w": randn(4, 6), "b": randn(4)}), save("b", other)]
    assert cause in refusal(sources, axes={"w": 1})


def test_a_warning_names_the_weights_that_stay_behind():
    save("in", llama(), 2)
    save("in/2_Dense", {"linear.weight": randn(4, 4)})
    for name in ("head.safetensors", "pytorch_model.bin", "model.onnx"):
        Path("in", name).touch()
    with pytest.warns(UserWarning, match="not copied") as caught:
        convert("in", "out")
    (message,) = [str(warning.message) for warning in caught]
    named = re.findall(r"'(.*?)'", message)
    assert list(map(Path, named)) == [
        Path(n) for n in ("2_Dense/model.safetensors", "head.safetensors", "in")
    ]
