"""What makes other workers unsafe for a loader is found, and what does not is left alone."""

import functools
import os
import random
from collections import UserDict

import h5py
import numpy as np
import pandas
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset, IterableDataset, default_collate, get_worker_info
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from suite.user_loader.measured import hazards
from suite.user_loader.worker_safety import WorkerSafety
from suite.values.conditions import Hazard
from suite.values.spec import Candidate
from suite.values.trial import Trial

READS = {}


class Does(Dataset):
    def __init__(self, action):
        self.action, self.count, self.kept, self.slots, self.files = action, 0, {}, [None] * 1000, {}
        self.table = UserDict()
        self.rows, self.records = np.zeros((1000, 100)), [{"path": number} for number in range(1000)]

    def __len__(self):
        return 1000

    def __getitem__(self, index):
        self.action(self, index)
        return index

    @functools.lru_cache  # noqa: B019
    def remembered(self, index):
        return index


def kinds(loader):
    threads = torch.get_num_threads()
    try:
        return [hazard.kind for hazard in hazards.find(loader)]
    finally:
        torch.set_num_threads(threads)


LASTING = {
    "count": lambda data, index: setattr(data, "count", data.count + 1),
    "passes": lambda data, index: setattr(data, "count", data.count + (index == 999)),
    "dict": lambda data, index: data.kept.setdefault(index, torch.ones(2)),
    "images": lambda data, index: data.kept.setdefault(index, Image.new("L", (1, 1))),
    "slots": lambda data, index: data.slots.__setitem__(index, torch.ones(2)),
    "array": lambda data, index: data.rows.__setitem__(index, 1),
    "records": lambda data, index: data.records[index].setdefault("image", torch.ones(2)),
    "global": lambda data, index: READS.setdefault(index, 1),
    "a library's cache": lambda data, index: data.table.data.setdefault(index, 1),
    "lru_cache": lambda data, index: data.remembered(index),
}
HARMLESS = {
    "nothing": lambda data, index: None,
    "scratch": lambda data, index: setattr(data, "last", (index, random.random(), np.full(3, index))),
    "a library's last draw": lambda data, index: data.table.data.update(draw=os.urandom(8)),
    "lazy file": lambda data, index: vars(data).get("file") or setattr(data, "file", open(__file__)),  # noqa: SIM115
    "file of each shard": lambda data, index: data.files.setdefault(index // 100, open(__file__)),  # noqa: SIM115
}


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("name", [*LASTING, *HARMLESS])
@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
def test_only_a_change_that_builds_up_counts(name, shuffle):
    READS.clear(), Does.remembered.cache_clear()
    loader = DataLoader(Does((LASTING | HARMLESS)[name]), 8, shuffle=shuffle)
    assert kinds(loader) == ["changed by loading"] * (name in LASTING)


def test_real_datasets_have_none(images, tmp_path):
    with h5py.File(tmp_path / "rows.h5", "w") as file:
        file["rows"] = np.arange(1000)

    def read(data, index):
        data.h5 = vars(data).get("h5") or h5py.File(tmp_path / "rows.h5")["rows"]
        data.h5[index]

    transform = v2.Compose([v2.RandomResizedCrop(8), v2.RandAugment(), v2.ToImage()])
    assert kinds(DataLoader(ImageFolder(images / "train", transform), 8, shuffle=True)) == []
    assert kinds(DataLoader(Does(read), 8, shuffle=True)) == []


def test_what_a_collate_function_notes_counts_even_if_it_is_overwritten():
    class Notes:
        def __call__(self, samples):
            self.largest = max(samples)
            return default_collate(samples)

    assert kinds(DataLoader(range(1000), 8, collate_fn=Notes())) == ["changed by loading"]


class Counts:
    position = 0

    def __iter__(self):
        for self.position in range(1000):
            yield self.position


class Saves:
    def __iter__(self):
        return iter(range(1000))

    def state_dict(self):
        return {}


@pytest.mark.parametrize(("sampler", "found"), [(Counts(), ["position"]), (Saves(), ["position"]), (range(999), [])])
def test_a_samplers_position_is_found(sampler, found):
    assert kinds(DataLoader(range(1000), 8, sampler=sampler)) == found


def test_a_dataset_that_works_only_in_a_worker_keeps_its_other_hazards():
    loader = DataLoader(Does(lambda data, index: get_worker_info().id), 8, sampler=Saves(), num_workers=2)
    assert kinds(loader) == ["position", "changed by loading"]


def test_dates_and_missing_values_are_no_change():
    data = Does(HARMLESS["nothing"])
    data.start, data.end, data.fill = pandas.Timestamp(2020, 1, 1), pandas.NaT, np.float32("nan")
    data.times = pandas.Series(pandas.date_range(data.start, periods=50, tz="UTC"))
    assert kinds(DataLoader(data, 8)) == []


class Passes(IterableDataset):
    passes = 0

    def __iter__(self):
        self.passes += 1
        return iter(range(1000))


def test_a_stream_that_counts_its_passes_has_both():
    assert kinds(DataLoader(Passes(), 8)) == ["changed by loading", "stream"]


@pytest.mark.parametrize(
    ("kind", "own", "safe"),
    [
        ("changed by the script", 0, [0]),
        ("changed by loading", 0, [0]),
        ("changed by loading", 2, [1, 2, 4]),
        ("position", 2, [2]),
        ("stream", 0, [0]),
        ("stream", 1, [0, 1]),
        ("stream", 2, [2]),
    ],
)
def test_the_workers_that_each_leaves(kind, own, safe):
    safety = WorkerSafety([Hazard(kind, "")], {"num_workers": own}, drops_last=False)
    assert [count for count in (0, 1, 2, 4) if not safety.reliances(Candidate("torch", {"num_workers": count}))] == safe


@pytest.mark.parametrize("drops_last", [False, True])
def test_accepting_another_order_does_not_accept_lost_samples(drops_last):
    safety = WorkerSafety([Hazard("stream", "")], {"num_workers": 1}, drops_last)
    (reliance,) = safety.reliances(Candidate("torch", {"num_workers": 4}))
    assert reliance.is_accepted(["order"], ()) is not drops_last
    assert reliance.is_accepted(["workers"], ()) and reliance.is_accepted([], ["num_workers"])


def test_draws_that_an_audit_finds_repeated_rule_out_more_workers():
    safety, more = WorkerSafety([], {"num_workers": 1}, False), Candidate("torch", {"num_workers": 2})
    safety.learn_from([Trial("torch", more.settings, metrics={"repeated_draws": 0})])
    assert not safety.reliances(more)
    safety.learn_from([Trial("torch", more.settings, metrics={"repeated_draws": 1})])
    assert safety.reliances(more) and not safety.reliances(more.changed(num_workers=1))
