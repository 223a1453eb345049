"""Keeps a study's clock, and estimates how long a trial will take."""

import math
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from suite.catalog.library import Library
from suite.report.plain import is_plain
from suite.search.sweep import LEAST_ROUNDS
from suite.study.data import StudyData
from suite.trial.rate import BUFFERS_PER_EPOCH, MIN_ROUNDS
from suite.values import units
from suite.values.metrics import Metric
from suite.values.notices import Notice, notice
from suite.values.spec import Candidate
from suite.values.trial import Trial

_CLOSING_SECONDS = 3.0  # for the diagnosis, the report and its pictures
_SHORTEST_WINDOW, _LONGEST_WINDOW = 0.5, 3.0
USUAL_BUDGET = 180.0  # at which a trial is timed for a second
_UNHURRIED_BUDGET = 360.0  # stands in for that of a `bench` without one

_FORKING = 0.3  # seconds to start a trial's process
_RESTART_SHOWS = 0.005  # a round's share of an epoch, from which a trial goes on to time a restart


@dataclass
class Clock:
    budget: float | None
    started: float  # on the monotonic clock
    window_seconds: float = field(init=False)  # the least that a trial is timed for

    def __post_init__(self) -> None:
        self.set_window((self.budget or _UNHURRIED_BUDGET) / USUAL_BUDGET)

    def elapsed(self) -> float:
        return time.monotonic() - self.started

    def remaining(self) -> float:
        return (self.budget or math.inf) - self.elapsed() - _CLOSING_SECONDS

    def set_window(self, seconds: float) -> None:
        self.window_seconds = min(_LONGEST_WINDOW, max(_SHORTEST_WINDOW, seconds))

    def end_after(self, seconds: float) -> None:
        """Set the budget so that this many seconds are left for trials."""
        self.budget = self.elapsed() + seconds + _CLOSING_SECONDS


@dataclass(frozen=True)
class Shortfall:
    """This lists what a budget had no room for."""

    untried: list[str] = field(default_factory=list)  # libraries, and changes of kind
    only_screened: list[str] = field(default_factory=list)  # libraries
    enough_seconds: float = 0.0  # a budget with room for them

    def with_one_budget(self, settling_seconds: float | None) -> tuple[float | None, list[Notice]]:
        """Return the budget that would settle the verdict, if it needs one, and warnings that name the same figure."""
        missing = {"budget-too-short": self.untried, "only-sampled": self.only_screened}
        if not any(missing.values()):
            return settling_seconds, []
        seconds = max(self.enough_seconds, settling_seconds or 0)
        budget = units.whole_minutes(seconds)
        warnings = [notice(code, libraries=", ".join(names), budget=budget) for code, names in missing.items() if names]
        return seconds if settling_seconds else None, warnings


@dataclass(frozen=True)
class Estimates:
    data: StudyData
    clock: Clock
    trials: list[Trial]

    def seconds(self, library: Library, candidate: Candidate) -> float:
        """Estimate a trial's duration, from the most similar trials so far."""
        peers = self._most_alike(candidate)
        if not peers:
            audit = self.data.epoch_samples / self.data.ceiling(candidate.workers) if self.data.selected else 0
            return library.startup_seconds + audit + self.reading_seconds(library, candidate)
        peer, rate = peers[-1], self._rate(candidate)
        scale = self._seconds_at(library, candidate, rate) / self._seconds_at(library, peer.candidate, peer.rate)
        return statistics.median(map(self._recurring_seconds, peers[-3:])) * scale + 0.2

    def _rate(self, candidate: Candidate) -> float:
        """Guess that a candidate makes as much of its ceiling as the latest trial like it did."""
        peers = self._most_alike(candidate)
        share = peers[-1].rate / self.data.ceiling_of(peers[-1].candidate) if peers else 1.0
        return share * self.data.ceiling_of(candidate)

    def turns(self, candidates: Sequence[Candidate], windows: float) -> tuple[float, int]:
        """Return for how long trials that take turns are timed, and how many rounds that makes.

        In each round, every worker of every trial must deliver.
        """
        slowest = max(self._samples_in_a_round(candidate) / self._rate(candidate) for candidate in candidates)
        each, seconds = max(_SHORTEST_WINDOW, slowest), windows * self.clock.window_seconds
        rounds = max(LEAST_ROUNDS, round(seconds / each))
        return rounds * each, rounds

    def reading_seconds(self, library: Library, candidate: Candidate) -> float:
        """Estimate the duration of a trial that is like none so far, without what its library pays only once."""
        # The ceiling is that of the baseline's pipeline, and another format is tried with the fastest so far.
        rates = [trial.rate for trial in self.trials if trial.rankable]
        return self._seconds_at(library, candidate, max([self.data.ceiling(candidate.workers), *rates]))

    def round_seconds(self, candidate: Candidate) -> float:
        """Estimate the time until each worker has delivered one batch."""
        return self._samples_in_a_round(candidate) / self.data.ceiling(candidate.workers)

    def least_seconds(self, candidate: Candidate) -> float:
        """Estimate the least that a trial can take, before any has run."""
        return self._seconds_at(self.data.torch, candidate, self.data.ceiling(candidate.workers))

    def _samples_in_a_round(self, candidate: Candidate) -> int:
        return self.data.workload.ranks * max(1, candidate.workers) * candidate.batch_size

    def _most_alike(self, candidate: Candidate) -> list[Trial]:
        ordinary = [trial for trial in self.trials if trial.rankable and not trial.round_rates]
        alike = [t for t in ordinary if (t.library, t.candidate.storage) == (candidate.library, candidate.storage)]
        alike = [trial for trial in alike if is_plain(trial.candidate) == is_plain(candidate)] or alike
        return [trial for trial in alike if trial.candidate == candidate] or alike

    def _seconds_at(self, library: Library, candidate: Candidate, rate: float) -> float:
        """Estimate for how many seconds a trial reads, at this rate."""
        window, per_round = self.clock.window_seconds, self._samples_in_a_round(candidate)
        if self.data.can_end_epochs(library):
            round_seconds = per_round / rate
            lead = round_seconds if candidate.workers > 1 else 2 * round_seconds
            steady = max(window, round_seconds, min(MIN_ROUNDS * round_seconds, 3 * window))
            epoch_seconds = (self.data.workload.population or math.inf) / rate
            times_a_restart = round_seconds > _RESTART_SHOWS * epoch_seconds
            restart = (candidate.prefetch + 1) * round_seconds if times_a_restart else 0
            return _FORKING + lead + steady + restart + 2 * self.data.route(library, candidate).spawning_seconds
        epoch = self.data.epoch_samples
        buffered = per_round * candidate.prefetch
        skips_one = self.data.reads_remotely(library, candidate.settings) or buffered * BUFFERS_PER_EPOCH > epoch
        epochs = self.data.options.epochs or (2 if skips_one else 1)
        return _FORKING + max(window, (epochs * epoch + min(epoch, per_round)) / rate)

    def _recurring_seconds(self, trial: Trial) -> float:
        """Return a trial's duration without what only a library's first trial pays: import, conversion and audit."""
        audits = () if self.data.audits_while_preparing else (Metric.PIXEL_CHECK, Metric.AUDIT)
        once = sum(trial.metrics.get(name, 0) for name in (Metric.PREPARATION, *audits))
        return max(trial.metrics.get(Metric.WINDOW, 0), trial.seconds - once)
