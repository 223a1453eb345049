"""Tells what a plain DataLoader can do of a study's settings, and with which arguments."""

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


def best_row(result: StudyResult) -> Row | None:
    """Return the winner if it can be set without the suite, or else the fastest such row that compares with it."""
    if result.best and _can_be_set(result.best, result):
        return result.best
    if result.swept_plain and _can_be_set(result.swept_plain, result):
        return result.swept_plain
    rows = [row for row in result.comparable() if row.allowed and _can_be_set(row, result)]
    return max(rows, key=lambda row: row.rate, default=None)


def _can_be_set(row: Row, result: StudyResult) -> bool:
    """A framework that builds the loader may pass on only some of a DataLoader's arguments."""
    if not is_plain(row.candidate):
        return False
    changed = only_changed(arguments(row.candidate, result), result)
    return result.script is None or all(map(result.script.training.takes, changed))


def only_changed(given: Arguments, result: StudyResult) -> Arguments:
    present = {ARGUMENTS.get(knob): value for knob, value in (result.dataset.own_settings or {}).items()}
    return {name: value for name, value in given.items() if present.get(name) != value}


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
