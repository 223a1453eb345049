"""`cache=true`: what is remembered, when it acts, and what stops it."""

import multiprocessing
import os
import pickle
import random
import subprocess
import sys
import threading
import time
from functools import partial, wraps

import numpy as np
import pytest
import torch
from PIL import Image, ImageFile
from scipy import signal
from torch.utils.data import ConcatDataset, DataLoader, Dataset, Subset
from torchvision import transforms

import suite
from suite.caching import catalog, keys, samples, store
from suite.user_loader.profiling.cache_survey import survey

from remembered_calls import Made, Tally, cached, described, seed, settled, wave, write

SAMPLES = 32
PAYS = samples._pays


@pytest.fixture(autouse=True)
def tally(monkeypatch, tmp_path):
    monkeypatch.setenv("SUITE_CACHE_DIR", str(tmp_path / "cache"))
    return Tally(monkeypatch)


def epochs(samples, tally, count=2):
    """Returns the tally of each."""
    found = []
    for _ in range(count):
        tally.clear(), samples.begin_epoch()
        samples.__getitems__(range(len(samples.dataset)))
        found.append(dict(tally))
    return found


def stored():
    return [file for file in store.Store().folder.glob("*") if not file.name.startswith("index")]


def test_the_cache_starts_in_a_training_process_that_was_forked_from_one_with_threads():
    loader = suite.datamodule(DataLoader(Made(int, 8), 4), num_workers=0, cache=True).train_dataloader()
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    torch.ones(1 << 20).mul(2)  # OpenMP's threads now exist, and a fork that used them would wait for ever
    trainer = multiprocessing.get_context("fork").Process(target=list, args=[loader])
    trainer.start()
    trainer.join(30)
    trainer.kill()
    torch.set_num_threads(threads)
    assert trainer.exitcode == 0


def _in_a_closure():
    from scipy.signal import resample_poly

    return Made(lambda index: resample_poly(wave(index), 2, 3), 3)


class InAClass(Made):
    resample = staticmethod(signal.resample_poly)

    def __getitem__(self, index):
        return self.resample(wave(index), 2, 3)


class InBatches(Made):
    def __getitems__(self, indices):
        return [self.make(wave(index), 2, 3) for index in indices]


@pytest.mark.parametrize(
    "dataset",
    [_in_a_closure(), InAClass(None, 3), Subset(InBatches(signal.resample_poly, 9), [1, 4, 5])],
    ids=["closure", "class", "attribute"],
)
def test_a_name_that_was_imported_before_is_hooked_too(dataset, tally):
    assert epochs(cached(dataset), tally) == [{"misses": 3, "writes": 3}, {"hits": 3}]


def test_it_acts_only_in_the_thread_that_fetches_and_leaves_every_name_as_it_was(tally):
    def names():
        return (
            signal.resample_poly,
            ImageFile.ImageFile.load,
            transforms.Compose.__call__,
            "log1p" in vars(torch.Tensor),
        )

    def make(index):
        held.append(signal.resample_poly)
        (thread := threading.Thread(target=lambda: signal.resample_poly(wave(0), 2, 3))).start(), thread.join()
        raise KeyError(index)

    before, held = names(), []
    with pytest.raises(KeyError):
        cached(Made(make))[0]
    assert all(now is then for now, then in zip(names(), before, strict=True)) and held[0] is not before[0]
    assert np.array_equal(held[0](wave(0), 2, 3), before[0](wave(0), 2, 3)) and not tally
    assert pickle.loads(pickle.dumps(held[0])) is before[0]


def test_what_the_user_has_patched_over_a_library_always_runs(monkeypatch):
    real = signal.resample_poly
    monkeypatch.setattr(signal, "resample_poly", wraps(real)(lambda *given: real(*given) + 1))
    samples = cached(Made(lambda _: signal.resample_poly(wave(0), 2, 3)))
    samples[0]
    assert not stored()


def test_a_damaged_image_raises_as_ever(tmp_path):
    write(file := tmp_path / "a.png", 0)
    content = file.read_bytes()
    start = content.index(b"IDAT") + 4
    file.write_bytes(content[:start] + b"??" + content[start + 2 :])
    samples = cached(Made(lambda _: transforms.Compose([transforms.Resize(4)])(Image.open(file))))
    for _ in range(2):
        with pytest.raises(OSError):
            samples[0]


def test_a_result_owns_its_memory(tally):
    values = torch.from_numpy(wave(0))
    samples = cached(Made(lambda _: (signal.resample(wave(0), 50).copy(), values.log1p())))
    for _ in range(2):
        samples[0][1].resize_(9000)
    assert tally["hits"] == 2 and values.resize_(10) is values


def test_a_large_file_is_known_by_its_stamp_and_a_rewrite_takes_effect_at_once(tmp_path, tally, monkeypatch):
    monkeypatch.setattr(keys, "_LARGEST_READ", 0)
    settled(file := tmp_path / "a.png", 0)
    dataset = Made(lambda _: np.asarray(Image.open(file)))
    samples = cached(dataset)
    assert epochs(samples, tally)[1] == {"hits": 1}
    for number in range(1, 30):  # many within one tick of the file system's clock
        write(file, number)
        assert np.array_equal(samples[0], dataset[0])


