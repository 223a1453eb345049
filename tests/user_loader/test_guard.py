"""A loader that had no workers gives what it always did, whatever the training process changes, and whenever."""

import collections
import contextlib
import datetime
import functools
import gc
import multiprocessing
import sys
import threading
import warnings

import numpy as np
import pandas
import psutil
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from torch.utils.data import DataLoader, Dataset, IterableDataset, Subset, default_collate

import suite
from suite.user_loader.guard import ChangeWatch
from suite.user_loader.state import Snapshot

SAMPLES = 40
BONUS = 0


class Scale:
    factor = 1

    def __call__(self, value):
        return value * self.factor


class Curriculum(Dataset):
    base = 0

    def __init__(self):
        self.level, self.steps, self.options = 0, [Scale()], {"shift": [0]}
        self.labels, self.rows, self.weights = list(range(SAMPLES)), np.zeros((SAMPLES, 200)), torch.zeros(SAMPLES)
        self.table, self.shared = pandas.DataFrame({"y": np.zeros(SAMPLES)}), multiprocessing.Value("i", 0)
        self.recent, self.file = collections.deque([0], maxlen=1), None

    def __len__(self):
        return SAMPLES

    def __getitem__(self, index):
        value = self.labels[index] + self.rows[index, 7] + float(self.weights[index]) + self.table.y[index]
        value += self.level + self.base + BONUS + self.options["shift"][0] + self.shared.value + self.recent[0]
        return functools.reduce(lambda value, step: step(value), self.steps, value), index


CHANGES = {
    "attribute": lambda data: setattr(data, "level", 100),
    "class attribute": lambda data: setattr(Curriculum, "base", 100),
    "global": lambda data: globals().update(BONUS=100),
    "inside a transform": lambda data: setattr(data.steps[0], "factor", 3),
    "another transform": lambda data: data.steps.append(lambda value: -value),
    "nested": lambda data: data.options["shift"].insert(0, 100),
    "long list": lambda data: data.labels.__setitem__(23, 1000),
    "array": lambda data: data.rows.__setitem__((23, 7), 1000),
    "tensor": lambda data: data.weights.numpy().__setitem__(23, 1000),
    "table": lambda data: data.table.loc.__setitem__((23, "y"), 1000),
    "shared value": lambda data: setattr(data.shared, "value", 100),
    "ring": lambda data: data.recent.append(100),
}


@pytest.fixture(autouse=True)
def every_look_is_thorough(monkeypatch):
    """Otherwise a busy machine would put off the reading of large parts."""
    monkeypatch.setattr("suite.user_loader.guard._NEGLIGIBLE_SECONDS", float("inf"))


def tuned(loader, **settings):
    return suite.datamodule(loader, **{"num_workers": 2} | settings).train_dataloader()


def train(loader, change, at_step, epochs=2):
    """Each step's batch, and the warnings."""
    torch.manual_seed(0)
    seen = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            for _ in range(epochs):
                for batch in loader:
                    seen.append([part.tolist() for part in batch])
                    if len(seen) == at_step:
                        change(getattr(loader.dataset, "dataset", loader.dataset))
        finally:
            Curriculum.base = globals()["BONUS"] = 0
    return seen, [str(warning.message) for warning in caught if "dataloader-suite" in str(warning.message)]


@pytest.mark.parametrize("change", CHANGES)
@settings(max_examples=2, suppress_health_check=list(HealthCheck))
@given(
    at_step=st.integers(1, 9).map(lambda step: 10 - step) | st.integers(11, 19),
    shuffle=st.booleans(),
    stated=st.sampled_from([{}, {"prefetch": 4}, {"worker_threads": 1}, {"num_workers": 1}]),
)
def test_a_change_reaches_the_very_next_batch(change, at_step, shuffle, stated):
    def own():
        return DataLoader(Subset(Curriculum(), range(SAMPLES)), 4, shuffle=shuffle)

    loader = tuned(own(), **stated)
    seen, said = train(loader, CHANGES[change], at_step)
    assert seen == train(own(), CHANGES[change], at_step)[0]
    assert len(said) == 1 and "goes back to your own settings" in said[0] and loader.num_workers == 0


@pytest.mark.parametrize(
    ("change", "at_step"),
    [
        (CHANGES["attribute"], 10),  # between two epochs, which new workers see
        (lambda data: setattr(data, "level", 0), 3),
        (lambda data: setattr(data, "file", open(__file__)), 3),  # noqa: SIM115
    ],
)
def test_workers_stay_where_they_miss_nothing(change, at_step):
    loader = tuned(DataLoader(Curriculum(), 4))
    assert train(loader, change, at_step) == train(DataLoader(Curriculum(), 4), change, at_step)
    assert loader.num_workers == 2


def test_accepted_workers_stay():
    loader = tuned(DataLoader(Curriculum(), 4), accept="workers")
    assert train(loader, CHANGES["attribute"], 3) == train(
        DataLoader(Curriculum(), 4, num_workers=2), CHANGES["attribute"], 3
    )


@pytest.mark.parametrize(
    ("library", "stated"),
    [
        ("torch", {"in_order": False}),
        ("torch", {"persistent_workers": True}),
        pytest.param("torchdata", {"method": "process"}, marks=pytest.mark.full),
        pytest.param("spdl", {"accept": "threads"}, marks=pytest.mark.full),
    ],
)
def test_no_sample_is_lost_or_repeated_in_any_pipeline(library, stated):
    seen, said = train(
        tuned(DataLoader(Curriculum(), 4), library=library, **stated), CHANGES["attribute"], 12, epochs=3
    )
    assert [sorted(sum((ids for _, ids in seen[start : start + 10]), [])) for start in (0, 10, 20)] == [
        list(range(SAMPLES))
    ] * 3
    assert len(said) == 1 and all(min(values) >= 100 for values, _ in seen[20:])


