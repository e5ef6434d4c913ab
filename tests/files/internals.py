"""Every private name that these tests use. Patching one fails if it has moved."""

import sys

from restride._cli.main import main
from restride._files import budget, disk, draft, options, passes, tuning
from restride._files.formats import (
    hdf5_output,
    hdf5_writer,
    safetensors,
    tiff,
    tiff_pages,
    zarr_writer,
)
from restride._files.stores import coarser, dense
from restride._ops import resize
from restride._support.lazy_import import lazy_import

run_command = main
as_memory = options.as_memory
reserve = disk.reserve
Resize = resize.Resize
Hdf5Output = hdf5_output.Output

IMPORT_MAIN = "from _restride_command import main"
# Each is an owner and the name of its attribute.
TIFF_SLICING = tiff_pages.Pages, "__getitem__"
TIFF_DECODING = tiff_pages.Pages, "_decode"
DENSE_WRITING = dense.ResultFile, "write"
SOURCE_PAGE_RELEASE = dense, "release_pages"
WINDOW_OF_A_LEVEL = coarser, "run_window_now"
ONE_PASS = passes, "_one_pass"

_LIMITS = {
    "least memory": (budget, "MIN_MEMORY"),
    "long run": (tuning, "LONG_RUN_BYTES"),
    "uncached source": (tuning, "UNCACHED_SOURCE_BYTES"),
    "block": (tuning, "MAX_BLOCK_BYTES"),
    "chunk": (tuning, "CHUNK_BYTES"),
    "portion": (tuning, "PORTION_BYTES"),
    "classic TIFF": (tiff, "_MAX_CLASSIC_BYTES"),
    "TIFF side": (tiff, "_MAX_SIDE"),
    "HDF5 chunk": (hdf5_writer, "_MAX_CHUNK_BYTES"),
    "Zarr chunk": (zarr_writer, "_MAX_CHUNK_BYTES"),
    "safetensors header": (safetensors, "_MAX_HEADER_BYTES"),
}


def set_limit(monkeypatch, name, value):
    monkeypatch.setattr(*_LIMITS[name], value)


def give_drafts_names(monkeypatch):
    """As on every system but Linux."""
    monkeypatch.setattr(draft, "_open_unnamed", lambda _: None)


def forget_adapter(monkeypatch, adapter):
    """Its next use imports it, and its library, again."""
    monkeypatch.delitem(sys.modules, f"restride._files.formats.{adapter}")
    lazy_import.cache_clear()


def signal_after_a_block(number):
    """A line of a script."""
    return (
        "from restride._files.progress import Tally; assert Tally.advance; "
        f"Tally.advance = lambda _, elements: elements and os.kill(os.getpid(), {int(number)})"
    )
