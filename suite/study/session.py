"""A running study: it measures candidates, records them, and keeps the time."""

import math
import statistics
import time
from dataclasses import dataclass, field, replace

from suite import cache
from suite.data import remote
from suite.errors import JobError, UnsupportedError
from suite.journal import Journal
from suite.loaders.catalog import LIBRARIES
from suite.loaders.knobs import GPU_ONLY
from suite.loaders.library import Library
from suite.machine import Machine
from suite.report.live import Live
from suite.runner.runner import Runner
from suite.search.fleet import Fleet
from suite.search.space import Space
from suite.spec import Candidate, Json, Phase, Trial, TrialSpec
from suite.study.nodes import Nodes
from suite.study.notices import notice
from suite.study.options import Options
from suite.study.sentinel import Sentinel
from suite.study.spaces import Limits
from suite.study.subject import Subject
from suite.tracking.recorder import Recorder
from suite.trial.rate import BUFFERS_PER_EPOCH

MIXING_FLOOR = 0.7
OTHER_LOAD = 0.15  # of the CPUs; more spoils a trial
_CLOSING_SECONDS = 2.0  # for the diagnosis and the report
_PIXEL_KNOBS = ("decoder", "normalize", "storage", "max_side")


class CannotGoOn(Exception):
    """The study ends with what it has. A notice says why."""


