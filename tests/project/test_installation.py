"""The package works outside the checkout, with its stock, however it is installed."""

import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from tests.support import internals
from tests.support.processes import command

ROOT = Path(__file__).parents[2]
STOCK = Path(internals.stock.FOLDER).relative_to(Path(internals.stock.PACKAGE).parent).as_posix()
STOCK_FILES = {f"{STOCK}/{name}.bin" for name in ("avx2", "avx512", "neon")}
HAS_STOCK = f"{STOCK}/{internals.host().target}.bin" in STOCK_FILES


def install_and_call(folder, *source, package=None):
    """The package must be found in the folder `package`, and its first call needs no compiler."""
    site = folder / "site"
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-cache-dir"]
    subprocess.run([*pip, "--target", site, *source], check=True)
    # Python reads an editable install's .pth file only in its own folders.
    paths = [site, *[line for pth in site.glob("*.pth") for line in pth.read_text().splitlines()]]
    settings = {
        "PYTHONPATH": os.pathsep.join(map(str, paths)),
        "RESTRIDE_CACHE_DIR": str(folder / "code"),
    }
    script = command("print(large_call_is_right(), 'llvmlite' not in sys.modules, rs.__file__)")
    printed = subprocess.check_output(script, cwd=folder, env=os.environ | settings, text=True)
    package = package or site
    assert printed.startswith(f"True {HAS_STOCK} {package}")
    assert all((package / name).is_file() for name in STOCK_FILES)


def build(kind, folder):
    subprocess.run([sys.executable, "-m", "build", f"--{kind}", "-o", folder, ROOT], check=True)
    (made,) = folder.glob("restride-*")
    return made


def test_the_wheel(tmp_path):
    wheel = build("wheel", tmp_path)
    assert wheel.name.endswith("-py3-none-any.whl")
    with zipfile.ZipFile(wheel) as archive:
        sizes = {info.filename: info.file_size for info in archive.infolist()}
    assert "restride/py.typed" in sizes
    assert any(name.endswith("/LICENSE") for name in sizes)
    made = {name for name in sizes if name.startswith(STOCK) and not name.endswith(".py")}
    assert made == STOCK_FILES
    assert sum(sizes[name] for name in made) <= 5_000_000
    install_and_call(tmp_path, wheel)


def test_the_sdist_holds_nothing_generated(tmp_path):
    with tarfile.open(build("sdist", tmp_path)) as archive:
        names = [name.partition("/")[2] for name in archive.getnames()]
    assert "hatch_build.py" in names
    assert {Path(name).suffix for name in names if name.startswith(f"src/{STOCK}/")} == {".py"}
    assert not [name for name in names if name.endswith((".bin", ".pyc")) or ".venv" in name]


@pytest.mark.parametrize("is_built", [True, False])
@pytest.mark.long  # The tests themselves run from an editable install.
def test_an_editable_install(is_built, tmp_path):
    tree = tmp_path / "tree"
    left_out = shutil.ignore_patterns("__pycache__", *([] if is_built else ["*.bin"]))
    shutil.copytree(ROOT / "src", tree / "src", ignore=left_out)
    for name in ("pyproject.toml", "hatch_build.py", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tree)
    install_and_call(tmp_path, "--editable", tree, package=tree / "src")


@pytest.mark.long
def test_the_sdist(tmp_path):
    install_and_call(tmp_path, build("sdist", tmp_path))


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="not a git checkout")
@pytest.mark.long
def test_a_git_url(tmp_path):
    install_and_call(tmp_path, f"git+{ROOT.as_uri()}")
