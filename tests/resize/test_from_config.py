"""`rs.images.from_config` gives the `pixel_values` of transformers' Pillow-based processors."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch

import restride as rs

Image = pytest.importorskip("PIL.Image")

CLIP = {"image_processor_type": "CLIPImageProcessor"}
VIT = {"image_processor_type": "ViTImageProcessor"}
CONVNEXT = {"feature_extractor_type": "ConvNextFeatureExtractor"}
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
LEVELS = np.arange(256, dtype=np.uint8).reshape(16, 16, 1).repeat(3, 2)


def noise(*shape):
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8)


def assert_same(found, expected):
    found = np.asarray(found)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    assert found.tobytes() == expected.tobytes()


def normalized(pixels, mean=MEAN, std=STD):
    scaled = (np.asarray(pixels) * (1 / 255)).astype("f4")
    return ((scaled - np.array(mean, "f4")) / np.array(std, "f4")).transpose(2, 0, 1)[None]


def test_the_steps_of_pillow_and_numpy(jit):
    photo, usual = Image.fromarray(noise(40, 61, 3)), {"image_mean": MEAN, "image_std": STD}
    bicubic, on_white = Image.Resampling.BICUBIC, Image.new("RGB", (16, 16), "white")
    on_white.paste(Image.fromarray(LEVELS[:8]))
    half_clear = Image.fromarray(np.dstack([LEVELS, (LEVELS[..., 0] < 128) * np.uint8(255)]))
    for config, image, expected in [
        ({"size": 24}, photo, photo.resize((24, 24), Image.Resampling.BILINEAR)),
        (CONVNEXT | {"size": 21}, photo, photo.resize((36, 24), bicubic).crop((7, 1, 28, 22))),
        (
            CLIP | {"size": 20, "crop_size": 23},
            photo,
            photo.resize((30, 20), bicubic).crop((3, -2, 26, 21)),
        ),
        (VIT | {"do_resize": False}, LEVELS, LEVELS),
        (CLIP | {"size": 16, "crop_size": 16}, half_clear, on_white),
    ]:
        process = pickle.loads(pickle.dumps(rs.images.from_config(config | usual)))
        assert_same(process(image), normalized(expected))
        assert_same(process([image, image]), normalized(expected).repeat(2, 0))


def test_arrays_and_tensors_with_channels_first_or_last():
    process, photo = rs.images.from_config(VIT | {"size": 8}), noise(12, 9, 3)
    expected = process(Image.fromarray(photo))
    planes = torch.tensor(photo).permute(2, 0, 1)
    for images in (photo, photo[None], photo.transpose(2, 0, 1), planes, planes[None], [planes]):
        assert_same(process(images), expected)
    assert isinstance(process(planes), torch.Tensor)


def test_files_and_folders(tmp_path):
    config, path = {"size": 21, "image_mean": MEAN}, tmp_path / "preprocessor_config.json"
    path.write_text(json.dumps(config), "utf-8-sig")
    assert rs.images.from_config(path) == rs.images.from_config(VIT | config)
    (tmp_path / "config.json").write_text('{"model_type": "resnet"}')
    for place in (path, str(path), tmp_path):
        assert rs.images.from_config(place) == rs.images.from_config(CONVNEXT | config)
    (tmp_path / "config.json").write_text('{"model_type": "detr"}')
    with pytest.raises(rs.ValidationError, match="model_type beside it is 'detr'"):
        rs.images.from_config(tmp_path)
    (tmp_path / "processor_config.json").write_text(json.dumps({"image_processor": CLIP}))
    assert rs.images.from_config(tmp_path) == rs.images.from_config(CLIP)
    path.write_text("{")
    with pytest.raises(rs.ValidationError, match="is not JSON"):
        rs.images.from_config(path)
    with pytest.raises(FileNotFoundError):
        rs.images.from_config(tmp_path / "absent")


@pytest.mark.parametrize(
    ("config", "named"),
    [
        ({"image_processor_type": "DetrImageProcessor"}, "DetrImageProcessor"),
        ({"image_processor_type": "Siglip2ImageProcessorFast"}, "Siglip2"),
        ({"feature_extractor_type": "MobileViTFeatureExtractor"}, "MobileViT"),
        ({"size": 256, "crop_size": 224}, "no image_processor_type"),
        ({}, "no image_processor_type"),
        (VIT | {"do_pad": True}, "do_pad"),
        (VIT | {"do_flip_channel_order": True}, "do_flip_channel_order"),
        (VIT | {"crop_pct": 0.9}, "crop_pct"),
        (VIT | {"size": {"shortest_edge": 8, "longest_edge": 9}}, "longest_edge"),
        (VIT | {"size": 0}, "size"),
        (VIT | {"resample": 6}, "resample"),
        (VIT | {"do_resize": "no"}, "do_resize"),
        (VIT | {"do_center_crop": True}, "crop_size"),
        (VIT | {"rescale_factor": 0.0039}, "rescale_factor"),
        (VIT | {"image_std": None}, "image_std"),
        (CONVNEXT | {"size": 224, "crop_pct": None}, "crop_pct"),
        (CONVNEXT | {"size": 224, "do_center_crop": True, "crop_size": 230}, "crop_size"),
        (3, "config is 3"),
    ],
)
def test_other_processors_and_settings_are_refused_by_name(config, named):
    with pytest.raises(rs.ValidationError, match=f"^from_config: .*{named}"):
        rs.images.from_config(config)


@pytest.mark.parametrize(
    "image",
    [noise(9, 9, 3) / 255, noise(9, 9, 4), noise(9, 9), noise(9, 0, 3), noise(9, 9, 9)],
    ids=["floats", "alpha", "grey", "empty", "no channels"],
)
def test_a_bad_image_is_named(image):
    with pytest.raises(rs.ValidationError, match="image 1"):
        rs.images.from_config(VIT)([LEVELS, image])


def test_images_that_make_no_batch():
    process = rs.images.from_config(CLIP | {"do_center_crop": False})
    with pytest.raises(rs.ValidationError, match=r"image 1 comes to \(224, 448\)"):
        process([LEVELS, LEVELS[:8]])
    with pytest.raises(rs.ValidationError, match="images"):
        process([])


def compare(ours, theirs):
    """One at a time, since some configs give each image a size of its own."""
    sizes = [(375, 500), (333, 97), (31, 32), (224, 224), (7, 40)]
    images = [LEVELS, noise(3, 50, 41), *[Image.fromarray(noise(*size, 3)) for size in sizes]]
    if theirs.do_convert_rgb:
        clear = Image.fromarray(noise(37, 45, 4))
        keyed = clear.convert("RGB").convert("P")
        keyed.info["transparency"] = 0
        images += [clear.convert(mode) for mode in ("RGBA", "LA", "L", "1", "P", "CMYK")]
        images += [keyed, noise(37, 45, 4), noise(37, 45, 1)]
    for image in images:
        assert_same(ours(image), theirs(image, return_tensors="np")["pixel_values"])


@pytest.mark.long
@pytest.mark.parametrize(
    ("model", "name"),
    [
        ("google/vit-base-patch16-224", "ViT"),
        ("facebook/dinov2-small", "Bit"),
        ("microsoft/resnet-50", "ConvNext"),
    ],
)
def test_real_configs_against_transformers(model, name, jit):
    import transformers
    from huggingface_hub import hf_hub_download

    path = Path(hf_hub_download(model, "preprocessor_config.json"))
    theirs = getattr(transformers, f"{name}ImageProcessorPil").from_pretrained(model)
    for config in (json.loads(path.read_text()), path, theirs.to_dict()):
        compare(rs.images.from_config(config), theirs)
    batch = [Image.fromarray(noise(*size, 3)) for size in [(300, 200), (99, 401), (224, 224)]]
    expected = theirs(batch, return_tensors="np")["pixel_values"]
    assert_same(rs.images.from_config(path.parent)(batch), expected)


SETTINGS = [
    {},
    {"size": 48},
    {"size": 384, "resample": 2},
    {"size": {"shortest_edge": 33}, "do_center_crop": True, "crop_size": [30, 21]},
    {"size": 30, "do_center_crop": False, "do_convert_rgb": True, "do_pad": None},
    {"do_resize": False, "do_center_crop": True, "crop_size": {"height": 35, "width": 40}},
    {"do_resize": None, "do_center_crop": None, "image_mean": 0.4, "image_std": 0.3},
    {"do_resize": False, "do_center_crop": False, "do_normalize": False},
    {"do_resize": False, "do_center_crop": False, "rescale_factor": 1 / 127.5},
    {"size": 40, "do_rescale": False, "image_mean": [123.675, 116.28, 103.53]},
    {"size": 40, "do_rescale": False, "do_normalize": False},
    *[{"size": 45, "crop_size": 40, "resample": resample} for resample in range(6)],
]


@pytest.mark.long
@pytest.mark.parametrize("name", ["ViT", "DeiT", "Bit", "CLIP", "Siglip", "ConvNext"])
def test_made_up_configs_against_transformers(name):
    import transformers

    spellings = [
        {"image_processor_type": f"{name}ImageProcessor"},
        {"image_processor_type": f"{name}ImageProcessorFast", "data_format": "channels_first"},
        {"feature_extractor_type": f"{name}FeatureExtractor"},
    ]
    own = [{"size": [31, 50]}, {"size": 31, "default_to_square": True}]
    if name == "ConvNext":
        own = [{"size": 50, "crop_pct": 0.95}, {"size": 50, "crop_pct": 1.1}]
        own += [{"size": 384, "crop_pct": None}]
    for at, settings in enumerate(SETTINGS + own):
        config = spellings[at % 3] | settings
        theirs = getattr(transformers, f"{name}ImageProcessorPil").from_dict(config)
        compare(rs.images.from_config(config), theirs)


@pytest.mark.long
def test_grey_stays_grey_where_transformers_leaves_it():
    import transformers

    config, grey = VIT | {"image_mean": [0.4], "image_std": [0.2]}, Image.fromarray(noise(50, 60))
    theirs = transformers.ViTImageProcessorPil.from_dict(config)
    expected = theirs(grey, return_tensors="np")["pixel_values"]
    assert_same(rs.images.from_config(config)(grey), expected)
