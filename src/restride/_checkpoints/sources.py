"""Finds a checkpoint's tensors, its config and its other files. Nothing is unpickled."""

import json
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

from restride._files.faults import damaged, missing_part
from restride._files.formats.adapter import UNNAMED, listed
from restride._files.formats.table import format_by_suffix, is_zarr_folder
from restride._support.errors import ValidationError, mismatch
from restride._support.lazy_import import lazy_import

from .tensors import File, Stored, Tensor

SUFFIX, INDEX_SUFFIX, CONFIG = ".safetensors", ".safetensors.index.json", "config.json"
SETTINGS = "quantization_config"
# Older tools keep those settings in a file of their own, whose name tells the method.
SETTINGS_FILES = {"quantize_config.json": "gptq", "quant_config.json": "awq"}
_DEFAULT_STEM, _TEXT_CONFIG = "model", "text_config"
_SHARD = re.compile(r"(.*)-([0-9]{5})-of-([0-9]{5})(\.\w+)")
_PICKLES = (".bin", ".pt", ".pth", ".ckpt", ".pkl")
_CHECKPOINTS = (SUFFIX, ".gguf", *_PICKLES, ".index.json")
_EXPORTS = (".h5", ".msgpack", ".npz", ".ot", ".onnx", ".onnx_data", ".tflite", ".mlmodel")
_WEIGHTS = (*_CHECKPOINTS, *_EXPORTS)
# These may be parts of the model, unlike an export or its own weights as a pickle.
_OWN_WEIGHTS = (SUFFIX, ".npz", *_PICKLES)
_NOT_OWN = ("pytorch_model", "training_args")
_MAX_SMALL_FILE = 64 << 20


class Checkpoint(NamedTuple):
    tensors: dict[str, Tensor]
    files: dict[str, str]  # The path of the file that holds each tensor.
    metadata: dict[str, str]
    config: dict[str, Any] | None = None
    settings: dict[str, Any] = {}  # noqa: RUF012
    folder: str | None = None  # The model's own, whose other files go with it.
    stem: str = _DEFAULT_STEM
    is_gguf: bool = False


def safetensors_adapter() -> Any:
    return format_by_suffix(SUFFIX).adapter()


def _start_of(path: str) -> bytes:
    if os.path.exists(path) and not os.path.isfile(path):  # Opening a pipe would wait.
        raise mismatch("src", repr(path), "a regular file")
    with open(path, "rb") as file:
        return file.read(9)


def is_folder_index_or_gguf(path: str) -> bool:
    """Whether this is a checkpoint that `rs.files` cannot open."""
    if os.path.isdir(path):
        return not is_zarr_folder(path) and bool(_with_suffix(path, _CHECKPOINTS))
    return os.path.isfile(path) and (path.endswith(".index.json") or _start_of(path)[:4] == b"GGUF")


def open_checkpoint(path: str) -> Checkpoint:
    is_folder = os.path.isdir(path)
    path = _main_file(path) if is_folder else path
    (folder, name), is_index = os.path.split(path), path.endswith(".json")
    folder = folder or os.curdir
    if is_index:
        found = _indexed(path)
    elif _start_of(path)[:4] == b"GGUF":
        found = _gguf(path)
    else:
        found = _together(path, _shards_of(path)) if is_folder else _safetensors(path)
    if not found.tensors:
        raise ValidationError(f"{path!r} holds no tensor")
    if found.is_gguf:
        return found
    if is_folder or is_index:
        stem = shard[1] if (shard := _SHARD.fullmatch(name)) else name.partition(SUFFIX)[0]
        # Libraries look for names such as diffusion_pytorch_model and adapter_model.
        found = found._replace(folder=folder, stem=stem if stem.endswith("_model") else found.stem)
    elif name != _DEFAULT_STEM + SUFFIX and _with_suffix(folder, SUFFIX) != [name]:
        return _with_config(found, path, None)
    return _with_config(found, path, folder)


def _with_suffix(folder: str, suffix: str | tuple[str, ...]) -> list[str]:
    return sorted(n for n in os.listdir(folder) if n.endswith(suffix) and not n.startswith("."))


def _main_file(folder: str) -> str:
    for suffix in (SUFFIX, INDEX_SUFFIX):  # transformers looks in this order.
        if os.path.lexists(path := os.path.join(folder, _DEFAULT_STEM + suffix)):
            return path
    for suffix in (INDEX_SUFFIX, SUFFIX, ".gguf"):
        names = _with_suffix(folder, suffix)
        if len({_SHARD.sub(r"\1\3", name) for name in names}) > 1:
            raise ValidationError(f"{folder!r} holds several models; give one of {listed(names)}")
        if names:
            return os.path.join(folder, names[0])
    if names := _with_suffix(folder, _PICKLES):
        raise _pickled(os.path.join(folder, names[0]))
    raise ValidationError(f"{folder!r} holds no safetensors or GGUF file")


def _pickled(path: str) -> ValidationError:
    return ValidationError(f"{path!r} is a pickle, which is never loaded; save it as safetensors")


def _shards_of(path: str) -> list[str]:
    if not (shard := _SHARD.fullmatch(path)):
        return [path]
    stem, _, count, suffix = shard.groups()
    return [f"{stem}-{at + 1:05}-of-{count}{suffix}" for at in range(int(count))]


def _safetensors(path: str) -> Checkpoint:
    start = _start_of(path)
    is_pickle = start.startswith((b"PK", b"\x80")) or path.endswith(_PICKLES)
    if is_pickle and start[8:] != b"{" and not path.endswith(".npz"):
        raise _pickled(path)
    with ExitStack() as stack:
        file, reader = File(path), safetensors_adapter().Reader(path, stack)
        tensors: dict[str, Tensor] = {n: Stored(file, *at) for n, at in reader.places().items()}
        return Checkpoint(tensors, dict.fromkeys(tensors, path), reader.groups()[UNNAMED])


