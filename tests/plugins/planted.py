"""Users' datasets, transforms and steps, with known costs and faults."""

import os
import tempfile
import time

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset, get_worker_info


def burn(seconds):
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        sum(range(2000))


class Numbers(Dataset):
    def __len__(self):
        return 100_000

    def __getitem__(self, index):
        return torch.tensor([index])


class SlowReads(Numbers):
    def __getitem__(self, index):
        time.sleep(0.01)
        return super().__getitem__(index)


class Computes(Numbers):
    def __getitem__(self, index):
        burn(0.002)
        return super().__getitem__(index)


class Raises(Numbers):
    def __getitem__(self, index):
        if get_worker_info():
            raise KeyError("no column 'caption'")
        return super().__getitem__(index)


def few_numbers():
    return DataLoader(range(6), batch_size=2)


def heavy_collate():
    def collate(samples):
        burn(0.001 * len(samples))
        return torch.stack(samples)

    return DataLoader(Numbers(), batch_size=16, collate_fn=collate)


def heavy_transform(image):
    burn(0.01)
    return torch.zeros(3)


def slow_step(batch):
    time.sleep(0.3)


class Unsharded(IterableDataset):
    def __iter__(self):
        return iter(torch.arange(600))


class UnshardedAndRandom(IterableDataset):
    def __iter__(self):
        return (torch.rand(2) for _ in range(600))


class LongUnshardedAndRandom(IterableDataset):
    def __iter__(self):
        return (torch.rand(2) for _ in range(100_000))


class Endless(IterableDataset):
    def __iter__(self):
        while True:
            yield torch.rand(4)


class EndlessAndUnsharded(IterableDataset):
    def __iter__(self):
        while True:
            yield from torch.arange(1000)


class KeepsItsDraw(Numbers):
    """As many augmentations do: it stores its parameters on itself, then applies them."""

    def __getitem__(self, index):
        self.draw = index
        time.sleep(0.002)
        return torch.full((3, 64, 64), float(self.draw)), index


class SharesAFile(Numbers):
    def __init__(self):
        with tempfile.NamedTemporaryFile(delete=False) as file:
            file.write(np.arange(len(self)).tobytes())
        self.file = open(file.name, "rb", buffering=0)  # noqa: SIM115

    def __getitem__(self, index):
        self.file.seek(8 * index)
        time.sleep(0.001)
        return int.from_bytes(self.file.read(8), "little"), index


class Augments(Numbers):
    def __getitem__(self, index):
        return torch.rand(2), index


class OwnGenerator(Numbers):
    def __init__(self):
        self.rng = np.random.default_rng()

    def __getitem__(self, index):
        return self.rng.random(2), index


class SeldomRandom(Numbers):
    def __getitem__(self, index):
        return os.urandom(1)[0] < 2, index


def reseeds_its_generator():
    def reseed(worker):
        get_worker_info().dataset.rng = np.random.default_rng(get_worker_info().seed)

    return DataLoader(OwnGenerator(), 16, num_workers=1, worker_init_fn=reseed)


def seeds_workers_alike():
    return DataLoader(Augments(), 16, num_workers=1, worker_init_fn=lambda worker: torch.manual_seed(0))


class LosesItsLastShard(IterableDataset):
    def __iter__(self):
        worker = get_worker_info()
        number, each = (worker.id, 5 // worker.num_workers) if worker else (0, 5)
        return iter(range(100 * number * each, 100 * (number + 1) * each))


class CountsItsBuilds(Numbers):
    def __init__(self):
        with open("builds.log", "a") as log:
            log.write("built\n")


class VerySlow(Numbers):
    def __getitem__(self, index):
        time.sleep(0.2)
        return index


class Captions:
    def __init__(self, count=2_000_000):
        self.texts = [f"the caption of image {index}" for index in range(count)]

    def __len__(self):
        return len(self.texts)

    def __getitem__(self, index):
        return len(self.texts[index])
