"""Feeds a model random crops and flips of JPEG files, through forked workers.

The usual code resizes each sample with Pillow, converts it in several passes, and then stacks them.
With restride a sample is only decoded, and one call makes the batch, with the same bits.
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from skimage import data
from torch.utils.data import DataLoader, Dataset

import restride as rs

MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
MEAN_TENSOR, STD_TENSOR = (torch.from_numpy(values)[:, None, None] for values in (MEAN, STD))
SIDE = 224

Box = tuple[int, int, int, int]  # Top, left, height and width.
Sample = tuple[Image.Image, Box, bool]


def write_photographs(folder: Path, count: int) -> list[Path]:
    """Files of 300 to 700 pixels a side, cut from a few real pictures."""
    rng, paths = np.random.default_rng(0), [folder / f"{number}.jpg" for number in range(count)]
    originals = [data.retina(), data.hubble_deep_field(), data.astronaut(), data.coffee()]
    for number, path in enumerate(paths):
        height, width = rng.integers(300, 701, 2)
        Image.fromarray(originals[number % len(originals)][-height:, -width:]).save(path)
    return paths


class Photographs(Dataset):
    def __init__(self, paths: list[Path], length: int) -> None:
        self.paths, self.length = paths, length

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> Sample:
        image, rng = Image.open(self.paths[index % len(self.paths)]), np.random.default_rng(index)
        image.load()
        height, width = (int(n * rng.uniform(0.6, 1)) for n in (image.height, image.width))
        top, left = rng.integers([image.height - height + 1, image.width - width + 1]).tolist()
        return image, (top, left, height, width), rng.random() < 0.5


def as_tensor(image: Image.Image, box: Box, flips: bool) -> torch.Tensor:
    top, left, height, width = box
    image = image.crop((left, top, left + width, top + height))
    image = image.resize((SIDE, SIDE), Image.Resampling.BILINEAR)
    image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if flips else image
    pixels = torch.from_numpy(np.array(image)).permute(2, 0, 1).contiguous()
    return pixels.float().div_(255).sub_(MEAN_TENSOR).div_(STD_TENSOR)


def with_pillow(samples: list[Sample]) -> torch.Tensor:
    return torch.utils.data.default_collate([as_tensor(*sample) for sample in samples])


def with_restride(samples: list[Sample]) -> torch.Tensor:
    images, boxes, flips = zip(*samples, strict=True)
    batch = rs.images.prepare(images, SIDE, boxes=boxes, flips=flips, mean=MEAN, std=STD)
    return torch.from_numpy(batch)


def as_bytes(samples: list[Sample]) -> torch.Tensor:
    images, boxes, flips = zip(*samples, strict=True)
    return torch.from_numpy(
        rs.images.prepare(images, SIDE, boxes=boxes, flips=flips, dtype="uint8")
    )


class NormalizedOnArrival:
    """Workers send bytes, which need a quarter of the shared memory that floats do."""

    def __init__(self, loader: DataLoader) -> None:
        self.loader = loader

    def __iter__(self) -> Iterator[torch.Tensor]:
        for batch in self.loader:
            pixels = rs.normalize(batch.numpy(), divisor=255, mean=MEAN, std=STD, axis=1)
            yield torch.from_numpy(pixels)


def images_a_second(batches: Iterable[torch.Tensor]) -> float:
    start = time.perf_counter()
    return sum(len(batch) for batch in batches) / (time.perf_counter() - start)


def compare(photographs: Photographs, workers: int) -> None:
    def loader(collate: Callable) -> DataLoader:
        options = {"multiprocessing_context": "fork", "persistent_workers": True} if workers else {}
        return DataLoader(photographs, 32, num_workers=workers, collate_fn=collate, **options)

    loaders = {
        "Pillow and PyTorch, sample by sample": loader(with_pillow),
        "restride": loader(with_restride),
        "restride, normalizing on arrival": NormalizedOnArrival(loader(as_bytes)),
    }
    print("Images a second in the first epoch, which starts everything, and in the second:")
    for name, batches in loaders.items():
        print(f"  {name}: {images_a_second(batches):,.0f} and {images_a_second(batches):,.0f}")
    for theirs, *ours in zip(*loaders.values(), strict=True):
        if not all(torch.equal(batch, theirs) for batch in ours):
            raise SystemExit("The batches differ.")
    print("All three give the same batches.")
    threads = next(iter(loader(lambda _: rs.get_num_threads())))
    print("restride's threads in a worker:", threads)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=4096, help="crops in one epoch")
    parser.add_argument("--workers", type=int, default=2)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        paths = write_photographs(Path(folder), min(arguments.images, 500))
        compare(Photographs(paths, arguments.images), arguments.workers)


if __name__ == "__main__":
    main()
