"""What an HDF5 dataset's attributes and dimension scales say, and MATLAB's ways of storing."""

from typing import Any, NamedTuple

import h5py
import numpy as np

from restride._ir.view import DType

from ..description import Axis, Description
from . import cf
from .hdf5_writer import BARE_DIMENSION

# These describe the object's place in its own file, and not its values.
_BOOKKEEPING = (
    "DIMENSION_LIST",
    "DIMENSION_LABELS",
    "REFERENCE_LIST",
    "_Netcdf4",
    "_NCProperties",
    "_nc3_strict",
    "MATLAB_",
)
_MATLAB_TYPES = {"logical": "uint8", "char": "uint16", "double": "float64", "single": "float32"}
_MATLAB_TYPES |= {name: name for n in (8, 16, 32, 64) for name in (f"int{n}", f"uint{n}")}


def attributes_of(owner: Any) -> tuple[dict[str, Any], tuple[str, ...]]:
    """Those that another file can hold, and the others, such as references, as nouns."""
    kept, unread = {}, []
    of_scale = ("CLASS", "NAME") if getattr(owner, "is_scale", False) else ()
    for key in owner.attrs:
        if key in of_scale or (isinstance(key, str) and key.startswith(_BOOKKEEPING)):
            continue
        value = _plain_attribute(owner, key) if isinstance(key, str) else None
        if value is None:
            unread.append(f"the attribute {key!r}")
        else:
            kept[key] = value
    return kept, tuple(unread)


def _plain_attribute(owner: Any, key: str) -> Any:
    value: Any
    try:
        dtype = owner.attrs.get_id(key).dtype
        value = owner.attrs[key] if not dtype.hasobject or h5py.check_string_dtype(dtype) else None
    except (OSError, TypeError):  # NumPy has no dtype for some.
        return None
    if isinstance(value, h5py.Empty):  # netCDF's empty text.
        return "" if dtype.kind == "S" else None
    # netCDF stores every attribute as a list.
    is_single = np.shape(value) == (1,) and "_NCProperties" in owner.file.attrs
    return value[0] if is_single else value


def is_bare_dimension(dataset: Any) -> bool:
    return (cf.text_of(dataset.attrs.get("NAME")) or "").startswith(BARE_DIMENSION)


def is_coordinate(dataset: Any) -> bool:
    return bool(dataset.ndim == 1 and dataset.is_scale)


def _own_name(dataset: Any) -> str | None:
    return (cf.text_of(dataset.name) or "").rpartition("/")[2] or None


def _axis(dataset: Any, at: int, known: dict[Any, Axis]) -> Axis:
    """`known` holds the axis of each scale that has been read."""
    dimension = dataset.dims[at]
    label = cf.text_of(dimension.label)
    if is_coordinate(dataset):
        return cf.named_axis(_own_name(dataset))
    if not len(dimension):
        return cf.named_axis(label)
    scale = dimension[0]
    if scale.id not in known:
        name = _own_name(scale)
        is_readable = scale.dtype.kind in "biufS" or h5py.check_string_dtype(scale.dtype)
        known[scale.id] = (
            cf.axis_with(name, scale[...], attributes_of(scale)[0])
            if scale.ndim == 1 and is_readable and not is_bare_dimension(scale)
            else cf.named_axis(name)
        )
    axis = known[scale.id]
    if scale.shape != (dataset.shape[at],):
        axis = Axis(axis.name)
    return axis._replace(name=label or axis.name)


def describe(dataset: Any, known: dict[Any, Axis]) -> tuple[Description, dict[str, Any], DType]:
    """The description, the other attributes, and the dtype that the elements stand for."""
    attributes, unread = attributes_of(dataset)
    axes = [
        _axis(dataset, at, known)._replace(is_unlimited=most is None)
        for at, most in enumerate(dataset.maxshape)
    ]
    for at, axis in enumerate(axes):
        is_read = axis.positions(0) is not None
        scales = [s for s in dataset.dims[at].values()[is_read:] if not is_bare_dimension(s)]
        unread += tuple(f"the dimension scale {_own_name(scale)!r}" for scale in scales)
    dtype = dataset.dtype.base
    axes += [Axis()] * len(dataset.dtype.shape)
    description, rest = cf.describe(attributes, dtype, tuple(axes))
    fill = dataset.fillvalue if dtype.kind in "iuf" and not dataset.dtype.shape else None
    return description._replace(unread=unread, fill=fill), rest, cf.stored_dtype(dtype, attributes)


def empty_matlab_array(dataset: Any) -> Any:
    """MATLAB stores an empty array as a list of its extents."""
    if not np.any(dataset.attrs.get("MATLAB_empty", 0)):
        return None
    dtype = _MATLAB_TYPES.get(cf.text_of(dataset.attrs.get("MATLAB_class")) or "", "float64")
    shape = np.ravel(dataset[...])[::-1].tolist()
    return np.empty(shape, dtype) if 0 in shape else None


def matlab_complex_dtype(dataset: Any) -> DType | None:
    """MATLAB stores a complex number as a record. NumPy has no complex integers."""
    dtype = dataset.dtype
    if dtype.names != ("real", "imag") or "MATLAB_class" not in dataset.attrs:
        return None
    part = dtype["real"]
    is_packed = dtype == np.dtype([("real", part), ("imag", part)]) and part.kind == "f"
    return np.dtype(f"{part.str[0]}c{dtype.itemsize}") if is_packed else None


class Viewed(NamedTuple):
    dataset: Any
    dtype: DType

    def __getitem__(self, slices: Any) -> Any:
        return np.asarray(self.dataset[slices]).view(self.dtype)
