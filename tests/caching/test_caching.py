"""`cache=true`: what is kept, what is not, and what empties it. test_oracle.py draws other Datasets."""

import errno
import os
import random
import threading
import time
import warnings

import h5py
import numpy as np
import pandas
import pytest
import torch
from PIL import Image
from torch.utils.data import ConcatDataset, DataLoader, Dataset, Subset
from torchvision import transforms

import suite
from suite.caching.keeper import Keeper
from suite.caching.samples import CachedSamples
from suite.caching.survey import survey

SAMPLES = 24
LEARNING = 8  # loads in a later epoch: those of samples that were read before a draw was found, and the rechecks


class Loads(Dataset):
    """Its costly part leaves a byte in a file, so that loads can be counted across processes."""

    offset = 0

    def __init__(self, log):
        self.log = str(log)

    def __len__(self):
        return SAMPLES

    def load(self, index, size=4):
        with open(self.log, "ab") as file:
            file.write(b".")
        time.sleep(0.001)
        return np.full(size, float(index))


class LoadsThenDraws(Loads):
    def __getitem__(self, index):
        values = self.load(index) + self.offset
        values[random.randrange(4)] = -1
        return values


class DrawsThenLoads(Loads):
    def __getitem__(self, index):
        start = np.random.randint(3)
        return self.load(index)[start : start + 2] + start


class DrawsInAWithBlock(Loads):
    def __getitem__(self, index):
        with open(self.log) as _:
            values = self.load(index)
            return values + torch.rand(1).item()


class Composes(Loads):
    def __init__(self, log):
        super().__init__(log)
        steps = [self.picture, transforms.Resize(8), transforms.RandomCrop(4), transforms.ToTensor()]
        self.transform = transforms.Compose(steps)

    def picture(self, index):
        return Image.fromarray(np.arange(256, dtype=np.uint8).reshape(16, 16) + int(self.load(index)[0]))

    def __getitem__(self, index):
        return self.transform(index)


class ComposesColours(Loads):
    """The kept image goes straight to the Compose, whose last step reads its metadata."""

    def __init__(self, log):
        super().__init__(log)
        crop, to_tensor = transforms.RandomResizedCrop(4), transforms.ToTensor()
        self.transform = transforms.Compose([crop, lambda image: to_tensor(image) + image.info["offset"]])

    def picture(self, index):
        image = Image.fromarray(np.arange(240, dtype=np.uint8).reshape(8, 10, 3) + int(self.load(index)[0]))
        image.info["offset"] = index
        return image

    def __getitem__(self, index):
        return self.transform(self.picture(index))


class UsesItsImageAgain(ComposesColours):
    def __getitem__(self, index):
        image = self.picture(index)
        return self.transform(image) + image.getpixel((1, 2))[0]


class OpensHdf5(Loads):
    file = None

    def __getitem__(self, index):
        if self.file is None:
            self.file = h5py.File(f"{self.log}.h5")
        return self.file["rows"][index] + self.load(index) + random.random()


class OpensHdf5WithOr(OpensHdf5):
    def __getitem__(self, index):
        file = self.file or h5py.File(f"{self.log}.h5")
        self.file = file
        return self.load(index + file["rows"][index][0]) + random.random()  # counted only after the read


class Wrapper(Dataset):
    def __init__(self, inner):
        self.inner = inner

    def __len__(self):
        return len(self.inner)

    def __getitem__(self, index):
        return self.inner[index] * random.random()


def nested(log):
    halves = [Subset(kind(log), range(0, SAMPLES, 2)) for kind in (LoadsThenDraws, DrawsInAWithBlock)]
    return Wrapper(ConcatDataset(halves))


@pytest.fixture
def log(tmp_path):
    with h5py.File(tmp_path / "loads.h5", "w") as file:
        file["rows"] = np.ones((SAMPLES, 4))
    (tmp_path / "loads").touch()
    return tmp_path / "loads"


def epoch(loader, seed):
    random.seed(seed), np.random.seed(seed), torch.manual_seed(seed)
    return torch.cat(list(loader))


def loads_in_each_epoch(make, log, workers=0, between=lambda dataset: None, **settings):
    """Of three, each of which must be as PyTorch gives it."""
    plain, original = (DataLoader(make(log), 4, shuffle=True, num_workers=workers) for _ in range(2))
    tuned = suite.datamodule(original, cache=True, **settings).train_dataloader()
    counts = []
    for number in range(3):
        expected = epoch(plain, number)
        log.write_bytes(b"")
        assert torch.equal(epoch(tuned, number), expected)
        counts.append(log.stat().st_size)
        between(plain.dataset), between(original.dataset)
    return counts


@pytest.mark.parametrize(
    "make",
    [
        LoadsThenDraws,
        DrawsThenLoads,
        DrawsInAWithBlock,
        Composes,
        ComposesColours,
        UsesItsImageAgain,
        OpensHdf5,
        OpensHdf5WithOr,
        nested,
    ],
)
def test_the_fixed_part_is_computed_once(log, make):
    first, _, third = loads_in_each_epoch(make, log)
    assert first == SAMPLES and third <= LEARNING


