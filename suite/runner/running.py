"""Follows one trial from its start to its end, and turns whatever happens to it into a result."""

import time
from collections.abc import Callable
from dataclasses import replace

from suite.catalog.library import Library
from suite.runner.hosts import Hosts
from suite.runner.job import LOG_BYTES, Job
from suite.runner.traces import Tracer
from suite.system import own_time
from suite.system.machine import free_memory
from suite.trial.messages import RunTrial
from suite.values import units
from suite.values.errors import InputError, JobError, UserCodeError
from suite.values.machine import Machine
from suite.values.metrics import Metric, Trace
from suite.values.spec import TrialSpec
from suite.values.trial import Status, Trial

_STATUSES: dict[str, Status] = {"unsupported": "unsupported", "timeout": "timeout"}  # by the kind of a JobError
_RESERVE_BYTES, _RESERVE_SHARE = 500e6, 0.05  # of the memory. With less than both left, a trial is ended


def raise_if_users(error: JobError) -> None:
    if error.kind == "user":
        raise UserCodeError(f"Your code raised an exception.\n{error.message}") from None
    if error.kind == "input":
        raise InputError(error.message) from None


class RunningTrial:
    def __init__(
        self,
        hosts: Hosts,
        machine: Machine,
        spec: TrialSpec,
        library: Library,
        timeout: float,
        guard: Callable[[], None],
        code_is_proven: bool,
        traced: bool,
    ) -> None:
        self.spec, self.has_ended = spec, False
        self._hosts, self._machine, self._library = hosts, machine, library
        self._timeout, self._guard, self._traced = timeout, guard, traced
        self._forgives_errors = code_is_proven or not library.requirement  # a plug-in's errors fail only its own trials
        self._now = own_time.clock(spec.own_time)
        self._trial = Trial(spec.candidate.library, spec.candidate.settings)
        self._job: Job[Trial] | None = None
        self._tracer: Tracer | None = None
        self._began = 0.0

    @property
    def pid(self) -> int | None:
        return self._job.pid if self._job else None

    def work_for(self, seconds: float) -> None:
        """Start or follow the trial for this long, or until it has ended or asks for its first turn."""
        try:
            if self._job is None:
                self._trial.started, self._began = time.time(), self._now()
                self._job = self._hosts.start(RunTrial(self.spec), self._library)
                self._job.keep_time(self._timeout, self._now)
            if answer := self._job.follow(seconds, self._watch):
                metrics = self._trial.metrics | answer.value.metrics
                self._trial, self.has_ended = replace(answer.value, started=self._trial.started, metrics=metrics), True
        except JobError as error:
            if error.kind == "input" or not self._forgives_errors:
                raise_if_users(error)
            self._trial.status, self.has_ended = _STATUSES.get(error.kind, "failed"), True
            self._trial.reason = error.message.splitlines()[-1] if error.kind == "user" else error.message
        self._trial.seconds = self._now() - self._began

    def _watch(self, job: Job[Trial]) -> None:
        if job.prepared:
            self._trial.metrics.setdefault(Metric.PREPARATION, self._now() - self._began)
        # Trials that take turns share pages, so the memory of each compares only once all have started.
        is_due = job.waits_for_turns if self.spec.own_time else job.prepared
        if job.pid and is_due and self._traced:
            self._tracer = self._tracer or Tracer(self._machine.cpus, job.gpus, self._now)
            self._tracer.sample(job.pid, job.ranks)
        if (free := free_memory()) < min(_RESERVE_BYTES, _RESERVE_SHARE * self._machine.memory):
            raise JobError("failed", f"ended with {units.size(free)} of memory left, before the machine ran out")
        self._guard()

    def close(self) -> None:
        if self._job:
            began = time.monotonic()
            self._job.close()
            self._trial.seconds += time.monotonic() - began

    def outcome(self) -> Trial:
        trial, tracer = self._trial, self._tracer
        if tracer and tracer.series:
            if Metric.PEAK_MEMORY in trial.metrics:
                tracer.end_with(trial.metrics[Metric.PEAK_MEMORY])
            trial.traces = dict(tracer.series)
            trial.metrics[Metric.PEAK_MEMORY] = max(trial.traces[Trace.MEMORY])
        trial.log = self._job.output() if self._job else self._hosts.output()[-LOG_BYTES:]
        return trial
