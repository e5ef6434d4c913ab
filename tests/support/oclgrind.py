"""Runs a module of samples under Oclgrind, which reports races and accesses out of bounds."""

import os
import shutil
import subprocess
import sys

import pytest

needs_oclgrind = pytest.mark.skipif(
    not shutil.which("oclgrind") and not os.environ.get("CI"), reason="no Oclgrind"
)


def assert_right_under_oclgrind(module, *arguments, options=()):
    checker = ["oclgrind", "--data-races", *options]
    checker += ["--build-options", "-cl-opt-disable"]  # It cannot run some optimized code.
    done = subprocess.run(
        [*checker, sys.executable, "-m", module, *arguments],
        capture_output=True,
        text=True,
        env=os.environ | {"PYOPENCL_NO_CACHE": "1"},
    )
    assert (done.stdout.strip(), done.stderr) == ("all samples are right", ""), done.stderr
