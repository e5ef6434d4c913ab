"""Moves a Zarr array's chunks through the zarrs pipeline, which spends less time on each."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import product
from pathlib import Path
from typing import Any, cast

import zarr
from zarr.core.buffer.cpu import NDBuffer
from zarr.storage import LocalStore
from zarrs import ZarrsCodecPipeline

from restride._ir.view import NDArray
from restride._support.integers import ceil_div
from restride._support.thread_count import get_num_threads

from .. import tuning
from ..boxes import Box, slices_of
from ..disk import release_pages
from ..stores.sliced import Guard, SlicedArray

STANDARD_CODECS = ("blosc", "gzip", "zstd")
# The pipeline's threads do not outlive a fork, and a child would wait for them for ever.
_FIRST_PROCESS = os.getpid()


def configurations(array: Any) -> list[tuple[str, dict[str, Any]]]:
    """The name and the settings of each codec."""
    found = []
    for codec in (*array.filters, *array.compressors):
        if array.metadata.zarr_format == 2:
            found.append((codec.codec_id, codec.get_config()))
        else:
            entry = codec.to_dict()
            found.append((entry["name"], entry.get("configuration", {})))
    return found


def _suits_pipeline(array: Any) -> bool:
    """It has the standard's numbers and codecs, and takes paths as UTF-8."""
    is_version_3 = array.metadata.zarr_format == 3
    return bool(
        os.getpid() == _FIRST_PROCESS
        and isinstance(array.store, LocalStore)
        and f"{array.store.root}{array.path}".isprintable()
        and array.ndim
        and array.dtype.kind in "iuf"
        and array.dtype.isnative
        and (array.serializer.to_dict()["name"] == "bytes" if is_version_3 else array.order == "C")
        and all(name in STANDARD_CODECS for name, _ in configurations(array))
    )


def sliced(array: Any, guard: Guard, is_result: bool = False) -> SlicedArray:
    """A shard is written whole. In reading a part of one, only zarr tests its index's checksum."""
    unit = (is_result and array.shards) or array.chunks
    # One more than the processors, as each also waits for the disk.
    layout = array.shape, array.dtype, unit, get_num_threads() + 1, guard
    if not _suits_pipeline(array) or (array.shards and not is_result):
        return SlicedArray(array, *layout)
    # zarr chooses a pipeline by a setting of the whole process, so a copy of the array gets ours.
    config: Any = {"write_empty_chunks": True, "order": "C"}
    own: Any = zarr.AsyncArray(array.metadata, array.store_path, config)
    store = LocalStore(os.path.abspath(array.store.root))
    pipeline = ZarrsCodecPipeline.from_array_metadata_and_store(array.metadata, store)
    object.__setattr__(own, "codec_pipeline", pipeline)
    return _PipelinedArray(zarr.Array(own), *layout)


@contextmanager
def _system_errors() -> Iterator[None]:
    """The pipeline gives the system's errors, such as a full disk, only as text."""
    try:
        yield
    except RuntimeError as error:
        if found := re.search(r"\(os error ([0-9]+)\)", str(error)):
            raise OSError(int(found[1]), os.strerror(int(found[1]))) from error
        raise


class _PipelinedArray(SlicedArray):
    portion_bytes = tuning.ZARRS_PORTION_BYTES

    def read(self, box: Box, place: NDArray) -> None:
        with self.guard(), _system_errors():
            if place.flags.c_contiguous and place.dtype == self.array.dtype:
                self.array.get_basic_selection(slices_of(box), out=NDBuffer(cast(Any, place)))
            else:
                place[...] = self.array[slices_of(box)]

    def write(self, box: Box, values: NDArray) -> None:
        with _system_errors():
            super().write(box, values)
        folder = Path(self.array.store.root, self.array.path)
        sides = zip(box, self.chunks or (), strict=True)
        for at in product(*(range(side.start // n, ceil_div(side.stop, n)) for side, n in sides)):
            path = folder / self.array.metadata.encode_chunk_key(at)
            # A shard that holds only the fill value has no file.
            with suppress(FileNotFoundError), open(path, "rb", buffering=0) as file:
                release_pages(file)