def test_a_bare_dataset_is_guarded_too():
    module = suite.datamodule(Curriculum(), batch_size=4)
    seen, _ = train(module.train_dataloader(), CHANGES["attribute"], 3, epochs=1)
    assert [min(values) >= 100 for values, _ in seen] == [False] * 3 + [True] * 7
    assert module.train_dataloader().num_workers == 0  # as when a Trainer reloads it


class Unreadable(Curriculum):
    def __getitem__(self, index):
        if index in (5, 25):
            raise OSError("a broken file")
        return super().__getitem__(index)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_script_that_skips_broken_batches_gets_all_the_others_once():
    def read(loader):
        batches, seen = iter(loader), []
        for step in range(10):
            loader.dataset.level = 100 * (step > 3)
            with contextlib.suppress(OSError):
                seen.append([part.tolist() for part in next(batches)])
        return seen, list(batches)

    assert read(tuned(DataLoader(Unreadable(), 4))) == read(DataLoader(Unreadable(), 4))


class Holds:
    def __init__(self, folder):
        self.weak, self.strong = Scale(), Scale()
        self.transform, self.until = self.weak, datetime.date(2020, 1, 1)
        self.shards = [np.memmap(folder / name, mode="w+", shape=4) for name in "ab"]
        self.shard, self.wanted = self.shards[0], dict.fromkeys(range(100))

    def cache_info(self):
        """It has the name of lru_cache's method."""


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("transform", lambda data: data.strong),
        ("until", lambda data: datetime.date(2021, 1, 1)),
        ("shard", lambda data: data.shards[1]),
        ("shard", lambda data: np.memmap(data.shards[1].filename)),
        ("wanted", lambda data: dict.fromkeys(range(100, 200))),
    ],
)
def test_another_object_of_the_same_kind_is_a_change(tmp_path, name, value):
    data = Holds(tmp_path)
    watch = ChangeWatch(dataset=data)
    assert watch.change() is None
    setattr(data, name, value(data))
    assert watch.change() == f"dataset.{name}"


def test_a_snapshot_can_be_taken_while_a_thread_fills_a_buffer():
    buffer, done, usual = collections.deque(range(5000), maxlen=5000), threading.Event(), sys.getswitchinterval()

    def fill():
        while not done.is_set():
            buffer.append(object())

    filler = threading.Thread(target=fill)
    sys.setswitchinterval(1e-5)
    filler.start()
    try:
        snapshots = [Snapshot(buffer=buffer) for _ in range(20)]
    finally:
        done.set()
        filler.join()
        sys.setswitchinterval(usual)
    buffer.append(None)
    assert snapshots[0].may_have_changed(thoroughly=True)


class Hardest:
    """The script tells it which samples to give next."""

    def __init__(self):
        self.start, self.position = 0, 0

    def __iter__(self):
        for self.position in range(SAMPLES):
            yield (self.start + self.position) % SAMPLES


def test_a_sampler_that_the_script_steers_is_asked_in_time_again():
    sampler = Hardest()
    seen, said = train(
        tuned(DataLoader(Curriculum(), 4, sampler=sampler)), lambda _: setattr(sampler, "start", 5), 2, 1
    )
    assert "sampler.start" in said[0] and seen[-1][1] == [1, 2, 3, 4] and len(seen) == 10


class Replay(IterableDataset):
    level = 0

    def __iter__(self):
        return ((number + self.level, number) for number in range(SAMPLES))


def test_a_stream_without_a_length_goes_on_where_it_was():
    ours, theirs = tuned(DataLoader(Replay(), 4), num_workers=1), DataLoader(Replay(), 4)
    assert train(ours, CHANGES["attribute"], 3)[0] == train(theirs, CHANGES["attribute"], 3)[0]


class OneFile(Dataset):
    def __init__(self, path):
        np.repeat(np.arange(SAMPLES), 512).tofile(path)
        self.file = open(path, "rb")  # noqa: SIM115

    def __len__(self):
        return SAMPLES

    def __getitem__(self, index):
        self.file.seek(4096 * index)
        return int.from_bytes(self.file.read(8), "little"), index


def test_workers_do_not_share_a_file_that_is_open_already(tmp_path):
    seen, said = train(tuned(DataLoader(OneFile(tmp_path / "records"), 4, shuffle=True), num_workers=4), None, None)
    assert len(seen) == 20 and all(values == ids for values, ids in seen) and "dataset.file" in said[0]


def count_batches(_):
    with pytest.warns(UserWarning, match="may have no children"):
        return len(list(tuned(DataLoader(range(SAMPLES), 4))))


def test_a_process_in_a_pool_starts_no_workers():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        counts = pool.map(count_batches, [0])
        pool.close()
        pool.join()  # it may have inherited a Trainer's handler for the signal that would end it
    assert counts == [10]


def test_workers_end_with_their_iterator():
    before = set(psutil.Process().children())
    gc.disable()
    try:
        next(iter(tuned(DataLoader(Curriculum(), 4))))
        assert set(psutil.Process().children()) <= before
    finally:
        gc.enable()


def test_a_collate_method_is_watched_only_for_what_it_names():
    class Module:
        def __init__(self):
            self.steps, self.padding = 0, 1

        def collate(self, samples):
            return default_collate(samples) + self.padding

    module = Module()
    watch = ChangeWatch(collate_fn=module.collate)
    module.steps += 1
    assert watch.change() is None
    module.padding += 1
    assert watch.change() == "collate_fn's self.padding"
