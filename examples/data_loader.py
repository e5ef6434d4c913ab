"""Feeds a model random crops and flips of photographs of many sizes, through forked workers.

The usual PyTorch code converts each sample in several passes, and then stacks them. With restride a
sample stays a view of its photograph, and one call makes the batch.
"""

import argparse
import time
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import torch
from skimage import data
from torch.utils.data import DataLoader, Dataset

import restride as rs

MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
MEAN_TENSOR, STD_TENSOR = (torch.from_numpy(values)[:, None, None] for values in (MEAN, STD))
SIDE = 224


def photographs(count: int) -> list[np.ndarray]:
    """Decoded pictures of 256 to 640 pixels a side, cut from a few real ones."""
    rng, pictures = np.random.default_rng(0), []
    originals = [data.retina(), data.hubble_deep_field(), data.astronaut(), data.chelsea()]
    for number in range(count):
        height, width = rng.integers(256, 641, 2)
        pictures.append(originals[number % len(originals)][-height:, -width:].copy())
    return pictures


class Crops(Dataset):
    def __init__(self, pictures: list[np.ndarray], length: int, sample: Callable) -> None:
        self.pictures, self.length, self.sample = pictures, length, sample

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int):
        picture, rng = self.pictures[index % len(self.pictures)], np.random.default_rng(index)
        top, left = (int(rng.random() * (extent - SIDE)) for extent in picture.shape[:2])
        return self.sample(picture[top : top + SIDE, left : left + SIDE], rng.random() < 0.5)


def as_tensor(crop: np.ndarray, flips: bool) -> torch.Tensor:
    image = torch.from_numpy(crop).permute(2, 0, 1).contiguous()
    image = image.flip(2) if flips else image
    return image.float().div_(255).sub_(MEAN_TENSOR).div_(STD_TENSOR)


def as_view(crop: np.ndarray, flips: bool) -> np.ndarray:
    return crop[:, ::-1] if flips else crop


def normalized(images: list[np.ndarray] | np.ndarray) -> torch.Tensor:
    batch = rs.normalize(images, axes=(0, 3, 1, 2), divisor=255, mean=MEAN, std=STD, axis=1)
    return torch.from_numpy(batch)


def stacked(images: list[np.ndarray]) -> torch.Tensor:
    return torch.from_numpy(rs.stack(images))


class NormalizedOnArrival:
    """Workers send bytes, which need a quarter of the shared memory that floats do."""

    def __init__(self, loader: DataLoader) -> None:
        self.loader = loader

    def __iter__(self) -> Iterator[torch.Tensor]:
        return (normalized(batch.numpy()) for batch in self.loader)


def images_a_second(batches: Iterable[torch.Tensor]) -> float:
    start = time.perf_counter()
    return sum(len(batch) for batch in batches) / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=8192, help="crops in one epoch")
    count = parser.parse_args().images
    pictures = photographs(min(count, 500))

    def loader(sample: Callable, collate: Callable | None) -> DataLoader:
        options = {"num_workers": 2, "multiprocessing_context": "fork", "persistent_workers": True}
        return DataLoader(Crops(pictures, count, sample), 32, collate_fn=collate, **options)

    loaders = {
        "PyTorch, sample by sample": loader(as_tensor, None),
        "restride, normalizing in the workers": loader(as_view, normalized),
        "restride, normalizing on arrival": NormalizedOnArrival(loader(as_view, stacked)),
    }
    print("Images a second in the first epoch, which starts and compiles, and in the second:")
    for name, batches in loaders.items():
        print(f"  {name}: {images_a_second(batches):,.0f} and {images_a_second(batches):,.0f}")
    for theirs, *ours in zip(*loaders.values(), strict=True):
        if not all(torch.equal(batch, theirs) for batch in ours):
            raise SystemExit("The batches differ.")
    print("All three give the same batches.")
    threads = next(iter(loader(as_view, lambda _: rs.get_num_threads())))
    print("restride's threads in a worker:", threads)


if __name__ == "__main__":
    main()
