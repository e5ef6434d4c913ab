"""A DataLoader with forked workers whose collate function is one call, beside the usual lines."""

import argparse
import time

import torch
from torch.utils.data import DataLoader

import restride as rs

MEAN, STD = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])


def collate_with_pytorch(images: list[torch.Tensor]) -> torch.Tensor:
    batch = torch.stack(images).flip(3).permute(0, 3, 1, 2).contiguous().float()
    return batch.div_(255).sub_(MEAN[:, None, None]).div_(STD[:, None, None])


def collate_with_restride(images: list[torch.Tensor]) -> torch.Tensor:
    return rs.normalize(images, flip=3, axes=(0, 3, 1, 2), divisor=255, mean=MEAN, std=STD, axis=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=2048)
    parser.add_argument("--side", type=int, default=224)
    arguments = parser.parse_args()
    shape = (arguments.images, arguments.side, arguments.side, 3)
    images = list(torch.randint(0, 256, shape, dtype=torch.uint8))

    def loader(collate) -> DataLoader:
        options = {"multiprocessing_context": "fork", "persistent_workers": True}
        return DataLoader(images, batch_size=32, num_workers=2, collate_fn=collate, **options)

    loaders = {"PyTorch": loader(collate_with_pytorch), "restride": loader(collate_with_restride)}
    for theirs, ours in zip(*loaders.values(), strict=True):
        torch.testing.assert_close(ours, theirs)
    print("Both give the same batches.")
    for name, batches in loaders.items():
        start = time.perf_counter()
        count = sum(len(batch) for batch in batches)
        print(f"{name}: {count / (time.perf_counter() - start):,.0f} images a second")
    print("restride's threads in a worker:", next(iter(loader(lambda _: rs.get_num_threads()))))


if __name__ == "__main__":
    main()
