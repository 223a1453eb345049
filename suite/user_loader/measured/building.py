"""Builds the user's object once, in a host that its trials are forked from, and describes it."""

import multiprocessing
import sys
import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain, islice

import psutil
import torch

from suite.catalog import knobs
from suite.system import forks, internals, references, stored_objects
from suite.transforms.compose import Obstacle
from suite.user_loader import inspection, origins, traits, wrappers
from suite.user_loader.aliases import LoaderLike
from suite.user_loader.datamodules import DatasetHolder, LoaderHolder, as_datamodule
from suite.user_loader.feed import DatasetReader
from suite.user_loader.image_folder import Folder
from suite.user_loader.levels import Part
from suite.user_loader.measured import folder_sample
from suite.user_loader.profiling import cache_survey
from suite.user_loader.requests import ObjectFacts, Survey
from suite.values.errors import InputError

_COUNTING_SECONDS = 3.0
_SURVEYED_KEYS, _KEYS_FAR_APART = 256, 2048


@dataclass(frozen=True)
class Built:
    loader: LoaderLike  # as their `train_dataloader` gives it
    is_bare: bool  # a Dataset, in a loader of ours
    is_lightning: bool


_kept: dict[str, Built] = {}
_read_positions: dict[int, int] = {}
_threads: int | None = None


def build(reference: str) -> Built:
    built = _kept.get(reference) or _build(reference)
    stored_objects.use_their_threads()
    return built


def _build(reference: str) -> Built:
    with origins.noting():
        module = as_datamodule(reference)
        module.prepare_data()
        module.setup("fit")
        loader = module.train_dataloader()
    return Built(loader, isinstance(module, DatasetHolder), not isinstance(module, (DatasetHolder, LoaderHolder)))


def keep_for_forks(reference: str) -> bool:
    """Builds the object, and tells whether it survives a fork. CUDA, running threads and connections do not."""
    global _threads
    _threads, process = torch.get_num_threads(), psutil.Process()
    threads_before, connections_before = set(threading.enumerate()), len(process.net_connections())
    torch.set_num_threads(1)  # after a fork, OpenMP would wait for threads that are gone
    _kept[reference] = _build(reference)
    _read_positions.update(forks.read_positions())
    started = [thread for thread in set(threading.enumerate()) - threads_before if type(thread).__name__ != "TMonitor"]
    is_connected = len(process.net_connections()) > connections_before
    return not (torch.cuda.is_initialized() or started or is_connected or torch.get_num_threads() > 1)


def after_fork() -> None:
    """Puts the object's files and threads back as they were when it was built, whatever earlier trials have read."""
    forks.restore(_read_positions)
    if _threads:
        torch.set_num_threads(_threads)


def describe(reference: str) -> ObjectFacts:
    built = build(reference)
    loader = wrappers.inner_loader(built.loader)
    samples = inspection.population(loader)
    if inspection.is_stream(loader) and samples is None and loader.worker_init_fn is None:
        samples = _count(loader.dataset)
    if samples == 0:
        raise InputError("The dataset has no samples. Check the paths that it reads.")
    found, folder = traits.of(loader), None
    if knobs.IMAGE_FILES in found.needs_met:
        folder = folder_sample.describe(Folder(loader.dataset))
        try:
            Folder(loader.dataset).require_one_label_a_file()
        except Obstacle as obstacle:
            found = found.with_part(Part.DATASET, str(obstacle))
    return ObjectFacts(
        traits=found,
        folder=folder,
        samples=samples,
        is_stream=inspection.is_stream(loader),
        settings=None if built.is_bare else inspection.present_settings(loader),
        fixes_batch_size=inspection.fixes_batch_size(loader),
        prebatched=loader.batch_sampler is None,
        drops_last=loader.drop_last,
        is_one_ranks=reference.startswith(references.PICKLED) and not inspection.takes_all(loader),
        spawns=(loader.multiprocessing_context or multiprocessing).get_start_method() != "fork",
        is_wrapped=loader is not built.loader,
        is_lightning=built.is_lightning or origins.is_under_lightning(loader),
        built_at=origins.of(loader),
    )


def survey(reference: str, keep: tuple[str, ...], remembers: bool) -> Survey:
    """Tries the fast paths on some samples. This reads the Dataset, so call it in a process that ends afterwards."""
    loader = wrappers.inner_loader(build(reference).loader)
    if knobs.INDEXED not in traits.of(loader).needs_met:
        return Survey()
    torch.set_num_threads(1)
    if loader.worker_init_fn and loader.num_workers:
        internals.act_as_worker(loader.dataset)
        loader.worker_init_fn(0)
    is_batched, issued = loader.batch_sampler is not None, internals.index_sampler(loader)
    keys = list(
        islice(chain.from_iterable(issued) if is_batched else issued, _KEYS_FAR_APART if remembers else _SURVEYED_KEYS)
    )
    has_compose = False
    if "torchvision" in sys.modules and keys:
        from suite.transforms import fusion

        has_compose = fusion.acts_on(lambda: DatasetReader(loader.dataset, is_batched).fetch(keys[:2]))
    return Survey(has_compose, cache_survey.survey(loader.dataset, keys, keep, remembers) if keys else None)


def _count(stream: Iterable[object]) -> int | None:
    """Returns a stream's length, if it ends soon."""
    deadline, samples = time.monotonic() + _COUNTING_SECONDS, 0
    for _ in stream:
        samples += 1
        if time.monotonic() > deadline:
            return None
    return samples