def test_a_file_that_is_rewritten_while_it_is_read_is_not_stored(tmp_path, monkeypatch):
    def read(path):
        write(file, 1)
        return path.read_bytes()

    write(file := tmp_path / "a.png", 0)
    monkeypatch.setattr(sys.modules[__name__], "read", read, raising=False)
    monkeypatch.setattr(catalog, "added", {})
    suite.cacheable(f"{__name__}:read", file="path")
    cached(Made(lambda _: sys.modules[__name__].read(file)))[0]
    assert not stored()


def _fixed_and_cropped(index):
    values = signal.resample_poly(wave(index), 2, 3)
    return signal.resample_poly(values[random.randrange(4000) :] + random.random(), 1, 2)


def test_a_call_after_a_random_crop_soon_stops_and_its_entries_go(tally):
    _, second, third = epochs(cached(Made(_fixed_and_cropped, SAMPLES)), tally, 3)
    assert second["writes"] <= 3 and third == {"hits": SAMPLES, "misses": SAMPLES // 8} and len(stored()) == SAMPLES


def test_what_workers_have_found_out_outlives_them():
    loader = DataLoader(Made(lambda index: _fixed_and_cropped(index)[:9], SAMPLES), 4, shuffle=True, num_workers=2)
    tuned = suite.datamodule(loader, cache=True).train_dataloader()
    for _ in range(4):
        list(tuned)
    assert len(stored()) == SAMPLES


def test_after_a_setting_has_changed_once_the_cache_fills_again(tally):
    rates = [2]
    samples = cached(Made(lambda index: signal.resample_poly(wave(index), rates[-1], 7), SAMPLES))
    epochs(samples, tally), rates.append(3)
    assert epochs(samples, tally, 3)[-1] == {"hits": SAMPLES}


def test_a_call_that_is_cheaper_than_restoring_it_soon_stops_being_hashed(tally, monkeypatch):
    ticks = iter(range(10**6))  # hashing takes 1 ms, and the call none
    clock = type("Clock", (), {"thread_time": lambda: next(ticks) / 1000, "perf_counter": lambda: 0.0})
    for name, value in {"time": clock, "_pays": PAYS, "_MOST_LOSS": 0.005}.items():
        monkeypatch.setattr(samples, name, value)
    (first,) = epochs(cached(Made(lambda index: torch.ones(index + 1).log1p(), 200)), tally, 1)
    assert first["misses"] < 10 and "writes" not in first


def test_the_fused_compose_makes_the_same_of_a_stored_image_as_of_a_new_one(tmp_path, tally):
    write(file := tmp_path / "a.jpg", 0)
    steps = transforms.Compose([transforms.RandomResizedCrop(8), transforms.ToTensor()])
    theirs = DataLoader(Made(lambda _: steps(Image.open(file).convert("RGB")), 4), 2)
    loaders = [suite.datamodule(theirs, decoder="torchvision", cache=on).train_dataloader() for on in (True, False)]
    with_it, without = (described([seed(0), *loader]) for loader in loaders)
    assert with_it == without and tally["hits"] == 3


class Loads(Dataset):
    """Its costly part leaves a byte in a file, so that loads can be counted across processes."""

    def __init__(self, log, offset=0):
        self.log, self.offset = log, offset

    def __len__(self):
        return 8

    def load(self, index):
        with open(self.log, "ab") as file:
            file.write(b".")
        time.sleep(0.003)
        return np.full(10_000, float(index + self.offset))

    def crop(self, values):
        return values[random.randrange(9) :][:4] + random.random()

    def __getitem__(self, index):
        return self.crop(self.load(index))


@pytest.mark.parametrize("start", ["fork", pytest.param("spawn", marks=pytest.mark.full)])
def test_a_kept_method_runs_once_in_a_run_for_each_object_and_argument(tmp_path, start):
    log = tmp_path / "log"
    both = ConcatDataset([Loads(log), Loads(log, offset=100)])
    theirs = DataLoader(both, 4, shuffle=True, num_workers=1, multiprocessing_context=start)
    for _ in range(1 if start == "spawn" else 2):
        tuned = suite.datamodule(theirs, cache=True, keep="Loads.load").train_dataloader()
        log.write_bytes(b"")
        batches = [torch.cat(list(tuned)) for _ in range(2)]
        assert len(log.read_bytes()) == 16 and len(set(batches[1][:, 0].int().tolist())) == 16


def test_what_was_kept_goes_with_its_run(tmp_path, tally):
    samples = cached(Loads(tmp_path / "log"), keep=["Loads.load"])
    epochs(samples, tally)
    assert len(stored()) == 8
    del samples
    assert not stored()


def test_a_kept_function_that_draws_is_not_kept(tmp_path):
    samples = cached(Loads(tmp_path / "log"), keep=["Loads.crop"])
    with pytest.warns(UserWarning, match="Loads.crop draws at random"):
        assert samples[0][0] != samples[0][0]


def test_a_wrong_name_is_answered_with_the_right_ones(tmp_path):
    with pytest.raises(suite.InputError, match="--keep Loads.lod names no function.*Loads.load"):
        cached(Loads(tmp_path / "log"), keep=["Loads.lod"])


@pytest.mark.full
def test_a_users_entry_lasts_until_its_module_is_edited(tmp_path):
    (tmp_path / "train.py").write_text(
        "import suite, torch, formats\n"
        "suite.cacheable('formats:read', file='path')\n"
        "class Files(list):\n"
        "    def __getitem__(self, index): return formats.read(super().__getitem__(index))\n"
        "loader = torch.utils.data.DataLoader(Files([__file__]))\n"
        "print(*suite.datamodule(loader, cache=True).train_dataloader())\n"
    )
    run = partial(subprocess.check_output, [sys.executable, "-B", "train.py"], cwd=tmp_path, text=True)
    printed = []
    for value in (1, 1, 2):
        (tmp_path / "formats.py").write_text(
            f"import time\ndef read(path): time.sleep(0.1); print('read'); return {value}"
        )
        printed.append(run().split())
    assert printed == [["read", "tensor([1])"], ["tensor([1])"], ["read", "tensor([2])"]]


def test_a_survey_measures_a_method_that_drew_nothing_and_leaves_the_users_store_alone(tmp_path):
    found = survey(Loads(tmp_path / "log"), range(8))
    assert found.advice.functions == ["Loads.load"] and not found.bytes_per_sample
    assert survey(Loads(tmp_path / "log"), range(8), ["Loads.load"]).bytes_per_sample == pytest.approx(80_000, rel=0.05)
    assert not any(name.startswith("format") for name in os.listdir(store.Store().folder.parent))


def test_a_survey_finds_the_calls_behind_a_buffer_of_recent_samples():
    class Buffered(Dataset):
        def __init__(self):
            self.recent = {}

        def __getitem__(self, index):
            if index not in self.recent:
                self.recent = dict(list(self.recent.items())[-2:]) | {index: signal.resample_poly(wave(index), 2, 3)}
            return time.sleep(0.01) or self.recent[index]

    assert not survey(Buffered(), range(8)).bytes_per_sample
    found = survey(Buffered(), range(8), remembers=True)
    assert found.bytes_per_sample and found.fewest_samples > 3 and "time.sleep" in found.remaining.function


def test_a_survey_names_the_costly_lines_that_are_no_method():
    class Inline(Dataset):
        def __getitem__(self, index):
            start = random.random()
            values = time.sleep(0.02) or np.arange(9) + index  # a password
            return time.sleep(0.005) or values + start

    (line,) = survey(Inline(), range(8)).advice.lines
    assert line.startswith("test_caching.py:") and line.endswith(": values = time.sleep(0.02) or np.arange(9) + index")


@pytest.mark.parametrize(
    ("draw", "is_fixed"),
    [
        (lambda rows: np.random.default_rng(1).random(), True),
        (lambda rows, own=random.Random(1): own.random(), False),  # noqa: B008
        (lambda rows, own=np.random.default_rng(1): own.random(), False),  # noqa: B008
        (lambda rows: torch.rand((), generator=rows.own["torch"]), False),
        (lambda rows: np.random.default_rng().random(), False),
        (lambda rows: random.Random().random(), False),
        (lambda rows: np.random.random(), False),
        (lambda rows: -len(rows.reads) % 2, False),
    ],
)
def test_a_survey_advises_no_function_that_draws_however_seldom_that_acts(draw, is_fixed):
    class SeldomAugmented(Dataset):
        def __init__(self):
            self.own, self.reads = {"torch": torch.Generator()}, []

        def __getitem__(self, index):
            time.sleep(0.01), self.reads.append(index)
            return -index if draw(self) < 1e-9 else index

    advice = survey(SeldomAugmented(), range(1, 4)).advice
    assert bool(advice and advice.functions) == is_fixed


FAULTS = """
import resource

import numpy as np
from torch.utils.data import DataLoader

import suite


class Wasteful:
    def __len__(self):
        return 64

    def __getitem__(self, index):
        temporaries = [np.ones(2**20, np.uint8) for _ in range(8)]
        return len(temporaries), resource.getrusage(resource.RUSAGE_SELF).ru_minflt


own = DataLoader(Wasteful(), 64, num_workers=1)
for loader in (own, suite.datamodule(own, cache=True).train_dataloader()):
    ((_, faults),) = loader
    print(int(faults.diff().median()))
"""


@pytest.mark.full
def test_a_cached_sample_does_not_get_its_pages_from_the_kernel_anew():
    plain, cached = map(int, subprocess.check_output([sys.executable, "-c", FAULTS]).split())
    assert cached < 10 < 1000 < plain
