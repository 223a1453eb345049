"""What each stage of a pipeline costs a sample, on one thread, alone."""

import cProfile
import pstats
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from lightning_utilities import apply_to_collection

from suite.data import page_cache
from suite.errors import InputError
from suite.loaders.feed import Feed
from suite.loaders.image_feed import ImageFeed
from suite.loaders.user_feed import UserFeed
from suite.spec import Candidate, Json, Workload
from suite.tasks import step_names
from suite.tasks.batch import Batch
from suite.trial import assembly, ranks, steps

_SECONDS = 0.6  # for the loader's stages together, and again for the step


class _Ledger:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self.wall: dict[str, float] = defaultdict(float)
        self.cpu: dict[str, float] = defaultdict(float)

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        wall, cpu = time.perf_counter(), time.process_time()
        yield
        if self._device.type == "cuda":
            torch.cuda.synchronize(self._device)
        self.wall[name] += time.perf_counter() - wall
        self.cpu[name] += time.process_time() - cpu


def measure(workload: Workload, candidate: Candidate) -> Json:
    """Seconds per sample by stage, as {"stages": {name: {"wall", "cpu"}}}, and what else the search may use."""
    group = ranks.alone()
    place = group.place
    loader = assembly.loader(workload, candidate, seed=0)
    feed = loader.feed("train", place)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    fetch = _image_fetcher(feed, workload.cold) if isinstance(feed, ImageFeed) else _user_fetcher(feed)
    feed.finish(feed.collate(fetch(_Ledger(place.device), min(2, feed.batch_size))))  # lazy imports are no stage
    ledger, samples, started = _Ledger(place.device), 0, time.perf_counter()
    while not samples or (time.perf_counter() - started < _SECONDS and samples < 4096):
        fetched = fetch(ledger, feed.batch_size)
        with ledger.stage("collate"):
            batch = feed.collate(fetched)
        with ledger.stage("transfer"):
            feed.finish(batch)
        samples += batch.size
    stages = {name: {"wall": ledger.wall[name] / samples, "cpu": ledger.cpu[name] / samples} for name in ledger.wall}
    facts: Json = {"stages": stages, "sample_bytes": _bytes(batch) / batch.size}
    if isinstance(feed, UserFeed):
        item = stages.pop("getitem")  # time off the CPU is time spent waiting for storage or a network
        waiting = {"wall": max(0.0, item["wall"] - item["cpu"]), "cpu": 0.0}
        facts["stages"] = {"read": waiting, "getitem": {"wall": item["cpu"], "cpu": item["cpu"]}} | stages
        facts["hottest"] = _hottest(lambda: fetch(_Ledger(place.device), min(16, feed.batch_size)))
    torch.set_num_threads(threads)
    if workload.step != "none":
        facts["stages"]["step"] = _step_cost(workload.step, feed, batch, len(loader.classes), group)
    return facts


def _image_fetcher(feed: ImageFeed, cold: bool) -> Callable[[_Ledger, int], Any]:
    def ids() -> Iterator[int]:
        while True:
            yield from feed.order().tolist()

    waiting = ids()

    def fetch(ledger: _Ledger, count: int) -> list[Any]:
        samples = []
        for id in islice(waiting, count):
            if cold and not feed.location.is_remote:
                page_cache.evict([feed.file(id)])
            with ledger.stage("read"):
                stored = feed.dataset.stored(id)
            with ledger.stage("decode"):
                image = feed.task.transform.decode(stored)
            with ledger.stage("transform"):
                samples.append(feed.task.sample(image, feed.manifest.target(id), id))
        return samples

    return fetch


def _user_fetcher(feed: UserFeed) -> Callable[[_Ledger, int], Any]:
    def repeated() -> Iterator[Any]:
        while True:
            empty = True
            for item in feed.sampler or feed.dataset:
                empty = False
                yield item
            if empty:
                raise InputError("The dataset gives no samples. Check its paths, and its length against drop_last.")

    waiting = repeated()

    def fetch(ledger: _Ledger, count: int) -> Any:
        keys = next(waiting)[: count if count < feed.batch_size else None] if feed.sampler else None
        with ledger.stage("getitem"):
            return list(islice(waiting, count)) if keys is None else feed.dataset.__getitems__(keys)

    return fetch


def _step_cost(name: str, feed: Feed, batch: Batch, classes: int, group: ranks.Group) -> dict[str, float]:
    emulated = step_names.emulated_seconds(name, feed.batch_size)
    if emulated is not None:
        return {"wall": emulated / feed.batch_size, "cpu": 0.0}
    ledger, repeats = _Ledger(group.place.device), 0

    def replayed() -> Iterator[Any]:
        nonlocal repeats
        yield feed.for_step(feed.finish(batch))
        while not repeats or ledger.wall["step"] < _SECONDS and repeats < 200:
            finished = feed.for_step(feed.finish(batch))
            with ledger.stage("step"):
                yield finished
            repeats += 1

    steps.build(name, feed.batch_size, classes, group)(replayed())
    return {"wall": ledger.wall["step"] / repeats / batch.size, "cpu": ledger.cpu["step"] / repeats / batch.size}


def _bytes(batch: Batch) -> int:
    sizes: list[int] = []
    apply_to_collection([batch.inputs], torch.Tensor, lambda tensor: sizes.append(tensor.nbytes), allow_frozen=True)
    return sum(sizes)


def _hottest(work: Callable[[], Any]) -> list[Json]:
    profile = cProfile.Profile()
    profile.runcall(work)
    own_times = {where: row[2] for where, row in pstats.Stats(profile).stats.items()}  # type: ignore[attr-defined]
    total = sum(own_times.values())
    return [
        {"function": name if file == "~" else f"{name} ({Path(file).name}:{line})", "share": own_time / total}
        for (file, line, name), own_time in sorted(own_times.items(), key=lambda item: -item[1])[:3]
        if own_time > 0.1 * total
    ]
