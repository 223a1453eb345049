"""Gives the suite the loader that was taken, and the time of its step."""

import os
import pickle
from pathlib import Path
from statistics import fmean

import psutil
import torch
from torch.utils.data import DataLoader, IterableDataset
from torch.utils.data.dataloader import _BaseDataLoaderIter

from suite.capture import new_files, report
from suite.capture.seen import Seen
from suite.loading.process import TrainingProcess
from suite.system import references
from suite.trial import origins
from suite.values.errors import InputError
from suite.values.stages import Cost


def write(loaders: list[Seen], taken: Seen | None, is_stopped: bool) -> None:
    found = report.Report([seen.describe() for seen in loaders], is_stopped)
    if taken:
        found.taken, found.steps = loaders.index(taken), len(taken.timed)
        found.step = Cost(fmean(cost.wall for cost in taken.timed), fmean(cost.cpu for cost in taken.timed))
        found.log_folders = [logger.log_dir for logger in getattr(taken.trainer, "loggers", []) if logger.log_dir]
        found.ranks, found.is_stream = _local_ranks(taken), isinstance(taken.loader.dataset, IterableDataset)
        try:
            found.reference = references.pickled(_at_rest(taken), _variables_it_has_set())
        except InputError as error:
            found.problem = str(error.__cause__ or error)
    file = Path(os.environ[new_files.FOLDER_VARIABLE], report.FILE)
    partial = file.with_suffix(f".{os.getpid()}")
    partial.write_bytes(pickle.dumps(found))
    partial.replace(file)


def _local_ranks(seen: Seen) -> int:
    return TrainingProcess.find(seen.trainer).local if torch.distributed.is_initialized() else 1


def _variables_it_has_set() -> dict[str, str]:
    """But for its place among ranks: a trial has its own."""
    at_start = psutil.Process().environ()
    changed = {name: value for name, value in os.environ.items() if at_start.get(name) != value}
    return {name: value for name, value in changed.items() if not name.endswith(("RANK", "WORLD_SIZE"))}


def _at_rest(seen: Seen) -> DataLoader:
    loader = object.__new__(type(seen.loader))
    for name, part in vars(seen.loader).items():
        if not name.startswith("__"):  # Lightning's notes on how it was made
            vars(loader)[name] = None if isinstance(part, _BaseDataLoaderIter) else part
    if seen.trainer:
        origins.note_lightning(loader)
        if getattr(getattr(loader.worker_init_fn, "func", None), "__name__", "") == "pl_worker_init_function":
            loader.worker_init_fn = None  # the Trainer's own, which it will add again
    return loader
