"""Describes what a trial found."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Literal

from suite.values.metrics import Metric
from suite.values.spec import Candidate, Settings

Status = Literal["ok", "unsupported", "invalid", "failed", "timeout"]
Phase = Literal["baseline", "search", "sweep", "confirm", "bench", "check"]
Series = dict[str, list[float]]  # "seconds", and what was so at each


@dataclass
class Trial:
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
    has_wrong_content: bool = False  # the audit failed on what its samples hold
    group: int = 0  # the trials of a sweep that ran back to back, or in turns, have the same number
    round_rates: list[float] = field(default_factory=list)  # in each round, if it took turns through several
    device: str = "cpu"
    started: float = 0.0
    seconds: float = 0.0
    metrics: dict[str, int | float] = field(default_factory=dict)
    timeline: Series = field(default_factory=dict)
    traces: Series = field(default_factory=dict)
    epochs: Series = field(default_factory=dict)
    log: str = ""

    @property
    def candidate(self) -> Candidate:
        return Candidate(self.library, self.settings)

    @property
    def rate(self) -> float:
        return self.samples_per_s or 0.0

    @property
    def rates_by_round(self) -> list[float]:
        return self.round_rates or [self.rate]

    @property
    def rankable(self) -> bool:
        return self.status == "ok" and self.rate > 0 and not self.stopped_early and not self.disturbed

    @property
    def rereads_downloads(self) -> bool:
        """This is true if later epochs came mostly from what the first had fetched from S3."""
        return self.metrics.get(Metric.FETCHED_LATER, 0) < 0.5 * self.metrics.get(Metric.FETCHED_FIRST, 0)

    def brief(self) -> Trial:
        """Return a copy without the timeline, the traces and the log."""
        return replace(self, timeline={}, traces={}, log="")
