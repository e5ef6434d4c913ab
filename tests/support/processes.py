"""Runs a script in a new interpreter, for faults that would end or change this one."""

import os
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

PRELUDE = f"""
import os, sys
sys.path.insert(0, {str(Path(__file__).parents[2])!r})
import numpy as np
import restride as rs
from tests.support import internals

def large_call_is_right(side=1500):
    x = np.arange(side * side, dtype=np.int32).reshape(side, side)
    return np.array_equal(rs.transpose(x), x.T)
"""

# Modes do not bind root, so the refusal is made at the audit events of the calls that write.
READ_ONLY = """
    import errno
    def refuse(event, given):
        if event == "os.mkdir" or (event == "open" and given[2] & os.O_CREAT):
            raise OSError(errno.EROFS, "Read-only file system")
    sys.addaudithook(refuse)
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


def peak_growth(job):
    """The MiB by which `job`, a line that reads `size`, raises the peak of resident memory.

    A "small" job first loads the libraries and the compiler, which no budget covers.
    """
    script = f"""
        internals.hide_stock(internals.FOR_GOOD)

        def peak():
            return int(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0])

        for size in ("small", "large"):
            rs.set_jit("always" if size == "small" else "auto")
            with open("/proc/self/clear_refs", "w") as file:
                file.write("5")
            before = peak()
            {job}
        print(peak() - before)
    """
    return int(run_script(script, RESTRIDE_CACHE_DIR=os.path.abspath("code"))) / 1024
