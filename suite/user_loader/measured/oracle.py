"""Reads the tuned loader itself, with the user's sampler, for two short epochs. A plain DataLoader is the oracle."""

import statistics
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader

from suite.catalog import knobs
from suite.system import forks
from suite.trial import digests
from suite.trial.audit import WrongContent
from suite.user_loader import inspection, levels
from suite.user_loader.image_folder import Folder
from suite.user_loader.levels import Plan
from suite.user_loader.measured import folder_sample
from suite.user_loader.measured.tap import Pool, Tap
from suite.user_loader.tuning import Serving, Tuning, serving
from suite.values.errors import UnsupportedError
from suite.values.metrics import Metric

_EPOCHS = 2
_SECONDS = 0.1  # that the oracle may read for in an epoch
_BATCH = 4  # even, as mixup needs
_MOST_BATCHES, _MOST_WORKERS = 16, 2
_STEADY_FILES = 6
_WORST_OVER_MEDIAN = 8  # a step such as solarising turns the least difference in one image into a large one
_CONVERSIONS = ("ToTensor", "ToImage", "PILToTensor", "ToDtype", "ConvertImageDtype", "Normalize", "ToPureTensor")


@dataclass
class Finding:
    problem: str | None = None
    pixel_errors: list[float] = field(default_factory=list)  # of each image, in levels of 255, on a coarse grid
    pixel_changes: list[float] = field(default_factory=list)  # the same, pixel by pixel

    def metrics(self) -> dict[str, float]:
        if not self.pixel_errors:
            return {}
        return {Metric.PIXEL_ERROR: max(self.pixel_errors), Metric.PIXEL_CHANGE: max(self.pixel_changes)}


def prepared(tuned: DataLoader) -> Serving | None:
    """Converts what the tuned loader needs. A trial must not pass off a lower level as what it was asked for."""
    start = serving(tuned)
    if start:
        start.prepare(tuned)
        if start.plan.setbacks:
            raise UnsupportedError(start.plan.setbacks[0].reason)
    return start


def audit(theirs: DataLoader, tuning: Tuning, sample_seconds: float, incomparable: set[str]) -> Finding:
    """Of the `incomparable` parts of a batch, which draw in a way that no seed repeats, only the types are compared."""
    plan = tuning.plan(theirs)
    # At least one worker, so that this process does not read, and both loaders start from the Dataset as it is.
    few = {knobs.WORKERS.name: int(np.clip(knobs.WORKERS.of(plan.settings), 1, _MOST_WORKERS))}
    few |= {knobs.IN_ORDER.name: True} if knobs.IN_ORDER.name in plan.library.knobs else {}
    tuning = Tuning(tuning.library, tuning.settings | few, keep=tuning.keep)
    batches = int(np.clip(_SECONDS / (_BATCH * sample_seconds), 2, _MOST_BATCHES))
    finding = Finding()
    if plan.pipeline in (None, levels.LIBRARY):
        _compare(theirs, tuning, batches, incomparable, finding)
    else:  # it draws other crops, so its pixels are compared under a transform that draws none
        _compare(theirs, tuning, 1 if plan.pipeline == levels.OWN_ORDER else 2, {"[0]"}, finding)
        _compare(_without_chance(theirs), tuning, 1, set(), finding)
    finding.problem = finding.problem or _pixel_problem(finding.pixel_errors)
    return finding


def _compare(theirs: DataLoader, tuning: Tuning, batches: int, incomparable: set[str], finding: Finding) -> None:
    tuned, plan = tuning.apply(theirs), tuning.plan(theirs)
    with forks.keeping_read_positions():
        delivered = list(_epochs(tuned, plan, batches))
    keys: list[Any] = []
    oracle = _plain(theirs, tuned, keys)
    for number, (issued, ours) in enumerate(delivered):
        keys[:] = issued
        oracle.generator = torch.Generator().manual_seed(number)
        with forks.keeping_read_positions():
            expected = list(oracle)
        if len(ours) != len(expected):
            finding.problem = WrongContent(
                f"wrong content: {len(ours)} batches came of the {len(expected)} that the sampler issued"
            )
        for batch, right in zip(ours, expected, strict=False):
            if part := _differing_part(batch, right, incomparable, knobs.leave_stock(plan.settings), finding):
                finding.problem = WrongContent(
                    f"wrong content: in epoch {number + 1}, batch{part} differs from your own loader's"
                )


