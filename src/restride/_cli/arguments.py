"""The command's options, read as people type them."""

import argparse
import re
from collections.abc import Sequence
from typing import Any, NoReturn

import restride

_EXAMPLES = """\
examples:
  restride transpose movie.h5 pixels.zarr --name raw/frames --axes 1,2,0 --chunks 64,64,512
  restride transpose in.npy out.npy --axes 2,0,1 --memory 512MiB --dtype float16
  restride transpose movie.bin out.npy --raw-shape 10000,512,512 --raw-dtype uint16 --axes 1,2,0
  restride rearrange in.npy out.npy "t (h p) w -> h (p w) t" --size p=16
  restride copy stack.tif stack.h5 --compression gzip
  restride info movie.h5
  restride info
  restride bench"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {' '.join(message.split())} (see --help)\n")


def _integers(text: str) -> tuple[int, ...]:
    words = re.split(r"\s*[,x]\s*|\s+", text.strip("()[] \t").removesuffix(","))
    try:
        return tuple(map(int, words))
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a list of integers such as 2,0,1"
        ) from None


def _size(text: str) -> tuple[str, int]:
    name, _, number = text.partition("=")
    try:
        return name.strip(), int(number)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as p=16") from None


def _add_file_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("src", help="a .npy, .npz, HDF5, Zarr, TIFF, NIfTI, safetensors or raw file")
    add("dst", help="the .npy, .h5, .zarr, .tif or .safetensors file to write")
    add("--name", help="the array within src, if it has several")
    add("--dst-name", metavar="NAME", help="its name within dst (default: the same, or data)")
    add("--chunks", type=_integers, help="dst's chunks, as 64,64,512; -1 is a whole axis")
    add("--compression", metavar="CODEC", help="as none, gzip or zstd (default: src's)")
    add("--dtype", help="convert on the way, as to float16")
    add("--memory", default="1GiB", help="the most working memory (default: 1GiB)")
    add("--force", action="store_true", help="replace dst if it exists")
    add("--raw-shape", type=_integers, metavar="SHAPE", help="the shape of a raw src")
    add("--raw-dtype", metavar="DTYPE", help="its dtype, as uint16 or '>f4'")
    add("--raw-offset", type=int, default=0, metavar="BYTES", help="the bytes before its elements")
    add("--raw-order", choices=["C", "F"], default="C", help="its order")
    add("--raw-output", action="store_true", help="write dst as bare elements")


def parse(words: Sequence[str]) -> argparse.Namespace:
    def described(text: str) -> dict[str, Any]:
        plain = argparse.RawDescriptionHelpFormatter
        return {
            "description": text,
            "epilog": _EXAMPLES,
            "formatter_class": plain,
            "allow_abbrev": False,
        }

    parser = _Parser("restride", **described("Rearranges arrays that are larger than memory."))
    parser.add_argument("--version", action="version", version=f"restride {restride.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    transpose, rearrange, copy, info, _ = (
        commands.add_parser(name, help=text, **described(text))
        for name, text in [
            ("transpose", "permute the axes of a file"),
            ("rearrange", "apply an einops pattern to a file"),
            ("copy", "change a file's format, dtype or chunks, and keep its axes"),
            ("info", "list a file's arrays, or show the processor, threads, devices and cache"),
            ("bench", "time restride, NumPy and a plain copy on this machine"),
        ]
    )
    _add_file_options(transpose)
    transpose.add_argument("--axes", type=_integers, help="as 2,0,1 (default: reversed)")
    _add_file_options(rearrange)
    rearrange.add_argument("pattern", help='as "t h w -> (h w) t"')
    rearrange.add_argument(
        "--size", type=_size, action="append", default=[], metavar="NAME=N", help="an axis's size"
    )
    _add_file_options(copy)
    info.add_argument("file", nargs="?", help="a file whose arrays to list")
    return parser.parse_args(_joined(words))


def _joined(words: Sequence[str]) -> list[str]:
    """Attaches to an option all the words of its value, which may begin with a minus sign."""
    joined: list[str] = []
    for word in words:
        option, has_value, value = joined[-1].partition("=") if joined else ("", "", "")
        if option in ("--axes", "--chunks", "--raw-shape") and re.match(r"[(\[]?-?[0-9]", word):
            is_open = re.fullmatch(r"[(\[]?(-?[0-9]+,? ?)+", value) and (
                "," not in value or value.endswith(",")
            )
            if not has_value or (is_open and re.fullmatch(r"-?[0-9]+[,)\]]?", word)):
                joined[-1] += f" {word}" if has_value else f"={word}"
                continue
        if option == "--size" and re.fullmatch(r"(\w+=-?[0-9]+,?)+", word):
            joined[-1:] = [
                *joined[-1:] * bool(has_value),
                *(f"--size={size}" for size in word.split(",") if size),
            ]
        else:
            joined.append(word)
    return joined
