"""Tells what a plain DataLoader can do of a study's settings, and with which arguments."""

from collections.abc import Callable

from suite.catalog import knobs
from suite.catalog.libraries import KNOBS
from suite.values.result import Row, StudyResult
from suite.values.spec import Candidate, Value

Arguments = dict[str, Value | None]  # of a DataLoader

ARGUMENTS = {
    knobs.BATCH_SIZE.name: "batch_size",
    knobs.WORKERS.name: "num_workers",
    knobs.PREFETCH.name: "prefetch_factor",
    knobs.PERSISTENT.name: "persistent_workers",
    knobs.PIN_MEMORY.name: "pin_memory",
    knobs.IN_ORDER.name: "in_order",
}
_PLAIN_VALUES = (
    {name: knob.default for name, knob in KNOBS.items()} | knobs.STOCK_PIPELINE | {knobs.DOWNLOAD_THREADS.name: 1}
)


def is_plain(candidate: Candidate) -> bool:
    """Tell whether DataLoader's own arguments can express all of this candidate."""
    others = {name: value for name, value in candidate.settings.items() if name not in ARGUMENTS}
    return candidate.library == "torch" and others.items() <= _PLAIN_VALUES.items()


def best_row(result: StudyResult, fits: Callable[[Row], bool] = lambda row: True) -> Row | None:
    """Return the winner if it is plain, or else the fastest plain row of those that compare with it."""
    if result.best and is_plain(result.best.candidate) and fits(result.best):
        return result.best
    rows = [row for row in result.comparable() if row.allowed and is_plain(row.candidate) and fits(row)]
    return max(rows, key=lambda row: row.rate, default=None)


def arguments(candidate: Candidate, result: StudyResult) -> Arguments:
    """Return every argument that the rate depends on, and reset those that would contradict them."""
    settings: Arguments = dict(candidate.settings)
    present = result.dataset.own_settings or {}
    if not candidate.workers and present.get(knobs.WORKERS.name):
        settings |= {knobs.PREFETCH.name: None, knobs.PERSISTENT.name: False}
    for name in (knobs.BATCH_SIZE.name, knobs.IN_ORDER.name):  # these stay, unless they were tuned
        if settings.get(name) == present.get(name, True):
            del settings[name]
    return {argument: settings[name] for name, argument in ARGUMENTS.items() if name in settings}


def keywords(given: Arguments) -> str:
    return ", ".join(f"{name}={value}" for name, value in given.items())
