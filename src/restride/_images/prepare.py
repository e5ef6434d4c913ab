"""`images.prepare`: works out where each image goes, and makes one call."""

from collections.abc import Callable, Mapping, Sequence, Set
from typing import Any, Literal

from numpy import ndarray

from restride._arrays.describe import as_sequence, plain
from restride._arrays.libraries import tracing_compiler
from restride._dispatch.call import call
from restride._ir.view import Shape
from restride._ops.prepare import Prepare
from restride._support.arguments import as_dtype, as_integer, as_integers, shown
from restride._support.errors import Naming, ValidationError, mismatch

from .pil import as_rgb, is_pil, noting

# From an image's height and width: those of the resized image, and its top and left on the output.
Fit = Callable[[int, int], Sequence[int]]
_MAX_SIDE = 1 << 31
CHANNEL_COUNTS = (1, 3, 4)


def prepare(
    images: Any,
    size: int | Sequence[int],
    *,
    fit: Literal["stretch", "cover", "contain"] | int | Fit = "stretch",
    boxes: Any = None,
    flips: Any = None,
    method: str = "bilinear",
    antialias: bool = True,
    fill: Any = 0,
    bgr: bool = False,
    divisor: Any = 255,
    mean: Any = 0,
    std: Any = 1,
    layout: Literal["NCHW", "NHWC"] = "NCHW",
    dtype: Any = "float32",
    out: Any = None,
) -> Any:
    """Crops, resizes, centres, mirrors and normalizes images of any sizes, in one pass.

    >>> photos = [np.zeros((480, 640, 3), np.uint8), np.zeros((375, 500, 3), np.uint8)]
    >>> rs.images.prepare(photos, 224, fit=256, method="bicubic", mean=0.5, std=0.5).shape
    (2, 3, 224, 224)
    """
    if compiler := tracing_compiler():  # Each size would be a graph of its own.
        return compiler.outside_graph(
            prepare, **{n: v for n, v in locals().items() if n != "compiler"}
        )
    with Naming("prepare"):
        shape, arrays = _as_size(size), _as_arrays(images)
        if boxes is not None:
            arrays = list(
                map(_cropped, arrays, _one_each(boxes, arrays, "boxes"), range(len(arrays)))
            )
        mirrored = [False] * len(arrays) if flips is None else _one_each(flips, arrays, "flips")
        place_of, places = _as_fit(fit, shape), list[int]()
        for at, (image, flip) in enumerate(zip(arrays, mirrored, strict=True)):
            if (type(flip) is not bool and _is_several(flip)) or flip not in (False, True):
                raise mismatch(f"flips[{at}]", shown(flip), "True or False")
            places += (*place_of(image.shape[0], image.shape[1], at), int(flip))
        if layout not in ("NCHW", "NHWC"):
            raise mismatch("layout", shown(layout), "'NCHW' or 'NHWC'")
        is_list = isinstance(fill, Sequence) or getattr(fill, "shape", None)
        fills = _as_list(fill) if is_list and not isinstance(fill, str) else [fill]
        if len(fills) not in (1, arrays[0].shape[2]):
            expected = f"one value, or one for each of {arrays[0].shape[2]} channels"
            raise mismatch("fill", shown(fill), expected)
        parameters = () if as_dtype(dtype) == "uint8" else (divisor, mean, std)
    arguments = shape, method, antialias, tuple(fills), bool(bgr), layout == "NCHW", tuple(places)
    return call(Prepare, arguments, arrays, out, dtype, parameters)


def _as_list(values: Any) -> list[Any]:
    return values.tolist() if hasattr(values, "tolist") else list(values)


def _is_several(value: Any) -> bool:
    return tuple(getattr(value, "shape", ())) not in ((), (1,))


def _as_size(size: Any) -> Shape:
    extents = as_integers(size, "size", 1)
    if len(extents) not in (1, 2):
        raise mismatch("size", shown(size), "(height, width), or one number")
    return extents[0], extents[-1]


