"""Checks `dst`, and lays out its files before any tensor is read."""

import json
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from restride._files.disk import require_space, reserve, write_all
from restride._files.draft import Target, exists_error, file_draft, folder_draft
from restride._files.formats.table import NPY, format_by_suffix, unwritten_suffix
from restride._files.signatures import content_of
from restride._support.errors import ValidationError, mismatch

from .changes import Changed
from .entries import Entry
from .filling import Place
from .options import Options
from .sources import (
    CONFIG,
    INDEX_SUFFIX,
    SETTINGS,
    SETTINGS_FILES,
    SUFFIX,
    Checkpoint,
    safetensors_adapter,
    small_files,
    stated_settings,
    without_settings,
)

# The files of a checkpoint, as we and transformers name them.
_SHARDS = re.compile(r"(\w+_)?model(-[0-9]{5}-of-[0-9]{5})?\.safetensors(\.index\.json)?")
_USUAL = re.compile(
    r"(\w+_)?config\.json|tokenizer\.(json|model)|vocab\.(json|txt)|merges\.txt|chat_template\.\w+"
    r"|special_tokens_map\.json|added_tokens\.json"
)
_PART = re.compile(r"^part-[0-9]+[/\\]")


class _Shard(NamedTuple):
    entries: Sequence[Entry]
    header: bytes
    offsets: Mapping[str, int]
    size: int

    @staticmethod
    def of(entries: Sequence[Entry], metadata: Mapping[str, str]) -> "_Shard":
        layouts = {name: own for entry in entries for name, own in entry.layouts.items()}
        return _Shard(entries, *safetensors_adapter().lay_out(layouts, metadata))

    def begin(self, file: Any, path: str, folder: str) -> list[Place]:
        write_all(file, memoryview(self.header))
        reserve(file, self.size, folder)
        return [Place(entry, path, self.offsets) for entry in self.entries]


# A shard, the text of a file, or a file to copy.
_Content = _Shard | str | Path


@contextmanager
def open_destination(
    dst: str, sources: Sequence[Checkpoint], result: Changed, options: Options
) -> Iterator[list[Place]]:
    """`dst` appears when the context ends without an error."""
    path, source = os.path.realpath(dst), sources[0]
    is_file = _is_file(dst, options)
    _require_apart(sources, path)
    metadata = dict(source.metadata) if is_file else {"format": "pt"} | source.metadata
    if result.settings and (is_file or source.config is None):
        metadata[SETTINGS] = json.dumps(result.settings)
    if is_file:
        target = Target(path, options.overwrite, partial(_require_file, path, options.overwrite))
        target.check()
        shard = _Shard.of(result.parts[0], metadata)
        with file_draft(target) as draft:
            yield shard.begin(draft.file, draft.path, draft.folder)
        return
    others, files = _other_files(source, result, options), dict[str, _Content]()
    for at, entries in enumerate(result.parts):
        own = others | _shards(entries, metadata, source.stem, options.shard_size)
        inside = f"part-{at}" if options.parts else ""
        files |= {os.path.join(inside, name): content for name, content in own.items()}
    target = Target(path, options.overwrite, partial(_require_folder, path, others, options))
    target.check()
    sizes = [content.size for content in files.values() if isinstance(content, _Shard)]
    require_space(sum(sizes), target.folder)
    with folder_draft(target) as folder:
        yield [at for name, own in files.items() for at in _begin(Path(folder, name), own, target)]


def _begin(path: Path, content: _Content, target: Target) -> list[Place]:
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, _Shard):
        with open(path, "xb", buffering=0) as file:
            return content.begin(file, str(path), target.folder)
    if isinstance(content, Path):
        shutil.copyfile(content, path)
    else:
        path.write_text(content, "utf-8")
    return []


def _as_text(value: Any) -> str:
    return json.dumps(value, indent=2) + "\n"


def _shards(
    entries: Sequence[Entry], metadata: Mapping[str, str], stem: str, most: int
) -> dict[str, _Content]:
    """As in transformers, one shard has no index, and a larger tensor has a shard to itself."""
    groups, size = list[list[Entry]]([[]]), 0
    for entry in entries:
        if size and entry.nbytes and size + entry.nbytes > most:
            groups.append([])
            size = 0
        groups[-1].append(entry)
        size += entry.nbytes
    if len(groups) == 1:
        return {stem + SUFFIX: _Shard.of(entries, metadata)}
    shards = {
        f"{stem}-{at:05}-of-{len(groups):05}{SUFFIX}": _Shard.of(group, metadata)
        for at, group in enumerate(groups, 1)
    }
    homes = sorted((name, file) for file, shard in shards.items() for name in shard.offsets)
    total = sum(entry.nbytes for entry in entries)
    index = {"metadata": {"total_size": total}, "weight_map": dict(homes)}
    return {**shards, stem + INDEX_SUFFIX: _as_text(index)}


