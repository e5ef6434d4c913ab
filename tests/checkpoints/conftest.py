import pytest

import restride as rs


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _in_the_default_mode(monkeypatch):
    monkeypatch.delenv("RESTRIDE_JIT", raising=False)
    rs.set_jit("auto")
