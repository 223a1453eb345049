"""Runs a study's trials, and writes each to the journal, the terminal and MLflow."""

import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from suite.catalog import steps
from suite.catalog.library import Library
from suite.report.terminal import Live
from suite.runner.runner import Runner
from suite.search import confirm
from suite.study import policy
from suite.study.budget import Clock
from suite.study.data import StudyData
from suite.study.nodes import Nodes
from suite.system import cache, remote
from suite.tracking.journal import Journal
from suite.tracking.recorder import Recorder
from suite.trial.messages import MeasureStep
from suite.values.errors import InputError, JobError, UserCodeError
from suite.values.metrics import Metric
from suite.values.notices import Notice, notice
from suite.values.spec import Candidate, ImageWorkload, TrialSpec
from suite.values.stages import Cost
from suite.values.trial import Phase, Trial

_GUESSED_SECONDS = 5.0  # to build a model, warm it up and time it

_PROBE_INTERVAL = 1.5  # seconds between requests to the S3 server
_MOST_FAILED_PROBES = 2  # in a row, after which it counts as lost

_MOST_FUTILE_REPEATS = 2  # if measuring again keeps finding the same load, it is part of the machine
_NEGLIGIBLE_IN_A_SWEEP = 0.15  # of an epoch, that a restart may take at most. Timing one doubles a trial's length
_GROWTH_WORTH_REPORTING = 1e6  # bytes, in each worker


@dataclass
class Logbook:
    """This sends each trial and warning to the journal, the terminal and MLflow."""

    journal: Journal
    recorder: Recorder
    live: Live
    clock: Clock
    trials: list[Trial]
    notices: list[Notice] = field(default_factory=list)

    def record(self, trial: Trial) -> None:
        trial.number = len(self.trials) + 1
        self.journal.save(trial)
        self.trials.append(trial)
        self.live.finished(trial, self.clock.elapsed())
        self.recorder.sync()

    def refuse(self, candidate: Candidate, phase: Phase, reason: str) -> None:
        """Record one trial that says why the candidate cannot run."""
        if not any(trial.candidate == candidate and trial.status == "unsupported" for trial in self.trials):
            self.record(Trial(candidate.library, candidate.settings, "unsupported", reason, phase, started=time.time()))

    def warn_now(self, warning: Notice) -> None:
        self.notices.append(warning)
        self.live.say(warning.message, "yellow")


class StepCosts:
    """This times a real step once for each batch size, so that search trials can emulate it."""

    def __init__(self, data: StudyData, runner: Runner) -> None:
        self._data, self._runner = data, runner
        self.is_emulated = steps.named(data.workload.step).runs_code
        self._by_size: dict[int, Cost] = {}
        self._measuring_seconds = _GUESSED_SECONDS
        if self.is_emulated:
            size, per_sample = data.baseline.batch_size, data.profile.stages["step"]
            self._by_size[size] = Cost(per_sample.wall * size, per_sample.cpu * size)

    def of(self, candidate: Candidate) -> Cost:
        size = candidate.batch_size
        if size not in self._by_size:
            started = time.monotonic()
            request = MeasureStep(self._data.workload, self._data.baseline.changed(batch_size=size))
            self._by_size[size] = self._runner.ask(request, self._data.options.trial_timeout)
            self._measuring_seconds = time.monotonic() - started
        return self._by_size[size]

    def seconds_to_learn(self, candidate: Candidate) -> float:
        return self._measuring_seconds if self.is_emulated and candidate.batch_size not in self._by_size else 0.0


class ServerWatch:
    """This probes the S3 server for the length of a `with` block. Without a URL it does nothing."""

    def __init__(self, url: str | None) -> None:
        self._url, self._ended = url, threading.Event()
        self.problem: str | None = None

    def __enter__(self) -> "ServerWatch":
        if self._url:
            threading.Thread(target=self._watch, daemon=True).start()
        return self

    def __exit__(self, *error: object) -> None:
        self._ended.set()

    def raise_if_lost(self) -> None:
        if self.problem:
            raise JobError("failed", self.problem)

    def probe(self) -> str | None:
        try:
            if self._url:
                remote.probe(self._url)
        except InputError as error:
            return str(error)
        return None

    def _watch(self) -> None:
        failures = 0
        while not self._ended.wait(_PROBE_INTERVAL):
            problem = self.probe()
            failures = failures + 1 if problem else 0
            if failures >= _MOST_FAILED_PROBES:
                self.problem = problem
                return


