"""Builds, from a trial's description, the same DataModule that `suite.load` would."""

import random
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch

from suite.data.manifest import Manifest
from suite.loaders import base, catalog
from suite.loaders.feed import Feed
from suite.loaders.user_feed import UserData
from suite.spec import Candidate, Workload
from suite.tasks import recipes
from suite.tasks.batch import Batch


def seed_everything(seed: int) -> None:
    """Each fork of the host would otherwise continue the same random sequence."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.manual_seed(seed)


def loader(
    workload: Workload,
    candidate: Candidate,
    seed: int,
    recipe: recipes.Recipe | None = None,
    validation: str | None = None,
) -> base.Loader:
    data: base.Data
    if workload.opaque:
        data = UserData(workload.data, workload.limit)
    else:
        data = {split: Manifest(Path(file)) for split, file in (("train", workload.data), ("val", validation)) if file}
    library, recipe = catalog.lookup(candidate.library), recipe or recipes.named(workload.recipe)
    built = base.build(library, candidate.settings, data, recipe, seed, labels=workload.labels, store=workload.store)
    built.prepare_data()
    built.setup("fit")
    return built


def examples(feed: Feed) -> Callable[[], object]:
    """Gives the same finished batch again and again, made without the library."""
    return partial(_finished, feed, feed.example())


def _finished(feed: Feed, batch: Batch) -> object:
    return feed.for_step(feed.finish(batch))
