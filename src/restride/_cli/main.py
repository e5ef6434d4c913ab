"""Runs a command. A user's mistake ends in one line, never a traceback."""

import os
import re
import signal
import sys
import warnings
from argparse import Namespace

import restride as rs
from restride import files
from restride._support.arguments import as_dtype

from .arguments import parse
from .progress_bar import progress_bar

_ARGUMENT = re.compile(
    r"""(?<!\w)(['"]).*?\1|(dst_name|zarr_format|decode=True|decode=False"""
    r"|(?<= as )name|(?<=: )name(?= is)|(?<=give )memory"
    r"|level_method|(?<=: )levels(?= is)"
    r"|group_size|shard_size|(?<=checkpoint: )(?:axes|parts|skip|transpose|quantize|dequantize)"
    r"|(?<=give )(?:dequantize|parts)|(?<=them as )skip|(?<=or as )transpose"
    r"|(?<=name it in )axes)\b"
)


def main() -> None:
    arguments = parse(sys.argv[1:])
    # As an exception, a request to stop removes the drafts.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    warnings.formatwarning = lambda message, *_, **__: (
        f"restride: {' '.join(str(message).split())}\n"
    )
    try:
        _run(arguments)
    except KeyboardInterrupt:
        print("restride: interrupted", file=sys.stderr)
        sys.exit(130)
    except FileExistsError as error:
        sys.exit(f"restride: {error.filename!r} exists; use --force to replace it")
    except OSError as error:
        sys.exit(
            f"restride: {error.strerror or error}" + f": {error.filename!r}" * bool(error.filename)
        )
    except MemoryError:
        sys.exit("restride: out of memory; give a smaller --memory")
    except (rs.ValidationError, rs.DeviceError) as error:
        sys.exit(
            "restride: " + _with_options(" ".join(str(error).removeprefix("files.").splitlines()))
        )


def _with_options(message: str) -> str:
    """Names arguments as the command does, but leaves the user's own quoted text alone."""
    return _ARGUMENT.sub(lambda match: _option(match[2]) if match[2] else match[0], message)


def _option(argument: str) -> str:
    flags = {"decode=True": "--decode", "decode=False": "--no-decode", "axes": "--axis"}
    return flags.get(argument) or f"--{argument.replace('_', '-')}"


def _run(arguments: Namespace) -> None:
    """Each command imports only what it needs, as imports are much of a short job's time."""
    if arguments.command == "checkpoint":
        from . import checkpoint

        checkpoint.run(arguments)
    elif arguments.command not in ("info", "bench"):
        _permute(arguments)
    elif arguments.command == "info" and arguments.file is not None:
        _list(os.path.expanduser(arguments.file), arguments.json)
    elif arguments.command == "info" and arguments.json:
        raise rs.ValidationError("--json lists the arrays of a file; give a file")
    else:
        from . import machine

        (machine.bench if arguments.command == "bench" else machine.info)()


def _list(path: str, as_json: bool) -> None:
    from restride._checkpoints.sources import is_folder_index_or_gguf

    from . import checkpoint, listing

    if is_folder_index_or_gguf(path):
        checkpoint.show(path, as_json)
    else:
        (listing.show_json if as_json else listing.show)(path)


def _note_bytes(option: str, text: str | None) -> None:
    """Other tools count bits in names such as `u8` and `f16`, and NumPy counts bytes."""
    if text in ("u8", "i8", "f16"):
        meant = {"u8": "uint8", "i8": "int8", "f16": "float16"}[text]
        note = (
            f"{option} {text} is {as_dtype(text)}, as NumPy counts bytes; for {meant}, write that"
        )
        print(f"restride: {note}", file=sys.stderr)


def _permute(arguments: Namespace) -> None:
    _note_bytes("--dtype", arguments.dtype)
    _note_bytes("--raw-dtype", arguments.raw_dtype)
    raw = arguments.raw_shape, arguments.raw_dtype, arguments.raw_offset, arguments.raw_order
    is_raw = raw != (None, None, 0, "C")
    if is_raw and None in raw:
        raise rs.ValidationError("a raw file needs both --raw-shape and --raw-dtype")
    src = files.Raw(arguments.src, *raw) if is_raw else arguments.src
    dst = files.Raw(arguments.dst) if arguments.raw_output else arguments.dst
    with progress_bar() as report:
        options = {
            "dtype": arguments.dtype,
            "memory": arguments.memory,
            "overwrite": arguments.force,
            "progress": report,
            "name": arguments.name,
            "dst_name": arguments.dst_name,
            "chunks": arguments.chunks,
            "compression": arguments.compression,
            "select": arguments.select,
            "decode": arguments.decode,
            "join": arguments.join,
            "shards": arguments.shards,
            "zarr_format": arguments.zarr_format,
            "levels": arguments.levels,
            "level_method": arguments.level_method,
        }
        if arguments.command == "transpose":
            files.transpose(src, dst, arguments.axes, **options)
        elif arguments.command == "copy":
            files.copy(src, dst, **options)
        else:
            files.rearrange(src, dst, arguments.pattern, sizes=dict(arguments.size), **options)
