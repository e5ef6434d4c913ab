"""`images.from_config`: reads the settings of one of transformers' image processors."""

import os
import re
from collections.abc import Mapping
from math import inf
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from restride._ir.view import Shape
from restride._support.arguments import as_integer, shown
from restride._support.errors import Naming, ValidationError, mismatch
from restride._support.quiet import quietly

from .processor import Processor

if TYPE_CHECKING:  # pathlib and json would add a tenth to the time of `import restride`.
    from pathlib import Path

_METHODS = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")  # By Pillow's numbers.
_USUAL: dict[str, Any] = {
    **dict.fromkeys(("do_resize", "do_rescale", "do_normalize", "default_to_square"), True),
    **dict.fromkeys(("do_center_crop", "do_convert_rgb"), False),
    **dict.fromkeys(("image_mean", "image_std"), (0.5, 0.5, 0.5)),
    "size": (224, 224),
    "crop_size": None,
    "resample": 3,
    "rescale_factor": 1 / 255,
}
_CLIP = _USUAL | {
    "size": {"shortest_edge": 224},
    "default_to_square": False,
    "do_center_crop": True,
    "crop_size": 224,
    "do_convert_rgb": True,
    "image_mean": (0.48145466, 0.4578275, 0.40821073),
    "image_std": (0.26862954, 0.26130258, 0.27577711),
}
# Each processor's settings, with the values that transformers gives those that a config lacks.
_DEFAULTS = {
    "ViT": _USUAL | {"resample": 2},
    "DeiT": _USUAL | {"size": (256, 256), "do_center_crop": True, "crop_size": 224},
    "Bit": _CLIP,
    "CLIP": _CLIP,
    "Siglip": _USUAL | {"default_to_square": False, "do_convert_rgb": True},
    "ConvNext": _USUAL
    | {"size": {"shortest_edge": 384}, "default_to_square": False, "crop_pct": 0.875},
}
_BY_MODEL_TYPE = {name.lower(): name for name in _DEFAULTS}
_BY_MODEL_TYPE |= {"dinov2": "Bit", "resnet": "ConvNext", "convnextv2": "ConvNext"}
_NAMING_KEYS = ("image_processor_type", "feature_extractor_type")
_CLASS_NAME = re.compile(r"(\w+?)(?:ImageProcessor(?:Fast|Pil)?|FeatureExtractor)")
# The first configs of ViT name no processor, and have only these keys.
_FIRST_VIT_KEYS = {"do_resize", "size", "resample", "do_normalize", "image_mean", "image_std"}
_WITHOUT_EFFECT = {
    *("processor_class", "_processor_class", "_valid_processor_keys", "transformers_version"),
    *("return_tensors", "disable_grouping", "image_seq_length", "pad_size"),
}
_NEUTRAL_VALUES = {"do_pad": False, "use_square_size": False, "data_format": "channels_first"}
_CONVNEXT_STRETCHES_FROM = 384


def from_config(config: Mapping[str, Any] | str | os.PathLike[str]) -> Processor:
    """A function from images to the `pixel_values` of transformers' Pillow-based processor.

    `config` is the dict or the path of a `preprocessor_config.json`, or a model's folder.

    >>> process = rs.images.from_config({"image_processor_type": "CLIPImageProcessor", "size": 224})
    >>> process([np.zeros((480, 640, 3), np.uint8)]).shape
    (1, 3, 224, 224)
    """
    with Naming("from_config"):
        given, folder = _loaded(config)
        name = _processor_of(given, folder)
        for key, value in given.items():
            is_known = key in _DEFAULTS[name] or key in _NAMING_KEYS or key in _WITHOUT_EFFECT
            if not (is_known or value is None or value == _NEUTRAL_VALUES.get(key)):
                raise ValidationError(f"{key} is {shown(value)}, a setting that is not served")
        settings = _DEFAULTS[name] | dict(given)
        resized, crops = _geometry(name, settings)
        normalizes = _flag(settings, "do_normalize")
        return Processor(
            converts_to_rgb=_flag(settings, "do_convert_rgb"),
            resized=resized,
            method="nearest" if resized is None else _method(settings["resample"]),
            crops=crops,
            divisor=_divisor(settings["rescale_factor"]) if _flag(settings, "do_rescale") else None,
            mean=_numbers(settings, "image_mean") if normalizes else None,
            std=_numbers(settings, "image_std") if normalizes else None,
        )


def _loaded(config: Any) -> "tuple[Mapping[str, Any], Path | None]":
    """The settings, and the folder that they lie in."""
    if isinstance(config, Mapping):
        return config, None
    if not isinstance(config, (str, os.PathLike)):
        raise mismatch("config", shown(config), "a dict, or the path of a file or a model's folder")
    from pathlib import Path

    path = Path(config).expanduser()
    if not path.is_dir():
        return _read(path), path.parent
    # transformers 5 saves the settings of a model for images and text here, and prefers them.
    joint = path / "processor_config.json"
    nested = _read(joint).get("image_processor") if joint.is_file() else None
    return nested if isinstance(nested, dict) else _read(path / "preprocessor_config.json"), path


