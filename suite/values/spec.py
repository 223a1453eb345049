"""Describes what a trial is asked to measure."""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

from suite.values.stages import Cost

Value = bool | int | float | str
Settings = dict[str, Value]
Json = dict[str, Any]


def digest(*parts: object) -> str:
    """Make a short, stable name for JSON values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def short_name(library: str) -> str:
    """Drop the file or module from a plug-in's name, leaving its class."""
    return library.rpartition(":")[2]


@dataclass(frozen=True)
class Candidate:
    """A candidate is a library, with a value for each of its knobs that has an effect."""

    library: str
    settings: Settings

    def __hash__(self) -> int:
        return hash((self.library, frozenset(self.settings.items())))

    @property
    def short_library(self) -> str:
        return short_name(self.library)

    @property
    def storage(self) -> str:
        return str(self.settings.get("storage", "encoded"))

    @property
    def workers(self) -> int:
        return int(self.settings.get("num_workers", 0))

    @property
    def batch_size(self) -> int:
        return int(self.settings["batch_size"])

    @property
    def prefetch(self) -> int:
        return int(self.settings.get("prefetch", 2))

    def changed(self, **settings: Value) -> Candidate:
        return Candidate(self.library, self.settings | settings)


@dataclass(frozen=True, kw_only=True)
class Workload:
    """This says what every trial of a study loads, and what consumes it. Each kind of data has a subclass."""

    step: str = "none"
    population: int | None = None  # samples in the whole dataset; None for an endless stream
    ranks: int = 1
    precision: str | None = None  # of a model; None: what the device is fastest at
    nodes: int = 1

    @property
    def local_ranks(self) -> int:
        return self.ranks // self.nodes


@dataclass(frozen=True)
class ImageWorkload(Workload):
    manifest: str  # its folder
    recipe: str = "imagenet"
    cold: bool = False
    labels: list[int] = field(default_factory=list)  # to keep; none: all
    store: str | None = None
    validation: str | None = None  # another manifest's folder
    val_recipe: str | None = None


@dataclass(frozen=True)
class ObjectWorkload(Workload):
    reference: str  # to the user's Dataset, DataLoader or DataModule
    limit: int | None = None  # samples that each rank takes from it in an epoch
    sample_seconds: float = 0.001  # to read one, which sizes the audit
    sampled_files: int | None = None  # of an ImageFolder: how many a trial may convert; None for all
    cached_share: float = 1.0  # of the samples, for which `cache` has room
    cached_bytes: float = 0.0  # of one there
    fewest_cached: int = 0  # that a trial must put there, since the Dataset itself remembers recent samples
    keep: tuple[str, ...] = ()  # the user's functions that the cache may remember


AnyWorkload = ImageWorkload | ObjectWorkload


@dataclass(frozen=True)
class TrialSpec:
    workload: AnyWorkload
    candidate: Candidate
    seed: int = 0
    min_seconds: float = 1.0
    give_up_below: float | None = None  # samples/s under which the trial may stop early
    audited: bool = False  # in full: pixels or content, and a whole epoch of the sample
    emulated_step: Cost | None = None  # a batch's, to stand in for the real step
    timed: bool = True
    negligible_restart: float = 0.01  # the share of an epoch below which the first start stands in for a restart
    own_time: str = ""  # the file of its clock, if it takes turns with other trials
    rounds: int = 1  # equal parts of `min_seconds`, each of which gets a rate of its own
    epochs: int = 0  # whole ones to run, instead of a window
    target_accuracy: float | None = None
    node: int = 0
    meeting: str = ""  # where ranks find each other: a file or, across nodes, a prefix in torchrun's store


class Level(str, Enum):  # noqa: UP042 (a trial may run on Python 3.10)
    """A level says how much of the user's own loader a setting changes."""

    ARGUMENTS = "arguments"
    CHEAPER_SAMPLES = "cheaper samples"
    PIPELINE = "another pipeline"

    @property
    def number(self) -> int:
        return list(Level).index(self) + 1
