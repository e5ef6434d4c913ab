"""Runs the command in this process, which spares each test an interpreter's start."""

import io
import signal
import sys
import warnings
from contextlib import redirect_stderr, redirect_stdout
from subprocess import CompletedProcess
from unittest.mock import patch

from restride._cli.main import main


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
            main()
        except SystemExit as stop:
            status = stop.code
    if isinstance(status, str):
        print(status, file=errors)
        status = 1
    return CompletedProcess(words, status, out.getvalue(), errors.getvalue())
