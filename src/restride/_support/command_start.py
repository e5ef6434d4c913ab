"""Makes a Ctrl-C during the command's imports end in one line, as a later one does.

Python imports the whole package before it runs the command, so the package imports this first. It
changes nothing in any other program.
"""

import os
import sys
from types import TracebackType


def _report(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    cause: BaseException | None = error
    while cause is not None and not isinstance(cause, KeyboardInterrupt):
        cause = cause.__cause__ or cause.__context__  # An extension module may wrap it.
    if cause is None:
        sys.__excepthook__(kind, error, trace)
    else:
        print("restride: interrupted", file=sys.stderr)


_program = sys.argv[0] if sys.argv else ""
if _program == "-m":  # Python has not found the module yet.
    _program = sys.orig_argv[-len(sys.argv)].removeprefix("-m")
if os.path.basename(_program) in ("restride", "restride.exe"):
    sys.excepthook = _report
