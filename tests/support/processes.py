"""Runs a script in a new interpreter, for faults that would end or change this one."""

import os
import subprocess
import sys
from textwrap import dedent

PRELUDE = """
import os, sys
import numpy as np
import restride as rs

def large_call_is_right(side=1500):
    x = np.arange(side * side, dtype=np.int32).reshape(side, side)
    return np.array_equal(rs.transpose(x), x.T)
"""


def command(script):
    return [sys.executable, "-c", PRELUDE + dedent(script)]


def run_script(script, timeout=180, **environment):
    """What the script prints. It must exit with 0."""
    done = subprocess.run(
        command(script),
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def functions_run_by(call):
    names = []
    sys.setprofile(lambda frame, event, _: event == "call" and names.append(frame.f_code.co_name))
    try:
        call()
    finally:
        sys.setprofile(None)
    return names
