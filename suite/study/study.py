"""Puts the parts of a running study together, as the search and the commands need them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from suite.catalog.knobs import BATCH_SIZE, WORKERS
from suite.catalog.library import Library
from suite.search.confirm import audit_seconds
from suite.search.explore import Explorer
from suite.search.fleet import Fleet
from suite.search.space import Space
from suite.search.sweeper import Sweeper
from suite.study import policy
from suite.study.budget import Estimates, Shortfall
from suite.study.data import Route, StudyData
from suite.study.measurer import Logbook, Measurer
from suite.study.spaces import Limits
from suite.values import conditions, rounds
from suite.values.conditions import Reliance
from suite.values.errors import UnsupportedError
from suite.values.metrics import Metric
from suite.values.options import Command
from suite.values.spec import Candidate
from suite.values.trial import Phase, Trial

_WAKING_ERROR = 0.05  # of a ratio between numbers of workers, since more of them take longer to wake for a turn
_STEP_ERROR = 0.15  # of the ratio of a real step's times at two batch sizes, each of which is timed once


@dataclass
class Study:
    command: Command
    data: StudyData
    libraries: dict[str, Library]
    log: Logbook
    measurer: Measurer
    fleet: Fleet | None = None
    points: list[tuple[int, int]] | None = None  # workers and batch sizes to which `bench` keeps
    explorer: Explorer | None = None  # once `tune` has begun to search
    sweeper: Sweeper | None = None  # once it has begun to sweep
    shortfall: Shortfall = field(default_factory=Shortfall)  # once it has ended

    def __post_init__(self) -> None:
        self.options, self.trials = self.data.options, self.log.trials
        self.data.learn_from(self.trials)  # of a study that is resumed
        self.limits = Limits(self.data, self._unaccepted)
        self.estimates = Estimates(self.data, self.log.clock, self.trials)

    def library(self, name: str) -> Library:
        """Look up a library of the study. The baseline's is there even if it was not asked for."""
        return self.libraries.get(name) or self.data.torch

    def open_spaces(self, phase: Phase) -> list[Space]:
        """Return the spaces of the libraries that can do the job, the quickest to start first."""
        spaces = []
        for library in sorted(self.libraries.values(), key=lambda library: library.startup_seconds):
            try:
                spaces.append(self.limits.space(library, phase))
            except UnsupportedError as error:
                self.log.refuse(library.candidate({}), phase, str(error))
        self.log.live.unsupported(self.trials)
        return spaces

    def measure(self, candidate: Candidate, phase: Phase, give_up_below: float | None = None) -> Trial:
        trial = self.measurer.measure(self.library(candidate.library), candidate, phase, give_up_below)
        self.data.learn_from([trial])
        return trial

    def can_take_turns(self, candidates: Sequence[Candidate]) -> bool:
        """Tell whether these trials are known to do nothing while they are stopped, and fit in the memory together."""
        library, copies = self.library(candidates[0].library), len(candidates)
        is_plug_in = not library.requirement
        if is_plug_in or not self.data.only_computes():
            return False
        peaks = [trial.metrics.get(Metric.PEAK_MEMORY, 0) for trial in self.trials if trial.library == library.name]
        fit = all(self.limits.can_run(library, candidate, copies) for candidate in candidates)
        return fit and self.limits.has_room_for(copies * max(peaks, default=0))

    def measure_group(self, candidates: Sequence[Candidate], windows: float) -> None:
        library, earlier = self.library(candidates[0].library), len(self.trials)
        group = 1 + max(trial.group for trial in self.trials)
        if self.can_take_turns(candidates):
            self.measurer.measure_in_turns(library, candidates, *self.estimates.turns(candidates, windows), group)
        else:
            for candidate in candidates:
                self.measurer.measure(library, candidate, "sweep", None, group)
        self.data.learn_from(self.trials[earlier:])

    def group_seconds(self, candidates: Sequence[Candidate], windows: float) -> float:
        seconds = list(map(self.expected_seconds, candidates))
        audits = audit_seconds(self, self.measurer.audits_due(self.library(candidates[0].library), candidates))
        if not self.can_take_turns(candidates):
            return audits + sum(seconds)
        timed, _ = self.estimates.turns(candidates, windows)
        window = self.log.clock.window_seconds
        starts_and_ends = sum(max(ordinary - window, ordinary / 2) for ordinary in seconds)
        return audits + len(candidates) * timed + starts_and_ends

    def method_error(self, knob: str) -> float:
        if knob == BATCH_SIZE.name and self.measurer.step_costs.is_emulated:
            return _STEP_ERROR
        return _WAKING_ERROR if knob == WORKERS.name and self.data.only_computes() else rounds.METHOD_ERROR

    def remaining(self) -> float:
        return self.log.clock.remaining()

    def expected_seconds(self, candidate: Candidate) -> float:
        seconds = self.estimates.seconds(self.library(candidate.library), candidate)
        return seconds + self.measurer.step_costs.seconds_to_learn(candidate)

    def allows(self, trial: Trial) -> bool:
        return self.is_sound(trial) and not self.conditions(trial.candidate)

    def is_sound(self, trial: Trial) -> bool:
        """Tell whether the trial is within the user's limits, and on no route that has ever delivered wrong samples."""
        wrong_paths = {self.route(other.candidate).audit_path for other in self.trials if other.has_wrong_content}
        is_within_limits = policy.is_within_limits(trial, self.options, self.data.workload.nodes)
        is_right = self.route(trial.candidate).audit_path not in wrong_paths and self.data.holds_for_all_data(trial)
        return is_within_limits and is_right

    def route(self, candidate: Candidate) -> Route:
        return self.data.route(self.library(candidate.library), candidate)

    def conditions(self, candidate: Candidate) -> list[str]:
        """List the conditions that `--accept` would have to name for this candidate to win."""
        pending = {reliance.condition for reliance in self._unaccepted(candidate)}
        return [condition for condition in conditions.CONDITIONS if condition in pending]

    def _unaccepted(self, candidate: Candidate) -> list[Reliance]:
        accepted = list(self.options.accept)
        if not self.command.recommends and candidate.library in self.options.libraries:  # a grid is as it was asked for
            accepted += [conditions.ORDER, conditions.PIXELS]
        reliances = [*self.route(candidate).reliances, *self._measured_reliances(candidate)]
        return [reliance for reliance in reliances if not reliance.is_accepted(accepted, self.options.set)]

    def _measured_reliances(self, candidate: Candidate) -> Iterator[Reliance]:
        """Yield the conditions that only an audit shows.

        One audit speaks for every candidate with the same pixel path.
        """
        library = self.library(candidate.library)
        changed = [trial for trial in self.trials if policy.changes_pixels(trial) and trial.library == library.name]
        if any(library.pixel_path(trial.settings) == library.pixel_path(candidate.settings) for trial in changed):
            yield Reliance(conditions.PIXELS, library.knobs_that_change_pixels(candidate.settings))

    def cost(self, candidate: Candidate) -> tuple[float, ...]:
        return policy.cost(self.library(candidate.library), candidate, self.data.baseline, self.route(candidate).level)
