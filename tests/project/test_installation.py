"""The package works outside the checkout, from a wheel and from a git URL."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.support.processes import command

ROOT = Path(__file__).parents[2]


def install_and_call(source, folder):
    site = folder / "site"
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "-t", site, source], check=True
    )
    script = command("print(large_call_is_right(), rs.__file__)")
    printed = subprocess.check_output(
        script, cwd=folder, env=os.environ | {"PYTHONPATH": str(site)}
    )
    assert printed.decode().startswith(f"True {site}")


def test_the_wheel(tmp_path):
    subprocess.run([sys.executable, "-m", "build", "--wheel", "-o", tmp_path, ROOT], check=True)
    (wheel,) = tmp_path.glob("restride-*-py3-none-any.whl")
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
    assert "restride/py.typed" in names
    assert any(name.endswith("/LICENSE") for name in names)
    install_and_call(wheel, tmp_path)


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="not a git checkout")
@pytest.mark.long
def test_a_git_url(tmp_path):
    install_and_call(f"git+{ROOT.as_uri()}", tmp_path)
