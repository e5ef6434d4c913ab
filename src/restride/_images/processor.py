"""Takes images as transformers' processors do, and gives their `pixel_values` by one `prepare`."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from restride._arrays.describe import as_sequence, plain
from restride._ir.view import Shape
from restride._support.arguments import as_dtype
from restride._support.errors import Naming, ValidationError, mismatch

from .pil import as_rgb, is_pil, noting
from .prepare import CHANNEL_COUNTS, prepare, with_shorter_side

_WHITE = 255


@dataclass(frozen=True)
class Processor:
    """A step that is None is left out."""

    converts_to_rgb: bool
    resized: Shape | int | None  # A height and a width, or the shorter side.
    method: str
    crops: tuple[Shape, ...]  # Each lies within the one before it.
    divisor: float | None
    mean: float | tuple[float, ...] | None
    std: float | tuple[float, ...] | None

    def __call__(self, images: Any, *, out: Any = None) -> Any:
        """`images` is a list, a batch or one image. The result is always a batch."""
        with Naming("from_config"):
            is_single = is_pil(images) or getattr(images, "ndim", 0) in (2, 3)
            listed = [images] if is_single else as_sequence(images, "images")
            arrays = [self._pixels(image, f"image {at}") for at, image in enumerate(listed)]
            return prepare(
                arrays,
                self.crops[-1] if self.crops else self._common_size(arrays),
                fit=self._place,
                method=self.method,
                divisor=self.divisor or 1,
                mean=0 if self.mean is None else self.mean,
                std=1 if self.std is None else self.std,
                dtype="uint8" if self.divisor is None and self.mean is None else "float32",
                out=out,
            )

    def _resized(self, height: int, width: int) -> Shape:
        if isinstance(self.resized, int):
            return with_shorter_side(height, width, self.resized)
        return self.resized or (height, width)

    def _common_size(self, arrays: list[Any]) -> Shape:
        first, *others = (self._resized(*image.shape[:2]) for image in arrays)
        for at, size in enumerate(others, 1):
            if size != first:
                raise ValidationError(
                    f"image {at} comes to {size} and image 0 to {first}, as the config has no "
                    "do_center_crop; pass them one at a time"
                )
        return first

    def _place(self, height: int, width: int) -> Shape:
        """Unlike `prepare`, transformers fills an odd row or column before the image."""
        size = resized = self._resized(height, width)
        top = left = 0
        for crop in self.crops:
            top, left, size = top - (size[0] - crop[0]) // 2, left - (size[1] - crop[1]) // 2, crop
        return *resized, top, left

    @property
    def _channel_counts(self) -> set[int]:
        return {len(own) for own in (self.mean, self.std) if isinstance(own, tuple)}

    def _decoded(self, image: Any) -> Any:
        if self.converts_to_rgb:
            return as_rgb(_image_on_white(image))
        if image.mode == "RGB" or (self._channel_counts == {3} and len(image.getbands()) != 3):
            return as_rgb(image)  # transformers would fail on the number of channels.
        return np.atleast_3d(image)

    def _pixels(self, image: Any, name: str) -> Any:
        """Rows, columns and channels of uint8."""
        if is_pil(image):
            pixels = noting(name, self._decoded, image)
        else:
            pixels = _channels_last(plain(image, name), name)
        if as_dtype(pixels.dtype) != "uint8":
            raise mismatch(f"the dtype of {name}", pixels.dtype, "uint8")
        if 0 in pixels.shape:
            raise mismatch(f"the shape of {name}", tuple(pixels.shape), "no empty axis")
        if self.converts_to_rgb and pixels.shape[2] == 1:
            pixels = pixels[:, :, [0, 0, 0]]
        if self.converts_to_rgb and pixels.shape[2] == 4 and isinstance(pixels, np.ndarray):
            alpha = pixels[..., 3:] / _WHITE
            pixels = np.round(alpha * pixels[..., :3] + (1 - alpha) * _WHITE).astype(np.uint8)
        # Pillow would take a second or a fourth channel for alpha, and weigh the others by it.
        if (channels := pixels.shape[2]) not in (1, 3):
            raise ValidationError(f"{name} has {channels} channels; convert it to RGB")
        if others := self._channel_counts - {channels}:
            expected = f"{max(others)}, as in image_mean and image_std"
            raise mismatch(f"the number of channels of {name}", channels, expected)
        return pixels


def _channels_last(image: Any, name: str) -> Any:
    """Where the first and the last axis could both be channels, transformers takes the first."""
    if image.ndim == 2:
        return image[:, :, None]
    if image.ndim == 3 and image.shape[0] in CHANNEL_COUNTS:
        return image.swapaxes(0, 1).swapaxes(1, 2)
    if image.ndim == 3 and image.shape[2] in CHANNEL_COUNTS:
        return image
    expected = "a height and a width, with 1, 3 or 4 channels before or after them"
    raise mismatch(f"the shape of {name}", tuple(image.shape), expected)


def _image_on_white(image: Any) -> Any:
    if "A" not in image.getbands() and image.info.get("transparency") is None:
        return image
    image = image.convert("RGBA")
    white = image.point(lambda _: _WHITE)
    white.alpha_composite(image)
    return white
