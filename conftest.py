"""Settings for the tests and for the examples in docstrings."""

import os

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import restride as rs

# Building kernels is most of the OpenCL tests' time, and PoCL's optimiser a third of that. Set this
# to nothing to test with it.
os.environ.setdefault("POCL_EXTRA_BUILD_FLAGS", "-cl-opt-disable")
# Tests reach generated code at any size unless they choose another mode, and so do their children.
os.environ["RESTRIDE_JIT"] = "always"

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("RESTRIDE_TEST_EXAMPLES", 60)),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="also run the tests marked long")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--long"):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("long")])
        items[:] = [item for item in items if not item.get_closest_marker("long")]


@pytest.fixture(autouse=True, scope="session")
def _own_code_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RESTRIDE_CACHE_DIR", str(tmp_path_factory.mktemp("code")))
        yield


@pytest.fixture(autouse=True)
def _generated_code():
    rs.set_jit("always")


@pytest.fixture(autouse=True, scope="session")
def _names_in_examples(doctest_namespace):
    doctest_namespace.update(np=np, rs=rs)
