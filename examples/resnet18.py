"""Classifies a photograph with ResNet-18, using restride and NumPy alone, and checks with PyTorch.

It downloads the weights of timm/resnet18.a1_in1k (45 MB), and the names of ImageNet's classes from
the configuration of microsoft/resnet-50, from Hugging Face.
"""

import json
import time
from collections.abc import Callable
from functools import reduce
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from skimage import data, transform

import restride as rs

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
EPSILON = 1e-5


def norm_after(conv: str) -> str:
    return conv.replace("conv", "bn").replace("downsample.0", "downsample.1")


def residual_layers(x: Any, conv: Callable[..., Any], relu: Callable[[Any], Any]) -> Any:
    for layer, block in product(range(1, 5), range(2)):
        name, stride = f"layer{layer}.{block}", 2 if layer > 1 and block == 0 else 1
        y = conv(relu(conv(x, f"{name}.conv1", stride)), f"{name}.conv2", 1)
        y += conv(x, f"{name}.downsample.0", stride) if stride > 1 else x
        x = relu(y)
    return x


def with_restride(weights: dict[str, np.ndarray]) -> Callable[[np.ndarray], np.ndarray]:
    """Folds each batch norm into its convolution, and packs all weights once."""
    layers = {}
    for key, weight in weights.items():
        if weight.ndim == 4:
            name = key.removesuffix(".weight")
            gain, shift, mean, variance = (
                weights[f"{norm_after(name)}.{part}"]
                for part in ("weight", "bias", "running_mean", "running_var")
            )
            scale = gain / np.sqrt(variance + EPSILON)
            layers[name] = (
                rs.pack_filters(weight * scale[:, None, None, None]),
                shift - mean * scale,
            )
    classifier = rs.pack(weights["fc.weight"].T)

    def conv(x: np.ndarray, name: str, stride: int) -> np.ndarray:
        filters, bias = layers[name]
        return rs.conv2d(
            x, filters, bias, stride=stride, padding=filters.shape[2] // 2, layout="NHWC"
        )

    def relu(x: np.ndarray) -> np.ndarray:
        return np.maximum(x, 0, out=x)

    def network(image: np.ndarray) -> np.ndarray:
        x = relu(conv(rs.normalize([image], divisor=255, mean=MEAN, std=STD), "conv1", 2))
        x = rs.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])  # No value is under 0 here.
        x = reduce(np.maximum, (x[:, at:, :][:, :112:2] for at in range(3)))
        x = reduce(np.maximum, (x[:, :, at:][:, :, :112:2] for at in range(3)))
        x = residual_layers(x, conv, relu).mean(axis=(1, 2))
        return rs.matmul(x, classifier, bias=weights["fc.bias"])[0]

    return network


def with_pytorch(weights: dict[str, np.ndarray]) -> Callable[[np.ndarray], np.ndarray]:
    tensors = {name: torch.tensor(weight) for name, weight in weights.items()}

    def conv(x: torch.Tensor, name: str, stride: int) -> torch.Tensor:
        weight, parts = tensors[f"{name}.weight"], ("running_mean", "running_var", "weight", "bias")
        y = F.conv2d(x, weight, None, stride, weight.shape[2] // 2)
        return F.batch_norm(y, *(tensors[f"{norm_after(name)}.{p}"] for p in parts), eps=EPSILON)

    def network(image: np.ndarray) -> np.ndarray:
        x = (torch.tensor(image) / 255 - torch.tensor(MEAN)) / torch.tensor(STD)
        x = F.max_pool2d(conv(x.permute(2, 0, 1)[None], "conv1", 2).relu_(), 3, 2, 1)
        x = residual_layers(x, conv, torch.relu_).mean((2, 3))
        return F.linear(x, tensors["fc.weight"], tensors["fc.bias"])[0].numpy()

    return network


def best_time(network: Callable[[np.ndarray], np.ndarray], image: np.ndarray) -> float:
    times = []
    for _ in range(10):
        start = time.perf_counter()
        network(image)
        times.append(time.perf_counter() - start)
    return min(times)


def main() -> None:
    weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    names = json.loads(Path(hf_hub_download("microsoft/resnet-50", "config.json")).read_bytes())
    square = data.chelsea()[:, 75:375]
    image = transform.resize(square, (224, 224), preserve_range=True).round().astype(np.uint8)

    networks = {"restride": with_restride(weights), "PyTorch": with_pytorch(weights)}
    logits, reference = (network(image) for network in networks.values())
    odds = np.exp(logits - logits.max())
    for label in np.argsort(-logits)[:3]:
        print(f"{odds[label] / odds.sum():6.1%}  {names['id2label'][str(label)]}")
    for name, network in networks.items():
        print(f"{name}: {best_time(network, image) * 1e3:.1f} ms")
    difference = np.abs(logits - reference).max()
    print(f"Largest difference between the logits: {difference:.1e}")
    if not difference < 1e-3:
        raise SystemExit("The two networks disagree")


if __name__ == "__main__":
    main()
