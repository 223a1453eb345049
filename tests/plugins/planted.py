"""Users' datasets, transforms and steps, with known costs and faults."""

import time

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
