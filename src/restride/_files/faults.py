"""Says what is wrong with a file, in one line and with the cure."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from restride._support.errors import OWN_ERRORS, ValidationError

# A URL, or a Windows share.
_REMOTE = re.compile(r"[a-z][a-z0-9+.-]+://|[\\/]{2}", re.IGNORECASE)


class WrongFormatError(ValidationError):
    """A file is not in the format that its suffix names, so it holds no array of that format."""


class DamagedError(ValidationError):
    """A file is in the right format, but its library cannot read it."""


class MissingExtraError(ValidationError, ImportError):
    """A format's library is not installed."""


def one_line(error: object) -> str:
    return " ".join(str(error).split())[:300] or type(error).__name__


def damaged(path: str, cause: object) -> DamagedError:
    cure = "it is truncated or damaged, so copy or save it again"
    return DamagedError(f"{path!r} cannot be read ({one_line(cause)}): {cure}")


def wrong_format(path: str, expected: str) -> WrongFormatError:
    return WrongFormatError(f"{path!r} is not {expected}; give it the suffix of its real format")


@contextmanager
def reading(path: str) -> Iterator[None]:
    """The libraries and their codecs report a bad file by errors of every type."""
    try:
        yield
    except (*OWN_ERRORS, MemoryError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno:
            raise
        raise damaged(path, error) from error


def require_local(target: str, path: str) -> None:
    if _REMOTE.match(target):
        cure = "copy that file here, and give it as src"
        raise ValidationError(f"{path!r} links to {target!r}, which is on another host; {cure}")