def _as_arrays(images: Any) -> list[Any]:
    """Each has three axes."""
    if is_pil(images):
        raise mismatch("images", "one PIL image", "a list of images; pass [image]")
    if getattr(images, "ndim", 0) == 3 and images.shape[2] in CHANNEL_COUNTS:
        given = f"one image of the shape {tuple(images.shape)}"
        advice = "pass [image], or list(images) if these are narrow grey images"
        raise mismatch("images", given, f"a list or a batch; {advice}")
    arrays = []
    for at, image in enumerate(as_sequence(images, "images")):
        if type(image) is not ndarray:
            name = f"image {at}"
            image = noting(name, as_rgb, image) if is_pil(image) else plain(image, name)
        shape = image.shape
        if len(shape) not in (2, 3) or 0 in shape:
            expected = "(height, width, channels) or (height, width), with no empty axis"
            raise mismatch(f"the shape of image {at}", tuple(shape), expected)
        arrays.append(image if len(shape) == 3 else image[:, :, None])
        if arrays[at].shape[2] != arrays[0].shape[2]:
            counts = f"{arrays[at].shape[2]} channels, expected {arrays[0].shape[2]}"
            raise ValidationError(f"image {at} has {counts}, as image 0")
    return arrays


def _one_each(values: Any, arrays: list[Any], name: str) -> list[Any]:
    is_sized = hasattr(values, "__len__") and getattr(values, "ndim", 1) != 0
    if not is_sized or isinstance(values, (Mapping, Set)):
        raise mismatch(name, shown(values), "a list with an entry for each image")
    if len(values) != len(arrays):
        raise mismatch(f"the length of {name}", len(values), f"{len(arrays)}, one for each image")
    return _as_list(values)


def _cropped(image: Any, box: Any, at: int) -> Any:
    if box is None:
        return image
    name = f"the box of image {at}"
    if len(numbers := as_integers(box, name)) != 4:
        raise mismatch(name, shown(box), "(top, left, height, width)")
    (top, left, height, width), (rows, columns, _) = numbers, image.shape
    if not (0 <= top < top + height <= rows and 0 <= left < left + width <= columns):
        expected = f"(top, left, height, width) of some pixels within its {rows} x {columns}"
        raise mismatch(name, numbers, expected)
    return image[top : top + height, left : left + width]


def centred(resized: Shape, size: Shape) -> Shape:
    """The odd row or column is cut off, or filled, after the image."""
    spare = size[0] - resized[0], size[1] - resized[1]
    return *resized, *[room // 2 if room > 0 else -(-room // 2) for room in spare]


def with_shorter_side(height: int, width: int, side: int) -> Shape:
    if height <= width:
        return side, int(side * width / height)
    return int(side * height / width), side


def _covering(height: int, width: int, size: Shape) -> Shape:
    """The smallest image of `with_shorter_side` that is at least as large on both axes."""
    short, long = (0, 1) if height <= width else (1, 0)
    sides = height, width
    side = max(size[short], size[long] * sides[short] // sides[long])
    while (resized := with_shorter_side(height, width, side))[long] < size[long]:
        side += 1
    return resized


def _contained(height: int, width: int, size: Shape) -> Shape:
    ratio = min(size[0] / height, size[1] / width)
    return max(round(height * ratio), 1), max(round(width * ratio), 1)


def _as_fit(fit: Any, size: Shape) -> Callable[[int, int, int], Sequence[int]]:
    """The function also takes the image's number, for its errors."""
    if callable(fit):
        return lambda height, width, at: _within_limits(
            as_integers(fit(height, width), f"the fit of image {at}"), at
        )
    if not isinstance(fit, str):
        side = as_integer(fit, "fit", 1)
        return lambda height, width, at: _within_limits(
            centred(with_shorter_side(height, width, side), size), at
        )
    if fit == "stretch":
        return lambda *_: (*size, 0, 0)
    if (sized := {"cover": _covering, "contain": _contained}.get(fit)) is None:
        raise mismatch("fit", shown(fit), "'stretch', 'cover', 'contain', a number or a function")
    return lambda height, width, _: centred(sized(height, width, size), size)


def _within_limits(place: Shape, at: int) -> Shape:
    if len(place) != 4 or min(place[:2]) < 1 or max(map(abs, place)) >= _MAX_SIDE:
        expected = "(height, width, top, left), with sides from 1 up to 2**31"
        raise mismatch(f"the fit of image {at}", shown(place), expected)
    return place
