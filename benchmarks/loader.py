"""An epoch through ResumableLoader against the plain DataLoader, and what resuming late in one loads."""

import itertools
from functools import partial
from typing import Any

import numpy as np
from paddle import io, nn
from paddle.vision import transforms
from PIL import Image

import hubdesc
from benchmarks.timing import race, report


class Images(io.Dataset):
    def __init__(self) -> None:
        self.pictures = np.random.randint(0, 256, (16, 256, 256, 3), "uint8")
        self.augment = transforms.Compose([transforms.RandomCrop(224), transforms.RandomHorizontalFlip()])

    def __len__(self) -> int:
        return 512

    def __getitem__(self, index: int) -> Any:
        picture = self.augment(Image.fromarray(self.pictures[index % 16]))
        return np.asarray(picture).transpose(2, 0, 1).astype("float32") / 255, index


class Tiny(io.Dataset):
    loaded = 0

    def __len__(self) -> int:
        return 8000

    def __getitem__(self, index: int) -> Any:
        self.loaded += 1
        return np.full(8, index, "float32"), index


def loader_of(dataset: Any, workers: int = 0) -> Any:
    return io.DataLoader(dataset, batch_size=32, shuffle=True, num_workers=workers)


def pass_over(batches: Any) -> None:
    for _ in batches:
        pass


def train_on(batches: Any, model: Any) -> None:
    for images, _ in batches:
        model(images).mean().backward()


def skipped_samples_loaded() -> int:
    first, second = (hubdesc.ResumableLoader(loader_of(Tiny())) for _ in range(2))
    pass_over(itertools.islice(first, len(first) * 9 // 10))
    second.set_state_dict(first.state_dict())
    handed_out = sum(len(labels) for _, labels in second)
    return int(second.dataset.loaded - handed_out)


def main() -> None:
    for work, dataset, target in (("224x224, crop and flip", Images(), 1.05), ("tiny samples", Tiny(), 0)):
        for workers in (0, 2):
            plain, ours = loader_of(dataset, workers), hubdesc.ResumableLoader(loader_of(dataset, workers))
            times = race({"plain": partial(pass_over, plain), "ours": partial(pass_over, ours)}, rounds=5)
            peer = f"epoch's time / DataLoader's, {workers} workers"
            report(work, peer, times["ours"] / times["plain"], at_most=target)
    # Paddle's own thread loads while the model computes. Ours does not, as both draw random numbers.
    model, plain = nn.Conv2D(3, 16, 3, stride=2), loader_of(Images())
    contenders = {"plain": plain, "ours": hubdesc.ResumableLoader(loader_of(Images()))}
    times = race({name: partial(train_on, each, model) for name, each in contenders.items()}, rounds=3)
    report(
        "224x224, under a convolution",
        "epoch's time / DataLoader's, 0 workers",
        times["ours"] / times["plain"],
    )
    report("resume at 90% of an epoch", "skipped samples that are loaded", skipped_samples_loaded())


if __name__ == "__main__":
    main()
