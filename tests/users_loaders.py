"""Loaders as users write them, and ways to use them, for Hypothesis to draw. Every sample's target is its index."""

import pickle
import random
from dataclasses import dataclass
from itertools import islice
from multiprocessing.reduction import ForkingPickler

import numpy as np
import torch
from hypothesis import strategies as st
from PIL import Image
from torch.utils import data
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

SAMPLES = 14
STD = 0.25


def write_files(root):
    rng = np.random.default_rng(0)
    for index in range(SAMPLES):
        picture = Image.fromarray(rng.integers(0, 256, (3, 4, 3), np.uint8))
        picture = picture.resize((96 + 4 * index, 80), Image.Resampling.BICUBIC)
        (root / f"photos/{index:02}").mkdir(parents=True)
        picture.save(root / f"photos/{index:02}/a.{'png' if index == 3 else 'jpg'}", quality=95)
    np.repeat(np.arange(SAMPLES), 512).tofile(root / "records")
    return root


def negative(image):
    return image.point(lambda level: 255 - level)


def transform(name):
    floats = [v1.ToTensor(), v1.Normalize([0.5] * 3, [STD] * 3)]
    floats_v2 = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.5] * 3, [STD] * 3)]
    return {
        "resized": v1.Compose([v1.Resize((24, 24)), *floats]),
        "centre": v2.Compose([v2.Resize(32), v2.CenterCrop(24), *floats_v2]),
        "lambda": v1.Compose([v1.Resize((24, 24)), v1.Lambda(negative), *floats]),
        "after normalize": v1.Compose([v1.Resize((24, 24)), *floats, v1.RandomErasing(0)]),
        "unknown start": v1.Compose([v1.CenterCrop(24), *floats]),
        "crops": v1.Compose([v1.RandomResizedCrop(24), v1.RandomHorizontalFlip(), *floats]),
        "crops v2": v2.Compose([v2.ToImage(), v2.RandomResizedCrop(24), v2.RandomHorizontalFlip(), *floats_v2[1:]]),
        "window": v2.Compose([v2.Resize(32), v2.RandomCrop(24), v2.ColorJitter(0.4), *floats_v2]),
        "erased": v1.Compose([v1.RandomResizedCrop(24), *floats, v1.RandomErasing(0.7)]),
    }[name]


FIXED_TRANSFORMS = ["resized", "centre", "lambda", "after normalize", "unknown start"]
TRANSFORMS = [*FIXED_TRANSFORMS, "crops", "crops v2", "window", "erased"]


class Rows(data.Dataset):
    offset = 0

    def __len__(self):
        return SAMPLES


class LazyFile(Rows):
    """Opens its file on first use, so that each worker has its own."""

    def __init__(self, path):
        self.path, self.file = path, None

    def __getitem__(self, index):
        if self.file is None:
            self.file = open(self.path, "rb", buffering=0)  # noqa: SIM115
        is_inherited = self.file.tell() % 4096 != 0 or getattr(self, "opened_in", None) not in (None, _worker())
        self.opened_in = _worker()
        self.file.seek(4096 * index)
        value = np.frombuffer(self.file.read(4096), np.int64)[0]
        return torch.tensor([-1.0 if is_inherited else float(value + self.offset)]), index

    def __getstate__(self):
        return vars(self) | {"file": None, "opened_in": None}


def _worker():
    return "a worker" if data.get_worker_info() else "the parent"


class Noisy(Rows):
    def __getitem__(self, index):
        fixed = torch.linspace(0, index + self.offset, 2000).cumsum(0)[-4:]
        fixed += torch.rand(4) + random.random() + np.random.rand()
        return fixed, index


class Arrays(Rows):
    def __init__(self):
        self.values, self.targets = np.arange(3.0 * SAMPLES).reshape(-1, 3), torch.arange(SAMPLES)

    def __getitem__(self, index):
        values = torch.from_numpy(self.values[index]).float()
        return values, self.targets[index]


class RareGaps(Arrays):
    def __getitem__(self, index):
        row = torch.tensor(self.values[index])
        return torch.where(row == 19, row.mean(), row), self.targets[index]


class Photographs(Rows):
    def __init__(self, root, transform):
        self.paths, self.transform = sorted(root.glob("*/*")), transform

    def __getitem__(self, index):
        with Image.open(self.paths[index]) as image:
            return self.transform(image.convert("RGB")), index


class Stream(data.IterableDataset):
    """Each worker gives its share of an indexed Dataset's samples."""

    def __init__(self, dataset):
        self.dataset = dataset

    def __iter__(self):
        worker = data.get_worker_info()
        share = range(worker.id, SAMPLES, worker.num_workers) if worker else range(SAMPLES)
        return (self.dataset[index] for index in share)


class SizedStream(Stream):
    def __len__(self):
        return SAMPLES


class Episodes:
    """Draws for each batch."""

    def __len__(self):
        return 3

    def __iter__(self):
        return (torch.randint(SAMPLES, (size,)).tolist() for size in (3, 5, 2))


class Backwards(data.Sampler):
    def __len__(self):
        return SAMPLES

    def __iter__(self):
        return reversed(range(SAMPLES))


def as_a_tuple(samples):
    return tuple(data.default_collate(samples))


def shift(worker):
    dataset = data.get_worker_info().dataset
    (dataset.dataset if isinstance(dataset, Stream) else dataset).offset = 100


