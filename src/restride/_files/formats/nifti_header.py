"""Turns a NIfTI header into a description, and a result into a header."""

from typing import Any

import nibabel
import numpy as np

from restride._ir.view import NDArray
from restride._support.errors import mismatch

from ..description import Affine, Axis, Description
from ..metadata import as_json_text
from ..units import ratio, unit_name
from .adapter import Result, cannot_hold, is_numpy_dtype
from .table import NIFTI

_LIBRARY: Any = nibabel
_WORLDS = {1: "scanner", 2: "aligned", 3: "talairach", 4: "mni", 5: "template"}
_LENGTHS = {1: "meter", 2: "millimeter", 3: "micrometer"}
_TIMES = {8: "second", 16: "millisecond", 24: "microsecond"}
_FREQUENCIES = {32: "Hz", 40: "ppm", 48: "rad/s"}
# The fields that stay true wherever the axes go. They are the array's attributes.
_FIELDS = (
    *("descrip", "aux_file", "cal_min", "cal_max"),
    *("intent_code", "intent_name", "intent_p1", "intent_p2", "intent_p3"),
)
_OF_SLICES = ("slice_code", "slice_duration", "dim_info")
_MAX_RANK, _MAX_EXTENT_OF_VERSION_1 = 7, (1 << 15) - 1


def scaling_of(proxy: Any) -> Description:
    if (proxy.slope, proxy.inter) == (1, 0):
        return Description()
    scale, offset = np.float64(proxy.slope), np.float64(proxy.inter)
    return Description(scale=scale, offset=offset, native_format=NIFTI.name)


def describe(image: Any) -> tuple[Description, dict[str, Any]]:
    """With the other attributes."""
    header, found = image.header, scaling_of(image.dataobj)
    if isinstance(image, nibabel.Cifti2Image):
        return found._replace(unread=("CIFTI's maps",)), {}
    rank, units = len(image.shape), int(header["xyzt_units"])
    code = int(header["sform_code"] or header["qform_code"])
    matrix = header.get_best_affine() if code else None
    axes = _axes_of_space(header, matrix, _LENGTHS.get(units & 7))
    unit, step = (_TIMES | _FREQUENCIES).get(units & 56), float(header["pixdim"][4])
    fourth = Axis() if units & 56 in _FREQUENCIES else Axis("t", "time", is_implied=True)
    if step > 0 and (unit or step != 1 or header["toffset"]):
        fourth = fourth._replace(spacing=step, origin=float(header["toffset"]) or None, unit=unit)
    unread = {
        "NIfTI's extensions": len(header.extensions),
        "the timing and the encoding of the slices": any(header[key] for key in _OF_SLICES),
        "the spacing of the axes after the fourth": set(header["pixdim"][5 : rank + 1]) - {0, 1},
        "the qform, which differs from the sform": header["qform_code"]
        and not np.allclose(header.get_qform(), header.get_best_affine(), atol=1e-3),
    }
    columns = tuple(axis if axis < rank else None for axis in range(3))
    fields = {name: header[name].item() for name in _FIELDS}
    return found._replace(
        axes=(*axes, fourth, *[Axis()] * rank)[:rank],
        affine=None if matrix is None else Affine(matrix, columns, _WORLDS.get(code)),
        unread=tuple(noun for noun, is_there in unread.items() if is_there),
    ), {k: as_json_text(v) if isinstance(v, bytes) else v for k, v in fields.items() if v}


def _axes_of_space(header: Any, matrix: NDArray | None, unit: str | None) -> list[Axis]:
    """Each is named for the world's axis that it is nearest to, and may run against it."""
    steps, rows = header["pixdim"][1:4].tolist(), [0, 1, 2]
    if matrix is not None and np.isfinite(matrix).all():
        steps = _LIBRARY.affines.voxel_sizes(matrix).tolist()
        if np.isfinite(nearest := _LIBRARY.io_orientation(matrix)[:, 0]).all():
            rows = nearest.astype(int).tolist()
            steps = np.copysign(steps, matrix[rows, range(3)]).tolist()
    axes = []
    for column, (row, step) in enumerate(zip(rows, steps, strict=True)):
        axis = Axis("xyz"[row], "space", is_implied=True)
        if abs(step) > 0 and (matrix is not None or unit or steps != [1, 1, 1]):
            axis = axis._replace(spacing=step, unit=unit)
        if matrix is not None and np.count_nonzero(matrix[:3, :3]) == 3 and matrix[row, column]:
            axis = axis._replace(origin=float(matrix[row, 3]))
        axes.append(axis)
    return axes


