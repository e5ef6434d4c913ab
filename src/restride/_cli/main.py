"""Runs a command. A user's mistake ends in one line, never a traceback."""

import re
import signal
import sys
import warnings
from argparse import Namespace
from contextlib import nullcontext

from rich import progress
from rich.console import Console

import restride as rs
from restride import files
from restride._support.arguments import as_dtype

from . import listing, machine
from .arguments import parse

_ARGUMENT = re.compile(
    r"""(?<!\w)(['"]).*?\1|(dst_name|zarr_format|decode=True|decode=False"""
    r"|(?<= as )name|(?<=: )name(?= is)|(?<=give )memory"
    r"|level_method|(?<=: )levels(?= is))\b"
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
    flags = {"decode=True": "--decode", "decode=False": "--no-decode"}
    return flags.get(argument) or f"--{argument.replace('_', '-')}"


def _run(arguments: Namespace) -> None:
    if arguments.command == "bench":
        machine.bench()
    elif arguments.command != "info":
        _permute(arguments)
    elif arguments.file is None:
        if arguments.json:
            raise rs.ValidationError("--json lists the arrays of a file; give a file")
        machine.info()
    else:
        (listing.show_json if arguments.json else listing.show)(arguments.file)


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
    columns = (
        progress.BarColumn(),
        progress.DownloadColumn(binary_units=True),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(),
    )
    with (
        progress.Progress(*columns, console=Console(stderr=True), transient=True)
        if sys.stderr.isatty()
        else nullcontext() as bar
    ):
        task = bar.add_task("", total=None) if bar else None

        def report(done: int, total: int) -> None:
            if bar and task is not None:
                bar.update(task, completed=done, total=total)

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