DATASETS = ["lazy file", "noisy", "arrays", "rare gaps", "tensors", "photographs", "subset", "folder"]
ORDERS = ["shuffle", "sequential", "weighted", "distributed", "some", "backwards", "batches", "episodes", "unbatched"]
STREAMS = {"stream": Stream, "sized stream": SizedStream, "unbatched stream": Stream}  # orders too
USES = ["epochs", "break", "second iterator", "restored state", "pickled", "changed"]


@dataclass(frozen=True)
class UsersLoader:
    dataset: str = "folder"
    transform: str = "resized"
    order: str = "shuffle"
    workers: int = 2
    extras: frozenset = frozenset()

    @property
    def has_images(self):
        return self.dataset in ("photographs", "subset", "folder")

    @property
    def draws(self):
        return self.dataset == "noisy" or (self.has_images and self.transform not in FIXED_TRANSFORMS)

    @property
    def is_batched(self):
        return not self.order.startswith("unbatched")

    @property
    def persists(self):
        return bool(self.workers) and "persistent" in self.extras

    def build(self, root, **changed):
        dataset, extras = self._dataset(root), self.extras
        generator = torch.Generator().manual_seed(5) if "generator" in extras else None
        batching = {"batch_size": 4, "drop_last": "drop_last" in extras}
        arguments = {
            "shuffle": batching | {"shuffle": True},
            "sequential": batching,
            "weighted": batching | {"sampler": data.WeightedRandomSampler(range(1, SAMPLES + 1), 10)},
            "distributed": batching | {"sampler": data.DistributedSampler(dataset, 1, 0)},
            "some": batching | {"sampler": data.SubsetRandomSampler(range(2, 11), generator)},
            "backwards": batching | {"sampler": Backwards()},
            "batches": {"batch_sampler": [[3, 1], [4], [1, 5, 9, 2, 6]]},
            "episodes": {"batch_sampler": Episodes()},
            "unbatched": {"batch_size": None, "sampler": range(5)},
            "stream": batching,
            "sized stream": batching,
            "unbatched stream": {"batch_size": None},
        }[self.order]
        arguments |= {"num_workers": self.workers, "persistent_workers": self.persists, "generator": generator}
        arguments |= {"collate_fn": as_a_tuple} if "collate" in extras and self.is_batched else {}
        arguments |= {"worker_init_fn": shift} if "initialiser" in extras else {}
        arguments |= changed
        if self.workers and arguments["num_workers"]:
            arguments |= {"timeout": 120} if "timeout" in extras else {}
            arguments["multiprocessing_context"] = next(iter(extras & {"fork", "spawn"}), None)
        return data.DataLoader(STREAMS[self.order](dataset) if self.order in STREAMS else dataset, **arguments)

    def _dataset(self, root):
        return {
            "lazy file": lambda: LazyFile(root / "records"),
            "noisy": Noisy,
            "arrays": Arrays,
            "rare gaps": RareGaps,
            "tensors": lambda: data.TensorDataset(torch.arange(2.0 * SAMPLES).view(-1, 2), torch.arange(SAMPLES)),
            "photographs": lambda: Photographs(root / "photos", transform(self.transform)),
            "folder": lambda: ImageFolder(root / "photos", transform(self.transform)),
            "subset": lambda: data.Subset(
                ImageFolder(root / "photos", transform(self.transform)), range(SAMPLES)[::-1]
            ),
        }[self.dataset]()


def loaders(datasets=DATASETS, workers=(0, 1, 2), orders=ORDERS):
    extras = ["generator", "drop_last", "persistent", "collate", "initialiser", "timeout", "fork"]
    return st.builds(
        UsersLoader,
        st.sampled_from(datasets),
        st.sampled_from(TRANSFORMS),
        st.just(orders[0]) | st.sampled_from(orders),
        st.sampled_from(workers),
        st.frozensets(st.sampled_from(extras), max_size=2),
    )


def seed(number, loader=None):
    random.seed(number), np.random.seed(number), torch.manual_seed(number)
    if loader is not None and loader.generator is not None:
        loader.generator.manual_seed(number)


def run(use, loader, reseeds):
    """The batches of each pass over the loader. If it `reseeds`, no epoch's order depends on what the last one drew."""
    seed(0)
    passes = []
    for epoch in range(3):
        if reseeds:
            seed(epoch, loader)
        if epoch == 1:
            loader = _between_epochs(use, loader)
        if use == "break" and epoch == 1:
            passes.append(list(islice(loader, 1)))
        elif use == "second iterator" and epoch == 1:
            outer = iter(loader)
            first = next(outer)
            passes += [list(loader), [first, *outer]]
        else:
            passes.append(list(loader))
    return passes


def _between_epochs(use, loader):
    if use == "restored state":
        seed(0, loader)
    elif use == "pickled" and loader.generator is None and not loader.persistent_workers:
        return pickle.loads(ForkingPickler.dumps(loader))
    elif use == "changed":
        dataset = getattr(loader.dataset, "dataset", loader.dataset)
        dataset.offset = 7
        if hasattr(dataset, "values"):
            dataset.values[6] = -5
        if hasattr(dataset, "transform"):
            dataset.transform.transforms.insert(0, v1.Grayscale(3))
    return loader
