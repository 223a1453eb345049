"""What the search needs of a study. Tests supply a simulated one."""

from typing import Protocol

from suite.values.metrics import Metric
from suite.values.spec import Candidate
from suite.values.trial import Phase, Trial

FED = 0.95  # the utilisation from which a step counts as never waiting


class Bench(Protocol):
    trials: list[Trial]

    def measure(self, candidate: Candidate, phase: Phase, give_up_below: float | None = None) -> Trial: ...

    def remaining(self) -> float:
        """Seconds that may still be spent on trials."""

    def expected_seconds(self, candidate: Candidate) -> float: ...

    def allows(self, trial: Trial) -> bool:
        """Whether a trial that succeeded is within the user's limits, and mixes well enough to train on."""

    def cost(self, candidate: Candidate) -> tuple[float, ...]:
        """Orders candidates from simple and cheap to neither."""


def is_fed(trial: Trial) -> bool:
    return trial.rankable and trial.metrics.get(Metric.UTILISATION, 0) >= FED