def _other_files(source: Checkpoint, result: Changed, options: Options) -> dict[str, _Content]:
    files = dict[str, _Content](small_files(source))
    config = dict(source.config or {})
    if options.dequantize:
        files = {name: own for name, own in files.items() if name not in SETTINGS_FILES}
        config = without_settings(config)
    is_stated = source.folder and stated_settings(config)
    if options.quantize or (result.settings and not is_stated):
        config[SETTINGS] = result.settings
    # transformers computes in the config's dtype, which it cannot do in float8.
    if options.dtype is not None and options.dtype.itemsize > 1:
        config = _with_dtype(config, options.dtype.name)
        config |= {} if config.keys() & {"dtype", "torch_dtype"} else {"dtype": options.dtype.name}
    if source.config is not None and (config != source.config or CONFIG not in files):
        files[CONFIG] = _as_text(config)
    return files


def _with_dtype(config: dict[str, Any], name: str) -> dict[str, Any]:
    """A model of several parts has a config for each."""
    changed = dict(config)
    for key, value in config.items():
        if key in ("dtype", "torch_dtype"):
            changed[key] = name
        elif key.endswith("_config") and key != SETTINGS and isinstance(value, dict):
            changed[key] = _with_dtype(value, name)
    return changed


def _is_file(dst: str, options: Options) -> bool:
    is_file = dst.lower().endswith(SUFFIX)
    if is_file and options.parts:
        raise mismatch("dst", repr(dst), "a folder, to hold the parts")
    is_other = format_by_suffix(dst) is not NPY or dst.endswith((".npy", ".bin"))
    if not is_file and (is_other or unwritten_suffix(dst)):
        raise mismatch("dst", repr(dst), f"a folder or a {SUFFIX} file")
    return is_file


def _require_apart(sources: Sequence[Checkpoint], dst: str) -> None:
    for path in {path for source in sources for path in source.files.values()}:
        places = Path(path).resolve(), Path(path).parent.resolve()
        if any(place.is_relative_to(dst) for place in places):
            raise mismatch("dst", f"{dst!r}, which is src or holds it", "another place")


def _exists(path: str) -> bool:
    try:
        os.lstat(path)  # Any other fault, such as a name that is too long, shows before the work.
    except FileNotFoundError:
        return False
    return True


def _not_replaced(path: str, fault: str) -> ValidationError:
    return ValidationError(f"{path!r} {fault}; delete it yourself, or write to a new path")


def _require_file(path: str, overwrite: bool) -> None:
    if not _exists(path):
        return
    if not os.path.isfile(path):
        raise mismatch("dst", repr(path), "a regular file or a new name")
    if not overwrite:
        raise exists_error(path)
    if (content := content_of(path)) and content.is_container and SUFFIX not in content.suffixes:
        raise _not_replaced(path, f"is {content.description}, not a checkpoint")


def _require_folder(path: str, written: Mapping[str, _Content], options: Options) -> None:
    """A folder is replaced only if it has one model, and no file that a checkpoint would lack."""
    if not _exists(path):
        return
    if not os.path.isdir(path):
        raise mismatch("dst", repr(path), "a folder or a new name")
    # The result takes the folder's place, which a shell that is in it would not see.
    if os.path.ismount(path) or os.path.samefile(path, os.curdir):
        fault = f"{path!r}, which is the current folder or a mount point"
        raise mismatch("dst", fault, "a folder that can be replaced, such as a new one in it")
    if not os.listdir(path):
        return
    if not options.overwrite:
        raise exists_error(path)
    models = set()
    for own in (own for own in Path(path).rglob("*") if own.is_symlink() or not own.is_dir()):
        name = _PART.sub("", str(own.relative_to(path)))
        if shard := _SHARDS.fullmatch(name):
            models.add(shard[1])
        if not (name in written or shard or _USUAL.fullmatch(name)):
            raise _not_replaced(path, f"is not a checkpoint alone, as it holds {name!r}")
    if len(models) != 1:
        raise _not_replaced(path, "holds several models" if models else "is not a checkpoint")