class CannotGoOn(Exception):
    """The study ends with what it has. A notice says why."""


@dataclass
class Measurer:
    """This runs one trial at a time, and repeats a trial that other processes disturbed."""

    data: StudyData
    runner: Runner
    log: Logbook
    nodes: Nodes | None = None  # the others, under torchrun
    _futile_repeats: int = 0

    def __post_init__(self) -> None:
        self.step_costs = StepCosts(self.data, self.runner)

    def measure(
        self, library: Library, candidate: Candidate, phase: Phase, give_up_below: float | None, group: int = 0
    ) -> Trial:
        trial = self._run(library, candidate, phase, give_up_below)
        worth_repeating = self._futile_repeats < _MOST_FUTILE_REPEATS and self.log.clock.remaining() > 3 * trial.seconds
        if policy.is_disturbed(trial) and worth_repeating:
            trial.disturbed = True
            self.log.record(trial)
            trial = self._run(library, candidate, phase, give_up_below)
            if policy.is_disturbed(trial):
                self._futile_repeats += 1
        trial.group = group
        self.log.record(trial)
        return trial

    def measure_in_turns(
        self, library: Library, candidates: Sequence[Candidate], seconds: float, rounds: int, group: int
    ) -> None:
        """These trials share a seed, and so their samples. Other load strikes them alike, so none is repeated."""
        specs, audits = [], self.audits_due(library, candidates)
        for candidate in candidates:
            spec = self._spec(library, candidate, "sweep")
            if isinstance(spec, Trial):
                self.log.record(spec)
            else:
                specs.append(replace(spec, min_seconds=seconds, rounds=rounds, audited=candidate in audits))
        if len(specs) < 2:
            return
        self.log.live.running(specs[0].candidate, "sweep")
        timeout = self.data.options.trial_timeout + seconds
        trials = self.runner.run_in_turns(specs, library, timeout, self._raise_if_out_of_time)
        if any(trial.status != "ok" for trial in trials) and self.data.go_on_without_changed_files():
            return
        for trial in sorted(trials, key=lambda trial: trial.candidate not in audits):
            # The audited are recorded first. The others count only if their route has then passed.
            if trial.candidate in audits or not self._needs_full_audit(library, trial.candidate, "sweep"):
                trial.phase, trial.group = "sweep", group
                self._add_growth(library, trial)
                self.log.record(trial)

    def audits_due(self, library: Library, candidates: Sequence[Candidate]) -> list[Candidate]:
        """Pick from a group one candidate for each route that has yet to pass an audit."""
        due = [candidate for candidate in candidates if self._needs_full_audit(library, candidate, "sweep")]
        return confirm.first_of_each(due, lambda candidate: self.data.route(library, candidate).audit_path)

    def _spec(self, library: Library, candidate: Candidate, phase: Phase) -> TrialSpec | Trial:
        """Return what to ask of a trial, or a failed trial if the step cannot take its batches."""
        options = self.data.options
        spec = TrialSpec(
            self.data.workload_for(library, candidate),
            candidate,
            seed=options.seed * 100_000 + len(self.log.trials),
            min_seconds=self.log.clock.window_seconds,
            audited=self._needs_full_audit(library, candidate, phase),
            timed=phase != "check",
            epochs=options.epochs,
            target_accuracy=options.target_accuracy,
        )
        if phase == "sweep":
            spec = replace(spec, negligible_restart=_NEGLIGIBLE_IN_A_SWEEP)
        if not (self.step_costs.is_emulated and phase in ("baseline", "search", "sweep")):
            return spec
        try:
            return replace(spec, emulated_step=self.step_costs.of(candidate))
        except (JobError, UserCodeError) as error:  # as when a larger batch does not fit on the GPU
            reason = f"the step cannot take a batch of {candidate.batch_size}: {str(error).splitlines()[-1]}"
            return Trial(candidate.library, candidate.settings, "failed", reason, phase, started=time.time())

    def _run(self, library: Library, candidate: Candidate, phase: Phase, give_up_below: float | None) -> Trial:
        self.log.live.running(candidate, phase)
        spec = self._spec(library, candidate, phase)
        if isinstance(spec, Trial):
            return spec
        spec = replace(spec, give_up_below=give_up_below)
        trial = self._watched(library, spec, phase)
        if trial.status not in ("ok", "unsupported") and not self.nodes and self.data.go_on_without_changed_files():
            return self._run(library, candidate, phase, give_up_below)
        self._add_growth(library, trial)
        if self.data.reads_remotely(library, candidate.settings) and trial.rankable and phase in ("confirm", "bench"):
            self._add_slowdown(library, trial, spec)
        return trial

    def _add_growth(self, library: Library, trial: Trial) -> None:
        copies = self.data.route(library, trial.candidate).dataset_copies
        if copies and self.data.profile.copied_bytes > _GROWTH_WORTH_REPORTING:
            trial.metrics[Metric.GROWTH] = copies * self.data.profile.copied_bytes / 1e6

    def _needs_full_audit(self, library: Library, candidate: Candidate, phase: Phase) -> bool:
        """Audit each route once in a search and its sweeps.

        In the other phases, whose rows may be recommended, audit each candidate. Image files hold no
        code of the user's that might go wrong only now and then, so for them once is enough.
        """
        sound = [trial for trial in self.log.trials if trial.library == library.name and trial.status == "ok"]
        if phase in ("search", "sweep"):
            path = self.data.route(library, candidate).audit_path
            return all(self.data.route(library, trial.candidate).audit_path != path for trial in sound)
        own = [trial for trial in sound if trial.candidate == candidate and not trial.disturbed]
        has_checked_pixels = phase == "confirm" and any(Metric.PIXEL_CHECK in trial.metrics for trial in own)
        return not (has_checked_pixels or any(trial.phase == phase for trial in own))

    def _add_slowdown(self, library: Library, trial: Trial, spec: TrialSpec) -> None:
        """Compare a trial on S3 with the same settings and format on a local disk, measured straight afterwards."""
        assert isinstance(spec.workload, ImageWorkload)
        store = str(cache.folder("converted")) if remote.is_remote(self.data.source.name) else None
        twin = replace(spec, workload=replace(spec.workload, store=store, validation=None), audited=False)
        local = self._watched(library, twin, trial.phase)
        trial.seconds += local.seconds - local.metrics.get(Metric.PREPARATION, 0)
        if local.rankable and not policy.is_disturbed(local):
            trial.metrics[Metric.LOCAL_RATE], trial.metrics[Metric.SLOWDOWN] = local.rate, local.rate / trial.rate

    def _raise_if_out_of_time(self) -> None:
        if self.log.clock.remaining() < 0:
            raise JobError("timeout", "the budget ran out before it finished")

    def _watched(self, library: Library, spec: TrialSpec, phase: Phase) -> Trial:
        options = self.data.options
        # A search trial may run into the time kept for confirmation, but not past the budget.
        has_deadline = phase in ("search", "sweep") and any(
            earlier.rankable and earlier.phase == "search" for earlier in self.log.trials
        )
        # Code that has worked, and raises under other settings, is a reason not to use those.
        code_is_proven = any(earlier.status == "ok" for earlier in self.log.trials)
        if self.nodes:
            spec = self.nodes.order(self.runner, spec, self.data.selected, options.seed, options.trial_timeout)
        with ServerWatch(self.data.remote_url) as server:

            def guard() -> None:
                server.raise_if_lost()
                if has_deadline:
                    self._raise_if_out_of_time()

            trial = self.runner.run(spec, library, options.trial_timeout, guard, code_is_proven)
        trial.phase = phase
        if trial.status != "ok" and (problem := server.problem or server.probe()):
            trial.status, trial.reason, trial.disturbed = "failed", problem, True  # no fault of these settings
            self.log.record(trial)
            self.log.notices.append(notice("server-lost", problem=problem, run_id=self.log.journal.run_id))
            raise CannotGoOn
        if self.nodes:
            self.nodes.collect(self.runner, trial)
        return trial
