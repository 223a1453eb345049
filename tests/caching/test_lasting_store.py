"""The store's cap, its eviction, and what may befall it."""

import errno
import multiprocessing
import os
import shutil
import stat
import time

import pytest
from torch.utils.data import DataLoader

import suite
from suite.caching import store
from suite.caching.store import Store
from suite.system import cache

from remembered_calls import Tally

SIZE = 10 * 4096  # that an entry takes


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("SUITE_CACHE_DIR", str(tmp_path / "cache"))
    Tally(monkeypatch)


def run(name, count, stored=None):
    """Reads a dataset's entries as an epoch does, in a store with room for 10, and returns how many were there."""
    stored, hits = stored or Store(10 * SIZE), 0
    for key in (f"{name}{number}".encode() for number in range(count)):
        content = key.ljust(SIZE - 100)
        if (found := stored.get(key, lambda pieces: bytes(pieces.read()))) is None:
            stored.put(key, name.encode(), [content])
        assert found in (None, content)
        hits += found is not None
    return hits


def on_disk():
    return sum(file.stat().st_size for file in cache.files(Store().folder) if not file.name.startswith("index"))


def test_within_a_dataset_it_keeps_what_fits_and_evicts_nothing():
    assert [run("a", 25) for _ in range(3)] == [0, 10, 10] and on_disk() <= 10 * SIZE


def test_other_datasets_make_room_the_least_recently_used_first():
    run("a", 4), run("b", 4), run("a", 4), run("c", 5)
    assert [run("c", 5), run("a", 4), run("b", 4, Store(room=1))] == [5, 4, 1]


def test_two_loaders_that_take_turns_do_not_evict_each_other():
    training, validation = Store(10 * SIZE), Store(10 * SIZE)
    hits = [(run("a", 7, training), run("b", 7, validation)) for _ in range(3)]
    assert hits == [(0, 0), (7, 3), (7, 3)]


def test_it_is_the_users_alone_and_shows_in_the_cache():
    run("a", 2)
    assert not any(stat.S_IMODE(path.stat().st_mode) & 0o077 for path in cache.root().glob("calls/**/*"))
    assert [entry["bytes"] >= on_disk() for entry in cache.entries() if entry["name"] == "calls"] == [True]
    cache.clear()
    assert run("a", 2) == 0


def test_another_users_entry_is_not_read(monkeypatch):
    run("a", 2)
    monkeypatch.setattr(os, "geteuid", lambda: 54321)
    assert run("a", 2) == 0


@pytest.mark.parametrize(
    "harm",
    [
        lambda file: file.write_bytes(os.urandom(file.stat().st_size)),
        lambda file: file.write_bytes(file.read_bytes()[:4500] + b"?" + file.read_bytes()[4501:]),
        lambda file: os.truncate(file, file.stat().st_size // 2),
        lambda file: os.truncate(file, 0),
        lambda file: file.name == "index" and file.unlink(),
        lambda file: file.name == "index" and os.truncate(file, 0),
        lambda file: shutil.rmtree(file.parents[1], ignore_errors=True),
    ],
)
def test_damage_in_mid_run_costs_only_time(harm):
    stored = Store(10 * SIZE)
    run("a", 8, stored)
    for file in list(cache.files(stored.folder)):
        harm(file)
    assert [run("a", 8, stored) for _ in range(3)][-1] == 8
    run("b", 10)
    assert on_disk() <= 10 * SIZE  # no file has escaped the index


def test_it_survives_writers_that_are_killed():
    def write_forever(name):
        for number in range(10**6):
            run(f"{name}-{number}-", 10)

    for attempt in range(8):
        writer = multiprocessing.get_context("fork").Process(target=write_forever, args=[attempt])
        writer.start(), time.sleep(0.02 + 0.003 * attempt), writer.kill(), writer.join()
    assert [run("a", 10) for _ in range(2)] == [0, 10] and on_disk() <= 10 * SIZE


def test_it_leaves_the_last_of_the_disk_to_the_user(monkeypatch):
    nearly_full = list(os.statvfs(cache.folder("calls")))
    nearly_full[4] = 1000
    stored = Store(10 * SIZE)
    monkeypatch.setattr(os, "statvfs", lambda _: os.statvfs_result(nearly_full))
    assert [run("a", 3, stored) for _ in range(2)] == [0, 0]


def test_on_a_full_disk_samples_come_from_the_dataset(monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "mkdir", full)
        with pytest.warns(UserWarning, match="without the cache"):
            assert len(list(suite.datamodule(DataLoader(range(4)), cache=True).train_dataloader())) == 4
    monkeypatch.setattr(store, "_privately", full)
    assert [run("a", 3) for _ in range(2)] == [0, 0]


def test_a_measurement_starts_cold_and_its_store_goes_after_its_process():
    def measure():
        store.rehearse()
        stored = Store()
        store.remove_rehearsals()  # which must spare one that is in use
        os._exit([run("a", 3, stored) for _ in range(2)] != [0, 3])

    run("a", 3)
    (trial := multiprocessing.get_context("fork").Process(target=measure)).start(), trial.join()
    store.remove_rehearsals()
    assert trial.exitcode == 0 and os.listdir(cache.folder("calls")) == [Store().folder.name]
