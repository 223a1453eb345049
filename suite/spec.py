"""Values that cross the process boundary, and are stored, as JSON."""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass, field
from typing import Any, Literal

Value = bool | int | float | str
Settings = dict[str, Value]
Json = dict[str, Any]
Status = Literal["ok", "unsupported", "invalid", "failed", "timeout"]
Phase = Literal["baseline", "search", "confirm", "bench", "check"]


def digest(*parts: Any) -> str:
    """A short, stable name for JSON values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Candidate:
    """A library with a value for each knob that acts."""

    library: str
    settings: Settings

    def __hash__(self) -> int:
        return hash((self.library, frozenset(self.settings.items())))

    @property
    def storage(self) -> str:
        return str(self.settings.get("storage", "encoded"))

    @property
    def workers(self) -> int:
        return int(self.settings.get("num_workers", 0))

    @property
    def batch_size(self) -> int:
        return int(self.settings["batch_size"])

    def changed(self, **settings: Value) -> Candidate:
        return Candidate(self.library, self.settings | settings)


@dataclass(frozen=True)
class Workload:
    """What every trial of a study loads, and what consumes it."""

    data: str  # a manifest file or, if `opaque`, a reference to the user's object
    opaque: bool = False
    recipe: str = "imagenet"
    step: str = "none"
    cold: bool = False
    population: int | None = None  # samples in the whole dataset; None for an endless stream
    limit: int | None = None  # samples to take from the user's object in each epoch
    labels: list[int] = field(default_factory=list)  # to keep; none: all
    store: str | None = None
    ranks: int = 1
    nodes: int = 1

    @property
    def local_ranks(self) -> int:
        return self.ranks // self.nodes


@dataclass(frozen=True)
class TrialSpec:
    workload: Workload
    candidate: Candidate
    seed: int = 0
    min_seconds: float = 1.0
    give_up_below: float | None = None  # samples/s under which the trial may stop early
    check_pixels: bool = False
    timed: bool = True
    epochs: int = 0  # whole ones to run, instead of a window
    validation: str | None = None  # a manifest file
    target_accuracy: float | None = None
    node: int = 0
    meeting: str = ""  # where ranks find each other: a file or, across nodes, a prefix in torchrun's store

    @classmethod
    def from_json(cls, fields: Json) -> TrialSpec:
        nested: Json = {"workload": Workload(**fields["workload"]), "candidate": Candidate(**fields["candidate"])}
        return cls(**(fields | nested))


@dataclass
class Trial:
    """One measurement, or the summary of a candidate's repeats."""

    library: str
    settings: Settings
    status: Status = "ok"
    reason: str | None = None
    phase: Phase = "search"
    number: int = 0
    run_id: str = ""
    samples_per_s: float | None = None
    ci95: list[float] | None = None
    repeats: int = 1
    stopped_early: bool = False  # a clear loser: its figure is rough and it is never ranked
    disturbed: bool = False  # other load on the machine; it was measured again
    started: float = 0.0
    seconds: float = 0.0
    metrics: dict[str, float] = field(default_factory=dict)
    timeline: dict[str, list[float]] = field(default_factory=dict)
    traces: dict[str, list[float]] = field(default_factory=dict)
    epochs: dict[str, list[float]] = field(default_factory=dict)
    log: str = ""

    @property
    def candidate(self) -> Candidate:
        return Candidate(self.library, self.settings)

    @property
    def rate(self) -> float:
        return self.samples_per_s or 0.0

    @property
    def rankable(self) -> bool:
        return self.status == "ok" and self.rate > 0 and not self.stopped_early and not self.disturbed
