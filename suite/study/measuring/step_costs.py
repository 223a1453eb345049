"""A real step is measured once for each batch size. The search emulates that time; only repeats run the step."""

import time

from suite.runner.runner import Runner
from suite.study.data.base import StudyData
from suite.tasks import steps
from suite.trial.messages import MeasureStep
from suite.values.spec import Candidate
from suite.values.stages import Cost

_GUESSED_SECONDS = 5.0  # to build a model, warm it up and time it


class StepCosts:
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
            started, request = (
                time.monotonic(),
                MeasureStep(self._data.workload, self._data.baseline.changed(batch_size=size)),
            )
            self._by_size[size] = self._runner.ask(request, self._data.options.trial_timeout)
            self._measuring_seconds = time.monotonic() - started
        return self._by_size[size]

    def seconds_to_learn(self, candidate: Candidate) -> float:
        return self._measuring_seconds if self.is_emulated and candidate.batch_size not in self._by_size else 0.0
