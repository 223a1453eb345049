"""Lists what a winner may not change or assume unasked. Such settings are shown, but only `--accept` lets them win."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal, NamedTuple

from suite.values.errors import check_known

BATCH_SIZE, ORDER, PIXELS, WORKERS = "batch_size", "order", "pixels", "workers"
PERSISTENT, THREADS = "persistent_workers", "threads"
WRITES = "writes"  # of a script while it is tuned, and so of no setting
TRAINING_THREADS = "training_threads"  # PyTorch's own in a script, and so of no loader

MOST_PIXEL_CHANGE = 1.0  # levels of 255, in the mean of any one image

# What a setting with each condition does, in words that follow "It".
CONDITIONS = {
    BATCH_SIZE: "changes the batch size, and so training",
    ORDER: "delivers the samples in another order",
    PIXELS: "changes pixels by more than one level of 255",
    WORKERS: "changes the workers",
    PERSISTENT: "is safe only if your Dataset does not change between epochs",
    THREADS: "is safe only if your code may be called from several threads at once",
}

HazardKind = Literal[
    "changed by the script", "changed by loading", "position", "stream", "no children", "repeated draws"
]


def parse(names: Collection[str]) -> list[str]:
    """Read the values of `--accept`."""
    words = [name.strip().lower().replace("-", "_") for name in names]
    check_known("condition", words, [*CONDITIONS, WRITES, TRAINING_THREADS])
    return words


class Reliance(NamedTuple):
    """This says that some settings rely on a condition. Naming one of `knobs` in `--set` accepts that condition too."""

    condition: str
    knobs: Collection[str] = ()
    also_accepted_by: str | None = None  # another condition

    def is_accepted(self, accepted: Collection[str], stated_knobs: Collection[str]) -> bool:
        is_named = self.condition in accepted or self.also_accepted_by in accepted
        return is_named or any(knob in stated_knobs for knob in self.knobs)


@dataclass(frozen=True)
class Hazard:
    """This is a reason why a loader would train differently with other workers."""

    kind: HazardKind
    why: str  # in words that follow "because"


def why_unreadable(error: str) -> str:
    """Say why a loader keeps its workers if reading it in one process raises an error."""
    last_line = error.strip().rpartition("\n")[2]
    return f"it could not be read in one process, to see what loading changes ({last_line})"
