"""The command's options, read as people type them."""

import argparse
import re
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import restride

_EXAMPLES = """\
examples:
  restride transpose movie.h5 pixels.zarr --name raw/frames --axes 1,2,0 --chunks 64,64,512
  restride transpose in.npy out.npy --axes 2,0,1 --memory 512MiB --dtype float16
  restride transpose movie.bin out.npy --raw-shape 10000,512,512 --raw-dtype uint16 --axes 1,2,0
  restride rearrange in.npy out.npy "t (h p) w -> h (p w) t" --size p=16
  restride copy stack.tif stack.h5 --compression gzip
  restride transpose climate.nc series.zarr --axes lat,lon,time --select time=0:365
  restride checkpoint model model-int4 --quantize int4
  restride checkpoint model.gguf model --dequantize
  restride checkpoint model parts --parts 4 --axis '*o_proj.weight=1'
  restride info movie.h5
  restride info
  restride bench"""
_BY_AXIS = re.compile(r"(-?\w+=[-0-9:]+,?)+")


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


def _axis(text: str) -> int | str:
    return int(text) if re.fullmatch(r"\s*[-+]?[0-9]+\s*", text) else text.strip()


def _axes(text: str) -> tuple[int | str, ...]:
    words = re.split(r"\s*,\s*|\s+", text.strip("()[] \t").removesuffix(","))
    if all(re.fullmatch(r"[-+]?[0-9]+|[^\W0-9].*", word) for word in words):
        return tuple(map(_axis, words))
    return _integers(text)


def _index(text: str) -> int | slice:
    ends = text.split(":")
    return slice(*(int(n) if n.strip() else None for n in ends)) if len(ends) > 1 else int(text)


def _by_axis(text: str, read: Callable[[str], Any], example: str) -> dict[int | str, Any]:
    entries = [entry.split("=") for entry in re.split(r"[,\s]+", text.strip(", \t"))]
    try:
        found = {_axis(axis): read(value) for axis, value in entries}
    except (TypeError, ValueError):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list such as {example}") from None
    if len(found) < len(entries):
        raise argparse.ArgumentTypeError(f"{text!r} has an axis twice")
    return found


def _extents(text: str) -> tuple[int, ...] | dict[int | str, int]:
    return _by_axis(text, int, "time=-1,lat=32") if "=" in text else _integers(text)


def _selection(text: str) -> dict[int | str, Any]:
    return _by_axis(text, _index, "time=0:100,2=5")


class _Merged(argparse.Action):
    """An option that may be given once for each axis."""

    def __call__(self, parser: Any, namespace: Any, values: Any, *_: Any, **__: Any) -> None:
        before = getattr(namespace, self.dest)
        if isinstance(before, dict) and isinstance(values, dict):
            if twice := before.keys() & values.keys():
                raise argparse.ArgumentError(self, f"the axis {twice.pop()!r} is given twice")
            values = before | values
        setattr(namespace, self.dest, values)


def _size(text: str) -> tuple[str, int]:
    name, _, number = text.partition("=")
    try:
        return name.strip(), int(number)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as p=16") from None


def _add_file_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("src", help="a file of arrays, or a folder or quoted glob of such files")
    add(
        "dst", help="the .npy, .h5, .nc, .zarr, .ome.zarr, .tif, .nii or .safetensors file to write"
    )
    add("--name", help="the array within src, if it has several")
    add("--dst-name", metavar="NAME", help="its name within dst (default: the same, or data)")
    add("--select", type=_selection, action=_Merged, help="a part of src, as time=0:100,2=5")
    add("--join", type=_axis, metavar="AXIS", help="join the files of src along this axis")
    add(
        "--chunks",
        type=_extents,
        action=_Merged,
        help="dst's chunks, as 64,64,512 or time=-1,lat=32; -1 is a whole axis",
    )
    add("--shards", type=_extents, action=_Merged, help="Zarr's shards, written like --chunks")
    add("--zarr-format", type=int, choices=[2, 3], help="the version of Zarr (default: 3)")
    add("--levels", type=int, metavar="N", help="OME-Zarr's levels, each half the last in space")
    add("--level-method", metavar="METHOD", help="as nearest or lanczos (default: box)")
    add(
        "--decode",
        action=argparse.BooleanOptionalAction,
        help="write the physical values, or else the stored numbers",
    )
    add("--compression", metavar="CODEC", help="as none, gzip or zstd (default: src's)")
    add("--dtype", help="convert on the way, as to float16")
    add("--memory", default="1GiB", help="the most working memory (default: 1GiB)")
    add("--force", action="store_true", help="replace dst if it exists")
    add("--raw-shape", type=_integers, metavar="SHAPE", help="the shape of a raw src")
    add("--raw-dtype", metavar="DTYPE", help="its dtype, as uint16 or '>f4'")
    add("--raw-offset", type=int, default=0, metavar="BYTES", help="the bytes before its elements")
    add("--raw-order", choices=["C", "F"], default="C", help="its order")
    add("--raw-output", action="store_true", help="write dst as bare elements")


