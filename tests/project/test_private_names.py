"""Tests name restride's private modules in one place, so that they survive a redesign."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PRIVATE = re.compile(
    r"\b(?:restride|rs)(?:[./]\w+)*[./]_(?!_)\w"
    r"|\bfrom restride\S* import (?:\([^)]*|[^\n]*)\b_(?!_)\w"
)
INTERNALS = ROOT / "tests/support/internals.py"
EXEMPT = {INTERNALS, ROOT / "tests/files/internals.py", Path(__file__)}


def test_no_test_names_a_private_module():
    paths = {ROOT / "conftest.py", *ROOT.glob("tests/**/*.py")}
    assert paths > EXEMPT
    assert PRIVATE.search(INTERNALS.read_text())
    naming = [path for path in sorted(paths - EXEMPT) if PRIVATE.search(path.read_text())]
    assert not naming, "add what these need to tests/support/internals.py"


@pytest.mark.parametrize(
    ("text", "is_private"),
    [
        ("from restride._dispatch import table", True),
        ("from restride import files, _ir", True),
        ("from restride import (\n    _ir,\n)", True),
        ("monkeypatch.setattr('restride._ir.view.BUFFER', 0)", True),
        ("rs._dispatch.internals.forget_plans()", True),
        ("ROOT / 'src/restride/_ops'", True),
        ("from restride.einops import rearrange", False),
        ("print(rs.__version__, errors._count)", False),
    ],
)
def test_each_spelling_is_noticed(text, is_private):
    assert bool(PRIVATE.search(text)) == is_private