def header_for(result: Result) -> Any:
    shape, dtype, stated = result.shape, result.dtype, result.description
    if not 0 < len(shape) <= _MAX_RANK or 0 in shape:
        raise mismatch("the result's shape", shape, f"1 to {_MAX_RANK} axes, none empty, for NIfTI")
    factors = [float(own if n is None else n) for n, own in ((stated.scale, 1), (stated.offset, 0))]
    # Version 1 has 16 bits for an extent, and 32 for the scale.
    with np.errstate(over="ignore"):
        is_exact = np.array(factors, np.float32).tolist() == factors
    fits = is_exact and max(shape) <= _MAX_EXTENT_OF_VERSION_1
    kind = _LIBRARY.Nifti1Header if fits else _LIBRARY.Nifti2Header
    header = kind(endianness=dtype.byteorder if dtype.byteorder in "<>" else None)
    try:
        header.set_data_dtype(dtype if is_numpy_dtype(dtype) else bool)
    except _LIBRARY.spatialimages.HeaderDataError as error:
        raise cannot_hold("NIfTI", dtype) from error
    axes, affine = [axis.by_spacing() for axis in stated.axes], stated.affine
    in_space = [at for at, axis in enumerate(axes) if _is_in_space(axis, at, affine)]
    count = len(in_space)
    is_first = in_space == list(range(count))
    is_short = count < min(3, len(axes)) and (affine or (count and _is_time(axes[count])))
    if is_first and is_short and len(axes) + 3 - count <= _MAX_RANK:
        # The first three axes are those of space, so a plane's time comes after a depth of 1.
        shape = (*shape[:count], *[1] * (3 - count), *shape[count:])
        axes[count:count] = [Axis()] * (3 - count)
    elif affine and (is_short or not is_first):
        affine = None
        result.lose("the affine, as NIfTI has the axes of space first")
    header.set_data_shape(shape)
    header.set_slope_inter(*factors)
    _add_space(header, axes, in_space, affine, result)
    _add_time(header, axes, result)
    for key, value in result.attributes.items():
        if not _set_field(header, key, value):
            result.lose(f"the attribute {key!r}")
    return header


def _is_in_space(axis: Axis, at: int, affine: Affine | None) -> bool:
    if affine:
        return at in affine.axes
    return axis.kind == "space" or axis.name in ("x", "y", "z") or bool(ratio(axis.unit, "meter"))


def _is_time(axis: Axis) -> bool:
    return axis.kind == "time" or axis.name in ("t", "time")


def _lose_axis(axis: Axis, result: Result, is_placed: bool, is_named: bool) -> None:
    left = {
        "name": axis.name and not (is_named or axis.is_implied),
        "spacing": axis.spacing and not is_placed,
        "origin": axis.origin and not is_placed,
        "coordinates": axis.coordinates is not None,
        "attributes": axis.attributes,
    }
    if lost := " and ".join(noun for noun, is_lost in left.items() if is_lost):
        result.lose(f"the {lost} of axis {axis.name or 'without a name'!r}")


def _add_space(
    header: Any, axes: list[Axis], in_space: list[int], affine: Affine | None, result: Result
) -> None:
    own = next((unit_name(axes[at].unit) for at in in_space if axes[at].spacing), None)
    code = next((code for code, name in _LENGTHS.items() if name == own), 0)
    if not code and (metres := ratio(own, "meter")):
        code = 3 if metres < 1e-3 else 2
    factors = {at: ratio(axes[at].unit, _LENGTHS.get(code)) for at in in_space if axes[at].spacing}
    placed = {at: factor for at, factor in factors.items() if factor and at < 3}
    names = [axis.name for axis in axes[:3]]
    rows = {at: "xyz".index(name) for at, name in enumerate(names) if name in ("x", "y", "z")}
    matrix = np.eye(4)
    if affine:
        spare = (column for column, axis in enumerate(affine.axes) if axis is None)
        columns = [affine.axes.index(at) if at in affine.axes else next(spare) for at in range(3)]
        matrix = affine.matrix[:, [*columns, 3]]
    else:
        free = (row for row in range(3) if row not in rows.values())
        matrix = matrix[:, [*(rows[at] if at in rows else next(free) for at in range(3)), 3]]
        for at, factor in placed.items():
            matrix[:3, 3] += matrix[:3, at] * (axes[at].origin or 0) * factor
            matrix[:3, at] *= (axes[at].spacing or 1) * factor
    header["xyzt_units"] = code
    header["pixdim"][1:4] = _LIBRARY.affines.voxel_sizes(matrix)
    is_in_world = bool(
        affine or (placed and list(placed) == in_space and not result.description.affine)
    )
    if is_in_world:
        world = (affine and affine.space) or "aligned"
        header.set_sform(matrix, world)
        # A qform holds only a rotation, so a sheared or flat affine has none.
        if np.isfinite(matrix).all() and np.linalg.det(matrix):
            header.set_qform(matrix, world)
            if not np.allclose(header.get_qform(), matrix, rtol=1e-5, atol=1e-5):
                header["qform_code"] = 0
    for at, axis in enumerate(axes[:3]):
        is_placed = at in placed and (is_in_world or not axis.origin)
        is_named = at in rows and (is_in_world or rows[at] == at)
        _lose_axis(axis, result, bool(affine) or is_placed, is_named)


def _add_time(header: Any, axes: list[Axis], result: Result) -> None:
    for at, axis in enumerate(axes[3:], 3):
        is_time = at == 3 and _is_time(axis)
        units = {0: None} | _TIMES if is_time else _FREQUENCIES if at == 3 else {}
        code = next((code for code, name in units.items() if name == unit_name(axis.unit)), 8)
        factor = ratio(axis.unit, units[code]) if code in units else None
        is_placed = bool(factor and axis.spacing and axis.spacing > 0)
        if is_placed and factor and axis.spacing:
            header["xyzt_units"] |= code
            header["pixdim"][4] = axis.spacing * factor
            header["toffset"] = (axis.origin or 0) * factor
        _lose_axis(axis, result, is_placed, is_time and axis.name in ("t", "T"))


def _set_field(header: Any, key: str, value: Any) -> bool:
    if key not in _FIELDS:
        return False
    field = header[key].dtype
    if field.kind == "S":
        value = as_json_text(value).encode()
        fits = len(value) <= field.itemsize
    elif field.kind == "f":
        fits = isinstance(value, (int, float, np.integer, np.floating))
    else:
        fits = isinstance(value, (int, np.integer)) and bool(0 <= value <= _MAX_EXTENT_OF_VERSION_1)
    if fits:
        header[key] = value
    return bool(fits)