def _glob_and_axis(text: str) -> dict[str, int]:
    glob, _, axis = text.rpartition("=")
    if not glob or not re.fullmatch(r"-?[0-9]+", axis):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a glob and an axis, such as '*o_proj*=1'"
        )
    return {glob: int(axis)}


def _add_checkpoint_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    globs: dict[str, Any] = {"action": "append", "default": [], "metavar": "GLOB"}
    add("src", nargs="+", help="a model's folder, a safetensors file or index, or a GGUF file")
    add("dst", help="the folder or .safetensors file to write")
    add("--dtype", help="cast the float tensors, as to bfloat16")
    add("--transpose", **globs, help="swap the last two axes of these tensors; may be repeated")
    add("--quantize", metavar="SCHEME", help="int4, int8, fp8 or fp8-block, for linear layers")
    add("--group-size", type=int, metavar="N", help="weights that share a scale; -1 is a whole row")
    add("--dequantize", action="store_true", help="to --dtype (default: bfloat16)")
    add("--skip", **globs, help="do not quantize these tensors; may be repeated")
    add("--parts", type=int, metavar="N", help="split into dst/part-0 and so on")
    add(
        "--axis",
        dest="axes",
        type=_glob_and_axis,
        action=_Merged,
        metavar="GLOB=AXIS",
        help="split these tensors along an axis, or join those of several src; may be repeated",
    )
    add("--shard-size", default="5GB", metavar="SIZE", help="the most in one file (default: 5GB)")
    add("--memory", default="1GiB", help="the most working memory (default: 1GiB)")
    add("--force", action="store_true", help="replace dst if it is a checkpoint")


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
    transpose, rearrange, copy, checkpoint, info, _ = (
        commands.add_parser(name, help=text, **described(text))
        for name, text in [
            ("transpose", "permute the axes of a file"),
            ("rearrange", "apply an einops pattern to a file"),
            ("copy", "change a file's format, dtype or chunks, and keep its axes"),
            ("checkpoint", "cast, quantize, dequantize, split or join a model's weights"),
            ("info", "list a file's arrays, or show the processor, threads, devices and cache"),
            ("bench", "time restride, NumPy and a plain copy on this machine"),
        ]
    )
    _add_file_options(transpose)
    transpose.add_argument(
        "--axes", type=_axes, help="as 2,0,1 or lat,lon,time (default: reversed)"
    )
    _add_file_options(rearrange)
    rearrange.add_argument("pattern", help='as "t h w -> (h w) t"')
    rearrange.add_argument(
        "--size", type=_size, action="append", default=[], metavar="NAME=N", help="an axis's size"
    )
    _add_file_options(copy)
    _add_checkpoint_options(checkpoint)
    info.add_argument("file", nargs="?", help="a file or a model's folder, whose arrays to list")
    info.add_argument("--json", action="store_true", help="list the arrays as JSON, for programs")
    return parser.parse_args(_joined(words))


def _joined(words: Sequence[str]) -> list[str]:
    """Attaches to an option all the words of its value, which may begin with a minus sign."""
    joined: list[str] = []
    for word in words:
        option, has_value, value = joined[-1].partition("=") if joined else ("", "", "")
        if option in ("--axes", "--chunks", "--shards", "--raw-shape") and re.match(
            r"[(\[]?-?[0-9]", word
        ):
            is_open = re.fullmatch(r"[(\[]?(-?[0-9]+,? ?)+", value) and (
                "," not in value or value.endswith(",")
            )
            if not has_value or (is_open and re.fullmatch(r"-?[0-9]+[,)\]]?", word)):
                joined[-1] += f" {word}" if has_value else f"={word}"
                continue
        if option in ("--select", "--chunks", "--shards") and _BY_AXIS.fullmatch(word):
            joined[-1] += f" {word}" if has_value else f"={word}"
        elif option == "--size" and re.fullmatch(r"(\w+=-?[0-9]+,?)+", word):
            joined[-1:] = [
                *joined[-1:] * bool(has_value),
                *(f"--size={size}" for size in word.split(",") if size),
            ]
        else:
            joined.append(word)
    return joined
