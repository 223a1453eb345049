"""Runs one job at a time in a fresh process, and turns whatever happens to it into a result."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from suite.catalog.library import Library
from suite.runner.hosts import Hosts
from suite.runner.job import Job
from suite.runner.traces import Tracer
from suite.system.machine import free_memory
from suite.system.redact import redact
from suite.trial.messages import Request, RunTrial
from suite.values import units
from suite.values.errors import InputError, JobError, UserCodeError
from suite.values.machine import Machine
from suite.values.metrics import Metric, Trace
from suite.values.spec import TrialSpec
from suite.values.trial import Status, Trial

T = TypeVar("T")
_LOG_BYTES = 50_000
_SLOWEST_QUESTION = 900  # seconds
_STATUSES: dict[str, Status] = {"unsupported": "unsupported", "timeout": "timeout"}  # by the kind of a JobError


class Runner:
    def __init__(self, machine: Machine, traced: bool = True) -> None:
        self.hosts = Hosts()
        self._machine, self._traced = machine, traced
        self._memory_reserve = min(500e6, 0.05 * machine.memory)

    def ask(self, request: Request[T], timeout: float | None = None) -> T:
        """Return the answer to a request without which the study cannot go on."""
        job = None
        try:
            job = self.hosts.start(request)
            return job.result(timeout or _SLOWEST_QUESTION)
        except JobError as error:
            _raise_if_users(error)
            output = (_tail(job) if job else "") or self.hosts.output()
            raise JobError(error.kind, f"{error.message}\n{output[-2000:]}".strip()) from None
        finally:
            if job:
                job.close()

    def build_once(self, reference: str, timeout: float) -> bool:
        try:
            return self.hosts.build_once(reference, timeout)
        except JobError as error:
            _raise_if_users(error)
            raise JobError(error.kind, f"{error.message}\n{self.hosts.output()[-2000:]}".strip()) from None

    def run(
        self,
        spec: TrialSpec,
        library: Library,
        timeout: float,
        guard: Callable[[], None] = lambda: None,
        code_is_proven: bool = False,
    ) -> Trial:
        """Run a trial. Only what would fail every trial alike raises: bad input, or an error in code that never worked.

        `guard` is called as the trial runs, and ends it by raising a JobError.
        """
        spec = replace(spec, meeting=spec.meeting or str(self.hosts.new_path("ranks")))
        trial = Trial(spec.candidate.library, spec.candidate.settings, started=time.time())
        tracer, job = None, None

        def watch(job: Job[Trial]) -> None:
            nonlocal tracer
            if job.pid and job.prepared and self._traced:
                if tracer is None:
                    tracer = Tracer(self._machine.cpus, job.gpus)
                    trial.metrics[Metric.PREPARATION] = time.time() - trial.started
                tracer.sample(job.pid, job.ranks)
            if (free := free_memory()) < self._memory_reserve:
                raise JobError("failed", f"ended with {units.size(free)} of memory left, before the machine ran out")
            guard()

        try:
            job = self.hosts.start(RunTrial(spec), library)
            measured = job.result(timeout, watch)
            trial = replace(measured, started=trial.started, metrics=trial.metrics | measured.metrics)
        except JobError as error:
            is_plug_in = not library.requirement  # its errors fail its own trials, and no others
            if error.kind == "input" or not (is_plug_in or code_is_proven):
                _raise_if_users(error)
            trial.status = _STATUSES.get(error.kind, "failed")
            trial.reason = error.message.splitlines()[-1] if error.kind == "user" else error.message
        finally:
            if job:
                job.close()
        if tracer and tracer.series:
            if Metric.PEAK_MEMORY in trial.metrics:
                tracer.end_with(trial.metrics[Metric.PEAK_MEMORY])
            trial.traces = dict(tracer.series)
            trial.metrics[Metric.PEAK_MEMORY] = max(trial.traces[Trace.MEMORY])
        trial.log = _tail(job) if job else self.hosts.output()[-_LOG_BYTES:]
        trial.seconds = time.time() - trial.started
        return trial

    def close(self) -> None:
        self.hosts.close()


def _raise_if_users(error: JobError) -> None:
    if error.kind == "user":
        raise UserCodeError(f"Your code raised an exception.\n{error.message}") from None
    if error.kind == "input":
        raise InputError(error.message) from None


def _tail(job: Job[T]) -> str:
    return redact(job.log.read_bytes()[-_LOG_BYTES:].decode(errors="replace")) if job.log.exists() else ""