def _gguf(path: str) -> Checkpoint:
    read = lazy_import(f"{__package__}.gguf_file").read
    first, count = read(path)
    paths = _shards_of(path) if count > 1 else [path]
    if len(paths) != count:
        raise ValidationError(f"{path!r} is one of {count} files; give them their original names")
    found = Checkpoint({}, {}, {}, is_gguf=True)
    for own in paths:
        if not os.path.isfile(own):
            raise missing_part(path, own)
        tensors = first if own == path else read(own)[0]
        found.tensors.update(tensors)
        found.files.update(dict.fromkeys(tensors, own))
    return found


def _together(path: str, paths: list[str], homes: dict[str, str] | None = None) -> Checkpoint:
    """`homes` says which file to believe for a tensor that several hold."""
    found, homes = Checkpoint({}, {}, {}), homes or {}
    for own in paths:
        if not os.path.isfile(own):
            raise missing_part(path if own != path else os.path.dirname(path), own)
        shard = _safetensors(own)
        found.metadata.update(shard.metadata)
        for name in (name for name in shard.tensors if homes.get(name, own) == own):
            if name in found.tensors:
                raise ValidationError(f"{name!r} is in both {found.files[name]!r} and {own!r}")
            found.tensors[name], found.files[name] = shard.tensors[name], own
    return found


def _indexed(path: str) -> Checkpoint:
    shards = _json_object(path).get("weight_map")
    if not isinstance(shards, dict) or not all(isinstance(n, str) for n in shards.values()):
        raise ValidationError(f"{path!r} is not an index of shards, which has a weight_map")
    # Only the name counts: in a Hugging Face cache, every file is a link that leads outside.
    for name in set(shards.values()):
        if (parts := PureWindowsPath(name)).anchor or ".." in parts.parts or "\0" in name:
            raise ValidationError(f"{path!r} names {name!r}, which is outside its folder")
    homes = {name: os.path.join(os.path.dirname(path), own) for name, own in shards.items()}
    found = _together(path, sorted(set(homes.values())), homes)
    for name in homes.keys() - found.tensors.keys():
        raise ValidationError(f"{path!r} puts {name!r} in {shards[name]!r}, which lacks it")
    return found


def _json_object(path: str, text: str | None = None) -> dict[str, Any]:
    try:
        if text is None:
            _start_of(path)
            with open(path, encoding="utf-8-sig") as file:
                text = file.read()
        if not isinstance(found := json.loads(text), dict):
            raise ValueError("it is not a JSON object")
    except (ValueError, RecursionError) as error:
        raise damaged(path, error) from error
    return found


def stated_settings(config: dict[str, Any]) -> Any:
    """A model of several parts may state them in the config of its language model."""
    text = config.get(_TEXT_CONFIG)
    inner = text.get(SETTINGS) if isinstance(text, dict) else None
    return config.get(SETTINGS) or config.get("compression_config") or inner


def without_settings(config: dict[str, Any]) -> dict[str, Any]:
    plain = {k: v for k, v in config.items() if k not in (SETTINGS, "compression_config")}
    if isinstance(plain.get(_TEXT_CONFIG), dict):
        plain[_TEXT_CONFIG] = without_settings(plain[_TEXT_CONFIG])
    return plain


def _with_config(found: Checkpoint, path: str, folder: str | None) -> Checkpoint:
    """A file that stands alone keeps its quantization's settings in its metadata."""
    config, settings = None, {}
    if folder is not None:
        for name, method in SETTINGS_FILES.items():
            if os.path.lexists(own := os.path.join(folder, name)):
                settings = {"quant_method": method} | _json_object(own)
        if os.path.lexists(own := os.path.join(folder, CONFIG)):
            config = _json_object(own)
            stated = stated_settings(config) or {}
            if not isinstance(stated, dict):
                raise damaged(own, f"its {SETTINGS} is not a JSON object")
            settings |= stated
    if SETTINGS in found.metadata:
        settings = _json_object(path, found.metadata.pop(SETTINGS))
    return found._replace(config=config, settings=settings)


def small_files(source: Checkpoint) -> dict[str, Path]:
    """A model's tokenizer and the like. A warning names what may be missed in the result."""
    if source.folder is None:
        return {}
    read = {os.path.relpath(path, source.folder) for path in source.files.values()}
    found = dict(_neighbours(source.folder))
    if left := [name for name, is_small in found.items() if not is_small and name not in read]:
        cause = "other weights, links to folders and files of over 64 MiB are not copied"
        warnings.warn(f"{cause}: {listed(left)} in {source.folder!r}", stacklevel=1)
    return {name: Path(source.folder, name) for name, is_small in found.items() if is_small}


def _neighbours(folder: str, inside: str = "") -> Iterator[tuple[str, bool]]:
    """Paths within a model's folder, each with whether it is copied.

    A folder in it that holds weights is another model, or another form of this one.
    """
    names = _with_suffix(os.path.join(folder, inside), "")
    if inside and any(name.endswith(_WEIGHTS) for name in names):
        yield from ((os.path.join(inside, n), False) for n in names if n.endswith(_OWN_WEIGHTS))
        return
    for name in names:
        path = os.path.join(folder, own := os.path.join(inside, name))
        if os.path.isdir(path):
            yield from [(own, False)] if os.path.islink(path) else _neighbours(folder, own)
        elif name.endswith(_OWN_WEIGHTS) and not name.startswith(_NOT_OWN):
            yield own, False
        elif os.path.isfile(path) and not name.endswith(_WEIGHTS):
            yield own, os.path.getsize(path) <= _MAX_SMALL_FILE
