"""Says what is wrong with a file, in one line and with the cure."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from restride._support.errors import OWN_ERRORS, ValidationError

from .signatures import content_of

# A URL, or a Windows share.
_REMOTE = re.compile(r"[a-z][a-z0-9+.-]+://|[\\/]{2}", re.IGNORECASE)
# How the libraries say that a file is sound, but beyond them.
_LACKS_CODEC = re.compile(r"codec not available|Unknown codec|requires the '\w+' package")
_LACKS_FEATURE = re.compile(
    r"No Zarr data type|Unknown chunk|No NumPy equivalent|Insufficient precision|is encrypted"
)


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


def missing_part(path: str, part: str, fault: str = "is missing") -> ValidationError:
    return ValidationError(f"{path!r} has elements in {part!r}, which {fault}; put that file back")


def wrong_format(
    path: str, expected: str, cure: str = "give it the suffix of its real format"
) -> WrongFormatError:
    if content := content_of(path):
        return WrongFormatError(f"{path!r} is {content.description}; {content.cure}")
    return WrongFormatError(f"{path!r} is not {expected}; {cure}")


def _unreadable(path: str, error: Exception) -> ValidationError:
    cause = one_line(error)
    if isinstance(error, ImportError) or _LACKS_CODEC.search(cause):
        cure = "install the package that has it, such as imagecodecs"
        return ValidationError(f"{path!r} needs a codec that is not installed ({cause}); {cure}")
    if isinstance(error, NotImplementedError) or _LACKS_FEATURE.search(cause):
        cure = "save it in another form"
        return ValidationError(f"{path!r} has what its library does not support ({cause}); {cure}")
    return damaged(path, error)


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
        raise _unreadable(path, error) from error


def require_local(target: str, path: str) -> None:
    if _REMOTE.match(target):
        cure = "copy that file here, and give it as src"
        raise ValidationError(f"{path!r} links to {target!r}, which is on another host; {cure}")