def _read(path: "Path") -> dict[str, Any]:
    import json

    try:
        content = json.loads(path.read_bytes())  # Given bytes, `json` skips a byte order mark.
    except ValueError as error:
        raise ValidationError(f"{str(path)!r} is not JSON: {error}") from None
    if not isinstance(content, dict):
        raise mismatch(f"the content of {str(path)!r}", shown(content), "an object of settings")
    return content


def _processor_of(given: Mapping[str, Any], folder: "Path | None") -> str:
    served = ", ".join(f"{name}ImageProcessor" for name in _DEFAULTS)
    for key in _NAMING_KEYS:
        if given.get(key) is not None:
            parts = _CLASS_NAME.fullmatch(str(given[key]))
            if not parts or parts[1] not in _DEFAULTS:
                raise mismatch(key, repr(given[key]), f"one of {served}")
            return parts[1]
    if folder and (model := folder / "config.json").is_file():
        if (model_type := str(_read(model).get("model_type"))) in _BY_MODEL_TYPE:
            return _BY_MODEL_TYPE[model_type]
        reason = f"and the model_type beside it is {model_type!r}"
    elif "size" in given and _FIRST_VIT_KEYS.issuperset(given):
        return "ViT"
    else:
        reason = "and no config.json lies beside it"
    raise ValidationError(f"config has no image_processor_type, {reason}; add one of {served}")


def _geometry(name: str, settings: dict[str, Any]) -> tuple[Shape | int | None, tuple[Shape, ...]]:
    """The size or the shorter side of a resized image, and the centre crops that follow."""
    resized: Shape | int | None = None
    crops: list[Shape] = []
    if _flag(settings, "do_resize"):
        resized = _size(settings, "size", _flag(settings, "default_to_square"))
    if name == "ConvNext" and resized is not None:
        if not isinstance(resized, int):
            raise mismatch("size", shown(settings["size"]), "a shortest_edge, for ConvNeXt")
        if resized >= _CONVNEXT_STRETCHES_FROM:
            resized = resized, resized
        else:
            crops.append((resized, resized))
            side = int(resized / _positive(settings["crop_pct"], "crop_pct"))
            resized = as_integer(side, "size / crop_pct", 1)
    if _flag(settings, "do_center_crop"):
        crop = _size(settings, "crop_size", True)
        if isinstance(crop, int):
            raise mismatch("crop_size", shown(settings["crop_size"]), "a height and a width")
        if crops and max(crop) > crops[0][0]:
            raise mismatch("crop_size", crop, f"at most the {crops[0]} that crop_pct leaves")
        crops.append(crop)
    return resized, tuple(crops)


def _size(settings: dict[str, Any], key: str, number_is_square: bool) -> Shape | int:
    size = settings[key]
    if isinstance(size, Mapping):
        stated = {name: side for name, side in size.items() if side is not None}
        if set(stated) == {"shortest_edge"}:
            return as_integer(stated["shortest_edge"], key, 1)
        if set(stated) != {"height", "width"}:
            raise mismatch(key, stated, "a height and a width, or a shortest_edge alone")
        size = stated["height"], stated["width"]
    if isinstance(size, (list, tuple)) and len(size) == 2:
        return tuple(as_integer(side, key, 1) for side in size)
    side = as_integer(size, key, 1)
    return (side, side) if number_is_square else side


def _flag(settings: dict[str, Any], key: str) -> bool:
    """transformers takes null for false, and not for the default."""
    if settings[key] not in (None, False, True):
        raise mismatch(key, shown(settings[key]), "true or false")
    return bool(settings[key])


def _method(resample: Any) -> str:
    if not isinstance(resample, int) or not 0 <= resample < len(_METHODS):
        raise mismatch("resample", shown(resample), "the number of a filter of Pillow, 0 to 5")
    return _METHODS[resample]


def _positive(value: Any, key: str) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < inf:
        raise mismatch(key, shown(value), "a positive number")
    return float(value)


def _divisor(rescale_factor: Any) -> float:
    """transformers multiplies in float64 and then rounds, where `prepare` divides in float32."""
    factor, levels = _positive(rescale_factor, "rescale_factor"), np.arange(256, dtype="f4")
    theirs = quietly(lambda: (levels.astype("f8") * factor).astype("f4"))
    if not np.array_equal(theirs, quietly(lambda: levels / np.float32(1 / factor))):
        expected = "one whose products a division in float32 gives too, such as 1 / 255"
        raise mismatch("rescale_factor", factor, expected)
    return 1 / factor


def _numbers(settings: dict[str, Any], key: str) -> float | tuple[float, ...]:
    value = settings[key]
    if isinstance(value, Real):
        return float(value)
    if isinstance(value, (list, tuple)) and value and all(isinstance(n, Real) for n in value):
        return tuple(map(float, value))
    raise mismatch(key, shown(value), "a number, or one for each channel")
