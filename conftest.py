"""Settings for the tests and for the examples in docstrings."""

import gc
import os
import time

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import restride as rs
from tests.support import internals

# Building kernels is most of the OpenCL tests' time, and PoCL's optimiser a third of that. Set this
# to nothing to test with it.
os.environ.setdefault("POCL_EXTRA_BUILD_FLAGS", "-cl-opt-disable")
# Tests reach generated code at any size unless they choose another mode, and so do their children.
os.environ["RESTRIDE_JIT"] = "always"


def pytest_addoption(parser):
    parser.addoption(
        "--long", action="store_true", help="add the tests marked long, and more random examples"
    )
    parser.addoption(
        "--until", type=float, metavar="TIME", help="skip the tests left at this Unix time"
    )


def pytest_configure(config):
    examples = os.environ.get("RESTRIDE_TEST_EXAMPLES", 60 if config.getoption("--long") else 20)
    settings.register_profile(
        "seeded",
        derandomize=True,
        database=None,
        deadline=None,
        max_examples=int(examples),
        suppress_health_check=list(HealthCheck),
    )
    settings.load_profile("seeded")


def _is_long(item):
    """A marker's `when` is given the test's parameters, and says which of its cases are long."""
    return any(
        "when" not in mark.kwargs or mark.kwargs["when"](**item.callspec.params)
        for mark in item.iter_markers("long")
    )


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--long"):
        config.hook.pytest_deselected(items=list(filter(_is_long, items)))
        items[:] = [item for item in items if not _is_long(item)]


def pytest_collection_finish():
    gc.freeze()  # Otherwise each full collection walks through all of PyTorch's objects.


def pytest_runtest_setup(item):
    if (until := item.config.getoption("--until")) and time.time() > until:
        pytest.skip("no time was left")


@pytest.fixture(autouse=True, scope="session")
def _own_code_cache(request, tmp_path_factory):
    """It starts empty. The workers of one run share it, so that no function is compiled twice."""
    folder = tmp_path_factory.getbasetemp()
    folder = folder.parent if hasattr(request.config, "workerinput") else folder
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RESTRIDE_CACHE_DIR", str(folder / "code"))
        yield


@pytest.fixture(autouse=True)
def _generated_code():
    rs.set_jit("always")


@pytest.fixture(autouse=True)
def _no_unexplained_failure():
    """Such a failure gives the right result by a slow route, so nothing else would show it."""
    before = internals.route_counts()["unexplained"]
    yield
    assert internals.route_counts()["unexplained"] == before, (
        "the array library's line raised something other than DeclinedError for a valid call"
    )


@pytest.fixture(autouse=True, scope="session")
def _names_in_examples(doctest_namespace):
    doctest_namespace.update(np=np, rs=rs)
