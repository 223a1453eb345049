"""Loaders that are each slow for one known reason. A comment marks the line that a study should name."""

import os
import time

import h5py
import numpy as np
import pandas as pd
import threadpoolctl
import torch
from torch.utils.data import DataLoader, Dataset


def burn(seconds):
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        pass


class Numbers(Dataset):
    def __len__(self):
        return 4000

    def __getitem__(self, index):
        return torch.tensor([index])


class Computes(Numbers):
    def __getitem__(self, index):
        burn(0.001)
        return super().__getitem__(index)


class SlowBatches:
    def __len__(self):
        return 100

    def __iter__(self):
        for start in range(0, 800, 8):
            time.sleep(0.01)  # draws
            yield list(range(start, start + 8))


class SlowShuffle:
    def __len__(self):
        return 400

    def __iter__(self):
        time.sleep(0.3)  # shuffles
        return iter(range(400))


def slow_sampler():
    return DataLoader(Numbers(), batch_sampler=SlowBatches())


def slow_shuffle():
    return DataLoader(Numbers(), 8, sampler=SlowShuffle())


class Wrapper:
    def __init__(self, loader, seconds):
        self.loader, self.seconds = loader, seconds

    def __iter__(self):
        for batch in self.loader:
            if self.seconds:
                time.sleep(self.seconds)  # wraps
            yield batch


class Subclass(DataLoader):
    def __iter__(self):
        for batch in super().__iter__():
            time.sleep(0.01)  # overrides
            yield batch


def slow_wrapper():
    return Wrapper(DataLoader(Numbers(), 8), 0.01)


def slow_subclass():
    return Subclass(Numbers(), 8)


def innocent():
    """A wrapper, and workers that each have a core of their own."""
    cores = sorted(os.sched_getaffinity(0))

    def pin(worker):
        os.sched_setaffinity(0, {cores[worker % len(cores)]})

    return Wrapper(DataLoader(Computes(), 8, shuffle=True, num_workers=2, worker_init_fn=pin), 0)


def pinned():
    return DataLoader(Computes(), 8, num_workers=2, worker_init_fn=_take_the_first_core)


def _take_the_first_core(worker):
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})


class Products(Numbers):
    def __init__(self):
        self.matrix = np.random.rand(300, 300)

    def __getitem__(self, index):
        product = self.matrix @ self.matrix
        return torch.from_numpy(product[0])


class Exponentials(Numbers):
    def __getitem__(self, index):
        return torch.ones(1000, 1000).exp().sum()


def blas_threads():
    """Two threads, whatever limit the tests run under."""
    return DataLoader(Products(), 8, num_workers=2, worker_init_fn=lambda _: threadpoolctl.threadpool_limits(2, "blas"))


def openmp_threads():
    return DataLoader(Exponentials(), 8, num_workers=2, worker_init_fn=lambda _: torch.set_num_threads(2))


class Rows(Numbers):
    def __init__(self):
        self.table = pd.DataFrame({f"c{n}": np.arange(4000, dtype=[int, float][n % 2]) for n in range(50)})

    def __getitem__(self, index):
        row = self.table.iloc[index].drop("c0")  # looks up
        return torch.tensor(row.values[:4].tolist())


class Chunks(Numbers):
    def __init__(self, path, rows_in_a_chunk):
        self.path = path
        with h5py.File(path, "w") as file:
            file.create_dataset("x", data=np.random.rand(4000, 64), chunks=(rows_in_a_chunk, 64), compression="gzip")

    def __getitem__(self, index):
        with h5py.File(self.path) as file:
            return file["x"][index]  # unpacks


class Waits:
    def __len__(self):
        return 100_000

    def __getitem__(self, index):
        time.sleep(0.01)
        return index


def waits_in_twelve_workers():
    return DataLoader(Waits(), 8, num_workers=12)
