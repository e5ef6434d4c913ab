"""Runs the command in this process, which spares each test an interpreter's start."""

import io
import signal
import sys
import warnings
from contextlib import redirect_stderr, redirect_stdout
from subprocess import CompletedProcess
from unittest.mock import patch

from .internals import run_command
from .libraries import everything_here


def restride(*words):
    out, errors, status = io.StringIO(), io.StringIO(), 0
    with (
        patch.object(sys, "argv", ["restride", *map(str, words)]),
        patch.object(signal, "signal"),
        patch.object(warnings, "formatwarning", warnings.formatwarning),
        redirect_stdout(out),
        redirect_stderr(errors),
    ):
        try:
            run_command()
        except SystemExit as stop:
            status = stop.code
    if isinstance(status, str):
        print(status, file=errors)
        status = 1
    return CompletedProcess(words, status, out.getvalue(), errors.getvalue())


def refusal(*words):
    """The one line with which a copy is refused. Nothing may have changed."""
    before, done = everything_here(), restride("copy", *words)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1
    assert everything_here() == before
    return line
