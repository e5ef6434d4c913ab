"""The entry of the `restride` command.

It lies outside the package so that it runs before the package's imports. A Ctrl-C during those then
ends in one line, as a later one does.
"""

import sys


def main() -> None:
    try:
        from restride._cli.main import main as run
    except BaseException as error:
        cause: BaseException | None = error
        while cause is not None and not isinstance(cause, KeyboardInterrupt):
            cause = cause.__cause__ or cause.__context__  # An extension module may wrap it.
        if cause is None:
            raise
        print("restride: interrupted", file=sys.stderr)
        sys.exit(130)
    run()