@dataclass
class Session:
    options: Options
    machine: Machine
    subject: Subject
    libraries: dict[str, Library]
    runner: Runner
    journal: Journal
    recorder: Recorder
    live: Live
    trials: list[Trial]
    started: float  # on the monotonic clock
    notices: list[Json] = field(default_factory=list)
    nodes: Nodes | None = None  # the others, under torchrun
    fleet: Fleet | None = None
    spaces: list[Space] = field(default_factory=list)
    points: list[tuple[int, int]] | None = None  # workers and batch sizes to which `bench` keeps
    validation: str | None = None  # a manifest file
    _futile_repeats: int = 0

    @property
    def min_seconds(self) -> float:
        return min(3.0, max(0.5, (self.options.budget or 360) / 180))

    @property
    def limits(self) -> Limits:
        return Limits(self.subject, self.options, self.machine)

    def library(self, name: str) -> Library:
        return self.libraries.get(name) or LIBRARIES[name]

    def open_spaces(self, phase: Phase) -> None:
        """A library that cannot do the job gets one trial that says why."""
        for library in sorted(self.libraries.values(), key=lambda library: library.startup_seconds):
            try:
                self.spaces.append(self.limits.space(library, searched=phase == "search"))
            except UnsupportedError as error:
                self.refuse(library.candidate({}, self.subject.source.opaque), phase, str(error))

    def refuse(self, candidate: Candidate, phase: Phase, reason: str) -> None:
        if all(trial.candidate != candidate or trial.status != "unsupported" for trial in self.trials):
            self._record(
                Trial(candidate.library, candidate.settings, "unsupported", reason, phase, started=time.time())
            )

    def measure(self, candidate: Candidate, phase: Phase, give_up_below: float | None = None) -> Trial:
        trial = self._run(candidate, phase, give_up_below)
        # If measuring again keeps finding the same load, it is part of the machine.
        if _is_disturbed(trial) and self._futile_repeats < 2 and self.remaining() > 3 * trial.seconds:
            trial.disturbed = True
            self._record(trial)
            trial = self._run(candidate, phase, give_up_below)
            self._futile_repeats += _is_disturbed(trial)
        self._record(trial)
        return trial

    def remaining(self) -> float:
        return (self.options.budget or math.inf) - (time.monotonic() - self.started) - _CLOSING_SECONDS

    def expected_seconds(self, candidate: Candidate) -> float:
        done = [trial for trial in self.trials if trial.rankable]
        for peers in (
            [trial for trial in done if trial.candidate == candidate],
            [
                trial
                for trial in done
                if (trial.library, trial.candidate.storage) == (candidate.library, candidate.storage)
            ],
        ):
            if peers:
                scale = max(1, self._work(candidate) / self._work(peers[-1].candidate))
                return statistics.median(map(_recurring_seconds, peers[-3:])) * scale + 0.2
        return self.library(candidate.library).startup_seconds + max(self._work(candidate), self.min_seconds) + 1

    def _work(self, candidate: Candidate) -> float:
        """Seconds for the epochs that a window needs, at the guessed rate."""
        workload = self.subject.workload_for(candidate)
        epoch = workload.limit * workload.ranks if workload.limit else self.subject.epoch_samples
        epoch = min(epoch, workload.population or epoch)
        per_round = max(2, candidate.workers) * candidate.batch_size
        buffered = candidate.workers * candidate.batch_size * int(candidate.settings.get("prefetch", 2))
        remotely = self.subject.reads_remotely(self.library(candidate.library), candidate.settings)
        epochs = self.options.epochs or (2 if remotely or buffered * BUFFERS_PER_EPOCH > epoch else 1)
        return (epochs * epoch + min(epoch, per_round)) / self.guess(candidate)

    def guess(self, candidate: Candidate) -> float:
        """The rate that the baseline's stage costs give for this many workers."""
        return self.subject.ceiling(self.machine, candidate.workers)

    def allows(self, trial: Trial) -> bool:
        options, metrics = self.options, trial.metrics
        cores_used = trial.rate * metrics.get("cpu_s_per_1000", 0) / 1000 / self.subject.workload.nodes
        return (
            metrics.get("mixing", 1) >= MIXING_FLOOR
            and metrics.get("peak_memory_mb", 0) * 1e6 <= (options.max_memory or math.inf)
            and cores_used <= 1.1 * (options.max_cpus or math.inf)
        )

    def cost(self, candidate: Candidate) -> tuple[float, ...]:
        library, settings = self.library(candidate.library), candidate.settings
        return (
            candidate != self.subject.baseline,
            library.isolated,
            library.needs_conversion(settings),
            candidate.batch_size != self.subject.baseline.batch_size,
            candidate.workers,
            library.name != "torch",
            sum(value != library.knobs[name].default for name, value in settings.items() if name not in GPU_ONLY),
        )

    def _run(self, candidate: Candidate, phase: Phase, give_up_below: float | None) -> Trial:
        audited = {_pixel_path(trial.candidate) for trial in self.trials if trial.status == "ok"}
        spec = TrialSpec(
            self.subject.workload_for(candidate),
            candidate,
            seed=self.options.seed * 100_000 + len(self.trials),
            min_seconds=self.min_seconds,
            give_up_below=give_up_below,
            check_pixels=phase == "check" or _pixel_path(candidate) not in audited,
            timed=phase != "check",
            epochs=self.options.epochs,
            validation=self.validation,
            target_accuracy=self.options.target_accuracy,
        )
        self.live.running(candidate, phase)
        trial = self._watched(spec, phase)
        remotely = self.subject.reads_remotely(self.library(candidate.library), candidate.settings)
        if remotely and trial.rankable and phase in ("confirm", "bench"):
            self._add_slowdown(trial, spec)
        return trial

    def _add_slowdown(self, trial: Trial, spec: TrialSpec) -> None:
        """Against the same settings and format on a local disk, measured straight afterwards."""
        store = str(cache.folder("converted")) if self.subject.source.is_remote else None
        twin = replace(spec, workload=replace(spec.workload, store=store), check_pixels=False, validation=None)
        local = self._watched(twin, trial.phase)
        trial.seconds += local.seconds - local.metrics.get("preparation_s", 0)
        if local.rankable and not _is_disturbed(local):
            trial.metrics |= {"local_samples_per_s": local.rate, "slowdown": local.rate / trial.rate}

    def _watched(self, spec: TrialSpec, phase: Phase) -> Trial:
        subject, timeout = self.subject, self.options.trial_timeout
        # A search trial may run into the time kept for confirmation, but not past the budget.
        has_deadline = phase == "search" and any(trial.rankable and trial.phase == "search" for trial in self.trials)
        if self.nodes:
            spec = self.nodes.order(self.runner, spec, subject.selected, self.options.seed, timeout)
        with Sentinel(next(filter(remote.is_remote, [spec.workload.store, subject.source.name]), None)) as sentinel:

            def guard() -> None:
                sentinel.raise_if_lost()
                if has_deadline and self.remaining() < 0:
                    raise JobError("timeout", "the budget ran out before it finished")

            trial = self.runner.run(spec, self.library(spec.candidate.library), timeout, guard)
        trial.phase = phase
        if trial.status != "ok" and (problem := sentinel.problem or sentinel.probe()):
            trial.status, trial.reason, trial.disturbed = "failed", problem, True  # no fault of these settings
            self._record(trial)
            self.notices.append(notice("server-lost", problem=problem, run_id=self.journal.run_id))
            raise CannotGoOn
        if self.nodes:
            self.nodes.collect(self.runner, trial)
        return trial

    def _record(self, trial: Trial) -> None:
        trial.number = len(self.trials) + 1
        self.journal.save(trial)
        self.trials.append(trial)
        self.live.finished(trial, time.monotonic() - self.started)
        self.recorder.sync()


def _recurring_seconds(trial: Trial) -> float:
    """Without what only a library's first trial pays: its import, conversion and pixel audit."""
    return trial.seconds - trial.metrics.get("preparation_s", 0) - trial.metrics.get("pixel_check_s", 0)


def _is_disturbed(trial: Trial) -> bool:
    return trial.status == "ok" and trial.metrics.get("other_load", 0) > OTHER_LOAD


def _pixel_path(candidate: Candidate) -> tuple[object, ...]:
    return (candidate.library, *map(candidate.settings.get, _PIXEL_KNOBS))
