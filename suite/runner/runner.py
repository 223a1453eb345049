"""Runs jobs, each in a fresh process and one at a time."""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import TypeVar

from suite.catalog.library import Library
from suite.runner import turns
from suite.runner.hosts import Hosts
from suite.runner.running import RunningTrial, raise_if_users
from suite.trial.messages import Request
from suite.values.errors import JobError
from suite.values.machine import Machine
from suite.values.spec import TrialSpec
from suite.values.trial import Trial

T = TypeVar("T")
_SLOWEST_QUESTION = 900  # seconds


class Runner:
    def __init__(self, machine: Machine, traced: bool = True) -> None:
        self.hosts = Hosts()
        self._machine, self._traced = machine, traced

    def ask(self, request: Request[T], timeout: float | None = None) -> T:
        """Return the answer to a request without which the study cannot go on."""
        job = None
        try:
            job = self.hosts.start(request)
            return job.result(timeout or _SLOWEST_QUESTION)
        except JobError as error:
            raise_if_users(error)
            output = (job.output() if job else "") or self.hosts.output()
            raise JobError(error.kind, f"{error.message}\n{output[-2000:]}".strip()) from None
        finally:
            if job:
                job.close()

    def build_once(self, reference: str, timeout: float) -> bool:
        try:
            return self.hosts.build_once(reference, timeout)
        except JobError as error:
            raise_if_users(error)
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
        running = RunningTrial(self.hosts, self._machine, spec, library, timeout, guard, code_is_proven, self._traced)
        with closing(running):
            running.work_for(math.inf)
        return running.outcome()

    def run_in_turns(
        self, specs: Sequence[TrialSpec], library: Library, timeout: float, guard: Callable[[], None]
    ) -> list[Trial]:
        """Run trials of code that has worked before, as `turns.py` describes."""
        with ExitStack() as stack:
            trials = []
            for spec in specs:
                own = replace(spec, own_time=str(self.hosts.new_path("time")))
                running = RunningTrial(self.hosts, self._machine, own, library, timeout, guard, True, self._traced)
                trials.append(stack.enter_context(closing(running)))
            turns.take(trials)
        return [running.outcome() for running in trials]

    def close(self) -> None:
        self.hosts.close()