@pytest.mark.parametrize("make", [LoadsThenDraws, OpensHdf5, OpensHdf5WithOr])
def test_one_copy_serves_the_workers_of_all_epochs(log, make):
    assert loads_in_each_epoch(make, log, workers=2)[-1] <= LEARNING


@pytest.mark.parametrize(("costs", "is_kept"), [([60e-6] * 3 + [40e-6, 60e-6] * 11, True), ([40e-6] * SAMPLES, False)])
def test_samples_that_cost_about_as_much_as_a_replay_are_all_kept_or_none(log, monkeypatch, costs, is_kept):
    finish = Keeper.finish

    def finish_at_the_stated_cost(keeper, recording):
        recording.seconds = costs[index]
        finish(keeper, recording)

    monkeypatch.setattr(Keeper, "finish", finish_at_the_stated_cost)
    samples = CachedSamples(LoadsThenDraws(log))
    for _ in range(3):
        log.write_bytes(b"")
        samples.begin_epoch()
        for index in range(SAMPLES):
            samples[index]
    assert log.stat().st_size <= LEARNING if is_kept else log.stat().st_size == SAMPLES


def test_fused_steps_make_the_same_of_a_kept_image_as_of_a_new_one(log):
    def loader(**settings):
        original = DataLoader(ComposesColours(log), 4)
        return suite.datamodule(original, decoder="torchvision", **settings).train_dataloader()

    cached, uncached = loader(cache=True), loader()
    assert all(torch.equal(epoch(cached, seed), epoch(uncached, seed)) for seed in range(3))


def test_a_changed_attribute_takes_effect_in_the_next_epoch(log):
    def change(dataset):
        dataset.offset += 1

    assert loads_in_each_epoch(LoadsThenDraws, log, between=change)[0] == SAMPLES


def test_a_relabelled_table_takes_effect_in_the_next_epoch(log):
    class Labelled(Loads):
        def __init__(self, log):
            super().__init__(log)
            self.table = pandas.DataFrame({"label": np.zeros(SAMPLES)})

        def __getitem__(self, index):
            return self.table.iloc[index].label + self.load(index)

    def relabel(dataset):
        dataset.table.loc[17, "label"] += 1

    assert loads_in_each_epoch(Labelled, log, between=relabel)[0] == SAMPLES


def test_what_a_generator_made_for_one_sample_drew_is_never_kept(log):
    class RarelyDraws(Loads):
        def __getitem__(self, index):
            return self.load(index) + (np.random.default_rng().random() if index == 19 else 0)

    samples, values = CachedSamples(RarelyDraws(log)), set()
    for _ in range(4):
        samples.begin_epoch()
        values.add(float(samples.__getitems__(range(SAMPLES))[19][0]))
    assert len(values) == 4


def test_a_generator_that_another_thread_makes_meanwhile_is_no_draw(log):
    class Slow(Loads):
        def __getitem__(self, index):
            return self.load(index)

    def make_generators():
        while not done.wait(0.0002):
            random.Random()

    done = threading.Event()
    threading.Thread(target=make_generators).start()
    try:
        assert loads_in_each_epoch(Slow, log)[-1] <= LEARNING
    finally:
        done.set()


def test_what_fits_is_kept_and_nothing_is_evicted(log):
    class Large(Loads):
        def __getitem__(self, index):
            return self.load(index, size=10_000)  # 12 fit in 1 MB

    _, second, third = loads_in_each_epoch(Large, log, cache_mb=1)
    assert all(SAMPLES // 2 <= loads <= SAMPLES // 2 + 3 for loads in (second, third))  # with the rechecks


def test_on_a_full_disk_samples_come_from_the_dataset(log, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "pwritev", full)
    assert loads_in_each_epoch(LoadsThenDraws, log) == [SAMPLES] * 3


def test_a_sample_that_differs_when_it_is_computed_again_stops_the_cache(log):
    class ReadsAFile(Loads):
        def __getitem__(self, index):
            with open(f"{self.log}.txt") as file:
                return self.load(index) + int(file.read())

    tuned = suite.datamodule(DataLoader(ReadsAFile(log), 4), cache=True).train_dataloader()
    log.with_suffix(".txt").write_text("0")
    with warnings.catch_warnings(action="error", category=UserWarning):
        epoch(tuned, 0), epoch(tuned, 1)
    log.with_suffix(".txt").write_text("100")
    with pytest.warns(UserWarning, match="stopped caching.*test_caching.py"):
        assert epoch(tuned, 2).min() == 100


def test_a_survey_gives_the_size_of_what_is_kept(log):
    class Large(Loads):
        def __getitem__(self, index):
            values = self.load(index, size=10_000)
            return values[random.randrange(10_000)]

    found = survey(Large(log), range(SAMPLES))
    assert found.bytes_per_sample == pytest.approx(80_000, rel=0.05) and found.obstacle is None


def test_where_nothing_can_be_kept_a_survey_names_the_line(log):
    class LoadsWhatItDrew(Loads):
        def __getitem__(self, index):
            position = index + random.random()
            return self.load(position)

    obstacle = survey(LoadsWhatItDrew(log), range(SAMPLES)).obstacle
    assert (obstacle.text, obstacle.reason) == ("position = index + random.random()", "draws at random")
