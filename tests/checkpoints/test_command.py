"""The command, what it imports, and its memory."""

import json
import os
import re
import sys

import pytest
import torch

from tests.files.command import restride
from tests.files.internals import IMPORT_MAIN
from tests.support import internals
from tests.support.processes import run_script

from .models import assert_same, llama, load, randn, save
from .test_dequantizing import GENERATED, Kind, gptq, random_blocks, write_gguf


def test_the_table_has_sizes_and_the_error():
    tensors = llama(256)
    done = restride(
        "checkpoint", save("in", tensors), "out", "--quantize", "int4", "--skip", "*q_*"
    )
    restride("checkpoint", "out", "back", "--dequantize")
    (row,) = [line for line in done.stdout.splitlines() if "int4 in groups of 128" in line]
    assert re.search(r" 2 +1\.3 MB +338\.0 kB .*% +down_proj, up_proj$", row)
    back, names = load("back"), [name for name in tensors if re.search("(up|down)_proj", name)]
    error = (
        torch.cat([(back[n].float() - tensors[n]).ravel() for n in names]).square().mean().sqrt()
    )
    assert float(re.search(r"([0-9.]+)%", row)[1]) == pytest.approx(100 * error.item(), rel=0.05)


def test_splitting_and_joining():
    axes = "--axis", "*down_proj*=1", "--axis", "*up_proj*=0"
    assert not restride("checkpoint", save("in", llama()), "out", "--parts", 2, *axes).returncode
    assert not restride("checkpoint", "out/part-0", "out/part-1", "joined", *axes).returncode
    assert_same(load("joined"), llama())
    assert not restride("checkpoint", "in", "out", "--force").returncode


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("in in", "is src or holds it"),
        ("none out", "No such file or directory: 'none'"),
        ("in out --parts 2", "--axis is missing"),
        ("in out --axis w", "not a glob and an axis"),
        ("in out --quantize int4 --group-size 48", "give --group-size as a divisor of 64"),
    ],
)
def test_a_mistake_is_one_line(words, cause):
    save("in", llama())
    done = restride("checkpoint", *words.split())
    (line,) = done.stderr.splitlines()
    assert done.returncode
    assert cause in line


def test_info():
    save("in", llama(), 2)
    for path in ("in", "in/model.safetensors.index.json"):
        lines = restride("info", path).stdout.splitlines()
        assert re.fullmatch(r"lm_head.weight +\(50, 64\) +bfloat16 +model-00002-of.*", lines[1])
        assert lines[-1] == "8 tensors, 51,840 elements, 103.7 kB"
    write_gguf("in.gguf", {"w": (random_blocks(Kind.Q4_K, 3, 2), Kind.Q4_K)})
    (array,) = json.loads(restride("info", "in.gguf", "--json").stdout)["arrays"]
    assert array == {"name": "w", "shape": [3, 512], "dtype": "Q4_K", "file": "in.gguf"}


@pytest.mark.skipif(internals.host().target not in ("avx512", "avx2", "neon"), reason="no stock")
def test_the_usual_jobs_need_no_compiler_and_no_heavy_package(tmp_path):
    save("wide", {"up_proj.weight": randn(768, 2304, dtype=torch.float32)})
    shapes = [(1536, 576), (576, 1536), (192, 576), (2048, 2048)]
    save("in", {f"{at}.up_proj.weight": randn(*shape) for at, shape in enumerate(shapes)})
    parts, settings, _ = gptq(size=128, inputs=512, outputs=1024)
    save("gptq", parts, quantization_config=settings)
    blocks = {name: (random_blocks(Kind[name], 512, 16) & 0x37, Kind[name]) for name in GENERATED}
    write_gguf("in.gguf", blocks)
    jobs = [
        "wide a --dtype bfloat16 --transpose *",
        "in.gguf b --dequantize",
        "gptq c --dequantize",
    ]
    for scheme in ("int4", "int8", "fp8", "fp8-block"):
        jobs += [f"in {scheme} --quantize {scheme}", f"{scheme} {scheme}-back --dequantize"]
    script = f"""
        {IMPORT_MAIN}
        for job in {jobs}:
            sys.argv = ["restride", "checkpoint", *job.split()]
            main()
            heavy = {{"torch", "transformers", "ml_dtypes", "llvmlite", "rich"}} & set(sys.modules)
            assert not heavy, (job, heavy)
        print(internals.mapped_functions())
    """
    printed = run_script(script, RESTRIDE_CACHE_DIR=str(tmp_path / "code"), RESTRIDE_JIT="")
    assert int(printed.split()[-1]) > len(jobs)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_budget_holds_for_a_tensor_that_is_larger():
    save("in", {"up_proj.weight": torch.ones(4096, 4096)})
    script = """
        def peak():
            return int(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0]) >> 10
        def run(memory, *jobs):
            for src, dst, options in jobs:
                rs.checkpoints.convert(src, dst, memory=memory, overwrite=True, **options)
            return peak()
        jobs = [
            ("in", "a", {"dtype": "bfloat16", "transpose": "*"}),
            ("a", "b", {"quantize": "int4"}),
            ("b", "c", {"dequantize": True, "parts": 2, "axes": {"*": 1}}),
        ]
        start = run("4MiB", *jobs)
        print(run("16MiB", *jobs) - start, run("1GiB", jobs[0]) - start)
    """
    small, large = map(int, run_script(script, RESTRIDE_JIT="").split())
    assert small <= 16 < 48 < large
    assert os.path.getsize("c/part-1/model.safetensors") > 16 << 20