def _epochs(tuned: DataLoader, plan: Plan, batches: int) -> Iterator[tuple[list[Any], list[Any]]]:
    """The keys of each epoch's batches, and those batches."""
    issued: list[Any] = []
    start = prepared(tuned)
    assert start
    is_cut = not inspection.fixes_batch_size(tuned)
    pool = Pool(tuned, batches * (_BATCH if is_cut else inspection.batch_size(tuned)))

    def choose(keys: Any) -> Any:
        keys = keys[:_BATCH] if is_cut else keys
        issued.append(pool(keys) if knobs.CACHE.of(plan.settings) else keys)  # so that it is read from again
        return issued[-1]

    tap = Tap(tuned)
    if plan.pipeline == levels.OWN_ORDER:
        start.pipeline.note_keys = lambda keys: issued.append(keys.tolist())
    else:
        tap.choose, tap.end.after = choose, batches
    for number in range(_EPOCHS):
        issued.clear()
        tuned.generator = torch.Generator().manual_seed(number)  # the workers' seeds; a sampler holds its own
        ours = list(islice(DataLoader.__iter__(tuned), batches if plan.pipeline == levels.OWN_ORDER else batches + 1))
        yield list(issued), ours


def _plain(theirs: DataLoader, tuned: DataLoader, keys: list[Any]) -> DataLoader:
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
    from torchvision import transforms

    from suite.images import pixel_check
    from suite.transforms import compose

    few = folder_sample.alone(loader, _STEADY_FILES)
    sections = compose.sections_of(compose.flattened([Folder(loader.dataset).dataset.transform]))
    sections.resize = sections.resize or transforms.Resize((64, 64))  # in place of a late one, which is left out
    conversions = [step for step in [*sections.between, *sections.closing] if compose.kind(step) in _CONVERSIONS]
    few.dataset.transform = transforms.Compose([*pixel_check.steady_start(sections), *conversions])
    return few


def _differing_part(ours: Any, theirs: Any, incomparable: set[str], resamples: bool, finding: Finding) -> str | None:
    if type(ours) is not type(theirs):
        return "'s type"
    our_parts, their_parts = _by_path(ours), _by_path(theirs)
    for path in sorted(our_parts.keys() | their_parts.keys()):
        parts, expected = our_parts.get(path, []), their_parts.get(path, [])
        if any(map(path.startswith, incomparable)):
            if parts and expected and _kind(parts[0]) != _kind(expected[0]):
                return f"{path}'s type"
        elif list(map(_kind, parts)) != list(map(_kind, expected)):
            return f"{path}'s type or length"
        elif digests.of(parts) != digests.of(expected):
            if not (resamples and all(map(_are_images, parts, expected))):
                return path
            for pair in zip(parts, expected, strict=True):
                _note_differences(*pair, finding)
    return None


def _by_path(batch: Any) -> dict[str, list[Any]]:
    found: dict[str, list[Any]] = {}
    for path, part in digests.parts(batch):
        found.setdefault(path, []).append(part)
    return found


def _kind(part: Any) -> object:
    return type(part), getattr(part, "dtype", None)


def _are_images(ours: Any, theirs: Any) -> bool:
    shape = np.shape(theirs)
    return np.shape(ours) == shape and len(shape) >= 3


def _note_differences(ours: Any, theirs: Any, finding: Finding) -> None:
    """We do not know how they were normalised, so the range of their values stands for the 255 levels."""
    from suite.images import pixel_check

    images, expected = (_channels_first(part) for part in (ours, theirs))
    spread = float((expected.amax((0, 2, 3)) - expected.amin((0, 2, 3))).max()) or 1.0
    for image, right in zip(images, expected, strict=True):
        difference = pixel_check.difference(image, right, [1 / spread])
        finding.pixel_errors.append(difference.error)
        finding.pixel_changes.append(difference.change)


def _channels_first(images: Any) -> torch.Tensor:
    images = images if isinstance(images, torch.Tensor) else torch.tensor(np.asarray(images))
    images = images.float().reshape(-1, *images.shape[-3:])
    return images.permute(0, 3, 1, 2) if images.shape[3] < images.shape[1] else images


def _pixel_problem(errors: list[float]) -> str | None:
    if not errors:
        return None
    from suite.images.pixel_check import TOLERANCE

    if statistics.median(errors) <= TOLERANCE and max(errors) <= _WORST_OVER_MEDIAN * TOLERANCE:
        return None
    return WrongContent(
        f"wrong pixels: up to {max(errors):.1f} levels from those of your own loader, over {TOLERANCE:g} allowed"
    )
