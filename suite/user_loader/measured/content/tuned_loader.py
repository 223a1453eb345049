"""Reads the tuned loader itself, with the user's sampler, for two short epochs. A plain DataLoader is the oracle."""

import statistics
from collections.abc import Iterator
from itertools import islice

import numpy as np
import torch
from torch.utils.data import DataLoader

from suite.catalog import knobs
from suite.system import forks, internals
from suite.trial.audit import WrongContent
from suite.trial.comparison import TOLERANCE, Comparison, Difference
from suite.user_loader import inspection, levels
from suite.user_loader.aliases import BatchKeys, UserBatch
from suite.user_loader.image_folder import Folder
from suite.user_loader.levels import Plan
from suite.user_loader.measured import folder_sample
from suite.user_loader.measured.tap import KeyPool, Tap
from suite.user_loader.tuning import Tuning, prepared

_EPOCHS = 2
_SECONDS = 0.1  # that the plain loader may read for in an epoch
_BATCH = 4  # even, as mixup needs
_MOST_BATCHES, _MOST_WORKERS = 16, 2
_STEADY_FILES = 6
_WORST_OVER_MEDIAN = 8  # a step such as solarising turns the least difference in one image into a large one
_CONVERSIONS = ("ToTensor", "ToImage", "PILToTensor", "ToDtype", "ConvertImageDtype", "Normalize", "ToPureTensor")


def check(
    theirs: DataLoader, tuning: Tuning, sample_seconds: float, random_parts: set[str]
) -> tuple[str | None, list[Difference]]:
    """Returns what is wrong, and how far each resampled image is off. Of `random_parts`, only the types count."""
    plan = tuning.plan(theirs)
    # At least one worker, so that this process does not read, and both loaders start from the Dataset as it is.
    few = {knobs.WORKERS.name: int(np.clip(knobs.WORKERS.of(plan.settings), 1, _MOST_WORKERS))}
    few |= {knobs.IN_ORDER.name: True} if knobs.IN_ORDER.name in plan.library.knobs else {}
    tuning = Tuning(tuning.library, tuning.settings | few, keep=tuning.keep)
    differences: list[Difference] = []
    if plan.reads_as_image_data:  # it draws other crops, so its pixels are compared under a transform that draws none
        batches = 1 if plan.pipeline == levels.OWN_ORDER else 2
        problem = _compare(theirs, tuning, batches, {"[0]"}, differences)
        problem = _compare(_without_chance(theirs), tuning, 1, set(), differences) or problem
    else:
        batches = int(np.clip(_SECONDS / (_BATCH * sample_seconds), 2, _MOST_BATCHES))
        problem = _compare(theirs, tuning, batches, random_parts, differences)
    return problem or _pixel_problem(differences), differences


def _compare(
    theirs: DataLoader, tuning: Tuning, batches: int, random_parts: set[str], differences: list[Difference]
) -> str | None:
    """Returns what is wrong with the first batches of two epochs, and adds those of their images to `differences`."""
    tuned, plan = tuning.apply(theirs), tuning.plan(theirs)
    comparison = Comparison(knobs.leave_stock(plan.settings), differences)
    with forks.keeping_read_positions():
        delivered = list(_epochs(tuned, plan, batches))
    keys: list[BatchKeys] = []
    plain, problem = _plain(theirs, tuned, keys), None
    for number, (issued, ours) in enumerate(delivered):
        keys[:] = issued
        plain.generator = torch.Generator().manual_seed(number)
        with forks.keeping_read_positions():
            expected = list(plain)
        if len(ours) != len(expected):
            problem = f"{len(ours)} batches came of the {len(expected)} that the sampler issued"
        for batch, reference in zip(ours, expected, strict=False):
            if (part := comparison.wrong_part(batch, reference, random_parts)) is not None:
                problem = f"in epoch {number + 1}, batch{part} differs from your own loader's"
    return WrongContent(f"wrong content: {problem}") if problem else None


def _epochs(tuned: DataLoader, plan: Plan, batches: int) -> Iterator[tuple[list[BatchKeys], list[UserBatch]]]:
    """Yields, for each epoch, the keys of its batches and those batches."""
    issued: list[BatchKeys] = []
    starter = prepared(tuned)
    assert starter
    is_cut = not inspection.fixes_batch_size(tuned)
    pool = KeyPool(tuned, batches * (_BATCH if is_cut else inspection.batch_size(tuned)))

    def choose(keys: BatchKeys) -> BatchKeys:
        keys = keys[:_BATCH] if is_cut else keys
        issued.append(pool(keys) if knobs.CACHE.of(plan.settings) else keys)  # so that the cache has hits
        return issued[-1]

    tap = Tap(tuned)
    internals.set_persistent_iterator(tuned, None)  # that of a loader which runs on has started under another seed
    if plan.pipeline == levels.OWN_ORDER:
        starter.report_keys_to(lambda keys: issued.append(keys.tolist()))
    else:
        tap.choose, tap.end.after = choose, batches
    for number in range(_EPOCHS):
        issued.clear()
        tuned.generator = torch.Generator().manual_seed(number)  # the workers' seeds; a sampler holds its own
        iterator = DataLoader.__iter__(tuned)
        ours = list(islice(iterator, batches if plan.pipeline == levels.OWN_ORDER else batches + 1))
        yield list(issued), ours
    internals.end(iterator)  # left to the garbage collector, each persistent worker would take 5 s to end


def _plain(theirs: DataLoader, tuned: DataLoader, keys: list[BatchKeys]) -> DataLoader:
    batching = {"batch_size": None, "sampler": keys} if theirs.batch_sampler is None else {"batch_sampler": keys}
    return DataLoader(
        theirs.dataset,
        collate_fn=theirs.collate_fn,
        num_workers=tuned.num_workers,
        persistent_workers=tuned.persistent_workers,
        worker_init_fn=theirs.worker_init_fn,
        multiprocessing_context=tuned.multiprocessing_context,
        **batching,
    )


def _without_chance(loader: DataLoader) -> DataLoader:
    """Returns a loader of a few of the ImageFolder's files, under a transform that draws nothing."""
    from torchvision import transforms

    from suite.images import pixel_check
    from suite.transforms import compose

    few = folder_sample.only_the_sample(loader, _STEADY_FILES)
    sections = compose.sections_of(compose.flattened([Folder(loader.dataset).dataset.transform]))
    sections.resize = sections.resize or transforms.Resize((64, 64))  # in place of a late one, which is left out
    conversions = [step for step in [*sections.between, *sections.closing] if compose.kind(step) in _CONVERSIONS]
    few.dataset.transform = transforms.Compose([*pixel_check.steady_start(sections), *conversions])
    return few


def _pixel_problem(differences: list[Difference]) -> str | None:
    errors = [difference.error for difference in differences]
    if not errors:
        return None
    if statistics.median(errors) <= TOLERANCE and max(errors) <= _WORST_OVER_MEDIAN * TOLERANCE:
        return None
    return WrongContent(
        f"wrong pixels: up to {max(errors):.1f} levels from those of your own loader, over {TOLERANCE:g} allowed"
    )
