"""The demo, the benchmarks and the code in the manual all run."""

import doctest
import json
import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import dask.array
import numpy as np
import pytest
import torch

import restride as rs
from tests.support import internals
from tests.support.arrays import random_array

ROOT = Path(__file__).parents[2]
PAGES = [
    page for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")] if ">>>" in page.read_text()
]


def output_of(*words):
    return subprocess.check_output([sys.executable, *words], cwd=ROOT, text=True)


def test_the_demo_checks_every_job():
    printed = output_of("examples/demo.py")
    assert printed.count("same") == 9
    assert "gave NumPy's results" in printed.splitlines()[-1]


def test_the_data_loader_with_forked_workers():
    printed = output_of("examples/data_loader.py", "--images", "40")
    assert "same batches" in printed
    assert "threads in a worker: 1" in printed


@pytest.mark.long
def test_resnet18_sees_the_cat():
    lines = output_of("examples/resnet18.py").splitlines()
    assert "cat" in lines[0] or "tabby" in lines[0]
    assert float(lines[-1].rpartition(" ")[2]) < 1e-3


@pytest.mark.long
def test_a_model_of_transformers_gets_its_own_pixel_values():
    lines = output_of("examples/classify.py").splitlines()
    assert any("missile" in line or "shuttle" in line for line in lines[:3])
    assert lines[-1].endswith("ConvNextImageProcessorPil: 0")


def test_the_benchmarks_take_a_list_of_cases(tmp_path):
    cases = tmp_path / "[red]cases.json"
    cases.write_text(json.dumps([{"shape": [50, 60, 70], "axes": [2, 0, 1]}]))
    printed = output_of(
        "-m", "benchmarks", cases, "--rounds", "1", "--output", tmp_path / "results"
    )
    assert "50x60x70 by 2,0,1" in printed
    assert (tmp_path / "results" / "[red]cases.png").stat().st_size > 0


def test_the_manual_has_examples():
    assert {"README.md", "api.md"} <= {page.name for page in PAGES}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_manual(page):
    code = "\n".join(re.findall(r"```pycon\n(.*?)```", page.read_text(), re.DOTALL))
    test = doctest.DocTestParser().get_doctest(code, {"np": np, "rs": rs}, page.name, None, 0)
    failed, attempted = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(test)
    assert attempted
    assert not failed


@pytest.fixture
def rotate():
    """The function that the architecture page adds, from that page's own code."""
    names = {}
    for code in re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/architecture.md").read_text(), re.DOTALL
    ):
        exec(re.sub(r"(?m)^from \S+ import Rotate$", "", code), names)
    yield names["rotate"]
    internals.forget_operation("Rotate")


def test_the_operation_that_the_architecture_page_adds(device, rotate):
    x = random_array((70, 90), "u2")
    for shift in (0, -7):
        device.check(partial(rotate, shift=shift, axis=1), x, np.roll(x, shift, 1))


def test_what_that_operation_gains(rotate, jit):
    class Rotate(internals.Kernel, function=rotate):
        pass

    x = torch.randn(5, 6, dtype=torch.float64, requires_grad=True)
    function, expected = partial(rotate, shift=2, axis=-1), x.detach().roll(2, -1)
    assert torch.autograd.gradcheck(function, x)
    assert torch.equal(torch.compile(function, fullgraph=True, backend="aot_eager")(x), expected)
    assert torch.equal(torch.vmap(function)(x), expected)
    assert np.array_equal(function(dask.array.from_array(x.detach().numpy(), 2)), expected)
    assert torch.equal(Rotate(2, -1).configure(rs.TensorInfo.of(x)).run(x.detach()), expected)
    chain = function(rs.lazy(x.detach()) * 2).T
    assert torch.equal(chain.compute(), expected.T * 2)
    assert chain.explain().startswith("1 pass")
    assert rs.explain(function, x).startswith("rotate: ")
    with pytest.raises(rs.ValidationError, match="rotate: axis has axis 2"):
        rotate(x, 1, 2)
