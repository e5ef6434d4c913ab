"""Classifies a JPEG with a model of transformers, whose `pixel_values` restride prepares.

It downloads microsoft/resnet-50 (100 MB) from Hugging Face, unless another model is named.
"""

import argparse
from importlib.resources import files
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from PIL import Image
from transformers import AutoModelForImageClassification
from transformers.models.auto.image_processing_auto import AutoImageProcessor

import restride as rs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", nargs="?", type=Path, help="by default, scikit-image's rocket")
    parser.add_argument("--model", default="microsoft/resnet-50")
    arguments = parser.parse_args()
    photo = Image.open(arguments.photo or files("skimage.data") / "rocket.jpg").convert("RGB")
    model = AutoModelForImageClassification.from_pretrained(arguments.model)

    process = rs.images.from_config(hf_hub_download(arguments.model, "preprocessor_config.json"))
    pixel_values = torch.from_numpy(process(photo))

    with torch.inference_mode():
        odds = model(pixel_values=pixel_values).logits[0].softmax(0)
    for label in odds.topk(3).indices.tolist():
        print(f"{odds[label]:6.1%}  {model.config.id2label[label]}")

    processor = AutoImageProcessor.from_pretrained(arguments.model, backend="pil")
    expected = processor(photo, return_tensors="pt")["pixel_values"]
    differing = int((pixel_values != expected).sum())
    print(f"Values that differ from those of {type(processor).__name__}: {differing}")
    if differing:
        raise SystemExit("The two batches differ")


if __name__ == "__main__":
    main()
