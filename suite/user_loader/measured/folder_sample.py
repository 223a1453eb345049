"""Runs the user's ImageFolder on a sample of its files, so that a trial converts only those."""

import os
from numbers import Integral

import numpy as np
from PIL import Image
from torch.utils.data import BatchSampler, DataLoader, RandomSampler

from suite.images.dataset.listing import stratified
from suite.transforms import compose
from suite.user_loader import inspection, wrappers
from suite.user_loader.image_folder import Entry, FilePath, Folder
from suite.user_loader.requests import FolderFacts

_PROBED = 64  # files whose headers are read
_SHORTLIST = 8  # times the sample: the files whose sizes are looked up


def describe(folder: Folder) -> FolderFacts:
    samples = folder.samples()
    paths = [path for path, _ in _chosen(samples, _PROBED) if os.path.isfile(path)]
    return FolderFacts(
        files=len(samples),
        classes=len(folder.dataset.classes),
        mean_bytes=float(np.mean(list(map(os.path.getsize, paths)) or [1])),
        sizes=list(filter(None, map(_size, paths))) or [(1, 1)],
        resolution=compose.reading_of_transform(folder.dataset.transform).resolution,
    )


def _size(path: FilePath) -> tuple[int, int] | None:
    try:
        with Image.open(path) as image:
            return image.size
    except OSError:
        return None  # their own loader will say what is wrong with it


def _chosen(samples: list[Entry], count: int) -> list[Entry]:
    """Chooses the same files in every trial: each class in proportion, and of the folder's mean file size."""
    rng = np.random.default_rng(0)
    labels = np.array([target if isinstance(target, Integral) else 0 for _, target in samples])
    shortlist = stratified(labels, np.ones(len(labels)), min(_SHORTLIST * count, len(labels)), rng)
    sizes = np.array([os.path.getsize(samples[row][0]) if os.path.isfile(samples[row][0]) else 0 for row in shortlist])
    rows = shortlist[stratified(labels[shortlist], sizes, min(count, len(shortlist)), rng)]
    return [samples[row] for row in np.sort(rows)]


def repeating_the_sample(loader: DataLoader, count: int) -> DataLoader:
    """Copies a loader with its sampler and its epoch's length, but each key leads to a file of the sample."""
    folder = Folder(loader.dataset)
    samples = folder.samples()
    if count >= len(samples):
        return loader
    sample, copy = _chosen(samples, count), wrappers.shallow_copy(loader)
    vars(copy)["dataset"] = folder.with_samples([sample[key % count] for key in range(len(samples))])
    return copy


def only_the_sample(loader: DataLoader, count: int) -> DataLoader:
    """Copies a loader so that an epoch is the sample, shuffled."""
    folder, copy = Folder(loader.dataset), wrappers.shallow_copy(loader)
    samples = folder.samples()
    dataset = folder.with_samples(samples if count >= len(samples) else _chosen(samples, count))
    sampler = RandomSampler(dataset)
    batches = BatchSampler(sampler, inspection.batch_size(loader), drop_last=False)
    vars(copy).update(dataset=dataset, sampler=sampler, batch_sampler=batches, drop_last=False)
    return copy
