"""A short run of the soak script."""

import subprocess
import sys
from pathlib import Path


def test_a_short_soak():
    command = [sys.executable, "-m", "tests.soak", "--operations", "3000", "--seed", "1"]
    root = Path(__file__).parents[2]
    done = subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.endswith("3000 operations of 20 functions: no mismatch\n")
